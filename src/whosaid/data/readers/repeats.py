"""Telling an annotation that was exported twice from a real regrade."""

from collections import Counter

import numpy as np

from whosaid.data.readers.table import TextTable

_TIME_OF_DAY = r"\d:\d\d:\d\d|^\d{10}"


def pair_of(table: TextTable) -> list[str]:
    """The columns in which a regrade equals the first grade."""
    return ["image_id", "grader_id", *filter(table.has, ["question"])]


def is_repeated(codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes)[codes] > 1


def _timed(table: TextTable) -> np.ndarray:
    if not table.has("timestamp"):
        return np.zeros(len(table), bool)
    return table.among("timestamp", table.matching("timestamp", _TIME_OF_DAY))


def exported_twice(table: TextTable) -> np.ndarray:
    """The rows to drop."""
    drop = np.zeros(len(table), bool)
    if not (table.has("annotation_id") or table.has("timestamp") or len(table.sources) > 1):
        return drop
    suspects = np.flatnonzero(is_repeated(table.row_codes(pair_of(table))))
    table = table.take(suspects)
    numbered = table.filled("annotation_id")
    timed = _timed(table) & ~numbered
    for rows, identity in ((numbered, ["annotation_id"]), (timed, ["timestamp", "grade"])):
        if rows.any():
            drop[suspects[rows]] = _superseded(table.where(rows), [*pair_of(table), *identity])
    unmarked = ~numbered & ~timed
    drop[suspects[unmarked]] = _in_an_earlier_file(table.where(unmarked))
    return drop


def _superseded(table: TextTable, identity: list[str]) -> np.ndarray:
    """An annotation may have been edited between two exports, so its latest state stands."""
    codes = table.row_codes(identity)
    edited = (
        table.codes("updated_at", table.distinct("updated_at")) if table.has("updated_at") else np.zeros(len(table))
    )
    order = np.lexsort((edited, codes))
    drop = np.zeros(len(table), bool)
    drop[order[:-1]] = np.diff(codes[order]) == 0
    return drop


def _in_an_earlier_file(table: TextTable) -> np.ndarray:
    """With no id and no time, a file repeats earlier ones if it says just the same wherever they overlap."""
    drop = np.zeros(len(table), bool)
    pairs, contents = table.row_codes(pair_of(table)), table.row_codes(table.keys)
    kept_pairs, kept_contents = np.zeros((2, len(table)), int)
    order = np.argsort(table.source_of_row, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(table.source_of_row[order])) + 1):
        shared = own[kept_pairs[pairs[own]] > 0]
        said, times = np.unique(contents[shared], return_counts=True)
        if (kept_contents[said] == times).all() and kept_pairs[np.unique(pairs[shared])].sum() == len(shared):
            drop[shared] = True
        kept = own[~drop[own]]
        np.add.at(kept_pairs, pairs[kept], 1)
        np.add.at(kept_contents, contents[kept], 1)
    return drop


def coinciding_graders(table: TextTable) -> list[str]:
    """Warnings. Two people do not give the same grade at the same moment after the same time, again and again."""
    if not table.has("seconds"):
        return []
    timed = table.where(_timed(table) & table.filled("seconds"))
    if not len(timed):
        return []
    names = timed.distinct("grader_id")
    codes, grader = timed.row_codes(["image_id", "grade", "timestamp", "seconds"]), timed.codes("grader_id", names)
    order = np.lexsort((grader, codes))
    twin = (np.diff(codes[order]) == 0) & (np.diff(grader[order]) != 0)
    workload = np.bincount(grader)
    return [
        f"the graders {names[a]!r} and {names[b]!r} nearly coincide: {count:,} of {fewer:,} grades are identical, down "
        "to their time. One export is probably a copy of the other; if so, exclude one of the two graders."
        for (a, b), count in sorted(
            Counter(zip(grader[order[:-1]][twin], grader[order[1:]][twin], strict=True)).items()
        )
        if count >= max(3, (fewer := min(workload[a], workload[b])) / 2)
    ]
