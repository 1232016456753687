"""How one method's predictions are corrected and scored. Early stopping and evaluation share it."""

from collections.abc import Sequence

import numpy as np

from whosaid.config import Config
from whosaid.evaluation import metrics
from whosaid.evaluation.prior import log_prior_shifts, shifted
from whosaid.methods.table import METHODS


class Scorer:
    def __init__(
        self, config: Config, method: str, positive: Sequence[int], train_target: np.ndarray, val_target: np.ndarray
    ) -> None:
        self._positive, self._binary = positive, METHODS[method].binary
        self.shifts = log_prior_shifts(
            self._as_predicted(train_target),
            self._as_predicted(val_target),
            enabled=config.evaluation.prior_correction,
            balanced=config.training_for(method).class_balancing,
        )

    def _as_predicted(self, target: np.ndarray) -> np.ndarray:
        return metrics.fold(target, self._positive) if self._binary else target

    def __call__(self, split: str, target: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
        corrected = shifted(probabilities, self.shifts[split])
        if self._binary:
            return metrics.binary_metrics(self._as_predicted(target), corrected)
        return metrics.score(target, corrected, self._positive)
