"""How a model's probabilities follow from those of its networks. Evaluation and the served model share this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.inference.prior import shifted


def replicate_file(folder: Path, method: str, replicate: int) -> Path:
    return folder / method / f"{replicate}.npz"


def graph_folder(folder: Path, method: str) -> Path:
    return folder / method / "graph"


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
class Recipe:
    members: list[Member]
    temperature: float = 1.0

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Recipe":
        return cls([Member(**member) for member in stored["members"]], stored["temperature"])

    def probabilities(self, of_fit: Callable[[str, int], np.ndarray], shift: str = "test") -> np.ndarray:
        """`of_fit` gives the probabilities of a method's replicate."""
        total = np.zeros(())
        for member in self.members:
            mean = np.array([of_fit(member.method, n) for n in member.replicates], np.float64).mean(axis=0)
            corrected = shifted(mean, np.array(member.log_prior_shifts[shift]))
            total = total + member.weight * tempered(corrected, member.temperature)
        return tempered(total, self.temperature)
