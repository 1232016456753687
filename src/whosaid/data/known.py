"""Known answers, which anchor a consensus."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from whosaid.config import Config
from whosaid.consensus.em import UNKNOWN
from whosaid.core import messages
from whosaid.core.errors import InputError
from whosaid.core.question import NO_TAG, TAG_SEPARATOR
from whosaid.data.grades import Grades
from whosaid.data.labels import answers_among, answers_of, rows_about
from whosaid.data.readers.answers import with_aliases_resolved, with_tags_joined
from whosaid.data.readers.table import TextTable, joined
from whosaid.data.splits import NO_LABELS, read_answers, read_reference, read_trusted


def answer_text(answer: Any) -> str:
    """As a cell holds it. A list or a set is one of tags."""
    is_tags = isinstance(answer, list | tuple | set | frozenset)
    return TAG_SEPARATOR.join(sorted(map(str, answer))) or NO_TAG if is_tags else str(answer)


def known_labels(known: Mapping[Any, Any] | str | os.PathLike[str] | TextTable, grades: Grades) -> np.ndarray:
    """Each graded item's known answer. Where it has none, a class is UNKNOWN, and a rating or tags are NaN."""
    if isinstance(known, Mapping):
        columns = [list(map(str, known)), list(map(answer_text, known.values()))]
        table = TextTable.of("the known answers", ["image_id", "grade"], columns, np.arange(1, len(known) + 1))
        table = with_aliases_resolved(table, grades.reading)
    else:
        table = known if isinstance(known, TextTable) else read_answers(os.fspath(known), "--known", grades.reading)
        table = _of_question(table.where(~answers_among(table, grades.reading.ungradable)), grades)
    for warning in table.warnings:
        messages.warning(warning)
    if len(table) and not (table.among("image_id", grades.image_ids) & table.filled("grade")).any():
        raise InputError(f"{table.sources[0]}: no item here has grades. Use the same ids in both.")
    return _of_graded_items(table, grades)


def with_grades(reference: TextTable, questions: Iterable[Grades]) -> TextTable:
    """The rows that a grade can be compared with. A warning names the others, whose id or question may be misspelt."""
    graded = np.zeros(len(reference), bool)
    for grades in questions:
        name = grades.question.name
        asked = reference.among("question", [name, ""]) if name and reference.has("question") else True
        graded |= reference.among("image_id", grades.image_ids) & asked
    if not graded.all():
        messages.warning(
            f"{(~graded).sum():,} of the reference's {len(graded):,} rows measure nobody, because no grade has their "
            f"image_id and question:{reference.places(~graded)}"
        )
    return reference.where(graded)


def _of_question(table: TextTable, grades: Grades) -> TextTable:
    return rows_about(grades.question.name, table, several=grades.skill is not None)


def configured_labels(config: Config, grades: Grades) -> tuple[np.ndarray, list[str]]:
    """The known classes that a run of this config could use, and the ids of its test images."""
    data, reading = config.data, grades.reading
    reference = read_reference(data.reference, reading) if data.reference else {}
    trusted = read_trusted(data.trusted, reading, reference) if data.trusted else NO_LABELS
    val, test = (reference.get(split, NO_LABELS) for split in ("val", "test"))
    table = joined([trusted, val.where(~answers_among(val, reading.ungradable))])
    return _of_graded_items(_of_question(table, grades), grades), test.distinct("image_id")


def _of_graded_items(table: TextTable, grades: Grades) -> np.ndarray:
    graded = table.where(table.among("image_id", grades.image_ids) & table.filled("grade"))
    if grades.question.answer_type == "tags":
        graded = with_tags_joined(graded, grades.reading, grades.classes)
    rows, own = graded.codes("image_id", grades.image_ids), answers_of(graded, grades.question)
    labels = np.full(
        (len(grades.image_ids), *own.shape[1:]), UNKNOWN if grades.question.answer_type == "class" else np.nan
    )
    labels[rows] = own
    if (conflicting := (labels[rows] != own).any(axis=tuple(range(1, own.ndim)))).any():
        raise InputError(f"Some items have two known answers. Keep one:{graded.places(conflicting)}")
    return labels
