"""Each question's usable grades, for work that needs no items."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from whosaid.config.question_settings import AnswerSettings, QuestionSettings, require_consistent
from whosaid.config.reading import Reading
from whosaid.config.section import suggestion
from whosaid.consensus.agreement import krippendorff_alpha
from whosaid.consensus.answers import Answers, skills_elsewhere
from whosaid.consensus.opinions import Opinions
from whosaid.core import messages
from whosaid.core.classes import number_in
from whosaid.core.errors import InputError, Problems
from whosaid.core.question import Question
from whosaid.data.graders import declared_in
from whosaid.data.labels import answers_of, as_answers, by_question, question_in, stray_class_warnings
from whosaid.data.readers.grade_files import GradeFiles
from whosaid.data.readers.table import TextTable
from whosaid.data.set_aside import absent_grader_warnings, exclude_grades


@dataclass(frozen=True)
class Grades:
    """Of one question. `len()` counts them. `left_out` counts rows by reason, and `warnings` are those of `check`."""

    question: Question
    image_ids: list[str] = field(repr=False)
    grader_ids: list[str] = field(repr=False)
    left_out: dict[str, int]
    warnings: list[str] = field(repr=False)
    ungraded_images: list[str] = field(repr=False)  # those whose every row was left out
    passed: list[tuple[str, str]] = field(repr=False)
    files: list[dict[str, Any]] = field(repr=False)
    table: TextTable = field(repr=False)
    reading: Reading = field(repr=False)
    skill: np.ndarray | None = field(default=None, repr=False)  # each grader's on the files' other questions, if any

    def __len__(self) -> int:
        return len(self.table)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.question.classes

    def _rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        item, grader = self.table.codes("image_id", self.image_ids), self.table.codes("grader_id", self.grader_ids)
        return item, grader, answers_of(self.table, self.question), len(self.image_ids)

    @property
    def alpha(self) -> float | None:
        """Krippendorff's, at the question's level of measurement."""
        return krippendorff_alpha(*self._rows()[:3], self.question.level)

    @cached_property
    def votes(self) -> Opinions:
        """A rating counts as its bin, and a set of tags as a class."""
        item, grader, given, n_items = self._rows()
        if self.question.answer_type == "tags":
            sets, labels = np.unique(np.packbits(given, axis=1), axis=0, return_inverse=True)
            return Opinions.collapsed(item, grader, labels.ravel(), n_items, len(sets))
        labels = self.question.binned(given) if self.question.answer_type == "rating" else given
        votes = Opinions.collapsed(item, grader, labels, n_items, len(self.classes))
        skill = None if self.skill is None else self.skill[grader]
        declared = declared_in(self.table, self.question)
        return replace(votes, skill=skill, ordered=bool(self.question.ordinal), **declared)

    @cached_property
    def answers(self) -> Answers:
        """Of a rating, or of tags."""
        return Answers.collapsed(*self._rows(), **declared_in(self.table, self.question))


@dataclass(frozen=True)
class Asked:
    """What the user has declared about the questions."""

    shared: AnswerSettings
    own: Mapping[str, QuestionSettings]  # those to read; where it is empty, all that the grades have

    def __post_init__(self) -> None:
        for name in self.own or [""]:
            try:
                require_consistent(self.question(name))
            except ValueError as error:
                raise InputError(str(error)) from None

    @property
    def classes(self) -> tuple[str, ...]:
        """Of any question."""
        return tuple(dict.fromkeys(name for own in (self.shared, *self.own.values()) for name in own.classes))

    def question(self, name: str) -> Question:
        return self.own.get(name, QuestionSettings()).over(self.shared).declared(name)


def usable_questions(read: GradeFiles, reading: Reading, asked: Asked, problems: Problems) -> dict[str, Grades]:
    """A question with a fault is missing, and the fault is in `problems`."""
    tables, source = by_question(read.table), read.table.sources[0]
    if len(asked.own) == 1 and "" in tables:
        tables = dict.fromkeys(asked.own, read.table)
    for name in asked.own.keys() - tables.keys():
        cure = "They have no column `question`." if "" in tables else suggestion(name, list(tables))
        problems.append(f"{source}: no grade answers the question {name!r}. {cure}")
    names = [name for name in tables if name in (asked.own or tables)]
    skill, found, shared = skills(tables), {}, read.warnings + absent_grader_warnings(read.table, reading)
    for name in names:
        # The rows that reading left out belong to no question.
        own = replace(read, table=tables[name]) if len(names) == 1 else GradeFiles(tables[name], 0, read.files)
        with problems.noting(), messages.about(name if len(names) > 1 else ""):
            grades = usable_grades(own, reading, asked.question(name))
            if len(grades):
                known = np.array([skill[name].get(grader, 0.0) for grader in grades.grader_ids]) if skill else None
                found[name] = replace(grades, skill=known, warnings=[*dict.fromkeys(shared + grades.warnings)])
            elif len(names) > 1:
                read.warnings.append(f"the question {name!r} has no usable grade, and is left out")
            else:
                causes = "".join(f"\n{warning}" for warning in grades.warnings[:3])
                raise InputError(f"{source}: no row has a usable grade. Check the columns and the exclusions.{causes}")
    if not found and not problems:
        problems.append(f"{source}: no row has a usable grade. Check the columns and the exclusions.")
    return found


def usable_grades(read: GradeFiles, reading: Reading, declared: Question) -> Grades:
    table, excluded = exclude_grades(as_answers(read.table, declared, reading), reading, {})
    warnings = read.warnings + excluded.warnings
    question = question_in(declared, [table]) if len(table) else declared
    answers_of(table, question)
    if question.answer_type == "class" and not declared.classes:
        warnings += stray_class_warnings([table], question.classes)
    left_out = {reason: count for reason, count in {**read.left_out, **excluded.grades}.items() if count}
    ids = table.distinct("image_id"), table.distinct("grader_id")
    ungraded = [item.image_id for item in excluded.images]
    return Grades(question, *ids, left_out, warnings, ungraded, excluded.passed, read.files, table, reading)


def skills(tables: Mapping[str, TextTable]) -> dict[str, dict[str, float]]:
    """By question and grader: how well they agree with the rest on the other questions. Empty for a single one."""
    if len(tables) < 2:
        return {}
    graders = sorted({grader for table in tables.values() for grader in table.distinct("grader_id")})
    parts = []
    for table in (table.where(table.filled("grade")) for table in tables.values()):
        texts = table.distinct("grade")
        codes, numbers = table.codes("grade", texts), np.array(list(map(number_in, texts)))
        value = numbers[codes] if np.isfinite(numbers).all() else codes
        parts.append((table.row_codes(["image_id"]), table.codes("grader_id", graders), value))
    found = zip(tables, skills_elsewhere(parts, len(graders)).tolist(), strict=True)
    return {name: dict(zip(graders, own, strict=True)) for name, own in found}
