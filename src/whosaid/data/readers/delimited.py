"""Text separated by commas, semicolons, tabs, bars or spaces."""

import re
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from whosaid.core import limits
from whosaid.core.errors import InputError
from whosaid.data.readers.header import ROWS_SEARCHED, find_header
from whosaid.data.readers.table import TEXT, TextTable, as_text

_CHARACTERS_SEARCHED = 2_000_000
_QUOTED = re.compile(r'(?<![^\t;,| \r\n])"(?:[^"]++|"")*+"')
_END = "\x1e"  # a last row of our own, which a quote that is left open swallows


def read_delimited(address: str, text: str, words: frozenset[str]) -> TextTable:
    separator, width = _separator(text[:_CHARACTERS_SEARCHED])
    if separator == " ":
        text = re.sub(r"(?m)^ +| +(?=[ \r]|$)", "", text)
    elif ' "' in text:  # spaces before a quoted cell go. It is matched whole, so that those inside it stay
        text = re.sub(f'(?<![^{separator}\r\n]) *("(?:[^"]++|"")*+")', r"\1", text)
    lines = max(text.count("\n"), text.count("\r"))
    columns, widths = _parsed(address, text, separator, width, lines)
    if columns[0][-1].as_py() != _END:
        raise InputError(f"{address}, row {len(widths)}: a quote is never closed. Remove it, or close every quote.")
    columns, widths = [column[:-1] for column in columns], widths[:-1]
    cells = zip(*(column[:ROWS_SEARCHED].to_pylist() for column in columns), strict=True)
    head = {number: row[:own] for number, (row, own) in enumerate(zip(cells, widths, strict=False), 1)}
    first, names = find_header(address, head, words)
    columns, rows = [column[first:] for column in columns], np.arange(first, len(widths)) + 1
    width = widths[first:].max(initial=0) if names is None else len(names)
    if '"' in text:
        _require_no_swallowed_rows(address, columns[:width], rows, separator)
    for column in columns[width:]:
        if (row := pc.index(pc.not_equal(as_text(column), ""), True).as_py()) >= 0:
            raise InputError(
                f"{address}, row {rows[row]}: {widths[rows[row] - 1]} cells under a header of {width}. Put cells that "
                f"hold {separator!r} in double quotes, and close every quote."
            )
    return TextTable.of(address, names, columns[:width], rows)


def _separator(start: str) -> tuple[str, int]:
    """The mark that parts the most of the first lines equally, and into how many cells."""
    lines = re.split("[\r\n]+", _QUOTED.sub("x", start), maxsplit=ROWS_SEARCHED)[:ROWS_SEARCHED]
    lines = list(filter(str.strip, lines))
    cells = {mark: Counter(line.count(mark) + 1 for line in lines if mark in line) for mark in "\t;,|"}
    mark = max(cells, key=lambda own: max(cells[own].values(), default=0))
    if 2 * cells[mark].total() < len(lines):  # titles and names have spaces too, so these are the last resort
        spaced = Counter(len(line.split()) for line in lines if " " in line.strip())
        if 2 * spaced.total() >= len(lines):
            return " ", spaced.most_common(1)[0][0]
    return mark, cells[mark].most_common(1)[0][0] if cells[mark] else 1


def _parsed(address: str, text: str, separator: str, width: int, lines: int) -> tuple[list[pa.Array], np.ndarray]:
    """The columns, and each row's number of cells. Arrow reads rows of one length at a time."""
    others: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: pacsv.InvalidRow) -> str:
        others[row.actual_columns][row.number - 1] = row.text
        return "skip"

    def read(content: str, width: int) -> pa.Table:
        limits.require_at_most(width, limits.COLUMNS, address, "columns")
        limits.require_at_most(width * lines, limits.CELLS, address, "cells")
        names, encoded = list(map(str, range(width))), content.encode()
        return pacsv.read_csv(
            pa.BufferReader(encoded),
            pacsv.ReadOptions(column_names=names, use_threads=False, block_size=min(len(encoded) + 1, 1 << 30)),
            pacsv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pacsv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
        )

    table = read(f"{text}\n{_END}{separator * (width - 1)}\n", width)
    widths = np.full(len(table) + sum(map(len, others.values())), width)
    for own, rows in others.items():
        widths[list(rows)] = own
    if not others:
        return table.columns, widths
    parts = {own: read("\n".join([*rows.values(), ""]), own) for own, rows in list(others.items())} | {width: table}
    table = pa.concat_tables([parts[own] for own in sorted(parts)], promote_options="default")
    table = table.take(np.argsort(np.argsort(widths, kind="stable")))
    return [column.fill_null("") for column in table.columns], widths


def _require_no_swallowed_rows(address: str, columns: list[pa.Array], rows: np.ndarray, separator: str) -> None:
    """Two stray quotes make valid CSV, in which all the rows between them are one cell."""
    width = len(columns)
    padded = all(len(column) and column[0].as_py().startswith(" ") for column in columns[1:2])
    for place, column in enumerate(columns):
        suspect = pc.and_(pc.match_substring(column, separator), pc.match_substring_regex(column, r"[\r\n]"))
        for row in np.flatnonzero(suspect.to_numpy()):
            first, *between, last = re.split(r"\r\n?|\n", text := column[row].as_py())
            whole = [line.count(separator) == width - 1 for line in between if line.strip()]
            # The first line is the rest of its own row, and the last is a row up to this column.
            fits = first.count(separator) >= width - 1 - place and last.count(separator) >= place and all(whole)
            is_prose = not padded and re.search(f"[{separator}]( |\\d{{3}} )", text if width == 2 else last or first)
            if fits and not is_prose and width > 1:
                raise InputError(
                    f"{address}, row {rows[row]}: a quote in column {place + 1} closes only in row "
                    f"{rows[row] + len(between) + 1}, so the rows between would become part of one cell. Remove the "
                    "stray quotes, or double them inside a quoted cell."
                )
