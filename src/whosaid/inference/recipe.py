"""How a model's probabilities follow from those of its fits. Evaluation and the served model share this."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np


def replicate_file(folder: Path, method: str, replicate: int) -> Path:
    return folder / method / f"{replicate}.npz"


def graph_folder(folder: Path, method: str) -> Path:
    return folder / method / "graph"


def head_of(probabilities: np.ndarray, span: tuple[int, int]) -> np.ndarray:
    """One question's, from those of a network that several share."""
    own = probabilities[:, slice(*span)].astype(np.float64) + 1e-30
    return own / own.sum(axis=1, keepdims=True)


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    if temperature == 1:
        return probabilities
    scaled = (probabilities / probabilities.max(axis=1, keepdims=True)) ** (1 / temperature)
    return scaled / scaled.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Member:
    """The mean of some replicates of a method, corrected and calibrated."""

    method: str
    replicates: list[int]
    log_prior_shifts: dict[str, list[float]]  # for `val`, and for `test`, which is the one served
    temperature: float = 1.0
    weight: float = 1.0


@dataclass(frozen=True)
class Readout:
    """From the probabilities of bins to those of tags, or to a score and its interval."""

    means: list[list[float]]  # of the answers in each bin
    interval: list[list[float]] | None = None  # three rows: rising scores, and the low and high ends at each

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        expected = probabilities @ np.array(self.means)
        if not self.interval:
            return expected
        return np.column_stack([np.interp(expected[:, 0], self.interval[0], own) for own in self.interval])


@dataclass(frozen=True)
class Recipe:
    members: list[Member]
    temperature: float = 1.0
    readout: Readout | None = None
    direct: bool = False  # its only fit gives the rating or the tags itself

    def probabilities(self, of_fit: Callable[[str, int], np.ndarray], shift: str = "test") -> np.ndarray:
        """`of_fit` gives the probabilities of a method's replicate."""
        if self.direct:
            return of_fit(self.members[0].method, 0)
        total = np.zeros(())
        for member in self.members:
            mean = np.array([of_fit(member.method, n) for n in member.replicates], np.float64).mean(axis=0)
            corrected = shifted(mean, np.array(member.log_prior_shifts[shift]))
            total = total + member.weight * tempered(corrected, member.temperature)
        total = tempered(total, self.temperature)
        return self.readout(total) if self.readout else total


def _shares(counts: np.ndarray) -> np.ndarray:
    return (counts + 1) / (counts + 1).sum()


def log_prior_shifts(
    train_target: np.ndarray, val_target: np.ndarray, enabled: bool, balanced: bool = False
) -> dict[str, np.ndarray]:
    """What is added to the logits of each split. The test split's is the one served; no test label enters it.

    A network trained with class balancing has learned equal shares, whatever the training split's are.
    """
    train, val = (target.sum(axis=0, dtype=np.float64) for target in (train_target, val_target))
    learned = _shares(np.zeros_like(train) if balanced else train)
    return {
        split: enabled * np.log(_shares(counts) / learned) for split, counts in (("val", val), ("test", train + val))
    }


def shifted(probabilities: np.ndarray, log_shift: np.ndarray) -> np.ndarray:
    scaled = probabilities * np.exp(log_shift)
    return scaled / scaled.sum(axis=1, keepdims=True)
