"""Usable grades with their classes, for work that needs no pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from whosaid.config.reading import Reading
from whosaid.consensus.opinions import Opinions
from whosaid.core.errors import Problems
from whosaid.data.labels import answers_among, classes_in, labels_of, stray_class_warnings
from whosaid.data.readers.grade_files import GradeFiles
from whosaid.data.readers.table import TextTable
from whosaid.data.set_aside import exclude_grades


@dataclass(frozen=True)
class Grades:
    """`len()` counts the grades. `left_out` counts rows by reason, and `warnings` are those of `whosaid check`."""

    classes: tuple[str, ...]
    image_ids: list[str] = field(repr=False)
    grader_ids: list[str] = field(repr=False)
    left_out: dict[str, int]
    warnings: list[str] = field(repr=False)
    ungraded_images: list[str] = field(repr=False)  # those whose every row was left out
    passed: list[tuple[str, str]] = field(repr=False)
    files: list[dict[str, Any]] = field(repr=False)
    table: TextTable = field(repr=False)
    reading: Reading = field(repr=False)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def votes(self) -> Opinions:
        image, grader = self.table.codes("image_id", self.image_ids), self.table.codes("grader_id", self.grader_ids)
        return Opinions.collapsed(
            image, grader, labels_of(self.table, self.classes), len(self.image_ids), len(self.classes)
        )


def usable_grades(read: GradeFiles, reading: Reading, classes: Sequence[str], problems: Problems) -> Grades:
    table, excluded = exclude_grades(read.table, reading, {})
    warnings = read.warnings + excluded.warnings
    with problems.noting():
        if classes:
            labels_of(table, classes)
        else:
            classes = classes_in([table])
            warnings += stray_class_warnings([table], classes)
    if not len(table):
        causes = "".join(f"\n{warning}" for warning in warnings[:3])
        problems.append(f"{table.sources[0]}: no row has a usable grade. Check the columns and the exclusions.{causes}")
    table = table.where(answers_among(table, classes))
    left_out = {reason: count for reason, count in {**read.left_out, **excluded.grades}.items() if count}
    image_ids, grader_ids = table.distinct("image_id"), table.distinct("grader_id")
    ungraded = [item.image_id for item in excluded.images]
    return Grades(
        tuple(classes), image_ids, grader_ids, left_out, warnings, ungraded, excluded.passed, read.files, table, reading
    )
