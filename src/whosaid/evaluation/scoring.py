"""How one method's predictions are corrected and scored. Early stopping and evaluation share it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from whosaid.config import Config
from whosaid.config.method_registry import METHODS
from whosaid.evaluation import metrics
from whosaid.inference.prior import log_prior_shifts, shifted


class Scorer:
    def __init__(
        self,
        config: Config,
        method: str,
        features: Mapping[str, Any],
        train_target: np.ndarray,
        val_target: np.ndarray,
        consensus: np.ndarray,
    ) -> None:
        self._positive, self._binary = features["positive_labels"], METHODS[method].binary
        self._ordinal = config.is_ordinal(features["classes"])
        # Validation's opinions have the graders' bias, so they are compared with training's opinions in any case.
        if METHODS[method].from_consensus and features["validation"] == "reference":
            train_target = consensus
        self.shifts = log_prior_shifts(
            self.as_predicted(train_target),
            self.as_predicted(val_target),
            enabled=config.evaluation.prior_correction,
            balanced=config.training_for(method).class_balancing,
        )

    def as_predicted(self, target: np.ndarray) -> np.ndarray:
        return metrics.fold(target, self._positive) if self._binary else target

    def score(self, target: np.ndarray, corrected: np.ndarray) -> dict[str, float | None]:
        if self._binary:
            return metrics.binary_metrics(self.as_predicted(target), corrected)
        return metrics.score(target, corrected, self._positive, self._ordinal)

    def __call__(self, split: str, target: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
        return self.score(target, shifted(probabilities, self.shifts[split]))
