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
from whosaid.data.readers.columns import naming_cure, squeezed
from whosaid.data.readers.json_records import parse_cell
from whosaid.data.readers.table import TextTable, column_key
from whosaid.inference.suffixes import SUFFIXES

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


def _unwrapped(value: Any) -> Any:
    """A class from inside {"choices": ["cat"]}, [{"category": {"label": "cat"}}] and the like."""
    while isinstance(value, list | dict) and len(value) == 1:
        inner = next(iter(value.values() if isinstance(value, dict) else value))
        if isinstance(value, dict) and "text" in value:
            break
        value = inner
    return str(value).lower() if isinstance(value, bool) else "" if value in (None, [], {}) else value


def _answers(table: TextTable, key: str) -> list[Any]:
    parsed: dict[str, Any] = {}
    for row, text in enumerate(texts := table.texts(key)):
        if text not in parsed:
            is_json = re.match(r'\{\s*["}]|\[\s*[\[{"\]]', text)
            parsed[text] = _unwrapped(parse_cell(text, table.place(row))) if is_json else text
    return [parsed[text] for text in texts]


def _describe(answers: Sequence[Any]) -> str:
    sample = next((answer for answer in answers if answer), None)
    if sample is None:
        return "is empty"
    if isinstance(sample, list) and all(isinstance(item, str) for item in sample):
        return "holds several classes an image"
    for marks, kind in (("points|polygon", "polygons"), ("width", "boxes"), ("rle|brush", "masks"), ("text", "text")):
        if re.search(f"'({marks})", str(sample)):
            return f"holds {kind}"
    return "holds structured answers"


def class_answer(layout: Layout, questions: Mapping[str, str], columns: Columns) -> Layout:
    """Adds the grade: the answer to the one question that has classes. `questions` gives their columns, by name."""
    table, source = layout.table, layout.table.sources[0]
    wanted = squeezed(columns.grade or "")
    named = {
        n: k
        for n, k in questions.items()
        if wanted and wanted in (squeezed(n), squeezed(re.split("[.:]", n, maxsplit=1)[-1]))
    }
    answers = {name: _answers(table, key) for name, key in (named or questions).items()}
    usable = [
        name
        for name, own in answers.items()
        if sum(isinstance(answer, str) and bool(answer) for answer in own) > sum(isinstance(a, dict) for a in own)
    ]
    if not usable:
        held = "; ".join(f"{name} {_describe(own)}" for name, own in answers.items()) or "nothing was answered"
        raise InputError(f"{source}: this {layout.name} export has no class answer ({held}). Export a choice question.")
    if len(usable) > 1:
        examples = {name: next(a for a in answers[name] if a and isinstance(a, str))[:30] for name in usable}
        options = " and ".join(f"{name} ({example!r}, ...)" for name, example in examples.items())
        raise InputError(
            f"{source}: this {layout.name} export answers several questions: {options}. {naming_cure('grade')}."
        )
    chosen = answers[usable[0]]
    layout.offered += questions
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
        options = " and ".join(table.headings[key] for key in found)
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
