"""Finding pictures in folders and Parquet files, and reading their bytes a few at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from whosaid import storage
from whosaid.data.tables import PARQUET_SUFFIXES, as_text, match_columns, open_parquet
from whosaid.errors import InputError, bullet_list
from whosaid.imaging.decode import SUFFIXES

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
        addresses = storage.expand(pattern)
        if not addresses:
            raise InputError(f"{pattern}: no such file or folder. Name pictures, a folder of them, or Parquet files.")
        for address in addresses:
            found.extend(_pictures_at(address, named_outright=address == pattern))
    if not found:
        raise InputError(f"{', '.join(patterns)}: no pictures here. Files must end in {', '.join(SUFFIXES)}.")
    return list({picture.location: picture for picture in found}.values())


def _pictures_at(address: str, named_outright: bool) -> list[Picture]:
    if storage.is_folder(address):
        entries = storage.list_entries(address)
        if files := [entry for entry in entries if entry.name.lower().endswith(SUFFIXES)]:
            return [Picture(name, Location(storage.join(address, name)), version) for name, version in files]
        tables = [storage.join(address, name) for name, _ in entries if name.lower().endswith(PARQUET_SUFFIXES)]
        return [picture for table in tables for picture in _parquet_pictures(table)]
    if address.lower().endswith(PARQUET_SUFFIXES):
        return _parquet_pictures(address)
    if named_outright or address.lower().endswith(SUFFIXES):
        return [Picture(PurePosixPath(address).name, Location(address), storage.version(address) or "")]
    return []


def _columns(address: str, file: pq.ParquetFile) -> dict[str, str]:
    return match_columns(address, file.schema_arrow.names, required=("image_id", "image"))


def _parquet_pictures(address: str) -> list[Picture]:
    version = storage.version(address) or ""
    with open_parquet(address) as file:
        ids = as_text(file.read([_columns(address, file)["image_id"]]).column(0))
    return [Picture(image_id, Location(address, row), version) for row, image_id in enumerate(ids.to_pylist())]


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


def _aliases(picture: Picture) -> set[str]:
    """A file answers to its name and to any tail of its path, with or without the suffix."""
    if picture.location.position != WHOLE_FILE:
        return {picture.name}
    parts = picture.location.source.split("/")
    tails = {"/".join(parts[start:]) for start in range(len(parts))}
    return tails | {_without_suffix(tail) for tail in tails}


def match_pictures(image_ids: Iterable[str], pictures: Sequence[Picture]) -> dict[str, Picture]:
    """Each id's picture. Ids without one are left out; an id with two is an error."""
    wanted: dict[str, list[str]] = defaultdict(list)
    for image_id in image_ids:
        for spelling in {image_id, image_id.replace("\\", "/").removeprefix("./")}:
            wanted[spelling].append(image_id)
    candidates: dict[str, list[Picture]] = defaultdict(list)
    for picture in pictures:
        for image_id in {image_id for alias in _aliases(picture) for image_id in wanted.get(alias, ())}:
            candidates[image_id].append(picture)
    matched, ambiguous = {}, []
    for image_id, options in candidates.items():
        exact = [option for option in options if image_id in (option.name, _without_suffix(option.name))]
        best = exact or options
        if len(best) > 1:
            ambiguous.append(f"{image_id!r}: {best[0].location} and {best[1].location}")
        matched[image_id] = best[0]
    if ambiguous:
        raise InputError(
            "Some image ids match more than one picture. Remove the extra pictures, or use each file's path as its id:"
            + bullet_list(sorted(ambiguous))
        )
    return matched


def shortest_ids(pictures: Sequence[Picture]) -> list[str]:
    """Ids for pictures that no table names: file stems, or as much of the path as tells the files apart."""
    files = [picture for picture in pictures if picture.location.position == WHOLE_FILE]
    ids: list[str] = []
    for ids in (
        [PurePosixPath(file.name).stem for file in files],
        [file.name for file in files],
        [file.location.source for file in files],
    ):
        if len(set(ids)) == len(ids):
            break
    by_file = dict(zip(files, ids, strict=True))
    return [by_file.get(picture, picture.name) for picture in pictures]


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
