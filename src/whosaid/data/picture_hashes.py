"""Each picture's hash, remembered by its file's version, so that a nightly run reads only new files."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from whosaid.core import storage
from whosaid.core.formats import VERSIONS, digest
from whosaid.data.pictures import Location, Picture, read_pictures
from whosaid.data.readers.parquet import open_parquet
from whosaid.inference.decode import PictureError, open_picture


class Inspection(NamedTuple):
    version: str
    sha256: str
    fault: str  # why the file is no picture, or empty


def inspect_pictures(pictures: Collection[Picture], pattern: str, cache_uri: str | None) -> dict[Location, Inspection]:
    """`pattern` is the address under which the pictures were found."""
    name = f"picture-hashes-v{VERSIONS['picture-hashes']}/{digest(pattern)[:24]}.parquet"
    address = cache_uri and storage.join(cache_uri, name)
    known = _load(address) if address and storage.is_file(address) else {}
    versions = {picture.location: picture.version for picture in pictures}
    stale = [place for place, version in versions.items() if place not in known or known[place].version != version]
    for location, content in read_pictures(stale):
        known[location] = Inspection(versions[location], hashlib.sha256(content).hexdigest(), _fault(content))
    found = {location: known[location] for location in versions}
    if address and stale:
        _save(address, found)
    return found


def _fault(content: bytes) -> str:
    try:
        open_picture(content)
    except PictureError as error:
        return str(error)
    return ""


def _load(address: str) -> dict[Location, Inspection]:
    with open_parquet(address) as file:
        columns = [column.to_pylist() for column in file.read().columns]
    return dict(zip(map(Location, *columns[:2]), map(Inspection, *columns[2:]), strict=True))


def _save(address: str, inspections: dict[Location, Inspection]) -> None:
    columns = {name: [place[i] for place in inspections] for i, name in enumerate(Location._fields)}
    columns |= {name: [found[i] for found in inspections.values()] for i, name in enumerate(Inspection._fields)}
    content = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), content)
    storage.write_bytes(address, content.getvalue().to_pybytes())
