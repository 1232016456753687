"""Finding pictures in folders and Parquet files, and reading their bytes a few at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.data.readers.parquet import PARQUET_SUFFIXES, open_parquet
from whosaid.data.readers.table import as_text, column_key
from whosaid.inference.suffixes import SUFFIXES

WHOLE_FILE = -1
_ROWS_IN_MEMORY = 32


class Location(NamedTuple):
    source: str
    position: int = WHOLE_FILE  # the row of a Parquet file, from 0

    def __str__(self) -> str:
        return self.source if self.position == WHOLE_FILE else f"{self.source}, row {self.position + 1}"


class Picture(NamedTuple):
    name: str  # the id in a Parquet file, or the path below the folder that was given
    location: Location
    version: str = ""  # of its file


def find_pictures(patterns: Sequence[str]) -> list[Picture]:
    """The pictures in files, folders, Parquet files and globs."""
    found: list[Picture] = []
    for pattern in patterns:
        matches = storage.find(pattern)
        if not matches:
            raise InputError(f"{pattern}: no such file or folder. Name pictures, a folder of them, or Parquet files.")
        for match in matches:
            found.extend(_pictures_at(match, named_outright=match.address == pattern))
    if not found:
        raise InputError(f"{', '.join(patterns)}: no pictures here. Files must end in {', '.join(SUFFIXES)}.")
    return list({picture.location: picture for picture in found}.values())


def _pictures_at(match: storage.Match, named_outright: bool) -> list[Picture]:
    address, entries = match.address, match.entries
    if match.version is None:
        if files := [entry for entry in entries if entry.name.lower().endswith(SUFFIXES)]:
            return [Picture(name, Location(storage.join(address, name)), version) for name, version in files]
        tables = [storage.join(address, name) for name, _ in entries if name.lower().endswith(PARQUET_SUFFIXES)]
        return [picture for table in tables for picture in _parquet_pictures(table)]
    if address.lower().endswith(PARQUET_SUFFIXES):
        return _parquet_pictures(address)
    if named_outright or address.lower().endswith(SUFFIXES):
        return [Picture(PurePosixPath(address).name, Location(address), match.version)]
    return []


def _columns(address: str, file: pq.ParquetFile) -> dict[str, str]:
    by_key = {column_key(name): name for name in file.schema_arrow.names}
    if missing := [key for key in ("image_id", "image") if key not in by_key]:
        raise InputError(f"{address}: no column named {' or '.join(missing)}. Pictures need image_id and image.")
    return by_key


def _parquet_pictures(address: str) -> list[Picture]:
    version = storage.version(address) or ""
    with open_parquet(address) as file:
        ids = as_text(file.read([_columns(address, file)["image_id"]]).column(0))
    return [Picture(image_id, Location(address, row), version) for row, image_id in enumerate(ids.to_pylist())]


def read_pictures(locations: Iterable[Location]) -> Iterator[tuple[Location, bytes]]:
    """The bytes at each distinct location: whole files first, and sorted, so that each Parquet file is read once."""
    ordered = sorted(set(locations))
    if files := [location for location in ordered if location.position == WHOLE_FILE]:
        sources = [location.source for location in files]
        yield from zip(files, storage.each(storage.read_bytes, sources, near=sources[0]), strict=True)
    rows = (location for location in ordered if location.position != WHOLE_FILE)
    for source, group in groupby(rows, key=lambda location: location.source):
        yield from _read_parquet_rows(source, {location.position for location in group})


def _read_parquet_rows(address: str, positions: set[int]) -> Iterator[tuple[Location, bytes]]:
    first, last = min(positions), max(positions)
    with open_parquet(address) as file:
        column = _columns(address, file)["image"]
        end = 0
        for group in range(file.num_row_groups):
            row, end = end, end + file.metadata.row_group(group).num_rows
            if end <= first:
                continue
            for batch in file.iter_batches(_ROWS_IN_MEMORY, row_groups=[group], columns=[column], use_threads=False):
                cells = _picture_bytes(address, batch.column(0))
                for offset in range(len(cells)):
                    if row + offset in positions:
                        yield Location(address, row + offset), cells[offset].as_py() or b""
                row += len(cells)
                if row > last:
                    return


def _picture_bytes(address: str, column: pa.Array) -> pa.Array:
    if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:  # as Hugging Face writes them
        column = column.field("bytes")
    if column.type not in (pa.binary(), pa.large_binary(), pa.binary_view()):
        raise InputError(f"{address}: the image column holds {column.type}. It must hold each picture file's bytes.")
    return column


def write_pictures(path: Path, pictures: Mapping[str, bytes]) -> None:
    content = pa.BufferOutputStream()
    pq.write_table(
        pa.table({"image_id": list(pictures), "image": list(pictures.values())}), content, row_group_size=1024
    )
    storage.write_bytes(str(path), content.getvalue().to_pybytes())
