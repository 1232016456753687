"""What the evaluation stage stores.

served.npz     the chosen model's probabilities for each split, and the splits' rows of the snapshot
rightness.npz  each method's on each test image
"""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from whosaid.core.formats import Manifest
from whosaid.data.prepared import Records
from whosaid.evaluation.stored_fits import FitDetails
from whosaid.inference.decision import Decision
from whosaid.inference.recipe import Recipe


class MethodTraining(BaseModel):
    best: int
    fits: list[FitDetails]


class StoredEvaluation(Manifest):
    FORMAT = "evaluation"

    results: dict[str, Any]  # the part of results.json that evaluation knows
    training: dict[str, MethodTraining]
    heads: Records
    recipes: dict[str, list[Recipe]]
    served: Decision
    embeddings: str | None = None  # where the chosen model's first network keeps its own, if it is fine-tuned

    @property
    def method(self) -> str:
        return self.results["selected"]

    @property
    def replicate(self) -> int:
        return self.results["selected_replicate"]

    @property
    def recipe(self) -> Recipe:
        return next(own for own in self.recipes[self.method] if self.replicate in own.members[0].replicates)


def served_test_probabilities(evaluation_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    """The usable test rows of the snapshot, and the chosen model's probabilities for them."""
    with np.load(evaluation_dir / "served.npz") as stored:
        return stored["test_rows"], stored["test"]
