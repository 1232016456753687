"""The method and replicate that validation prefers. Nothing here sees a test figure."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

Scores = Mapping[str, Any]


def _rank(scores: Sequence[Scores]) -> tuple[float, float]:
    # Rounded, so that equal error counts tie and NLL decides.
    return round(fmean(s["error"] for s in scores), 6), fmean(s["nll"] for s in scores)


def best_replicate(validation: Sequence[Scores]) -> int:
    return min(range(len(validation)), key=lambda index: _rank([validation[index]]))


def best_method(validation: Mapping[str, Sequence[Scores]]) -> str:
    """By the mean over replicates, which is steadier than the best single one. A full tie goes to the first."""
    return min(validation, key=lambda name: _rank(validation[name]))
