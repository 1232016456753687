"""When a model says "I cannot tell": the item is unlike its training data, or like those that graders could not grade.

Both are read off the item's embedding. evaluation/abstention_fitting.py fits them.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from whosaid.core.outliers import drawn_in

UNFAMILIAR, UNGRADABLE = "unlike the training data", "ungradable"
FILE = "abstention.npz"
MANY_ABSTENTIONS = 0.1  # a share that chance does not explain


@dataclass(frozen=True)
class Gaussian:
    """The mean and covariance of the training embeddings. No single item is kept."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # [width, axes]: the main directions, each as long as the share of it that is forgiven
    drawn_in_from: float = np.inf  # standard deviations. The user's own features may hold anything

    def standardised(self, embeddings: np.ndarray) -> np.ndarray:
        standard = (embeddings.astype(np.float64) - self.mean) / self.scale
        return drawn_in(standard, self.drawn_in_from) if np.isfinite(self.drawn_in_from) else standard

    def distances(self, embeddings: np.ndarray) -> np.ndarray:
        """Mahalanobis distances, up to a factor."""
        standard = self.standardised(embeddings)
        return np.sqrt(np.maximum((standard**2).sum(axis=1) - ((standard @ self.axes) ** 2).sum(axis=1), 0))


@dataclass(frozen=True)
class Abstention:
    gaussian: Gaussian
    distance_limit: float
    ungradable_weights: np.ndarray  # zeros where "ungradable" was not learned
    ungradable_limit: float

    def reasons(self, embeddings: np.ndarray) -> np.ndarray:
        """One an item; empty where the model can tell."""
        is_familiar = self.gaussian.distances(embeddings) <= self.distance_limit
        is_ungradable = self.gaussian.standardised(embeddings) @ self.ungradable_weights > self.ungradable_limit
        return np.select([is_ungradable, ~is_familiar], [UNGRADABLE, UNFAMILIAR], "")

    def save(self, folder: Path) -> None:
        arrays = asdict(self)
        gaussian = arrays.pop("gaussian")
        np.savez(folder / FILE, **gaussian, **arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / FILE) as stored:
            gaussian = Gaussian(
                stored["mean"], stored["scale"], stored["axes"], float(stored.get("drawn_in_from", np.inf))
            )
            return cls(
                gaussian,
                float(stored["distance_limit"]),
                stored["ungradable_weights"],
                float(stored["ungradable_limit"]),
            )
