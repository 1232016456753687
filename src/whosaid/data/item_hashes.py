"""Each item's key and faults, remembered by its file's version, so that a nightly run reads only new files."""

from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from whosaid.core import storage
from whosaid.core.formats import VERSIONS, digest
from whosaid.data.item_tables import Content, ItemForm
from whosaid.data.items import Item, Location, item_key, try_items
from whosaid.data.readers.parquet import open_parquet
from whosaid.inference.contents import ItemError, text_of, vector_of
from whosaid.inference.decode import Depth, picture_warning
from whosaid.inference.suffixes import is_dicom


class Inspection(NamedTuple):
    version: str
    sha256: str = ""
    fault: str = ""  # why the item cannot be used
    warning: str = ""
    width: int = 0  # of a feature vector
    dicom: bool = False


def inspect_items(
    items: Collection[Item], form: ItemForm, pattern: str, cache_uri: str | None, warnings: list[str]
) -> dict[Location, Inspection]:
    """`pattern` is the address under which the items were found."""
    name = f"picture-hashes-v{VERSIONS['picture-hashes']}/{digest([pattern, form.model_dump()])[:24]}.parquet"
    address = cache_uri and storage.join(cache_uri, name)
    known = _load(address) if address and storage.is_file(address) else {}
    versions = {item.location: item.version for item in items}
    # A fault may pass without a change to the file, as a missing permission does.
    stale = [
        place
        for place, version in versions.items()
        if place not in known or known[place].version != version or known[place].fault
    ]
    for location, content in try_items(stale, form, warnings):
        known[location] = _inspect(content, form, versions[location])
    found = {location: known[location] for location in versions}
    if address and stale:
        _save(address, found)
    return found


def _inspect(content: Content, form: ItemForm, version: str) -> Inspection:
    if isinstance(content, ItemError):
        return Inspection(version, fault=str(content))
    usable = Inspection(version, item_key(content, form))
    try:
        if form.kind == "features":
            return usable._replace(width=len(vector_of(content)))
        if form.kind == "text":
            text_of(content)
            return usable
        return usable._replace(warning=picture_warning(content, Depth(form.bit_depth)), dicom=is_dicom(content))
    except ItemError as error:
        return Inspection(version, fault=str(error))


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
