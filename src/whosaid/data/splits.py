"""Which items train, which validate and which test: by the tables of adjudicated labels, or else by a hash."""

import hashlib
import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from whosaid.config.reading import Database, Reading
from whosaid.core.classes import class_key
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.labels import answers_among
from whosaid.data.readers.columns import PATIENT, REFERENCE_GRADES
from whosaid.data.readers.files import read_table
from whosaid.data.readers.table import TextTable, column_key, joined
from whosaid.data.set_aside import SetAside

SPLITS = ("train", "val", "test")
# Items with a trusted label and no grade lie apart, so that the methods that learn from grades never meet them.
TRUSTED = "trusted"
STORED_SPLITS = ("train", TRUSTED, "val", "test")
_RANKS = {"train": 0, TRUSTED: 0, "val": 1, "test": 2}
NO_LABELS = TextTable.of("", ["image_id", "grade"], [[], []], np.arange(0))
_SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def draw(key: str) -> float:
    """As if at random from 0 to 1. It depends on the key alone, so that no item changes split as the data grows."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) / 2**64


def is_held_out(key: str, share: float) -> bool:
    return draw(key) < share


def _first_rows(table: TextTable, by: Sequence[str], column: str, fault: str, key: Callable = str) -> np.ndarray:
    """Marks the first of the rows that are equal in the columns `by`. They must have one `key` in `column`."""
    codes, texts = table.row_codes(by), table.distinct(column)
    first = np.unique(codes, return_index=True)[1][codes]
    values = np.unique(list(map(key, texts)), return_inverse=True)[1][table.codes(column, texts)]
    if len(rows := np.flatnonzero(values != values[first])):
        ids, cells = table.texts("image_id"), table.texts(column)
        both = {
            ids[row]: " and ".join(f"{cells[own]} ({table.place(own)})" for own in (first[row], row)) for row in rows
        }
        raise InputError(fault + bullet_list([f"{image_id!r}: {text}" for image_id, text in both.items()]))
    return first == np.arange(len(table))


def read_groups(column: str | None, tables: Sequence[TextTable]) -> dict[str, str]:
    """Each item's group, from whichever tables have the column. Without a `column`, one of patients serves."""
    keys = (key for table in tables for key in table.keys)
    if not (key := next(filter(column_key(column).__eq__ if column else re.compile(PATIENT).fullmatch, keys), None)):
        if not column:
            return {}
        raise InputError(
            f"{tables[0].sources[0]}: neither this file nor the reference has a column {column!r}. "
            "Add it, or correct data.group_column."
        )
    pair = list({"image_id", key})
    table = joined([replace(own, cells=own.cells.select(pair)) for own in tables if own.has(key)])
    table = table.where(table.filled(key))
    table = table.where(_first_rows(table, ["image_id"], key, f"Some items have two values of {key}. Keep one:"))
    return dict(zip(table.texts("image_id"), table.texts(key), strict=True))


def require_groups(column: str, tables: Sequence[TextTable], used: Collection[str]) -> None:
    """An item whose tables all lack the column might share its group with one in another split."""
    told = {item for table in tables if table.has(column_key(column)) for item in table.distinct("image_id")}
    unknown = [item for item in used if item not in told]
    for table in tables:
        if (rows := table.among("image_id", unknown)).any():
            raise InputError(
                f"{table.sources[0]}: it has no column {column!r}, so the groups of its items cannot be kept in one "
                f"split. Add the column, with an empty cell for an item that stands alone:{table.places(rows)}"
            )


def assign_splits(
    graded: Collection[str],
    held_out: Mapping[str, str],
    trusted: Collection[str],
    groups: Mapping[str, str],
    validation_share: float,
) -> dict[str, str]:
    """The split of every graded or held-out item. Where the reference holds out no validation set, a hash does."""
    share = 0.0 if "val" in held_out.values() else validation_share
    learned = {groups.get(item) for item in set(trusted).difference(graded)}  # they cannot follow their group there
    units = {item: groups.get(item, item) for item in graded}
    by_hash = {item: share and unit not in learned and is_held_out(unit, share) for item, unit in units.items()}
    return {item: "val" if is_drawn else "train" for item, is_drawn in by_hash.items()} | dict(held_out)


def outside_their_split(
    units: Mapping[str, Hashable],
    splits: Mapping[str, str],
    reason: str,
    relation: str,
    priority: Callable[[str], Any] | None = None,
) -> list[SetAside]:
    """Items that share a unit stay in the split of the first by `priority`: test before validation before training."""
    keepers: dict[Hashable, str] = {}
    others = []
    for item in sorted(units, key=priority or (lambda item: (-_RANKS[splits[item]], item))):
        kept = keepers.setdefault(units[item], item)
        if _RANKS[splits[kept]] != _RANKS[splits[item]]:
            others.append(SetAside(item, splits[item], reason, f"{relation} {kept!r} ({splits[kept]})"))
    return others


def require_filled_splits(counts: Mapping[str, int], provisional: bool = False) -> None:
    cures = {
        "train": "no usable graded item is left outside validation and test, their groups and their copies. Check that "
        "the ids in data.grades match the items, that the reference has a split column if it lists training items and "
        "holds out whole groups, and data.exclude_graders",
        "val": "add `val` rows to data.reference, of other groups than the test rows, or raise data.validation_share",
        "test": "data.reference needs rows with split `test` whose items can be read",
    }
    if provisional:
        cures["test"] = "there are too few graded items or groups to hold a tenth out. Add some, or set data.reference"
    for split, name in zip(SPLITS, ("training", "validation", "test"), strict=True):
        if not counts.get(split):
            raise InputError(f"The {name} split is empty: {cures[split]}.")


def read_answers(pattern: str | Database, setting: str, reading: Reading) -> TextTable:
    """A table of image_id and grade."""
    table = read_table(pattern, ("image_id", "grade"), setting, reading, REFERENCE_GRADES)
    table.require_filled("image_id")
    return table


def read_reference(pattern: str | Database, reading: Reading) -> dict[str, TextTable]:
    """The rows of each split, one an item and question. Without a split column, every row is a test row."""
    table = read_answers(pattern, "data.reference", reading)
    table = table.with_columns({"split": _splits_of(table)})
    _first_rows(table, ["image_id"], "split", "Some items are in two splits. Keep one row an item:")
    rows = {split: table.where(table.among("split", [split])) for split in SPLITS}
    fault = "Some items have two reference grades. Keep the adjudicated one:"
    read = {"train": "split", "val": "grade", "test": "grade"}  # the training rows' labels are never read
    return {s: own.where(_first_rows(own, _asked([own]), read[s], fault, class_key)) for s, own in rows.items()}


def read_trusted(pattern: str | Database, reading: Reading, reference: Mapping[str, TextTable]) -> TextTable:
    """Without the reference's test and validation items. One file with a split column can serve as both."""
    table = read_answers(pattern, "data.trusted", reading)
    if table.has("split"):
        table = table.where(np.array(_splits_of(table)) != "test")
    val, test = (reference.get(split, NO_LABELS) for split in ("val", "test"))
    for reason, select in (
        ("are test items, so nothing learns from them", lambda rows: rows.among("image_id", test.texts("image_id"))),
        ("have no grade yet", lambda rows: ~rows.filled("grade")),
        ("are called ungradable", lambda rows: answers_among(rows, reading.ungradable)),
    ):
        if (mask := select(table)).any():
            warning = f"some rows of data.trusted {reason} ({mask.sum():,}):{table.places(mask)}"
            table = replace(table.where(~mask), warnings=(*table.warnings, warning))
    both = [val, table] if reference else [table]
    fault = "Some items have two different adjudicated labels. Keep one:"
    return table.where(_first_rows(joined(both), _asked(both), "grade", fault, class_key)[len(val) :])


def _asked(tables: Sequence[TextTable]) -> list[str]:
    """The columns that say what a row answers."""
    return [key for key in ("image_id", "question") if all(table.has(key) for table in tables)]


def _splits_of(table: TextTable) -> list[str]:
    texts = table.texts("split") if table.has("split") else ["test"] * len(table)
    splits = [_SPLIT_SPELLINGS.get(text.casefold(), "") for text in texts]
    if unknown := [f"{table.place(row)}: {texts[row]!r}" for row, split in enumerate(splits) if not split]:
        raise InputError(f"Some rows have an unknown split. Write train, val or test:{bullet_list(unknown)}")
    return splits
