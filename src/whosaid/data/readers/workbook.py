"""Excel workbooks, a table a sheet."""

import datetime
import io
import warnings
import zipfile
from typing import Any

import numpy as np

from whosaid.core import limits
from whosaid.core.errors import InputError
from whosaid.data.readers.header import ROWS_SEARCHED, find_header
from whosaid.data.readers.table import TextTable


def read_workbook(address: str, content: bytes, words: frozenset[str]) -> list[TextTable]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if "[Content_Types].xml" not in archive.namelist():
                raise InputError(
                    f"{address}: a zip archive, and no xlsx workbook. Unpack it, or save it as xlsx or CSV."
                )
            size = sum(part.file_size for part in archive.infolist())
        limits.require_at_most(size, limits.WORKBOOK_BYTES, address, "bytes once unpacked", "Save it as CSV")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {sheet.title: rows for sheet in book.worksheets if (rows := _filled_rows(address, sheet))}
    except (InputError, MemoryError):
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have many
        raise InputError(f"{address}: not a readable xlsx workbook ({error}). Save it as xlsx or CSV.") from None
    if not sheets:
        raise InputError(f"{address}: the workbook is empty. Export it again.")
    return [_table(address + f"[{title}]" * (len(sheets) > 1), rows, words) for title, rows in sheets.items()]


def _filled_rows(address: str, sheet: Any) -> dict[int, list[str]]:
    sheet.reset_dimensions()  # some writers state them wrongly
    rows, width = {}, 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        width = max(width, len(cells))
        limits.require_at_most(number * max(width, 100), limits.CELLS, address, "cells")
        if any(row := [_shown(cell) for cell in cells]):
            rows[number] = row
    return rows


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        pattern = cell.number_format or ""
        return str(int(value)).zfill(len(pattern) if set(pattern) == {"0"} else 0)  # 7 that is shown as 007
    return str(value)


def _table(source: str, by_number: dict[int, list[str]], words: frozenset[str]) -> TextTable:
    rows = list(by_number.values())
    used = sorted({index for row in rows for index, cell in enumerate(row) if cell})
    rows = [[row[index] if index < len(row) else "" for index in used] for row in rows]
    header = find_header(rows[:ROWS_SEARCHED], words)
    header.require_on_top(source, list(by_number)[header.first_row - 1])
    columns = [[row[index] for row in rows[header.first_row :]] for index in range(len(used))]
    return TextTable.of(source, header.names, columns, np.array(list(by_number)[header.first_row :], int))
