"""Where a table's header is among its first rows, below any titles."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate

from whosaid.core.errors import InputError
from whosaid.data.readers.columns import is_picture, squeezed
from whosaid.data.readers.table import PADDING

ROWS_SEARCHED = 60
_COLUMNS_COMPARED = 50
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?|NA")

Row = Sequence[str]


@lru_cache(maxsize=4096)
def shape(cell: str) -> str:
    """What the cells of one column have in common: `img_07` and `scan_123` have one shape, and a word is its own."""
    if is_picture(cell):
        return "picture"
    if not re.search(r"\d", cell):
        return cell
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", re.sub(r"\b[\da-f][\da-f-]{7,}\b", "9", cell[:100])))


def find_header(source: str, head: Mapping[int, Row], words: frozenset[str]) -> tuple[int, list[str] | None]:
    """How many of the rows, given by their numbers, lie above the data; and the headings, if there are any."""
    rows = [[cell.strip(PADDING) for cell in row] for row in head.values()]
    filled = [sum(map(bool, row)) for row in rows]
    known = [len(words & {squeezed(cell[:100]) for cell in set(row)}) for row in rows]
    if not any(filled):
        return len(rows), []
    # A header has two usual names. Or it fills the width, save perhaps the corner, which a title does not.
    index = next(i for i, row in enumerate(rows) if filled[i] and filled[i] + (not row[0]) >= max(filled))
    near = [*range(index + 1), *(i for i in range(index + 2, min(index + 6, len(rows))) if not filled[i - 1])]
    index = next((i for i in near if known[i] and filled[i] > max(1, max(filled) // 2)), index)
    index = known.index(max(known)) if max(known) >= 2 else index
    below = [row for row in rows[index + 1 :] if any(row) and (row != rows[index] or _has_twins(row))]
    is_named = known[index] >= 2 or (known[index] and not _has_twins(rows[index]))
    tables = (i for i in range(index + (not is_named)) if filled[i] > 1)
    data = (
        i for i in tables if (_has_twins(rows[i]) or squeezed(rows[i][0]) not in words) and _is_data(rows[i], below)
    )
    if (start := next(data, None)) is None:
        return index + 1, _headings(rows[index], above=rows[index - 1] if index else [])
    # No row of data lies above the header, however much a later row looks like one.
    titles = [i for i in range(start) if not (_only_answers(rows[i], below) or _is_data(rows[i], below))]
    if spanning := [i for i in titles if len(rows[i]) >= len(rows[start]) and 2 * filled[i] > max(2, filled[start])]:
        index = max(spanning, key=lambda i: (known[i], filled[i]))
        return index + 1, rows[index]
    if is_named and not _is_data(rows[index], below):
        raise InputError(
            f"{source}, row {list(head)[index]}: this is the header, but rows above it look like data. Move the "
            "header above them, or remove them."
        )
    return max(titles, default=-1) + 1, None


def _headings(row: list[str], above: Row) -> list[str]:
    """Headings that repeat are joined to the merged cells above them, where that tells them apart."""
    groups: Iterator[str] = accumulate([*above, *[""] * len(row)], lambda left, own: own or left)
    uses = Counter(filter(None, row))
    joined = [f"{group}.{own}" if group and uses[own] > 1 else own for group, own in zip(groups, row, strict=False)]
    return row if _has_twins(joined) else joined


def _only_answers(row: Row, below: Sequence[Row]) -> bool:
    return all(_NUMBER.fullmatch(cell) for cell in set(row).difference([""], *below))


def _has_twins(row: Row) -> bool:
    return len(set(filter(None, row))) < sum(map(bool, row))


def _fits_column(cell: str, place: int, below: Sequence[Row]) -> bool:
    """A column of a few classes takes no new one, but a column of ids or numbers does."""
    column = {row[place] for row in below if place < len(row)}
    is_open = len(column) > min(10, len(below) / 2) or _NUMBER.fullmatch(cell) or is_picture(cell)
    return cell in column or bool(is_open and shape(cell) in map(shape, column))


def is_range(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    return cells[0] in ("0", "1") and cells == [str(int(cells[0]) + step) for step in range(len(cells))]


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row is like those below it."""
    cells, seen = [cell for cell in row if cell], {cell for other in below for cell in other[1:]}
    if is_range(row) and len(below) >= 10 and len(set(row[1:]) - seen) >= 2:
        return False  # pandas' header 0, 1, 2..., which runs far past the scale
    if row[0] and all(_NUMBER.fullmatch(cell) for other in (row, *below[:1]) for cell in other if cell):
        return True
    are_words = len(cells) > 2 and all(len(cell) > 1 and shape(cell) == cell for cell in cells[1:])
    if (_has_twins(row) or are_words) and seen.issuperset(cells[1:]):
        return True
    if not row[0] or not _fits_column(row[0], 0, below):
        return False
    alike = [
        cell in seen or _fits_column(cell, place, below) for place, cell in enumerate(row[:_COLUMNS_COMPARED]) if cell
    ]
    if shape(row[0]) == row[0] and not _NUMBER.fullmatch(row[0]):  # graders may be called A, B, C, as classes are
        return all(alike) and row[0] not in seen
    return is_picture(row[0]) or 2 * sum(alike[1:]) >= len(alike) - 1
