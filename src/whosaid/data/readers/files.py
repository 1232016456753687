"""From addresses to tables. A file's content tells its format, where it can."""

import gzip
import io
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import PurePosixPath

from whosaid.config.reading import Columns, Reading
from whosaid.core import limits, storage
from whosaid.core.errors import InputError
from whosaid.core.text import decode_text
from whosaid.data.readers.answers import with_tags_joined
from whosaid.data.readers.cell_classes import with_plain_grades, with_short_paths
from whosaid.data.readers.columns import find_column, header_words, no_such_column, squeezed, with_places_named
from whosaid.data.readers.cvat import cvat_records
from whosaid.data.readers.delimited import read_delimited
from whosaid.data.readers.json_records import looks_like_json, parse_records, records_in_mapping, records_table
from whosaid.data.readers.label_studio import one_record_an_annotation
from whosaid.data.readers.nested import with_named_paths
from whosaid.data.readers.parquet import PARQUET_SUFFIXES, read_parquet
from whosaid.data.readers.table import TextTable, joined
from whosaid.data.readers.workbook import read_workbook

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".gz", *PARQUET_SUFFIXES)
# In a folder, other files have these endings too, so the content must show an export.
_EXPORT_STARTS = {
    ".xml": rb"<annotations>",
    ".manifest": rb'^\s*\{\s*"',
    "": rb'^\s*\{\s*"(?s:.*)"(result|completed_by)"',
}
_INTERVAL = r"^\[[-\d. ]+,[-\d. ]+\]$"
_PART = 1 << 20


def files_at(pattern: str, setting: str) -> list[str]:
    """What a file's name, a glob or a folder stands for. `setting` is the config key that gave it."""
    if not (matches := storage.expand(pattern)):
        raise InputError(f"{pattern}: no such file. Correct {setting}; a config's paths start at its own folder.")
    found: list[str] = []
    for match in matches:
        if match == pattern and storage.is_file(match):
            return matches
        if storage.is_folder(match):
            found += filter(_is_table, (storage.join(match, name) for name in storage.list_files(match)))
        else:
            found.append(match)
    found = [address for address in found if not address.rpartition("/")[2].startswith("~$")]  # Excel's lock files
    if not found:
        raise InputError(f"{pattern}: no tables here. In a folder, their names must end in {', '.join(_SUFFIXES)}.")
    return found


def _is_table(address: str) -> bool:
    if start := _EXPORT_STARTS.get(PurePosixPath(address).suffix.lower()):
        with storage.open_file(address) as file:
            return bool(re.search(start, file.read(10_000)))
    return address.lower().endswith(_SUFFIXES)


def read_file(address: str, reading: Reading) -> list[TextTable]:
    """One table, or one for each sheet of a workbook."""
    with storage.open_file(address) as file:
        start, size = file.read(10_000), file.seek(0, io.SEEK_END)
    if start.startswith(b"PAR1") or address.lower().endswith(PARQUET_SUFFIXES):
        return [read_parquet(address, partial(_may_hold_grades, reading.columns))]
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


def _may_hold_grades(columns: Columns, name: str) -> bool:
    return squeezed(name) in header_words(columns) or ".responses" in name


def _text_table(address: str, text: str, reading: Reading) -> TextTable:
    if not text or text.isspace():
        raise InputError(f"{address}: the file is empty. Export it again.")
    if re.match(r"\s*<(\?xml|annotations?\b|View\b)", text[:1000]):
        limits.require_at_most(len(text), limits.JSON_BYTES, address, "bytes of XML")
        return records_table(address, cvat_records(address, text))
    words = header_words(reading.columns)
    if not (looks_like_json(text) or address.lower().endswith((".json", ".jsonl", ".ndjson"))):
        return with_places_named(read_delimited(address, text, words), reading.columns)
    try:
        records = one_record_an_annotation(address, parse_records(address, text))
        return records_table(address, records_in_mapping(records, words))
    except UnicodeEncodeError as error:
        raise InputError(f"{address}: {error.object[:60]!r} holds half a Unicode character. Correct it.") from None


def _gunzipped(address: str, content: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(content)) as file:
            parts = list(islice(iter(partial(file.read, _PART), b""), limits.TABLE_BYTES // _PART + 1))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{address}: a damaged gzip file ({error}). Export it again.") from None
    limits.require_at_most(sum(map(len, parts)), limits.TABLE_BYTES, address, "bytes once unpacked")
    return b"".join(parts)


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
        for sheet in (with_named_paths(sheet, reading.columns) for sheet in sheets):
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
    if "grade" not in roles:
        return table
    table, several = with_plain_grades(table, "grade", classes=table.matching("grade", _INTERVAL))
    if several.any():
        raise InputError(f"Some rows of {setting} hold several classes. Keep one:{table.places(several)}")
    return with_tags_joined(with_short_paths(table), reading, ())
