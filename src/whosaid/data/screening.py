"""What can be known about items without encoding them: missing, unusable, or a copy of a held-out one.

Each item's key and faults are remembered by its file's version, so that a nightly run reads only new files.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from whosaid.config.model import Data
from whosaid.config.section import Section
from whosaid.core import storage
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.formats import VERSIONS, digest
from whosaid.core.store import read_sealed, write_sealed
from whosaid.data.item_search import find_items, match_items, shortest_ids
from whosaid.data.items import PICTURES, Content, Item, ItemForm, Location, item_key, try_items
from whosaid.data.readers.table import column_key
from whosaid.data.set_aside import BAD_ITEM, EXACT_COPY, MISSING_ITEM, SetAside
from whosaid.data.splits import TRUSTED, outside_their_split
from whosaid.inference.contents import NOUNS, Depth, ItemError, Kind, is_dicom, text_of, vector_of, wrong_length
from whosaid.inference.decode import examine

_PICTURES_PER_TASK = 1024
_DARK_SHARE = 0.02  # more pictures that leave four bits unused may be of another depth

Spread = Callable[[Callable[[Any], bytes], Sequence[Any]], Iterable[bytes]]  # `map` on other machines


class ItemTraits(Section):
    """Of a run's items as a whole. The defaults are those of the first release, which knew plain pictures alone."""

    form: ItemForm = PICTURES
    width: int | None = None  # of feature vectors
    dicom: bool = False

    @property
    def kind(self) -> Kind:
        return self.form.kind or "image"

    @property
    def noun(self) -> str:
        return NOUNS[self.kind]


class Inspection(NamedTuple):
    version: str
    sha256: str = ""
    fault: str = ""  # why the item cannot be used
    warning: str = ""
    width: int = 0  # of a feature vector
    dicom: bool = False
    bits: int = 0  # in use, in a deep picture that does not declare them


class ScreenedItem(NamedTuple):
    location: Location
    sha256: str


@dataclass(frozen=True)
class Screening:
    usable: dict[str, ScreenedItem] = field(default_factory=dict)
    set_aside: list[SetAside] = field(default_factory=list)
    traits: ItemTraits = field(default_factory=ItemTraits)
    warnings: list[str] = field(default_factory=list)
    unmatched: list[Item] = field(default_factory=list)  # that no id names


def screen_items(
    data: Data, splits: Mapping[str, str], cache_uri: str | None = None, spread: Spread | None = None
) -> Screening:
    """The usable item of each id in `splits`, and the ids that have none."""
    kind = "text" if data.text_column else "features" if data.feature_columns else data.kind
    columns = (data.text_column,) if data.text_column else data.feature_columns
    form = ItemForm(
        kind=kind, columns=columns, id_column=data.columns.image_id, encoding=data.encoding, bit_depth=data.bit_depth
    )
    found = find_items([data.items], form)
    if data.group_column and not columns and column_key(data.group_column) in map(column_key, found.form.columns):
        raise InputError(
            f"{data.items}: {data.group_column!r} names the groups, so it is no feature. Remove it here, or list the "
            "features in data.feature_columns."
        )
    matched, warnings = match_items(splits, found.items), list(found.warnings)
    set_aside = [
        SetAside(image_id, split, MISSING_ITEM, f"no {found.noun[:-1]} with this id in {data.items}")
        for image_id, split in splits.items()
        if image_id not in matched
    ]
    guesses: list[str] = []
    inspect = partial(inspect_items, pattern=data.items, cache_uri=cache_uri, warnings=guesses, spread=spread)
    form, inspections = found.form, inspect(matched.values(), found.form)
    learned = [item.location for image_id, item in matched.items() if splits[image_id] in ("train", TRUSTED)]
    if not form.bit_depth and (bits := _settled_depth({location: inspections[location] for location in learned})):
        form = form.model_copy(update={"bit_depth": bits})  # from here it reaches the encoder, and so the model
        inspections = inspect(matched.values(), form)
    widths = Counter(inspection.width for inspection in inspections.values() if not inspection.fault)
    width = max(widths, key=widths.__getitem__, default=0)
    usable: dict[str, ScreenedItem] = {}
    for image_id, (_, location, _) in matched.items():
        inspection = inspections[location]
        if inspection.fault or inspection.width != width:
            fault = inspection.fault or wrong_length(inspection.width, width)
            set_aside.append(SetAside(image_id, splits[image_id], BAD_ITEM, f"{location}: {fault}"))
        else:
            usable[image_id] = ScreenedItem(location, inspection.sha256)
    hashes = {image_id: item.sha256 for image_id, item in usable.items()}
    copies = outside_their_split(hashes, splits, EXACT_COPY, "identical to")
    for copy in copies:
        del usable[copy.image_id]
    doubts = [f"{location}: {inspection.warning}" for location, inspection in inspections.items() if inspection.warning]
    warnings += describe_doubts(guesses + doubts, found.noun)
    dicom = any(inspection.dicom for inspection in inspections.values())
    traits = ItemTraits(form=form, width=width or None, dicom=dicom)
    unmatched = [item for item in found.items if item.location not in inspections]
    return Screening(usable, sorted(set_aside + copies), traits, warnings, unmatched)


def _settled_depth(training: Mapping[Location, Inspection]) -> int | None:
    bits = Depth.holding(own.bits for own in training.values()).bits
    full = bits or 16
    dark = [f"{place}: {own.bits} bits" for place, own in training.items() if own.warning and 0 < own.bits <= full - 4]
    if len(dark) > max(_DARK_SHARE * len(training), 1):
        raise InputError(
            f"{len(dark):,} of {len(training):,} training pictures would be nearly black at a depth of {full} bits. "
            f"Scale all to one range, or set data.bit_depth: {full} if they are just dark:{bullet_list(dark)}"
        )
    return bits


def unnamed_items(image_ids: Iterable[str], items: Sequence[Item]) -> list[Item]:
    """Ids that lost their grades were never matched in a run, so they may be ambiguous."""
    image_ids = set(image_ids)
    try:
        named = set(match_items(image_ids, items).values())
    except InputError:
        named = {item for item, image_id in zip(items, shortest_ids(items), strict=True) if image_id in image_ids}
    return [item for item in items if item not in named]


def describe_doubts(doubts: list[str], noun: str) -> list[str]:
    return [f"some {noun} may not be read as they were meant ({len(doubts):,}):{bullet_list(doubts)}"] if doubts else []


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
        ordered = [(place, versions[place]) for place in sorted(stale)]
        parts = [dict(ordered[at : at + _PICTURES_PER_TASK]) for at in range(0, len(ordered), _PICTURES_PER_TASK)]
        for answer in spread(partial(_inspect_on_worker, form), parts):
            known |= {Location(*place): Inspection(*own) for place, own in json.loads(answer)}
    else:
        for location, content in try_items(stale, form, warnings):
            known[location] = _inspect(content, form, versions[location])
    found = {location: known[location] for location in versions}
    if address and stale:
        _save(address, found)
    return found


def _inspect_on_worker(form: ItemForm, versions: dict[Location, str]) -> bytes:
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
        warning, bits = examine(content, Depth(form.bit_depth))
        return usable._replace(warning=warning, dicom=is_dicom(content), bits=bits)
    except ItemError as error:
        return Inspection(version, fault=str(error))


def _load(address: str) -> dict[Location, Inspection]:
    if (content := read_sealed(address)) is None:
        return {}
    columns = [column.to_pylist() for column in pq.ParquetFile(pa.BufferReader(content)).read().columns]
    return dict(zip(map(Location, *columns[:2]), map(Inspection, *columns[2:]), strict=True))


def _save(address: str, inspections: dict[Location, Inspection]) -> None:
    rows = [place._asdict() | own._asdict() for place, own in inspections.items()]
    content = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), content)
    write_sealed(address, content.getvalue().to_pybytes())
