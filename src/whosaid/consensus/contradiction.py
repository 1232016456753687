"""Where a consensus and the adjudicated labels disagree by more than chance allows."""

from collections.abc import Sequence

import numpy as np

from whosaid.consensus.em import UNKNOWN

_SURE = 2.58  # standard errors of a sign test, at 1%


def _table(posterior: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[adjudicated class, class of the consensus]. A tied item is shared out."""
    rows = posterior[known != UNKNOWN]
    top = rows >= rows.max(axis=1, keepdims=True) - 1e-9
    table = np.zeros((posterior.shape[1],) * 2)
    np.add.at(table, known[known != UNKNOWN], top / top.sum(axis=1, keepdims=True))
    return table


def _surely_more(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    return these - those > _SURE * np.sqrt(these + those)


def renaming(posterior: np.ndarray, known: np.ndarray) -> np.ndarray | None:
    """The order of the posterior's columns that fits the known classes, if its own surely does not.

    `posterior` must have been found without those items' known classes.
    """
    table = _table(posterior, known)
    if (table.diagonal() >= table.max(axis=1)).all():
        return None

    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    classes, order = linear_sum_assignment(table + 1e-6 * np.eye(len(table)), maximize=True)
    moved = classes != order
    # Every moved class must gain, or a rare class that is merely missed would take a common one's name.
    gained, lost = table[classes, order][moved], table.diagonal()[moved]
    mostly = 2 * gained.sum() > table[moved].sum()  # the best of all orders gains even on a table of chance
    return order if mostly and (gained >= lost).all() and _surely_more(gained.sum(), lost.sum()) else None


def contradictions(posterior: np.ndarray, known: np.ndarray, classes: Sequence[str]) -> list[str]:
    """A phrase for each class that the consensus takes for one other class more often than not."""
    table = _table(posterior, known)
    totals = table.sum(axis=1)
    mistaken = _surely_more(table, totals[:, None] - table) & ~np.eye(len(table), dtype=bool)
    if (order := renaming(posterior, known)) is not None:
        mistaken[np.arange(len(order)), order] |= (order != np.arange(len(order))) & (totals > 0)
    return [
        f"{table[truth, given]:,.0f} of {totals[truth]:,.0f} items of {classes[truth]!r} for {classes[given]!r}"
        for truth, given in np.argwhere(mistaken)
    ]


def contradiction_warning(phrases: Sequence[str]) -> str:
    return (
        f"the consensus contradicts the adjudicated labels: without them, it takes {', and '.join(phrases[:6])}. "
        "Look for a grader or a file with swapped codes, or for a class that the graders understand differently."
    )
