"""What can be known about items without encoding them: missing, unusable, or a copy of a held-out one."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from whosaid.config.model import Data
from whosaid.config.section import Section
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.item_hashes import Spread, inspect_items
from whosaid.data.item_ids import match_items, shortest_ids
from whosaid.data.item_search import find_items
from whosaid.data.item_tables import ItemForm
from whosaid.data.items import PICTURES, Item, Location
from whosaid.data.set_aside import BAD_PICTURE, DUPLICATE_PICTURE, MISSING_PICTURE, SetAside
from whosaid.data.splits import SPLITS, TRUSTED
from whosaid.inference.contents import NOUNS, Kind, wrong_length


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


def configured_form(data: Data) -> ItemForm:
    kind = "text" if data.text_column else "features" if data.feature_columns else data.kind
    return ItemForm(
        kind=kind,
        columns=(data.text_column,) if data.text_column else data.feature_columns,
        id_column=data.columns.image_id,
        encoding=data.encoding,
        bit_depth=data.bit_depth,
    )


def screen_items(
    data: Data, splits: Mapping[str, str], cache_uri: str | None = None, spread: Spread | None = None
) -> Screening:
    """The usable item of each id in `splits`, and the ids that have none."""
    found = find_items([data.images], configured_form(data))
    matched, warnings = match_items(splits, found.items), list(found.warnings)
    set_aside = [
        SetAside(image_id, split, MISSING_PICTURE, f"no {found.noun[:-1]} with this id in {data.images}")
        for image_id, split in splits.items()
        if image_id not in matched
    ]
    guesses: list[str] = []
    inspections = inspect_items(matched.values(), found.form, data.images, cache_uri, guesses, spread)
    widths = Counter(inspection.width for inspection in inspections.values() if not inspection.fault)
    width = max(widths, key=widths.__getitem__, default=0)
    usable: dict[str, ScreenedItem] = {}
    for image_id, (_, location, _) in matched.items():
        inspection = inspections[location]
        if inspection.fault or inspection.width != width:
            fault = inspection.fault or wrong_length(inspection.width, width)
            set_aside.append(SetAside(image_id, splits[image_id], BAD_PICTURE, f"{location}: {fault}"))
        else:
            usable[image_id] = ScreenedItem(location, inspection.sha256)
    copies = _copies_of_held_out(usable, splits)
    for copy in copies:
        del usable[copy.image_id]
    doubts = [f"{location}: {inspection.warning}" for location, inspection in inspections.items() if inspection.warning]
    warnings += describe_doubts(guesses + doubts, found.noun)
    dicom = any(inspection.dicom for inspection in inspections.values())
    traits = ItemTraits(form=found.form, width=width or None, dicom=dicom)
    unmatched = [item for item in found.items if item.location not in inspections]
    return Screening(usable, sorted(set_aside + copies), traits, warnings, unmatched)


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


def _copies_of_held_out(items: Mapping[str, ScreenedItem], splits: Mapping[str, str]) -> list[SetAside]:
    """Of identical items, only those in the latest split stay: test before validation before training."""
    keeper: dict[str, str] = {}
    copies = []
    ranks = {split: rank for rank, split in enumerate(SPLITS)} | {TRUSTED: 0}
    for image_id in sorted(items, key=lambda image_id: (-ranks[splits[image_id]], image_id)):
        kept = keeper.setdefault(items[image_id].sha256, image_id)
        if ranks[splits[kept]] != ranks[splits[image_id]]:
            detail = f"identical to {kept!r} ({splits[kept]})"
            copies.append(SetAside(image_id, splits[image_id], DUPLICATE_PICTURE, detail))
    return copies
