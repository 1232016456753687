"""Where a table's header is among its first rows, below any titles."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from whosaid.core.errors import InputError
from whosaid.data.readers.columns import is_picture, squeezed
from whosaid.data.readers.table import PADDING

ROWS_SEARCHED = 60
_COLUMNS_COMPARED = 50
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?|NA")

Row = Sequence[str]


class Header(NamedTuple):
    first_row: int  # of the data, from 0
    names: list[str] | None  # None where the data begins at once
    data_above: bool = False

    def require_on_top(self, source: str, row_number: int) -> None:
        if self.data_above:
            raise InputError(
                f"{source}, row {row_number}: this is the header, but rows above it look like data. Move the header "
                "above them, or remove them."
            )


@lru_cache(maxsize=4096)
def shape(cell: str) -> str:
    """What the cells of one column have in common: `img_07` and `scan_123` have one shape, and a word is its own."""
    if is_picture(cell):
        return "picture"
    if not re.search(r"\d", cell):
        return cell
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", re.sub(r"\b[\da-f][\da-f-]{7,}\b", "9", cell[:100])))


def find_header(head: Sequence[Row], words: frozenset[str]) -> Header:
    rows = [[cell.strip(PADDING) for cell in row] for row in head]
    known = [len(words & {squeezed(cell[:100]) for cell in set(row) if not _NUMBER.fullmatch(cell)}) for row in rows]
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        return Header(len(rows), [])
    index = _likeliest(rows, known, filled)
    if known[index] >= 2 and not any(filled[:index]):
        return Header(index + 1, rows[index])
    # Files that were pasted together repeat their header.
    below = [row for row in rows[index + 1 :] if any(row) and (row != rows[index] or _has_twins(row))]
    if _counts_columns(rows[index], below, words):
        return Header(index + 1, rows[index])
    # No row of data lies above the header, however much a later row looks like one.
    above = (i for i in range(index) if filled[i] > 1 and squeezed(rows[i][0]) not in words)
    start = next((i for i in above if _resembles(rows[i], below) and not is_range(rows[i])), index)
    is_data = _resembles(rows[index], below) or (not known[index] and _all_numbers(rows[index]))
    is_named = known[index] and not _has_twins(rows[index]) and max(filled[:index], default=0) < filled[index]
    if start == index and (not is_data or is_named):
        return Header(index + 1, rows[index])
    spanning = [i for i in range(start) if len(rows[i]) >= len(rows[start]) and 2 * filled[i] > max(2, filled[start])]
    if spanning and not _holds_only_answers(rows[spanning[-1]], below):
        index = max(spanning, key=lambda i: (known[i], filled[i]))
        return Header(index + 1, rows[index])
    if known[index] and not is_data:
        return Header(index + 1, rows[index], data_above=True)
    titles = [i for i in range(start) if filled[i] and not _holds_only_answers(rows[i], below)]
    titles = [i for i in titles if not _resembles(rows[i], below)]
    return Header(titles[-1] + 1 if titles else 0, None)


def _likeliest(rows: Sequence[Row], known: list[int], filled: list[int]) -> int:
    if max(known) >= 2:
        return known.index(max(known))
    # A wide table. Its header fills the width, save perhaps the corner; a title does not.
    width = max(filled)
    full = next(i for i, row in enumerate(rows) if filled[i] and filled[i] + (not row[0]) >= width)
    below_a_gap = [i for i in range(full + 2, min(full + 6, len(rows))) if filled[i] and not filled[i - 1]]
    named = (i for i in [*range(full + 1), *below_a_gap] if known[i] and filled[i] > max(1, width // 2))
    return next(named, full)


def _all_numbers(row: Row) -> bool:
    return bool(row[0]) and all(_NUMBER.fullmatch(cell) for cell in row if cell)


def _holds_only_answers(row: Row, below: Sequence[Row]) -> bool:
    return all(_NUMBER.fullmatch(cell) for cell in set(row).difference([""], *below))


def _has_twins(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    return len(set(cells)) < len(cells)


def _fits_column(cell: str, place: int, below: Sequence[Row]) -> bool:
    """A column of a few classes takes no new one, but a column of ids or numbers does."""
    column = {row[place] for row in below if place < len(row)}
    is_open = len(column) > min(10, len(below) / 2) or _NUMBER.fullmatch(cell) or is_picture(cell)
    return cell in column or bool(is_open and shape(cell) in map(shape, column))


def is_range(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    return cells[0] in ("0", "1") and cells == [str(int(cells[0]) + step) for step in range(len(cells))]


def _counts_columns(row: Row, below: Sequence[Row], words: frozenset[str]) -> bool:
    """The header 0, 1, 2... that pandas writes: the user names it, or it runs far past the scale."""
    unseen = set(row[1:]).difference(*(other[1:] for other in below))
    return is_range(row) and (len(words.intersection(row)) >= 2 or (len(below) >= 10 and len(unseen) >= 2))


def _resembles(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row is like those below it."""
    cells = [cell for cell in row if cell]
    seen = {cell for other in below for cell in other}
    if _has_twins(row) and seen.issuperset(cells[1:]):
        return True
    if len(cells) > 2 and all(cell in seen and len(cell) > 1 and shape(cell) == cell for cell in cells[1:]):
        return True
    if not row[0] or not _fits_column(row[0], 0, below):
        return False
    compared = enumerate(row[:_COLUMNS_COMPARED])
    alike = [cell in seen or _fits_column(cell, place, below) for place, cell in compared if cell]
    if shape(row[0]) == row[0] and not _NUMBER.fullmatch(row[0]):  # graders may be called A, B, C, as classes are
        return all(alike) and not any(row[0] in other[1:] for other in below)
    return is_picture(row[0]) or 2 * sum(alike[1:]) >= len(alike) - 1
