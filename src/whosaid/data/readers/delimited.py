"""Text separated by commas, semicolons, tabs, bars or spaces."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv

from whosaid.core import limits
from whosaid.data.readers.header import ROWS_SEARCHED, Header, find_header
from whosaid.data.readers.stray_quotes import require_no_swallowed_rows
from whosaid.data.readers.table import TEXT, TextTable, UnclearGrades, cell_too_long

_SEPARATORS = ",;\t| "
_CHARACTERS_SEARCHED = 2_000_000


def _rows(lines: io.StringIO, separator: str, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_LENGTH))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _layout(text: str, words: frozenset[str]) -> tuple[str, Header, int, int]:
    """The separator, the header, the number of columns and where the data begins."""
    options = []
    start = text[:_CHARACTERS_SEARCHED]
    absent = [separator for separator in _SEPARATORS if separator not in start]  # they all give the same one column
    lines = io.StringIO(start, newline="")
    for separator in (separator for separator in _SEPARATORS if separator not in absent[1:]):
        head, ends = [], [lines.seek(0)]
        with suppress(csv.Error):
            for row in islice(_rows(lines, separator), ROWS_SEARCHED):
                head.append(row)
                ends.append(lines.tell())
        header = find_header(head, words)
        widths = Counter(len(row) for row in head[header.first_row :] if any(row))
        width = max(widths, default=0) if header.names is None else len(header.names)
        regular = sum(n for own, n in widths.items() if own > 1) >= widths.total() / 2 and width > 1
        # Titles and names have spaces too, so those separate only where nothing else does.
        merit = (regular and separator != " ", regular, header.known_names, widths[width], width)
        options.append((merit, (separator, header, width, ends[header.first_row])))
    return max(options, key=lambda option: option[0])[1]


def read_delimited(address: str, text: str, words: frozenset[str]) -> TextTable:
    separator, header, width, start = _layout(text, words)
    header.require_on_top(address, header.first_row)
    limits.require_at_most(width, limits.COLUMNS, address, "columns")
    body = text[start:]
    limits.require_at_most(width * max(body.count("\n"), body.count("\r")), limits.CELLS, address, "cells")
    columns = _parse_regular(body, separator, width) or _parse_any(address, body, separator, width, header.first_row)
    rows = np.arange(len(columns[0]) if columns else 0) + header.first_row + 1
    table = TextTable.of(address, header.names, columns, rows)
    if '"' in body and len(table):
        require_no_swallowed_rows(table, columns, header.first_row + 1, separator)
    return table


def _parse_regular(body: str, separator: str, width: int) -> list[pa.Array] | None:
    """Fast, but only for rows of equal length whose quotes are all in order."""
    if not width or separator == " " or ('"' in body and (body.count('"') % 2 or re.search(f'[{separator}] +"', body))):
        return None
    names = [str(index) for index in range(width)]
    try:
        return pacsv.read_csv(
            pa.BufferReader(body.encode()),
            pacsv.ReadOptions(column_names=names, block_size=max(1 << 20, 1000 * width)),
            pacsv.ParseOptions(delimiter=separator, newlines_in_values='"' in body, ignore_empty_lines=False),
            pacsv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
        ).columns
    except pa.ArrowInvalid:
        return None


def _parse_any(address: str, body: str, separator: str, width: int, rows_above: int) -> list[pa.Array]:
    """Short rows, trailing separators and spaces before quotes; or else the row that is at fault."""
    columns: list[list[str]] = [[] for _ in range(width)]
    number = rows_above + 1
    # Spaces after a closing quote are harmless, but would end strict parsing.
    lines = io.StringIO(re.sub(f'(?<=[^"{separator}])" +(?=[{separator}\r\n]|$)', '"', body), newline="")
    try:
        for row in _rows(lines, separator, strict=True):
            if any(cell.strip() for cell in row[width:]):
                raise csv.Error(f"{len(row)} cells under a header of {width}")
            for column, cell in zip(columns, row + [""] * (width - len(row)), strict=False):
                column.append(cell)
            number += 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise cell_too_long(f"{address}, row {number}") from None
        raise UnclearGrades(
            f"{address}, row {number}: {error}. Put cells that hold {separator!r} in double quotes, "
            "and close every quote."
        ) from error
    return [pa.array(column, TEXT) for column in columns]
