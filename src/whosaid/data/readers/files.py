"""From addresses to tables. A file's content tells its format, where it can."""

import datetime
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from whosaid.config.reading import Database, Reading
from whosaid.core import limits, storage
from whosaid.core.errors import InputError
from whosaid.core.text import decode_text
from whosaid.data.readers.answers import with_aliases_resolved, with_plain_grades, with_short_paths, with_tags_joined
from whosaid.data.readers.columns import find_column, header_words, no_such_column, squeezed, with_roles
from whosaid.data.readers.delimited import read_delimited
from whosaid.data.readers.flattening import cvat_records, label_studio_records
from whosaid.data.readers.header import ROWS_SEARCHED, find_header
from whosaid.data.readers.nested import looks_like_json, parse_records, records_table, with_named_paths
from whosaid.data.readers.parquet import PARQUET_SUFFIXES, read_parquet
from whosaid.data.readers.sql import queried, read_database, read_sqlite_file
from whosaid.data.readers.table import TextTable, column_key, joined

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".gz", *PARQUET_SUFFIXES)
# In a folder, other files have these endings too, so the content must show an export.
_EXPORT_STARTS = {
    ".xml": rb"<annotations>",
    ".manifest": rb'^\s*\{\s*"',
    "": rb'^\s*\{\s*"(?s:.*)"(result|completed_by)"',
}
_INTERVAL = r"^\[[-\d. ]+,[-\d. ]+\]$"
_PART = 1 << 20


def files_at(source: str | Database, setting: str) -> list[str | Database]:
    """What a file's name, a glob or a folder stands for. `setting` is the config key that gave it."""
    if isinstance(source, Database):
        return [source]
    if not (matches := storage.expand(source)):
        raise InputError(f"{source}: no such file. Correct {setting}; a config's paths start at its own folder.")
    found: list[str] = []
    for match in matches:
        if match == source and storage.is_file(match):
            return [match]
        if storage.is_folder(match):
            found += filter(_is_table, (storage.join(match, name) for name in storage.list_files(match)))
        else:
            found.append(match)
    found = [address for address in found if not address.rpartition("/")[2].startswith("~$")]  # Excel's lock files
    if not found:
        raise InputError(f"{source}: no tables here. In a folder, their names must end in {', '.join(_SUFFIXES)}.")
    return [*found]


def _is_table(address: str) -> bool:
    if start := _EXPORT_STARTS.get(PurePosixPath(address).suffix.lower()):
        with storage.open_file(address) as file:
            return bool(re.search(start, file.read(10_000)))
    return address.lower().endswith(_SUFFIXES)


def read_file(address: str | Database, reading: Reading) -> list[TextTable]:
    """One table, or one for each sheet of a workbook."""
    sheets = read_sheets(address, reading)
    for sheet in sheets:
        if twins := [key for key in sheet.keys if sheet.name(key) != sheet.heading(key)]:
            raise InputError(
                f"{sheet.sources[0]}: the header has {sheet.heading(twins[-1])!r} twice. Rename or remove one column."
            )
    return sheets


def read_sheets(address: str | Database, reading: Reading, query: str | None = None) -> list[TextTable]:
    """As `read_file`, but headings may repeat, as they do in a form."""
    if isinstance(address, Database):
        return [queried(read_database(address), query)]
    with storage.open_file(address) as file:
        start, size = file.read(10_000), file.seek(0, io.SEEK_END)
    words = header_words(reading.columns)
    if start.startswith(b"SQLite format 3\0"):
        return [read_sqlite_file(address, query)]
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{address}: an old or password-protected workbook. Save it as xlsx or CSV.")
    if looks_like_json(start.decode(errors="ignore")):
        limits.require_at_most(size, limits.JSON_BYTES, address, "bytes of JSON")
    if start.startswith(b"PAR1") or address.lower().endswith(PARQUET_SUFFIXES):
        table = read_parquet(address, lambda name: bool(query) or squeezed(name) in words or ".responses" in name)
        sheets = [_with_partitions(table)]
    elif start.startswith(b"PK\x03\x04"):
        sheets = _workbook(address, storage.read_bytes(address, at_most=limits.TABLE_BYTES), words)
    else:
        text, warnings = decode_text(address, _unpacked(address), reading.encoding)
        sheets = [_text_table(address, text, words).warned(*warnings)]
    return [queried(sheet, query) for sheet in sheets]


def _with_partitions(table: TextTable) -> TextTable:
    """A partitioned data set keeps some columns in its folders' names, as in grader=ana/part-0.parquet."""
    folders = [name.split("=", 1) for name in PurePosixPath(table.sources[0]).parent.parts if "=" in name]
    own = {name: unquote(value).removeprefix("__HIVE_DEFAULT_PARTITION__") for name, value in folders}
    return table.with_headed(
        {key: [text] * len(table) for key, text in own.items() if not table.has(column_key(key))}, []
    )


def _unpacked(address: str) -> bytes:
    if not (content := storage.read_bytes(address, at_most=limits.TABLE_BYTES)).startswith(b"\x1f\x8b"):
        return content
    try:
        with gzip.open(io.BytesIO(content)) as file:
            parts = list(islice(iter(partial(file.read, _PART), b""), limits.TABLE_BYTES // _PART + 1))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{address}: a damaged gzip file ({error}). Export it again.") from None
    limits.require_at_most(sum(map(len, parts)), limits.TABLE_BYTES, address, "bytes once unpacked")
    return b"".join(parts)


def _text_table(address: str, text: str, words: frozenset[str]) -> TextTable:
    if not text or text.isspace():
        raise InputError(f"{address}: the file is empty. Export it again.")
    if re.match(r"\s*<(\?xml|annotations?\b|View\b)", text[:1000]):
        limits.require_at_most(len(text), limits.JSON_BYTES, address, "bytes of XML")
        return records_table(address, cvat_records(address, text))
    is_named_json = address.lower().endswith((".json", ".jsonl", ".ndjson"))
    if not (looks_like_json(text) or (is_named_json and "{" in text[:1000])):
        return read_delimited(address, text, words)
    try:
        return records_table(address, label_studio_records(address, parse_records(address, text, words)))
    except UnicodeEncodeError as error:
        raise InputError(f"{address}: {error.object[:60]!r} holds half a Unicode character. Correct it.") from None


def _workbook(address: str, content: bytes, words: frozenset[str]) -> list[TextTable]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if "[Content_Types].xml" not in archive.namelist():
                raise InputError(f"{address}: a zip archive, and no workbook. Unpack it, or save it as xlsx or CSV.")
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
    return [_sheet(address + f"[{title}]" * (len(sheets) > 1), rows, words) for title, rows in sheets.items()]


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
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        pattern = cell.number_format or ""
        return str(int(value)).zfill(len(pattern) if set(pattern) == {"0"} else 0)  # 7 that is shown as 007
    return "" if value is None else str(value)


def _sheet(source: str, by_number: dict[int, list[str]], words: frozenset[str]) -> TextTable:
    used = sorted({index for row in by_number.values() for index, cell in enumerate(row) if cell})
    rows = [[row[index] if index < len(row) else "" for index in used] for row in by_number.values()]
    first, names = find_header(source, dict(zip(by_number, rows[:ROWS_SEARCHED], strict=False)), words)
    columns = [[row[index] for row in rows[first:]] for index in range(len(used))]
    return TextTable.of(source, names, columns, np.array(list(by_number)[first:], int))


def read_table(
    source: str | Database, roles: Sequence[str], setting: str, reading: Reading, further: str = ""
) -> TextTable:
    """A plain table, such as the reference. `further` has more names for its grade column."""
    tables = []
    for address in files_at(source, setting):
        sheets, faults = read_file(address, reading), []
        for sheet in (with_named_paths(sheet, reading.columns) for sheet in sheets):
            keys = {role: find_column(sheet, role, reading.columns, further * (role == "grade")) for role in roles}
            if sheet.has(question := column_key(reading.columns.question or "")):
                keys["question"] = question
            if absent := [role for role in roles if not keys[role]]:
                faults.append(no_such_column(sheet, absent[0]))
            else:
                tables.append(with_roles(sheet, {role: key for role, key in keys.items() if key}))
        if len(faults) == len(sheets):
            raise InputError(faults[0])
    if not len(table := joined(tables)):
        raise InputError(f"{source}: there is a header but no rows. Correct {setting} or export the file again.")
    if "grade" not in roles:
        return table
    table = with_short_paths(with_plain_grades(table, "grade", classes=table.matching("grade", _INTERVAL)))
    return with_tags_joined(with_aliases_resolved(table, reading), reading, ())
