"""Exports of Amazon Mechanical Turk, Toloka and Argilla, where a column's prefix or ending says what it holds."""

import re
from datetime import datetime

import numpy as np

from whosaid.config.reading import Columns
from whosaid.data.readers.columns import naming_cure
from whosaid.data.readers.exports import Layout, class_answer, lasting_address, picture_column, seconds_between
from whosaid.data.readers.nested import side_by_side
from whosaid.data.readers.table import TextTable, UnclearGrades, column_key

_OFFSETS = {"PST": "-0800", "PDT": "-0700", "UTC": "+0000", "GMT": "+0000"}


def is_mturk(table: TextTable) -> bool:
    return table.has("hitid") and table.has("workerid")


def is_toloka(table: TextTable) -> bool:
    return table.has("assignment:worker_id")


def _with_prefix(table: TextTable, prefix: str) -> dict[str, str]:
    return {table.headings[key]: key for key in table.keys if key.startswith(prefix) and key in table.headings}


def _image_column(table: TextTable, prefix: str, task_id: str, columns: Columns) -> str:
    inputs = list(_with_prefix(table, prefix).values())
    return picture_column(table, inputs, columns) or (task_id if table.has(task_id) or not inputs else inputs[0])


def _has_status(table: TextTable, key: str, *statuses: str) -> np.ndarray:
    return np.array([text.casefold() in statuses for text in table.texts(key)], bool)


def _iso_time(text: str) -> str:
    """From `Thu Nov 29 18:55:15 PST 2018`."""
    try:
        with_offset = re.sub("|".join(_OFFSETS), lambda zone: _OFFSETS[zone[0]], text)
        return datetime.strptime(with_offset, "%a %b %d %H:%M:%S %z %Y").isoformat()
    except ValueError:
        return text


def _joined_radio_buttons(table: TextTable, questions: dict[str, str]) -> tuple[TextTable, dict[str, str]]:
    """A group of them is exported as one true-or-false column a class."""
    flags = {name: _has_status(table, key, "true") for name, key in questions.items()}
    flags = {n: on for n, on in flags.items() if (on | _has_status(table, questions[n], "false", "")).all()}
    if len(flags) < 2 or (sum(flags.values()) > 1).any():  # type: ignore[union-attr]
        return table, questions
    chosen = np.full(len(table), "", object)
    for name, on in flags.items():
        chosen[on] = name.removesuffix(".on").rpartition(".")[2]
    others = {name: key for name, key in questions.items() if name not in flags}
    table = table.with_columns({"answer.radio": list(chosen)}, drop=[questions[name] for name in flags])
    return table, others | {"Answer.radio": "answer.radio"}


def read_mturk(table: TextTable, columns: Columns) -> Layout:
    image = _image_column(table, "input.", "hitid", columns)
    took = {"image_id": table.heading(image), "grader_id": table.heading("workerid")}
    standard = {
        "image_id": list(map(lasting_address, table.texts(image))),
        "grader_id": table.texts("workerid"),
        "timestamp": [_iso_time(text) for text in table.texts("submittime")],
    }
    # A requester who reviews in the file writes a reason into its last column.
    rejected = _has_status(table, "assignmentstatus", "rejected") | table.filled("reject")
    table, questions = _joined_radio_buttons(table.with_columns(standard), _with_prefix(table, "answer."))
    return class_answer(Layout("MTurk", table, {"rejected": rejected}, took=took), questions, columns)


def read_toloka(table: TextTable, columns: Columns) -> Layout:
    image = _image_column(table, "input:", "assignment:task_id", columns)
    took = {"image_id": table.heading(image), "grader_id": table.heading("assignment:worker_id")}
    standard = {
        "image_id": list(map(lasting_address, table.texts(image))),
        "grader_id": table.texts("assignment:worker_id"),
        "annotation_id": table.texts("assignment:assignment_id"),
        "timestamp": table.texts("assignment:started"),
    }
    if table.has("assignment:submitted"):  # for the whole page of tasks
        standard["seconds"] = list(map(seconds_between, standard["timestamp"], table.texts("assignment:submitted")))
    left_out = {
        "rejected": _has_status(table, "assignment:status", "rejected"),
        "cancelled": _has_status(table, "assignment:status", "skipped", "expired"),
    }
    graded = table.with_columns(standard, drop=list(_with_prefix(table, "golden:").values()))
    return class_answer(Layout("Toloka", graded, left_out, took=took), _with_prefix(table, "output:"), columns)


def is_argilla(table: TextTable) -> bool:
    return any(key.endswith(".responses.users") for key in table.keys)


def read_argilla(table: TextTable, columns: Columns) -> Layout:
    """Each question has three lists side by side: the responses, their users and their status."""
    names = [key.removesuffix(".responses.users") for key in table.keys if key.endswith(".responses.users")]
    names = [name for name in names if column_key(columns.grade or "") in (name, f"{name}.responses")] or names
    if len(names) > 1:
        raise UnclearGrades(
            f"{table.sources[0]}: this Argilla export answers several questions: {' and '.join(names)}. "
            f"{naming_cure('grade')}."
        )
    users, responses, status = (f"{names[0]}.responses{ending}" for ending in (".users", "", ".status"))
    table = side_by_side(table, [users, responses, status])
    image = picture_column(table, [key for key in table.keys if key != "id"], columns) or "id"
    standard = {"image_id": list(map(lasting_address, table.texts(image))), "grader_id": table.texts(users)}
    left_out = {"cancelled": _has_status(table, status, "discarded", "draft")}
    took = {"image_id": table.heading(image), "grader_id": table.heading(users)}
    layout = Layout("Argilla", table.with_columns(standard, drop=[users]), left_out, took=took)
    return class_answer(layout, {names[0]: responses}, columns)
