"""The paired bootstrap. Groups, such as patients, are drawn whole, and every model meets the same draws."""

from collections.abc import Iterator, Sequence

import numpy as np

from whosaid.inference.groups import group_codes

DRAWS = 2000


def resampled_weights(groups: Sequence[str], draws: int = DRAWS) -> Iterator[np.ndarray]:
    """How often each image stands in a draw."""
    unit, random = group_codes(groups), np.random.default_rng(0)
    count = unit.max() + 1
    for _ in range(draws):
        yield np.bincount(random.integers(count, size=count), minlength=count)[unit]


def resampled_means(values: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    """[draws, ...] from [images, ...]."""
    return np.array([weights @ values / weights.sum() for weights in resampled_weights(groups)])
