"""Several findings that one grader marks on one image. They are one answer, and no regrades."""

import re

import numpy as np

from whosaid.data.readers.repeats import is_repeated, pair_of
from whosaid.data.readers.table import TextTable

_PLACE = re.compile(
    r"(.*_)?([xy]_?(min|max|cent(er|re)|[012]|tl|br)?|b?box(es)?|polygon|points|mask|rle|encodedpixels|geometry|left|top)"
)
OCCASION = re.compile(r"(.*_)?(session|round|repeat|reading|visit|trial|pass)(_(id|no|number))?")
_ENOUGH = 4


def findings(table: TextTable) -> tuple[dict[str, np.ndarray], list[str]]:
    """The rows to leave out, by reason; and warnings."""
    pairs = table.row_codes([*pair_of(table), *filter(OCCASION.fullmatch, table.keys)])
    rows = np.flatnonzero(is_repeated(pairs) & table.filled("grade"))
    if not len(rows):
        return {}, []
    repeats = table.take(rows)
    group = np.unique(pairs[rows] * len(table.sources) + repeats.source_of_row, return_inverse=True)[1]
    size = np.bincount(group)

    def kinds(*keys: str) -> np.ndarray:
        """For each group, how many different values it has."""
        return np.bincount(np.unique(group * len(rows) + repeats.row_codes(keys)) // len(rows))

    classes = kinds("grade")
    drawn = kinds(*filter(_PLACE.fullmatch, table.keys)) > 1
    never_alike = (size > 1).sum() >= _ENOUGH and (classes == size).all()
    warnings = []
    if never_alike and not drawn.any() and _others_give_the_same(repeats):
        drawn = size > 1
    elif never_alike and not drawn.any():
        warnings.append(
            "a grader's repeated grades of an image never agree. They count as regrades; if they are several "
            f"findings, give each image one class:{repeats.places(size[group] > 1)}"
        )
    several, same = np.zeros((2, len(table)), bool)
    several[rows] = (drawn & (classes > 1))[group]
    same[rows] = (drawn & (classes == 1))[group]
    same[rows[np.unique(group, return_index=True)[1]]] = False
    return {"several_findings": several, "same_finding": same}, warnings


def _others_give_the_same(repeats: TextTable) -> bool:
    """Two people seldom change their minds alike on the same image; they do see the same two things in it."""
    seen_by_two = is_repeated(repeats.row_codes(["image_id", "grade"]))
    return bool(seen_by_two.mean() > 0.9)
