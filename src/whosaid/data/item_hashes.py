"""Each item's key and faults, remembered by its file's version, so that a nightly run reads only new files."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from whosaid.core import storage
from whosaid.core.formats import VERSIONS, digest
from whosaid.core.integrity import read_sealed, sealed
from whosaid.data.item_tables import Content, ItemForm
from whosaid.data.items import Item, Location, item_key, try_items
from whosaid.inference.contents import ItemError, text_of, vector_of
from whosaid.inference.decode import Depth, picture_warning
from whosaid.inference.suffixes import is_dicom

_PICTURES_PER_TASK = 1024

Spread = Callable[[Callable[[Any], bytes], Sequence[Any]], Iterable[bytes]]  # `map` on other machines


class Inspection(NamedTuple):
    version: str
    sha256: str = ""
    fault: str = ""  # why the item cannot be used
    warning: str = ""
    width: int = 0  # of a feature vector
    dicom: bool = False


def inspect_items(
    items: Collection[Item],
    form: ItemForm,
    pattern: str,
    cache_uri: str | None,
    warnings: list[str],
    spread: Spread | None = None,
) -> dict[Location, Inspection]:
    """`pattern` is the address under which the items were found."""
    name = f"picture-hashes-v{VERSIONS['picture-hashes']}/{digest([pattern, form.model_dump()])[:24]}.parquet"
    address = cache_uri and storage.join(cache_uri, name)
    known = _load(address) if address else {}
    versions = {item.location: item.version for item in items}
    # A fault may pass without a change to the file, as a missing permission does.
    stale = [
        place
        for place, version in versions.items()
        if place not in known or known[place].version != version or known[place].fault
    ]
    if spread and form.kind == "image":
        known |= _inspect_elsewhere({place: versions[place] for place in stale}, form, spread)
    else:
        for location, content in try_items(stale, form, warnings):
            known[location] = _inspect(content, form, versions[location])
    found = {location: known[location] for location in versions}
    if address and stale:
        _save(address, found)
    return found


def _inspect_elsewhere(versions: dict[Location, str], form: ItemForm, spread: Spread) -> dict[Location, Inspection]:
    ordered = sorted(versions.items())
    parts = [dict(ordered[start : start + _PICTURES_PER_TASK]) for start in range(0, len(ordered), _PICTURES_PER_TASK)]
    answers = spread(partial(_inspect_part, form), parts)
    return {Location(*place): Inspection(*found) for answer in answers for place, found in json.loads(answer)}


def _inspect_part(form: ItemForm, versions: dict[Location, str]) -> bytes:
    found = [(place, _inspect(content, form, versions[place])) for place, content in try_items(versions, form)]
    return json.dumps(found).encode()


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
    if (content := read_sealed(address)) is None:
        return {}
    columns = [column.to_pylist() for column in pq.ParquetFile(pa.BufferReader(content)).read().columns]
    return dict(zip(map(Location, *columns[:2]), map(Inspection, *columns[2:]), strict=True))


def _save(address: str, inspections: dict[Location, Inspection]) -> None:
    columns = {name: [place[i] for place in inspections] for i, name in enumerate(Location._fields)}
    columns |= {name: [found[i] for found in inspections.values()] for i, name in enumerate(Inspection._fields)}
    content = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), content)
    storage.write_bytes(address, sealed(content.getvalue().to_pybytes()))
