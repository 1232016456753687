"""The paired bootstrap. Groups, such as patients, are drawn whole, and every model meets the same draws."""

from collections.abc import Iterator, Sequence

import numpy as np

DRAWS = 2000


def _units(groups: Sequence[str]) -> np.ndarray:
    """An image without a group is one of its own."""
    names = np.array(groups, dtype=str)
    codes = np.where(names == "", -1 - np.arange(len(names)), np.unique(names, return_inverse=True)[1])
    return np.unique(codes, return_inverse=True)[1]


def resampled_weights(groups: Sequence[str], draws: int = DRAWS) -> Iterator[np.ndarray]:
    """How often each image stands in a draw."""
    unit, random = _units(groups), np.random.default_rng(0)
    count = unit.max() + 1
    for _ in range(draws):
        yield np.bincount(random.integers(count, size=count), minlength=count)[unit]


def resampled_means(values: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    """[draws, ...] from [images, ...]."""
    return np.array([weights @ values / weights.sum() for weights in resampled_weights(groups)])
