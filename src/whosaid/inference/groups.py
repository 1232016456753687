"""Groups of images, such as a patient's two eyes. A group is as bad as its worst image."""

from collections.abc import Sequence

import numpy as np


def group_codes(groups: Sequence[str]) -> np.ndarray:
    """Numbers from 0 on. An image without a group is one of its own."""
    names = np.array(groups, dtype=str)
    codes = np.where(names == "", -1 - np.arange(len(names)), np.unique(names, return_inverse=True)[1])
    return np.unique(codes, return_inverse=True)[1]


def highest_of_group(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Of values that are not negative. For truth values, whether any is true."""
    highest = np.zeros(codes.max(initial=-1) + 1, values.dtype)
    np.maximum.at(highest, codes, values)
    return highest
