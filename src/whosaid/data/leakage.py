"""Privileged columns that give the grade away."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

_MOST_VALUES = 200  # a number with more distinct values is compared by its deciles
_REVEALS_GRADE, _FOLLOWS_FROM_GRADE = 0.3, 0.85


def explained_share(known: np.ndarray, sought: np.ndarray) -> float:
    """The share of `sought`'s entropy that `known` removes.

    Each row is predicted from the others, so rare values gain nothing.
    """

    def others_alike(codes: np.ndarray) -> np.ndarray:
        _, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
        return counts[inverse] - 1

    prior = (others_alike(sought) + 1) / len(sought)
    conditional = (others_alike(known * (sought.max() + 1) + sought) + prior) / (others_alike(known) + 1)
    entropy = -np.log(prior).mean()
    return float(1 + np.log(conditional).mean() / entropy) if entropy else 0.0


def _codes(column: pa.Array) -> np.ndarray:
    if not pa.types.is_floating(column.type):
        return column.dictionary_encode().indices.to_numpy().astype(np.int64)
    numbers = column.to_numpy()
    if len(np.unique(numbers)) > _MOST_VALUES:
        numbers = np.searchsorted(np.nanquantile(numbers, np.linspace(0.1, 1, 10)), numbers)
    return np.unique(numbers, return_inverse=True)[1]


def leak_warnings(columns: Mapping[str, pa.Array], labels: np.ndarray) -> list[str]:
    warnings = []
    for name, column in columns.items():
        codes, labels = _codes(column), labels.astype(np.int64)
        share = explained_share(codes, labels)
        if share > _REVEALS_GRADE or explained_share(labels, codes) > _FOLLOWS_FROM_GRADE:
            warnings.append(
                f"the privileged column {name} gives the label away: it holds {max(share, 0):.0%} of a grade's "
                "information. A network that reads the answer there learns less from the picture, and the served "
                "model, which has only the picture, gets worse. Remove it from privileged."
            )
    return warnings
