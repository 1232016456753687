"""Intervals, tests and bounds. Items of one group, such as a patient, are not independent, so groups count whole."""

from collections.abc import Sequence

import numpy as np

from whosaid.inference.decision import group_codes

_RESAMPLES, _DRAWS = 2000, 10_000
_CELLS_AT_ONCE = 2_000_000


def resampled_means(values: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    """[draws, ...] from [items, ...]."""
    unit, random = group_codes(groups), np.random.default_rng(0)
    count = unit.max() + 1
    draws = (np.bincount(random.integers(count, size=count), minlength=count)[unit] for _ in range(_RESAMPLES))
    return np.array([weights @ values / weights.sum() for weights in draws])


def sign_flip_p(differences: np.ndarray, unit: np.ndarray) -> float:
    """The chance of so low a total if the two models were interchangeable in every group.

    Whole numbers are counted out, which without groups is McNemar's exact test. Other differences get random flips
    that include the observed one, which is as valid.
    """
    totals = np.bincount(unit, differences)
    totals = totals[totals != 0]
    if (totals != np.rint(totals)).any():
        random = np.random.default_rng(0)
        flips = (random.random(len(totals)) < 0.5 for draw in range(_DRAWS))
        return (1 + sum(bool(totals @ flipped >= -1e-12) for flipped in flips)) / (1 + _DRAWS)
    # The chance of each sum of the totals that come out positive, up to the observed sum.
    chances = np.zeros(int(totals[totals > 0].sum()) + 1)
    chances[0] = 1
    for size in np.abs(totals).astype(int):
        chances[size:] += chances[:-size].copy()
        chances /= 2
    return float(chances.sum())


def upper_bound(values: np.ndarray, unit: np.ndarray, worst: float, confidence: float) -> float:
    """Of the mean of values that are at most `worst`, by Gaffke's bound.

    That is a Bayesian bootstrap of the groups with one more group at the worst, so that a loss which happens not to
    occur in the sample is not taken for impossible. For zeros and ones it is Clopper and Pearson's bound.
    """
    sizes = np.bincount(unit)
    groups = np.column_stack([np.bincount(unit, values), sizes])[sizes > 0]
    unseen = len(values) / len(groups) * np.array([worst, 1])
    kinds, counts = np.unique(np.vstack([groups, unseen]), axis=0, return_counts=True)
    random, at_once = np.random.default_rng(0), min(max(_CELLS_AT_ONCE // len(kinds), 1), _DRAWS)
    sums = np.vstack([random.gamma(counts, size=(at_once, len(kinds))) @ kinds for _ in range(0, _DRAWS, at_once)])
    return float(np.quantile(sums[:, 0] / sums[:, 1], confidence))
