"""Rows such as Total and Mean, which a spreadsheet's author adds below the data."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from whosaid.core.classes import class_key
from whosaid.data.readers.answer_grid import number_in, stacked
from whosaid.data.readers.header import shape
from whosaid.data.readers.table import TextTable

_SURE = r"(?i)^((grand|sub|column)\W?)?(totals?|sum|average|gesamt|summe|totaal|totale)\W*$"
_LIKELY = (
    r"(?i)^([^\d.]*[ %#])?(totals?|sum|average|avg|mean|median|mode|count|n|all|overall|sd|std|stdev|variance|min|max|"
    r"minimum|maximum|agreement|accuracy|kappa|percent|summary|missing|most (common|frequent)|majority|"
    r"highest|lowest)"
    r"([ :(=][^.]*)?$|^.* (sub)?total$"
)
_LAST_ROWS = 5
_LONGEST_TALLY = 30


def summary_rows(table: TextTable, id_key: str | None, keys: Sequence[str], labelled_only: bool = False) -> np.ndarray:
    """A mask. Such a row has a telling name, or lies at an end; and its name or its numbers are unlike all others."""
    found = np.zeros(len(table), bool)
    likely = table.among(id_key, table.matching(id_key, f"{_SURE}|{_LIKELY}")) if id_key else found.copy()
    if id_key and keys and not labelled_only:
        found[_tally(table, id_key, keys)] = True
    suspect = likely | found
    if not labelled_only and len(table) > _LAST_ROWS:
        suspect[-min(_LAST_ROWS, len(table) // 5) :] = True
        suspect[0] = True  # a row of units
    if not suspect.any() or suspect.all() or not keys:
        return found
    texts, codes = stacked(table, keys)
    scale = {class_key(texts[code]) for code in np.unique(codes[:, ~suspect])}
    numbers = np.array([number_in(text) for text in texts])
    filled = np.array([bool(text) for text in texts])
    unseen = np.array([class_key(text) not in scale for text in texts]) & filled
    off_scale = unseen & np.isfinite(numbers)
    ids = table.take(np.flatnonzero(~suspect)[:200]).texts(id_key) if id_key else []
    shapes = set(map(shape, ids))
    ids_are_words = any(shape(text) == text for text in ids if not text.isdecimal())
    for row in np.flatnonzero(suspect & ~found):
        name = table.cells[id_key][row].as_py() if id_key else ""
        odd_name = bool(ids) and not ids_are_words and shape(name) not in shapes
        odd_numbers = 2 * off_scale[codes[:, row]].sum() > filled[codes[:, row]].sum()
        if likely[row]:
            is_sure = bool(re.match(_SURE, name))
            found[row] = odd_numbers or ((odd_name and is_sure) if labelled_only else (odd_name or is_sure))
        elif odd_name:
            found[row] = odd_numbers or unseen[codes[:, row]].all()
            if not found[row] and shapes == {"picture"} and shape(name) == name and not labelled_only:
                found[row] = _are_commonest(codes[:, row], codes[:, :row][:, ~found[:row]])
        elif odd_numbers and row > 0:
            sums = np.nansum(numbers[codes[:, :row][:, ~found[:row]]], axis=1)
            found[row] = np.array_equal(sums, numbers[codes[:, row]])
    if labelled_only and id_key and found.any():  # one grader's mean may lie on the scale
        found = table.among(id_key, table.where(found).distinct(id_key))
    return found


def _are_commonest(cells: np.ndarray, columns: np.ndarray) -> bool:
    """Whether each cell is its column's mode."""
    return min(columns.shape) > 1 and all(
        (own == cell).sum() == np.bincount(own).max() for cell, own in zip(cells, columns, strict=True)
    )


def _tally(table: TextTable, id_key: str, keys: Sequence[str]) -> slice:
    """A row for each class below the data, with how often each grader gave it."""
    ids = table.cells[id_key]
    first = ids[:3].to_pylist()
    usual = set(map(shape, first))
    last = ids[-_LONGEST_TALLY:].to_pylist()
    start = len(table) - len(list(takewhile(lambda name: shape(name) not in usual, reversed(last))))
    if len(table) - start < 2 or any(shape(name) == name for name in first):
        return slice(0)
    texts, codes = stacked(table, keys)
    filled = np.array([bool(text) for text in texts])
    given = [sorted(np.unique(own[filled[own]], return_counts=True)[1]) for own in codes[:, :start]]
    numbers = np.array([number_in(text) for text in texts])[codes[:, start:]]
    for rows in range(len(table) - start, 1, -1):
        tallied = (
            sorted(own[own > 0]) == counts for own, counts in zip(numbers[:, :rows], given, strict=True) if counts
        )
        if sum(tallied) >= max(2, len(keys) / 2):
            return slice(start, start + rows)
    return slice(0)
