"""Which items train, which validate and which test: by the adjudicated reference, or else by a hash."""

import hashlib
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from whosaid.config.reading import Database, Reading
from whosaid.core.classes import class_key
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.readers.columns import REFERENCE_GRADES
from whosaid.data.readers.files import read_table
from whosaid.data.readers.table import TextTable, column_key
from whosaid.data.set_aside import SetAside

SPLITS = ("train", "val", "test")
# Items with a trusted label and no grade lie apart, so that the methods that learn from grades never meet them.
TRUSTED = "trusted"
STORED_SPLITS = ("train", TRUSTED, "val", "test")
_RANKS = {"train": 0, TRUSTED: 0, "val": 1, "test": 2}
_PATIENT_COLUMNS = ("patient", "patient_id", "patientid")
_SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def draw(key: str) -> float:
    """As if at random from 0 to 1. It depends on the key alone, so that no image changes split as the data grows."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) / 2**64


def is_held_out(key: str, share: float) -> bool:
    return draw(key) < share


def read_groups(column: str | None, tables: Sequence[TextTable]) -> dict[str, str]:
    """Each item's group, from whichever tables have the column. Without a `column`, one of patients serves."""
    keys = [column_key(column)] if column else _PATIENT_COLUMNS
    if not (key := next((key for key in keys for table in tables if table.has(key)), None)):
        if not column:
            return {}
        raise InputError(
            f"{tables[0].sources[0]}: neither this file nor the reference has a column {column!r}. "
            "Add it, or correct data.group_column."
        )
    groups: dict[str, str] = {}
    conflicts: dict[str, str] = {}
    for table in tables:
        if table.has(key):
            pairs = zip(table.cells["image_id"].to_pylist(), table.cells[key].to_pylist(), strict=True)
            for row, (image_id, group) in enumerate(pairs):
                if group and groups.setdefault(image_id, group) != group:
                    conflicts.setdefault(
                        image_id, f"{table.place(row)}: {image_id!r} has {groups[image_id]!r} and {group!r}"
                    )
    if conflicts:
        raise InputError(f"Some items have two values of {key}. Keep one:{bullet_list(list(conflicts.values()))}")
    return groups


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
        cures["test"] = "there are too few graded images or groups to hold a tenth out. Add some, or set data.reference"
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
    splits = splits_of(table)
    first_row: dict[str, int] = {}
    first_answer: dict[tuple[str, str], int] = {}
    grades = table.cells["grade"].to_pylist()
    in_two_splits, with_two_grades = [], []
    for row, (image_id, question) in enumerate(zip(table.texts("image_id"), table.texts("question"), strict=True)):
        first, answered = first_row.setdefault(image_id, row), first_answer.setdefault((image_id, question), row)
        if splits[first] != splits[row]:
            in_two_splits.append(
                f"{image_id!r}: {splits[first]} ({table.place(first)}) and {splits[row]} ({table.place(row)})"
            )
        elif splits[row] != "train" and class_key(grades[answered]) != class_key(grades[row]):
            with_two_grades.append(f"{image_id!r}: {table.place(answered)} and {table.place(row)}")
    if in_two_splits:
        raise InputError(f"Some images are in two splits. Keep one row an image:{bullet_list(in_two_splits)}")
    if with_two_grades:
        raise InputError(
            f"Some images have two reference grades. Keep the adjudicated one:{bullet_list(with_two_grades)}"
        )
    is_first = np.zeros(len(table), dtype=bool)
    is_first[list(first_answer.values())] = True
    return {split: table.where(is_first & (splits == split)) for split in ("train", "val", "test")}


def splits_of(table: TextTable) -> np.ndarray:
    if not table.has("split"):
        return np.full(len(table), "test")
    spellings = table.distinct("split")
    splits = np.array([_SPLIT_SPELLINGS.get(text.casefold(), "") for text in spellings])[
        table.codes("split", spellings)
    ]
    unknown = [f"{table.place(row)}: {table.cells['split'][row].as_py()!r}" for row in np.flatnonzero(splits == "")]
    if unknown:
        raise InputError(f"Some rows have an unknown split. Write train, val or test:{bullet_list(unknown)}")
    return splits
