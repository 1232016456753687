"""From addresses to tables. A file's content tells its format, where it can."""

import gzip
import io
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from whosaid.config.reading import Reading
from whosaid.core import limits, storage
from whosaid.core.errors import InputError
from whosaid.core.text import decode_text
from whosaid.data.readers.columns import find_column, header_words, no_such_column
from whosaid.data.readers.delimited import read_delimited
from whosaid.data.readers.json_records import looks_like_json, parse_records, records_table
from whosaid.data.readers.label_studio import one_record_an_annotation
from whosaid.data.readers.parquet import PARQUET_SUFFIXES, read_parquet
from whosaid.data.readers.table import TextTable, joined
from whosaid.data.readers.workbook import read_workbook

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".gz", *PARQUET_SUFFIXES)


def files_at(pattern: str, setting: str) -> list[str]:
    """What a file's name, a glob or a folder stands for. `setting` is the config key that gave it."""
    if not (matches := storage.expand(pattern)):
        raise InputError(f"{pattern}: no such file. Correct {setting}; a config's paths start at its own folder.")
    found = []
    for match in matches:
        if match == pattern and storage.is_file(match):
            return matches
        names = [name for name in storage.list_files(match) if name.lower().endswith(_SUFFIXES)]
        found += [storage.join(match, name) for name in names] if storage.is_folder(match) else [match]
    found = [address for address in found if not address.rpartition("/")[2].startswith("~$")]  # Excel's lock files
    if not found:
        raise InputError(f"{pattern}: no tables here. In a folder, their names must end in {', '.join(_SUFFIXES)}.")
    return found


def read_file(address: str, reading: Reading) -> list[TextTable]:
    """One table, or one for each sheet of a workbook."""
    with storage.open_file(address) as file:
        start, size = file.read(10_000), file.seek(0, io.SEEK_END)
    if start.startswith(b"PAR1") or address.lower().endswith(PARQUET_SUFFIXES):
        return [read_parquet(address)]
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{address}: an old or password-protected workbook. Save it as xlsx or CSV.")
    if looks_like_json(start.decode(errors="ignore")):
        limits.require_at_most(size, limits.JSON_BYTES, address, "bytes of JSON")
    content = storage.read_bytes(address, at_most=limits.TABLE_BYTES)
    if start.startswith(b"PK\x03\x04"):
        return read_workbook(address, content, header_words(reading.columns))
    if start.startswith(b"\x1f\x8b"):
        content = _gunzipped(address, content)
    text, warnings = decode_text(address, content, reading.encoding)
    del content
    return [replace(_text_table(address, text, reading), warnings=warnings)]


def _text_table(address: str, text: str, reading: Reading) -> TextTable:
    if not text or text.isspace():
        raise InputError(f"{address}: the file is empty. Export it again.")
    if not (looks_like_json(text) or address.lower().endswith((".json", ".jsonl", ".ndjson"))):
        return read_delimited(address, text, header_words(reading.columns))
    try:
        return records_table(address, one_record_an_annotation(address, parse_records(address, text)))
    except UnicodeEncodeError as error:
        raise InputError(f"{address}: {error.object[:60]!r} holds half a Unicode character. Correct it.") from None


def _gunzipped(address: str, content: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(content)) as file:
            file.seek(limits.TABLE_BYTES + 1)  # counts without keeping
            limits.require_at_most(file.tell(), limits.TABLE_BYTES, address, "bytes once unpacked")
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{address}: a damaged gzip file ({error}). Export it again.") from None


def with_roles(table: TextTable, keys: Mapping[str, str]) -> TextTable:
    """With each role's column under the role's name. A spreadsheet's guards against formulas are taken off."""
    table = table.with_columns({role: table.cells[key] for role, key in keys.items()}, drop=list(keys.values()))
    for role in keys:
        guarded = table.matching(role, r"""^('[=+@-]|=".*"$)""")
        table = table.translated(role, {text: text[1:] if text[0] == "'" else text[2:-1] for text in guarded})
    return table


def read_table(pattern: str, roles: Sequence[str], setting: str, reading: Reading, further: str = "") -> TextTable:
    """A plain table, such as the reference. `further` has more names for its grade column."""
    tables = []
    for address in files_at(pattern, setting):
        sheets, faults = read_file(address, reading), []
        for sheet in sheets:
            keys = {
                role: find_column(sheet, role, reading.columns, further * (role == "grade")) or "" for role in roles
            }
            if absent := [role for role in roles if not keys[role]]:
                faults.append(no_such_column(sheet, absent[0]))
            else:
                tables.append(with_roles(sheet, keys))
        if len(faults) == len(sheets):
            raise faults[0]
    if not len(table := joined(tables)):
        raise InputError(f"{pattern}: there is a header but no rows. Correct {setting} or export the file again.")
    return table
