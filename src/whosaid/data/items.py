"""Reading items' bytes a few at a time, from files or from the rows of a table."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from whosaid.config.reading import Columns, Reading
from whosaid.config.section import Section
from whosaid.core import limits, storage
from whosaid.core.errors import InputError
from whosaid.core.text import decode_text
from whosaid.data.feature_cells import feature_vectors
from whosaid.data.readers.columns import PATIENT, REFERENCE_GRADES, find_column, squeezed, with_roles
from whosaid.data.readers.files import read_file
from whosaid.data.readers.parquet import PARQUET_SUFFIXES, open_parquet
from whosaid.data.readers.rows import without_totals
from whosaid.data.readers.table import TEXT, TextTable, as_text, column_key
from whosaid.inference.contents import NOUNS, Depth, ItemError, Kind, text_bytes
from whosaid.inference.decode import depends_on_depth

Content = bytes | ItemError

TABLE_SUFFIXES = (*PARQUET_SUFFIXES, ".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson", ".csv.gz", ".tsv.gz", ".jsonl.gz")
_PICTURES_IN_MEMORY = 32
_OTHERS_IN_MEMORY = 1024
_FEWEST_COUNTED, _MOST_COUNTED = 10, 100  # rows
_ROW_COUNTER = re.compile(r"#1|unnamed:_0(\.\d+)?|_index_level_0_|level_0|index|\.\.\.1")  # of pandas and R
_ANSWER = re.compile(rf"(grade|label|class|target)(s|es|id|idx|index|label)?|ytrue|split|fold|graderid|{PATIENT}")
WHOLE_FILE = -1


class ItemForm(Section):
    """What the items are and how their files are read. Where `kind` is None, the files will tell."""

    kind: Kind | None = None
    columns: tuple[str, ...] = ()  # that hold the items, unless one is named after the kind
    id_column: str | None = None
    encoding: str | None = None
    bit_depth: int | None = None


PICTURES = ItemForm(kind="image")


class ItemTable(NamedTuple):
    kind: Kind
    columns: tuple[str, ...]  # as the file spells them
    ids: list[str]
    positions: Sequence[int]  # each row's number in the file, less one
    warnings: tuple[str, ...] = ()

    @property
    def own_columns(self) -> tuple[str, ...]:
        """Nothing where the one column is named after the kind."""
        return () if [column_key(name) for name in self.columns] == [self.kind] else self.columns


def _is_parquet(address: str) -> bool:
    return address.lower().endswith(PARQUET_SUFFIXES)


def _id_key(header: TextTable, form: ItemForm) -> str:
    """A column of items is never the id, although `image` is a usual name for that in a table of grades."""
    others = header.with_columns({}, drop=[*NOUNS, *map(column_key, form.columns)])
    if key := find_column(others, "image_id", Columns(image_id=form.id_column)):
        return key
    if header.headings and header.has("#1") and header.matching("#1", r"\D"):  # pandas's index, or R's row names
        return "#1"
    raise InputError(
        f"{header.sources[0]}: no column named image_id; the header has {header.header_text()}. Add one, or name the "
        "column of ids in data.columns.image_id or, for a stored model, with --id-column."
    )


def _item_keys(header: TextTable, id_key: str, form: ItemForm) -> tuple[Kind, list[str]]:
    address, keys = header.sources[0], [column_key(name) for name in form.columns]
    absent = [name for name, key in zip(form.columns, keys, strict=True) if not header.has(key)]
    if form.kind and keys and not absent:
        return form.kind, keys
    kinds = [kind for kind in NOUNS if header.has(kind) and form.kind in (None, kind)]
    if kinds == ["text", "features"]:
        raise InputError(f"{address}: it has both text and features. Choose one with data.kind.")
    if kinds:
        return kinds[0], [kinds[0]]
    if absent or form.kind in ("image", "text"):
        wanted = absent[0] if absent else form.kind
        raise InputError(f"{address}: no column named {wanted}; the header has {header.header_text()}.")
    keys = [key for key in header.keys if key != id_key and not _ROW_COUNTER.fullmatch(key)]
    if not keys:
        raise InputError(f"{address}: no column named image, text or features, and no columns of numbers.")
    unfit = REFERENCE_GRADES.split() if "x" in keys else [*REFERENCE_GRADES.split(), "y"]  # beside x, a coordinate
    if answers := [header.headings[key] for key in keys if squeezed(key) in unfit or _ANSWER.fullmatch(squeezed(key))]:
        raise InputError(
            f"{address}: no column named image, text or features, and {answers[0]!r} would give the answer away as a "
            "feature. Remove it, or name the items' columns in data.text_column or data.feature_columns."
        )
    return "features", keys


def open_table(address: str, form: ItemForm) -> ItemTable:
    if not _is_parquet(address):
        return _text_table(address, storage.version(address), form)[0]
    with open_parquet(address) as file:
        kind, id_name, names = _parquet_columns(address, file.schema_arrow, form)
        if kind == "image":  # a table of paths is told now, so that it does not stop the pictures beside it
            _picture_bytes(address, pa.nulls(0, file.schema_arrow.field(names[0]).type))
        ids = as_text(file.read([id_name]).column(0)).to_pylist()
        table = ItemTable(kind, tuple(names), ids, range(len(ids)))
        if kind == "features" and not form.columns and len(names) > 1 and ids:
            return _without_counters(address, table, next(file.iter_batches(_MOST_COUNTED, columns=names)))
        return table


def _parquet_columns(address: str, schema: pa.Schema, form: ItemForm) -> tuple[Kind, str, list[str]]:
    """The kind, the column of ids and the items' columns."""
    header = TextTable.of(address, schema.names, [pa.array([], TEXT)] * len(schema), np.arange(0))
    id_key, spellings = _id_key(header, form), dict(zip(header.keys, schema.names, strict=True))
    kind, keys = _item_keys(header, id_key, form)
    return kind, spellings[id_key], [spellings[key] for key in keys]


@lru_cache(maxsize=2)
def _text_table(address: str, version: str | None, form: ItemForm) -> tuple[ItemTable, list[Content]]:
    """Such a file can only be read whole, so the tasks that each want a part of it share one reading."""
    sheets = read_file(address, Reading(columns=Columns(image_id=form.id_column), encoding=form.encoding))
    if len(sheets) != 1:
        raise InputError(f"{address}: it has {len(sheets)} sheets. Save the one with the items as a file of its own.")
    [table] = sheets
    table = table.with_columns({}, drop=[key for key in table.keys if key[0] == "#" and not table.filled(key).any()])
    id_key = _id_key(table, form)
    kind, keys = _item_keys(table, id_key, form)
    if kind == "image":
        raise InputError(f"{address}: only Parquet can hold pictures. Name their folder, or set data.kind.")
    table = without_totals(table, id_key) if kind == "features" else table
    names = tuple(table.headings.get(key) or key for key in keys)
    ids = with_roles(table, {"image_id": id_key}).texts("image_id")
    found = ItemTable(kind, names, ids, (table.row_numbers - 1).tolist(), table.warnings)
    cells = table.cells.select(keys).rename_columns(names)
    if kind == "features" and not form.columns and len(keys) > 1:
        found = _without_counters(address, found, cells[:_MOST_COUNTED])
    return found, _contents(address, kind, found.columns, [cells[name].combine_chunks() for name in found.columns])


def _without_counters(address: str, table: ItemTable, start: pa.Table | pa.RecordBatch) -> ItemTable:
    """Where the rows are sorted by class, their number would give the answer away."""
    counts = [[str(first + row) for row in range(max(len(start), _FEWEST_COUNTED))] for first in (0, 1)]
    counters = [name for name in table.columns if list(map(str, start[name].to_pylist())) in counts]
    cure = "To use it, list the features in data.feature_columns"
    warnings = (f"{address}: the column {name!r} counts the rows, so it is no feature. {cure}" for name in counters)
    columns = tuple(name for name in table.columns if name not in counters) or table.columns
    return table._replace(columns=columns, warnings=(*table.warnings, *warnings))


def read_rows(address: str, positions: Collection[int], form: ItemForm) -> Iterator[tuple[int, Content]]:
    if not _is_parquet(address):
        table, contents = _text_table(address, storage.version(address), form)
        yield from ((row, content) for row, content in zip(table.positions, contents, strict=True) if row in positions)
        return
    first, last = min(positions), max(positions)
    with open_parquet(address) as file:
        kind, _, names = _parquet_columns(address, file.schema_arrow, form)
        size = _PICTURES_IN_MEMORY if kind == "image" else _OTHERS_IN_MEMORY
        end = 0
        for group in range(file.num_row_groups):
            row, end = end, end + file.metadata.row_group(group).num_rows
            if end <= first:
                continue
            for batch in file.iter_batches(size, row_groups=[group], columns=names, use_threads=False):
                if wanted := [offset for offset in range(len(batch)) if row + offset in positions]:
                    columns = [batch[name] for name in names]
                    contents = _contents(address, kind, names, columns)
                    yield from ((row + offset, contents[offset]) for offset in wanted)
                row += len(batch)
                if row > last:
                    return


def _contents(address: str, kind: Kind, names: Sequence[str], columns: Sequence[pa.Array]) -> list[Content]:
    first = columns[0]
    if kind == "image":
        return [content or b"" for content in _picture_bytes(address, first).to_pylist()]
    if kind == "text":
        if pa.types.is_nested(first.type):
            raise InputError(f"{address}: the column {names[0]!r} holds {first.type}. It must hold one text a row.")
        return [text_bytes(text) for text in as_text(first).to_pylist()]
    return feature_vectors(address, names, columns)


def _picture_bytes(address: str, column: pa.Array) -> pa.Array:
    if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:  # as Hugging Face writes them
        column = column.field("bytes")
    if column.type not in (pa.binary(), pa.large_binary(), pa.binary_view()):
        raise InputError(f"{address}: the image column holds {column.type}. It must hold each picture file's bytes.")
    return column


class Location(NamedTuple):
    source: str
    position: int = WHOLE_FILE  # the row of a table, from 0

    def __str__(self) -> str:
        return self.source if self.position == WHOLE_FILE else f"{self.source}, row {self.position + 1}"


class Item(NamedTuple):
    name: str  # the id in a table, or the path below the folder that was given
    location: Location
    version: str = ""  # of its file


def item_key(content: bytes, form: ItemForm) -> str:
    """The name under which caches keep work on an item: its bytes' hash, and for a deep picture its decoding too."""
    digest = hashlib.sha256(content)
    if form.kind == "image" and depends_on_depth(content):
        digest.update(f"rules {Depth.rules}, bits {form.bit_depth}".encode())
    return digest.hexdigest()


def try_items(
    locations: Iterable[Location], form: ItemForm, warnings: list[str] | None = None
) -> Iterator[tuple[Location, Content]]:
    """The bytes at each distinct location, or why there are none. Files come first, and each table is read once."""
    ordered = sorted(set(locations))
    if files := [location for location in ordered if location.position == WHOLE_FILE]:
        sources = [location.source for location in files]
        read = partial(_read_file, form, [] if warnings is None else warnings)
        yield from zip(files, storage.each(read, sources, near=sources[0]), strict=True)
    rows = (location for location in ordered if location.position != WHOLE_FILE)
    for source, group in groupby(rows, key=lambda location: location.source):
        for position, content in read_rows(source, {location.position for location in group}, form):
            yield Location(source, position), content


def read_items(locations: Iterable[Location], form: ItemForm = PICTURES) -> Iterator[tuple[Location, bytes]]:
    """For items that were readable when the run began."""
    for location, content in try_items(locations, form):
        if isinstance(content, ItemError):
            raise InputError(f"{location}: {content}. Mend it, and start the run again.")
        yield location, content


def _read_file(form: ItemForm, warnings: list[str], address: str) -> Content:
    try:
        if form.kind != "text":
            return storage.read_bytes(address)
        text, own = decode_text(address, storage.read_bytes(address, limits.CELL_LENGTH), form.encoding)
    except InputError as error:
        if storage.is_remote(address) and isinstance(error.__cause__, OSError):
            raise  # a bucket that fails is no fault of one item
        if isinstance(error.__cause__, FileNotFoundError):
            return ItemError("a link that leads nowhere, or a file that has gone")
        return ItemError(str(error).removeprefix(f"{address}: ").rstrip("."))
    if "\0" in text:
        return ItemError("not a text file")
    warnings += own
    return text_bytes(text)


def write_pictures(path: Path, pictures: Mapping[str, bytes]) -> None:
    content = pa.BufferOutputStream()
    pq.write_table(
        pa.table({"image_id": list(pictures), "image": list(pictures.values())}), content, row_group_size=1024
    )
    storage.write_bytes(str(path), content.getvalue().to_pybytes())
