"""The grades that a run does not learn from, each counted under the first reason that applies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from whosaid.config.reading import Reading
from whosaid.data.labels import answers_among
from whosaid.data.readers.table import TextTable
from whosaid.data.set_aside import SetAside


@dataclass
class Exclusions:
    grades: dict[str, int] = field(default_factory=dict)
    images: list[SetAside] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    passed: list[tuple[str, str]] = field(default_factory=list)  # images, and graders who called them ungradable

    def drop(self, grades: TextTable, mask: np.ndarray, reason: str) -> TextTable:
        self.grades[reason] = int(mask.sum())
        return grades.where(~mask)


def exclude_grades(
    grades: TextTable, reading: Reading, splits: Mapping[str, str], adjudicated: Sequence[str] = ()
) -> tuple[TextTable, Exclusions]:
    """`adjudicated` images stay in their split even when they lose every grade."""
    excluded = Exclusions()
    if absent := sorted(set(reading.exclude_graders) - set(grades.distinct("grader_id"))):
        excluded.warnings.append(f"data.exclude_graders names graders who have no grades: {', '.join(absent)}")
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
