"""Two stray quotes make valid CSV, in which all the rows between them are one cell."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.data.readers.header import shape
from whosaid.data.readers.table import PADDING, TextTable, UnclearGrades

_ROWS_COMPARED = 500


def require_no_swallowed_rows(table: TextTable, columns: Sequence[pa.Array], first_row: int, separator: str) -> None:
    """`columns` are the table's before trimming, which takes a line break off a cell's end."""
    for place, (key, column) in enumerate(zip(table.keys, columns, strict=True)):
        separated = pc.match_substring(column, separator)
        if not pc.any(separated).as_py():
            continue
        suspect = pc.and_(separated, pc.match_substring_regex(column, r"[\r\n]"))
        if not len(rows := np.flatnonzero(suspect.to_numpy(zero_copy_only=False))):
            continue
        sample = table.take(np.linspace(0, len(table) - 1, min(len(table), _ROWS_COMPARED), dtype=int))
        shapes = [{shape(text) for text in sample.distinct(own)} for own in table.keys]
        shapes[place] = set()
        for row, text in zip(rows, column.take(rows).to_pylist(), strict=True):
            lines = [line.split(separator) for line in re.split(r"\r\n?|\n", text)]
            if _holds_rows(lines, place, shapes):
                raise UnclearGrades(
                    f"{table.sources[0]}, row {first_row + row}: a quote in {table.heading(key)} closes only in row "
                    f"{first_row + row + len(lines) - 1}, so the rows between would become part of one cell. Remove "
                    "the stray quotes, or double them inside a quoted cell."
                )


def _holds_rows(lines: list[list[str]], place: int, shapes: list[set[str]]) -> bool:
    """The first line is the rest of its own row, from `place` on, and the last is a row up to `place`."""
    width = len(shapes)
    whole = [cells for cells in lines[1:-1] if len(cells) > 1]
    if len(whole) >= 3 and all(len(cells) == width for cells in whole) and _are_terse(whole):
        return True
    if len(lines[-1]) <= place:
        return False
    # Together, the two ends have a cell for every other column.
    ends = [*lines[-1][:place], "", *lines[0][max(1, len(lines[0]) - (width - 1 - place)) :]]
    if width == 2 and any(cells[1].startswith(" ") for cells in (*whole, lines[-1]) if len(cells) > 1):
        return False  # prose, with only an id to tell it from a row
    alike = [_is_like_a_row(cells, shapes) for cells in (ends, *whole[:20])]
    return 2 * sum(alike) >= len(alike)


def _are_terse(lines: list[list[str]]) -> bool:
    """Prose has a space after each comma, and within each part."""
    return all(not cells[1].startswith(" ") and any(" " not in cell for cell in cells) for cells in lines)


def _is_like_a_row(cells: list[str], shapes: list[set[str]]) -> bool:
    pairs = [(cell.strip(PADDING), own) for cell, own in zip(cells, shapes, strict=False) if own and cell.strip()]
    alike = sum(shape(cell) in own for cell, own in pairs)
    return alike >= min(2, len(shapes) - 1) and 2 * alike > len(pairs)
