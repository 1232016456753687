"""The epoch, replicate and method that validation prefers. Nothing here sees a test figure."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean
from typing import Any

import numpy as np

Scores = Mapping[str, Any]


def rank(scores: Sequence[Scores]) -> tuple[float, float]:
    """Of the scores' mean; lower is better. Error, then NLL; for a binary method, AUC, then binary error."""

    def mean(metric: str) -> float:
        return round(fmean(score[metric] or 0 for score in scores), 6)  # rounded, so that equal error counts tie

    if "error" in scores[0]:
        return mean("error"), mean("nll")
    return 100 - mean("binary_auc"), mean("binary_error")


def best_replicate(validation: Sequence[Scores]) -> int:
    return min(range(len(validation)), key=lambda index: rank([validation[index]]))


def best_method(validation: Mapping[str, Sequence[Scores]]) -> str:
    """By the mean over replicates, which is steadier than the best single one. A full tie goes to the first.

    A binary method cannot give a grade, so it is chosen only when there is no other.
    """
    return min(validation, key=lambda name: ("error" not in validation[name][0], rank(validation[name])))


def clearly_better(right: np.ndarray, others_right: np.ndarray, rivals: int) -> bool:
    """A paired test over images at 5%, allowing for `right` being the best of `rivals`."""
    gain = right - others_right
    # One image's worth of doubt, so that a lead in a few images is never clear.
    standard_error = np.sqrt((gain.var() + 1 / len(gain)) / len(gain))
    return bool(gain.mean() > NormalDist().inv_cdf(1 - 0.05 / rivals) * standard_error)
