"""The adjudicated reference: which images are held out, and their agreed classes."""

import numpy as np

from whosaid.config.reading import Reading
from whosaid.core.classes import class_key
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.readers.aliases import with_aliases_resolved
from whosaid.data.readers.columns import REFERENCE_GRADES
from whosaid.data.readers.files import read_table
from whosaid.data.readers.table import TextTable

_SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read_answers(pattern: str, setting: str, reading: Reading) -> TextTable:
    """A table of image_id and grade."""
    table = read_table(pattern, ("image_id", "grade"), setting, reading, REFERENCE_GRADES)
    table.require_filled("image_id")
    return with_aliases_resolved(table, reading)


def read_reference(pattern: str, reading: Reading) -> dict[str, TextTable]:
    """The rows of each split, one an image. Without a split column, every row is a test row."""
    table = read_answers(pattern, "data.reference", reading)
    splits = splits_of(table)
    first_row: dict[str, int] = {}
    grades = table.cells["grade"].to_pylist()
    in_two_splits, with_two_grades = [], []
    for row, image_id in enumerate(table.cells["image_id"].to_pylist()):
        first = first_row.setdefault(image_id, row)
        if first == row:
            continue
        if splits[first] != splits[row]:
            in_two_splits.append(
                f"{image_id!r}: {splits[first]} ({table.place(first)}) and {splits[row]} ({table.place(row)})"
            )
        elif splits[row] != "train" and class_key(grades[first]) != class_key(grades[row]):
            with_two_grades.append(f"{image_id!r}: {table.place(first)} and {table.place(row)}")
    if in_two_splits:
        raise InputError(f"Some images are in two splits. Keep one row an image:{bullet_list(in_two_splits)}")
    if with_two_grades:
        raise InputError(
            f"Some images have two reference grades. Keep the adjudicated one:{bullet_list(with_two_grades)}"
        )
    is_first = np.zeros(len(table), dtype=bool)
    is_first[list(first_row.values())] = True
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
