"""Zooniverse's classification export, which has JSON in its cells."""

from collections.abc import Iterator
from typing import Any

from whosaid.config.reading import Columns
from whosaid.core import limits
from whosaid.core.errors import InputError
from whosaid.data.readers.exports import Layout, class_answer, seconds_between
from whosaid.data.readers.json_records import cell_text, parse_cell
from whosaid.data.readers.table import TextTable, column_key
from whosaid.inference.contents import SUFFIXES

_NOT_KEPT = ("annotations", "metadata", "subject_data", "user_ip")


def is_zooniverse(table: TextTable) -> bool:
    return all(map(table.has, ("classification_id", "annotations", "subject_ids")))


def _picture_name(subjects: dict[str, Any], columns: Columns) -> str | None:
    """The field that the user named, or the only one that names a picture."""
    fields = {column_key(key): cell_text(value) for subject in subjects.values() for key, value in subject.items()}
    if columns.image_id:
        return fields.get(column_key(columns.image_id))
    names = {text for text in fields.values() if text.lower().endswith(SUFFIXES)}
    return names.pop() if len(names) == 1 else None


def _single_tasks(annotations: list[Any]) -> Iterator[dict[str, Any]]:
    """A combo task's value is a list of other tasks."""
    for annotation in annotations:
        value = annotation.get("value")
        if isinstance(value, list) and value and all(isinstance(part, dict) and "task" in part for part in value):
            yield from _single_tasks(value)
        else:
            yield annotation


def read_zooniverse(table: TextTable, columns: Columns) -> Layout:
    workflows, image_ids, seconds = table.texts("workflow_id"), table.texts("subject_ids"), []
    several_workflows = len(set(workflows)) > 1
    answers: dict[str, list[str]] = {}
    for row, cells in enumerate(zip(*map(table.texts, _NOT_KEPT[:3]), strict=True)):
        annotations, metadata, subjects = (parse_cell(cell or "{}", table.place(row)) for cell in cells)
        try:
            image_ids[row] = _picture_name(subjects, columns) or image_ids[row]
            seconds.append(seconds_between(metadata.get("started_at"), metadata.get("finished_at")))
            for annotation in _single_tasks(annotations):
                task = f"{workflows[row]}/" * several_workflows + annotation["task"]
                if task not in answers:
                    limits.require_at_most(len(table) * len(answers), limits.CELLS, table.sources[0], "cells")
                    answers[task] = [""] * len(table)
                answers[task][row] = cell_text(annotation.get("value"))
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(
                f"{table.place(row)}: not a Zooniverse classification ({error!r}). Export it again."
            ) from None
    renamed = image_ids != table.texts("subject_ids")
    standard = {"image_id": image_ids, "grader_id": table.texts("user_name"), "seconds": seconds}
    table = table.with_columns(standard | {f"task {task}": own for task, own in answers.items()}, drop=_NOT_KEPT)
    layout = Layout("Zooniverse", table, offered=[columns.image_id] if columns.image_id and renamed else [])
    layout.took = {"image_id": "subject_data" if renamed else "subject_ids", "grader_id": "user_name"}
    return class_answer(layout, {task: f"task {task}" for task in answers}, columns)
