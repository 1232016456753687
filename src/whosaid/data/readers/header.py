"""Where a table's header is among its first rows, below any titles."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from whosaid.data.readers.columns import squeezed
from whosaid.data.readers.table import PADDING

ROWS_SEARCHED = 60
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?|NA")


class Header(NamedTuple):
    known_names: int
    first_row: int  # of the data, from 0
    names: list[str] | None  # None where the data begins at once


def find_header(head: Sequence[Sequence[str]], words: frozenset[str]) -> Header:
    rows = [[cell.strip(PADDING) for cell in row] for row in head]
    known = [len(words & {squeezed(cell[:100]) for cell in row}) for row in rows]
    if max(known, default=0) >= 2:
        index = known.index(max(known))
        return Header(known[index], index + 1, rows[index])
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        return Header(0, len(rows), [])
    # A wide table. Its header fills the width, save perhaps the corner; a title does not.
    width = max(filled)
    full = [i for i, row in enumerate(rows) if filled[i] + (bool(row) and not row[0]) >= width and filled[i]]
    index = next((i for i in range(full[0] + 1) if known[i] and filled[i] > max(1, width // 2)), full[0])
    if known[index] or not _is_data(rows[index], rows[index + 1 :]):
        return Header(known[index], index + 1, rows[index])
    above = [i for i in range(index) if filled[i] and not all(_NUMBER.fullmatch(cell) for cell in rows[i] if cell)]
    return Header(0, above[-1] + 1 if above else 0, None)


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    cells = [cell for cell in row if cell]
    if row[0] and all(map(_NUMBER.fullmatch, cells)):
        return True
    seen = {cell for other in below for cell in other}
    return len(set(cells)) < len(cells) and seen.issuperset(cells[1:])
