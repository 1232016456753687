"""The items and grades that a run leaves out, each counted under the first reason that applies."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from whosaid.config.reading import Reading
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.formats import read_json, write_json
from whosaid.core.spreadsheet import write_csv
from whosaid.data.labels import answers_among
from whosaid.data.readers.table import TextTable

# Stored and published, so three keep their names from when every item was a picture.
MISSING_ITEM = "missing_picture"
BAD_ITEM = "bad_picture"
EXACT_COPY = "duplicate_picture"
NEAR_COPY = "near_copy"
SPLIT_GROUP = "group_in_other_split"
WILD_VALUE = "wild_value"
_DESCRIPTIONS = {
    (MISSING_ITEM, BAD_ITEM): "missing or unusable {}",
    (EXACT_COPY,): "{} identical to a held-out one",
    (NEAR_COPY,): "near-copies of {} in another split",
    (SPLIT_GROUP,): "{} whose group is held out in another split",
    (WILD_VALUE,): "{} with a value far beyond all others",
}
_FILE = "set_aside.json"


class SetAside(NamedTuple):
    image_id: str
    split: str
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.image_id!r} ({self.split}): {self.detail}"


def count_reasons(items: Sequence[SetAside]) -> dict[str, int]:
    return dict(Counter(item.reason for item in items))


def require_few_unusable(items: Sequence[SetAside], total: int, max_share: float, noun: str) -> None:
    bad = [item for item in items if item.reason in (MISSING_ITEM, BAD_ITEM)]
    if len(bad) > max_share * total:
        raise InputError(
            f"{len(bad):,} of {total:,} {noun} are missing or unusable, more than data.max_bad_picture_share "
            f"({max_share:g}) allows. Mend the files or data.items, or raise that share:"
            + bullet_list([str(item) for item in bad])
        )


def describe_unusable(items: Sequence[SetAside], noun: str) -> list[str]:
    return [
        f"{text.format(noun)} were set aside ({len(own):,}):{bullet_list(own)}"
        for reasons, text in _DESCRIPTIONS.items()
        if (own := [str(item) for item in items if item.reason in reasons])
    ]


def save_set_aside(folder: Path, items: Sequence[SetAside]) -> None:
    write_json(folder / _FILE, items)
    write_csv(folder / "set_aside.csv", SetAside._fields, items)


def load_set_aside(folder: Path) -> list[SetAside]:
    return [SetAside(*item) for item in read_json(folder / _FILE)]


@dataclass
class Exclusions:
    grades: dict[str, int] = field(default_factory=dict)
    images: list[SetAside] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    passed: list[tuple[str, str]] = field(default_factory=list)  # items, and graders who called them ungradable

    def drop(self, grades: TextTable, mask: np.ndarray, reason: str) -> TextTable:
        self.grades[reason] = int(mask.sum())
        return grades.where(~mask)


def absent_grader_warnings(grades: TextTable, reading: Reading) -> list[str]:
    absent = sorted(set(reading.exclude_graders).difference(grades.distinct("grader_id")))
    return [f"data.exclude_graders names graders who have no grades: {', '.join(absent)}"] if absent else []


def exclude_grades(
    grades: TextTable, reading: Reading, splits: Mapping[str, str], adjudicated: Sequence[str] = ()
) -> tuple[TextTable, Exclusions]:
    """`adjudicated` items stay in their split even when they lose every grade."""
    excluded = Exclusions()
    if (empty := ~grades.filled("grade")).any():
        excluded.warnings.append(f"rows with an empty grade were left out ({empty.sum():,}):{grades.places(empty)}")

    test_ids = [image_id for image_id, split in splits.items() if split == "test"]
    grades = excluded.drop(grades, grades.among("image_id", test_ids), "on_test_image")
    for reason, select, detail in (
        ("excluded_grader", lambda t: t.among("grader_id", reading.exclude_graders), "only excluded graders graded it"),
        ("empty", lambda t: ~t.filled("grade"), "all its grades are empty"),
        ("ungradable", lambda t: answers_among(t, reading.ungradable), "every grader called it ungradable"),
    ):
        mask = select(grades)
        if reason == "ungradable":
            excluded.passed = sorted(set(zip(*map(grades.where(mask).texts, ("image_id", "grader_id")), strict=True)))
        touched = grades.where(mask).distinct("image_id")
        grades = excluded.drop(grades, mask, reason)
        kept = grades.where(grades.among("image_id", touched)).distinct("image_id") if touched else ()
        lost = sorted(set(touched).difference(kept, adjudicated, [""]))
        excluded.images += [SetAside(image_id, splits.get(image_id, ""), reason, detail) for image_id in lost]
    return grades, excluded
