"""How one method's predictions are corrected and scored. Early stopping and evaluation share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean
from typing import Any

import numpy as np

from whosaid.config.learning import Learning
from whosaid.config.method_registry import METHODS
from whosaid.evaluation import metrics
from whosaid.inference.recipe import head_of, log_prior_shifts, shifted

Scores = Mapping[str, Any]


def rank(scores: Sequence[Scores]) -> tuple[float, float]:
    """Of the scores' mean; lower is better. Error, then NLL; for a binary method, AUC, then binary error."""

    def mean(metric: str) -> float:
        return round(fmean(score.get(metric) or 0 for score in scores), 6)  # rounded, so that equal error counts tie

    if "mae" in scores[0]:
        return mean("mae"), mean("rmse")
    if "error" in scores[0]:
        return mean("error"), mean("nll")
    return 100 - mean("binary_auc"), mean("binary_error")


@dataclass(frozen=True)
class Targets:
    """What is known of the training and validation images' classes, as distributions."""

    classes: Sequence[str]
    positive: Sequence[int]
    adjudicated_validation: bool
    train: np.ndarray  # the graders' mean opinions
    val: np.ndarray
    consensus: np.ndarray  # of the training images


class Scorer:
    def __init__(self, settings: Learning, method: str, targets: Targets) -> None:
        self._positive, self._binary = targets.positive, METHODS[method].binary
        self._heads = list(pairwise(accumulate((len(own.classes) for own in settings.questions.values()), initial=0)))
        self._ordinal = settings.is_ordinal(targets.classes)
        # Validation's opinions have the graders' bias, so they are compared with training's opinions in any case.
        taught = METHODS[method].from_consensus and targets.adjudicated_validation
        self.shifts = log_prior_shifts(
            self.as_predicted(targets.consensus if taught else targets.train),
            self.as_predicted(targets.val),
            enabled=settings.evaluation.prior_correction and not METHODS[method].estimates_shares,
            balanced=not METHODS[method].is_estimator and settings.training_for(method).class_balancing,
        )

    def as_predicted(self, target: np.ndarray) -> np.ndarray:
        return metrics.fold(target, self._positive) if self._binary else target

    def score(self, target: np.ndarray, corrected: np.ndarray) -> dict[str, float | None]:
        if self._binary:
            return metrics.binary_metrics(self.as_predicted(target), corrected)
        if len(self._heads) > 1:  # of a network that several questions share: the mean over them
            parts = []
            for span in self._heads:
                asked = target[:, slice(*span)].any(axis=1)
                parts.append(metrics.score(head_of(target[asked], span), head_of(corrected[asked], span), ()))
            return {metric: fmean(own[metric] or 0 for own in parts) for metric in parts[0]}
        return metrics.score(target, corrected, self._positive, self._ordinal)

    def __call__(self, split: str, target: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
        return self.score(target, shifted(probabilities, self.shifts[split]))
