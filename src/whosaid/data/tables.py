"""CSV and Parquet files as tables of text that remember each row's file and number."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
import pyarrow.parquet as pq

from whosaid import storage
from whosaid.errors import InputError, bullet_list
from whosaid.text import decode_text

PARQUET_SUFFIXES = (".parquet", ".pq")
_SEPARATORS = ",;\t|"
_LINES_SEARCHED_FOR_HEADER = 50
_PADDING = " \t\r\n\0\u00a0\u200b\ufeff"


@dataclass(frozen=True)
class TextTable:
    """Trimmed text cells, empty where the file has none, under column names spelt as `column_key` spells them."""

    cells: pa.Table
    sources: Sequence[str]
    source_of_row: np.ndarray
    row_numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.row_numbers)

    def has(self, column: str) -> bool:
        return column in self.cells.column_names

    def place(self, index: int | np.integer) -> str:
        return f"{self.sources[self.source_of_row[index]]}, row {self.row_numbers[index]}"

    def where(self, mask: np.ndarray) -> "TextTable":
        return TextTable(self.cells.filter(mask), self.sources, self.source_of_row[mask], self.row_numbers[mask])

    def among(self, column: str, values: Sequence[str]) -> np.ndarray:
        return pc.is_in(self.cells[column], pa.array(values, pa.large_string())).to_numpy()

    def distinct(self, column: str) -> list[str]:
        return sorted(pc.unique(self.cells[column]).to_pylist())

    def codes(self, column: str, values: Sequence[str]) -> np.ndarray:
        """Each cell's position in `values`, or -1."""
        return pc.index_in(self.cells[column], pa.array(values, pa.large_string())).fill_null(-1).to_numpy()

    def require_filled(self, column: str) -> None:
        empty = np.flatnonzero(self.among(column, [""]))
        if len(empty):
            places = bullet_list([self.place(index) for index in empty])
            raise InputError(f"Some rows have no {column}. Fill it in or remove the row:{places}")


def column_key(name: str) -> str:
    """`Image ID`, `image-id` and `image_id` are one column."""
    return re.sub(r"[\s_-]+", "_", name.strip(_PADDING).casefold())


def match_columns(address: str, names: Sequence[str], required: Sequence[str]) -> dict[str, str]:
    """Each column's name in the file, by its key."""
    by_key: dict[str, str] = {}
    for name in names:
        if column_key(name) in by_key:
            raise InputError(f"{address}: the header has {name!r} twice. Rename or remove one of the two columns.")
        by_key[column_key(name)] = name
    missing = [column for column in required if column not in by_key]
    if missing:
        found = ", ".join(repr(name[:40]) for name in names[:20]) or "nothing"
        raise InputError(
            f"{address}: no column named {' or '.join(missing)}; the header has {found}. "
            f"The file needs the columns {', '.join(required)}: rename or add them."
        )
    return by_key


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return pc.utf8_trim(column.cast(pa.large_string()).fill_null(""), _PADDING)


@contextmanager
def open_parquet(address: str) -> Iterator[pq.ParquetFile]:
    with storage.open_file(address) as file:
        try:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{address}: not a readable Parquet file ({error}). Export it again.") from error


def read_table(pattern: str, required: Sequence[str], setting: str) -> TextTable:
    """All files that `pattern` names as one table. `setting` is the config key that gave it."""
    addresses = storage.expand(pattern)
    if not addresses:
        raise InputError(f"{pattern}: no such file. Correct {setting}; a relative path starts at the config's folder.")
    tables, row_numbers = zip(*(_read_file(address, required) for address in addresses), strict=True)
    joined = pa.concat_tables(tables, promote_options="default")
    cells = pa.table({name: as_text(joined[name]) for name in joined.column_names})
    source_of_row = np.repeat(np.arange(len(addresses), dtype=np.int32), [len(table) for table in tables])
    table = TextTable(cells, addresses, source_of_row, np.concatenate(row_numbers))
    blank = np.logical_and.reduce([table.among(name, [""]) for name in cells.column_names])
    repeated_header = np.logical_and.reduce(
        [table.among(name, [text for text in table.distinct(name) if column_key(text) == name]) for name in required]
    )
    table = table.where(~blank & ~repeated_header)
    if not len(table):
        raise InputError(f"{pattern}: there is a header but no rows. Correct {setting} or export the file again.")
    return table


def _read_file(address: str, required: Sequence[str]) -> tuple[pa.Table, np.ndarray]:
    with storage.open_file(address) as file:
        magic = file.read(4)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or magic.startswith(b"\x1f\x8b"):
        raise InputError(f"{address}: this is a workbook or an archive. Save it as CSV or Parquet.")
    if magic == b"PAR1" or address.lower().endswith(PARQUET_SUFFIXES):
        with open_parquet(address) as parquet:
            table = parquet.read([field.name for field in parquet.schema_arrow if _is_plain(field.type)])
            table = pa.table([as_text(column) for column in table.columns], names=table.column_names)
        row_numbers = np.arange(1, len(table) + 1)
    else:
        table, row_numbers = _parse_csv(address, decode_text(address), required)
    named = [index for index, name in enumerate(table.column_names) if column_key(name)]
    table = table.select(named)
    return table.rename_columns(list(match_columns(address, table.column_names, required))), row_numbers


def _is_plain(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _find_header(text: str, required: Sequence[str]) -> tuple[int, int, str, list[str]]:
    """The line that names the most required columns: its number, where it ends, its separator and its cells."""
    best: tuple[int, int, str, list[str]] = (0, 0, ",", [])
    best_score, end = (-1, 0), 0
    for number, line in enumerate(islice(io.StringIO(text[:1_000_000], newline=""), _LINES_SEARCHED_FOR_HEADER), 1):
        end += len(line)
        for separator in _SEPARATORS:
            names = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            score = (len(set(required) & set(map(column_key, names))), min(len(names), 2))
            if score > best_score:
                best, best_score = (number, end, separator, names), score
    return best


def _parse_csv(address: str, text: str, required: Sequence[str]) -> tuple[pa.Table, np.ndarray]:
    header_row, header_end, separator, names = _find_header(text, required)
    match_columns(address, [name for name in names if column_key(name)], required)
    body = text[header_end:].encode() + b"\n"
    columns = [str(index) for index in range(len(names))]
    try:
        table = pacsv.read_csv(
            pa.BufferReader(body),
            pacsv.ReadOptions(column_names=columns),
            pacsv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pacsv.ConvertOptions(column_types=dict.fromkeys(columns, pa.large_string())),
        )
        regular = f'{separator} "'.encode() not in body and body.count(b'"') % 2 == 0
    except pa.ArrowInvalid:
        regular = False
    if not regular:
        table = _parse_irregular_csv(address, text[header_end:], separator, columns, header_row)
    return table.rename_columns(names), np.arange(len(table)) + header_row + 1


def _parse_irregular_csv(address: str, body: str, separator: str, columns: list[str], header_row: int) -> pa.Table:
    """The slow path: short rows, trailing separators and spaces before quotes, or else the row that is at fault."""
    width = len(columns)
    rows: list[list[str]] = []
    try:
        for row in csv.reader(io.StringIO(body, newline=""), delimiter=separator, skipinitialspace=True, strict=True):
            if any(cell.strip() for cell in row[width:]):
                raise csv.Error(f"{len(row)} cells under a header of {width}")
            rows.append(row[:width] + [""] * (width - len(row)))
    except csv.Error as error:
        raise InputError(
            f"{address}, row {header_row + len(rows) + 1}: {error}. "
            f"Put cells that hold {separator!r} in double quotes, and close every quote."
        ) from error
    return pa.table([pa.array([row[index] for row in rows], pa.large_string()) for index in range(width)], columns)
