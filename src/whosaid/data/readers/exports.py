"""What the readers of the labelling tools' exports share."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import unquote

import numpy as np

from whosaid.config.reading import Columns
from whosaid.core.errors import InputError
from whosaid.data.readers.cell_classes import class_in, classes_by_text, describe_answers, tags_joined
from whosaid.data.readers.columns import naming_cure, squeezed
from whosaid.data.readers.nested import reached
from whosaid.data.readers.table import TextTable, UnclearGrades, column_key
from whosaid.inference.contents import SUFFIXES

_SIGNATURE = re.compile(r"\?.*\b(x-amz-|x-goog-|signature=|sig=|expires=|token=).*", re.IGNORECASE)
_PICTURE_FIELD = re.compile("image|img|picture|photo|url")


@dataclass
class Layout:
    """A table with image_id, grade and, where the file has graders, grader_id."""

    name: str
    table: TextTable
    left_out: dict[str, np.ndarray] = field(default_factory=dict)  # rows, by reason
    warnings: list[str] = field(default_factory=list)
    offered: list[str] = field(default_factory=list)  # what `columns` can name, beside the header
    took: dict[str, str] = field(default_factory=dict)  # by role, the column or question


def _answers(table: TextTable, key: str, path: str = "") -> list[Any]:
    texts = table.texts(key)
    if path:
        return [tags_joined(class_in(reached(text, path))) for text in texts]
    classes = classes_by_text(table, key)
    return [tags_joined(classes.get(text, text)) for text in texts]


def _named_answers(table: TextTable, questions: Mapping[str, str], wanted: str) -> dict[str, list[Any]]:
    """Those to the question that the user named, perhaps with a path into it, as in T0.answers.HOWMANY."""
    steps = wanted.split(".")
    for end in range(len(steps), 0, -1):
        start, path = squeezed(".".join(steps[:end])), ".".join(steps[end:])
        answers = {
            wanted if path else name: _answers(table, key, path)
            for name, key in questions.items()
            if start and start in (squeezed(name), squeezed(re.split("[.:]", name, maxsplit=1)[-1]))
        }
        if any(map(any, answers.values())) or (answers and not path):
            return answers
    return {}


def _is_a_button(answers: Sequence[Any]) -> bool:
    """Such as "Flag this picture": one possible answer, which most people do not give."""
    given = [str(answer) for answer in answers if answer]
    return len(set(given)) == 1 and 2 * len(given) < len(answers)


def class_answer(layout: Layout, questions: Mapping[str, str], columns: Columns) -> Layout:
    """Adds the grade: the answer to the one question that has classes. `questions` gives their columns, by name."""
    table, source = layout.table, layout.table.sources[0]
    answers = _named_answers(table, questions, columns.grade or "")
    answers = answers or {name: _answers(table, key) for name, key in questions.items()}
    usable = [
        name
        for name, own in answers.items()
        if sum(isinstance(answer, str) and bool(answer) for answer in own) > sum(isinstance(a, dict) for a in own)
    ]
    if not usable:
        held = "; ".join(f"{name} {describe_answers(own)}" for name, own in answers.items()) or "nothing was answered"
        kind = UnclearGrades if any(map(any, answers.values())) else InputError
        raise kind(f"{source}: this {layout.name} export has no class answer ({held}). Export a choice question.")
    asked = [name for name in usable if not _is_a_button(answers[name])] or usable
    if len(asked) > 1:
        examples = {name: next(a for a in answers[name] if a and isinstance(a, str))[:30] for name in usable}
        options = " and ".join(f"{name} ({example!r}, ...)" for name, example in examples.items())
        raise UnclearGrades(
            f"{source}: this {layout.name} export answers several questions: {options}. {naming_cure('grade')}."
        )
    chosen = answers.pop(asked[0])
    layout.took["grade"] = asked[0]
    if others := [name for name, own in answers.items() if any(own)]:
        layout.took["not read"] = ", ".join(others)
    layout.offered += [*questions, asked[0]]
    layout.left_out["not_one_class"] = np.array([not isinstance(answer, str) for answer in chosen])
    grades = [answer if isinstance(answer, str) else "" for answer in chosen]
    layout.table = table.with_columns({"grade": grades}, drop=list(questions.values()))
    return layout


def picture_column(table: TextTable, inputs: Sequence[str], columns: Columns) -> str | None:
    """Which of a task's inputs names its picture."""
    for name in filter(None, (columns.image_id, "image_id")):
        for key in table.keys:
            if key == column_key(name) or (key in inputs and re.split("[.:]", key, maxsplit=1)[-1] == column_key(name)):
                return key
    samples = {key: next(filter(None, table.texts(key)), "") for key in inputs}
    found = [
        key for key in inputs if samples[key].partition("?")[0].lower().endswith(SUFFIXES) or "?d=" in samples[key]
    ]
    found = found or [key for key in inputs if _PICTURE_FIELD.search(key) and "/" in samples[key][:20]]
    if len(found) > 1:
        options = " and ".join(table.heading(key) for key in found)
        raise InputError(f"{table.sources[0]}: each task has several pictures, {options}. {naming_cure('image_id')}.")
    return found[0] if found else None


def lasting_address(text: str) -> str:
    """Without a signature, which differs in each export."""
    return unquote(_SIGNATURE.sub("", text)) if "://" in text else text


def seconds_between(start: Any, end: Any) -> str:
    try:
        return str((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds())
    except (TypeError, ValueError):
        return ""
