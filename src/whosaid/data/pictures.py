"""Finding pictures in folders and Parquet files, and reading their bytes a few at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from whosaid import storage
from whosaid.errors import InputError, bullet_list
from whosaid.imaging.suffixes import SUFFIXES
from whosaid.readers.parquet import PARQUET_SUFFIXES, open_parquet
from whosaid.readers.table import as_text, column_key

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
    by_key = {column_key(name): name for name in file.schema_arrow.names}
    if missing := [key for key in ("image_id", "image") if key not in by_key]:
        raise InputError(f"{address}: no column named {' or '.join(missing)}. Pictures need image_id and image.")
    return by_key


def _parquet_pictures(address: str) -> list[Picture]:
    version = storage.version(address) or ""
    with open_parquet(address) as file:
        ids = as_text(file.read([_columns(address, file)["image_id"]]).column(0))
    return [Picture(image_id, Location(address, row), version) for row, image_id in enumerate(ids.to_pylist())]


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


def _is_file(picture: Picture) -> bool:
    return picture.location.position == WHOLE_FILE


def _aliases(picture: Picture) -> set[str]:
    """A file answers to its name and to any tail of its path, with or without the suffix."""
    if not _is_file(picture):
        return {picture.name, _without_suffix(picture.name)}
    parts = picture.location.source.split("/")
    tails = {"/".join(parts[start:]) for start in range(len(parts))}
    return tails | {_without_suffix(tail) for tail in tails}


def _shortenings(image_id: str) -> list[str]:
    """An id may hold another machine's path, a URL, or the suffix from before a conversion."""
    parts = image_id.replace("\\", "/").removeprefix("./").split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return [name for tail in tails for name in (tail, _without_suffix(tail))]


def match_pictures(image_ids: Iterable[str], pictures: Sequence[Picture]) -> dict[str, Picture]:
    """Each id's picture. Ids without one are left out; an id with two is an error."""
    exact = _index(
        pictures, lambda picture: {picture.name, _without_suffix(picture.name)} if _is_file(picture) else {picture.name}
    )
    options = {image_id: exact.get(image_id) for image_id in image_ids}
    ambiguous = []
    if loose := [image_id for image_id, found in options.items() if not found]:
        wanted = {name for image_id in loose for name in _shortenings(image_id)}
        by_alias = _index(pictures, lambda picture: _aliases(picture) & wanted)
        for image_id in loose:
            names = _shortenings(image_id)
            options[image_id] = next(
                (found for name in names if (found := exact.get(name) or by_alias.get(name))), None
            )
        ambiguous = _rival_ids(options, loose)
    ambiguous += [
        f"{image_id!r}: {found[0].location} and {found[1].location}"
        for image_id, found in options.items()
        if found and len(found) > 1
    ]
    if ambiguous:
        raise InputError(
            "Some image ids match more than one picture, or share one. Remove the extra pictures, or use each file's "
            f"path as its id:{bullet_list(sorted(ambiguous))}"
        )
    return {image_id: found[0] for image_id, found in options.items() if found}


def _index(pictures: Sequence[Picture], names_of: Callable[[Picture], set[str]]) -> dict[str, tuple[Picture, ...]]:
    index: dict[str, tuple[Picture, ...]] = {}
    for picture in pictures:
        for name in names_of(picture):
            index[name] = (*index.get(name, ())[:1], picture)  # two are enough to tell an ambiguity
    return index


def _rival_ids(options: Mapping[str, tuple[Picture, ...] | None], loose: Sequence[str]) -> list[str]:
    """`left/1.jpg` and `right/1.jpg` cannot both be the file `1.jpg`; `1` and `1.jpg` can."""
    claims: dict[Picture, list[str]] = {found[0]: [] for image_id in loose if (found := options[image_id])}
    for image_id, found in options.items():
        if found and found[0] in claims:
            claims[found[0]].append(image_id)
    rivals = []
    for picture, ids in claims.items():
        paths = sorted(("/" + _shortenings(image_id)[1].lstrip("/") for image_id in ids), key=len)
        if not all(paths[-1].endswith(path) for path in paths):
            rivals.append(f"{' and '.join(map(repr, ids[:3]))}: {picture.location}")
    return rivals


def shortest_ids(pictures: Sequence[Picture]) -> list[str]:
    """Ids for pictures that no table names: file stems, or as much of the path as tells the files apart."""
    files = list(filter(_is_file, pictures))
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
