"""The grades that a run does not learn from, each counted under the first reason that applies."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from whosaid.config.model import Data
from whosaid.data.answers import answers_among
from whosaid.data.set_aside import SetAside
from whosaid.data.tables import TextTable
from whosaid.errors import bullet_list


@dataclass
class Exclusions:
    grades: dict[str, int] = field(default_factory=dict)
    images: list[SetAside] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def drop(self, grades: TextTable, mask: np.ndarray, reason: str) -> TextTable:
        self.grades[reason] = int(mask.sum())
        return grades.where(~mask)


def exclude_grades(
    grades: TextTable, data: Data, splits: dict[str, str], adjudicated: Sequence[str]
) -> tuple[TextTable, Exclusions]:
    """`adjudicated` images stay in their split even when they lose every grade."""
    excluded = Exclusions()
    if absent := sorted(set(data.exclude_graders) - set(grades.distinct("grader_id"))):
        excluded.warnings.append(f"data.exclude_graders names graders who have no grades: {', '.join(absent)}")
    if len(empty := np.flatnonzero(grades.among("grade", [""]))):
        places = bullet_list([grades.place(row) for row in empty])
        excluded.warnings.append(f"rows with an empty grade were left out ({len(empty):,}):{places}")
    test_ids = [image_id for image_id, split in splits.items() if split == "test"]
    grades = excluded.drop(grades, grades.among("image_id", test_ids), "on_test_image")
    graded = set(grades.distinct("image_id")) - set(adjudicated)
    for reason, select, detail in (
        ("excluded_grader", lambda t: t.among("grader_id", data.exclude_graders), "only excluded graders graded it"),
        ("empty", lambda t: t.among("grade", [""]), "all its grades are empty"),
        ("ungradable", lambda t: answers_among(t, data.ungradable), "every grader called it ungradable"),
    ):
        grades = excluded.drop(grades, select(grades), reason)
        lost = graded - set(grades.distinct("image_id"))
        excluded.images += [SetAside(image_id, splits[image_id], reason, detail) for image_id in sorted(lost)]
        graded -= lost
    return grades, excluded
