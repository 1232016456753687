"""The class that a cell stands for, where the cell holds a list or an object."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from whosaid.core.classes import class_key
from whosaid.data.readers.json_records import parse_cell
from whosaid.data.readers.nested import JSON_START, parsed
from whosaid.data.readers.table import TextTable, UnclearGrades

_LEVEL = "\u241f"  # before each of a taxonomy's levels, until all files are read
_DRAWN = {"points|polygon": "polygons", "width|bbox|bounding|xtl": "boxes", "rle|brush|mask": "masks", "text": "text"}


def class_in(value: Any) -> Any:
    """The text inside {"choices": ["cat"]}, [{"category": {"label": "cat"}}] and the like; else what is left of it."""
    if isinstance(value, dict) and value:
        if isinstance(paths := value.get("taxonomy"), list) and all(isinstance(path, list) for path in paths):
            return class_in(["".join(f"{_LEVEL}{level}" for level in path) for path in paths])
        if "choice" in value and "answers" in value:  # a survey's species, with questions about it
            return class_in(value["choice"])
        if len(value) > 1 and all(isinstance(ticked, bool) for ticked in value.values()):
            return class_in([name for name, ticked in value.items() if ticked])
        return class_in(*value.values()) if len(value) == 1 and "text" not in value else value
    if isinstance(value, list) and value:
        return class_in(value[0]) if len(value) == 1 else [class_in(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    return value or ""


def tags_joined(answer: Any) -> Any:
    is_tags = isinstance(answer, list) and all(isinstance(tag, str) for tag in answer)
    return "|".join(answer) if is_tags else answer


def classes_by_text(table: TextTable, key: str) -> dict[str, Any]:
    """For the cells that start as a list or an object does."""
    found = {text: parsed(text) for text in table.matching(key, r"^[\[{]")}
    for text, value in found.items():
        if isinstance(value, str) and JSON_START.match(text):
            parse_cell(text, table.place(table.among(key, [text]).argmax()))  # names the fault
    return {text: class_in(value) for text, value in found.items()}


def describe_answers(answers: Sequence[Any]) -> str:
    sample = next((answer for answer in answers if answer), None)
    if sample is None:
        return "is empty"
    if isinstance(sample, list) and all(isinstance(item, str) for item in sample):
        return "holds several classes an image"
    kinds = (kind for marks, kind in _DRAWN.items() if re.search(f"'({marks})", str(sample)))
    return f"holds {next(kinds, 'structured answers')}"


def with_plain_grades(table: TextTable, heading: str | None, classes: Sequence[str]) -> tuple[TextTable, np.ndarray]:
    """For a table of no tool. Also returns the rows that are not one class; their grade stays as it was."""
    cure = f"grade={heading}" if heading else "graders=COLUMN"  # a wide table has no one column of grades
    heading = heading or "the grade"
    listed = set(map(class_key, classes))
    answers = {text: own for text, own in classes_by_text(table, "grade").items() if class_key(text) not in listed}
    answers = {text: tags_joined(own) if parsed(text) != [] else "[]" for text, own in answers.items()}
    plain = {text: answer for text, answer in answers.items() if isinstance(answer, str)}
    others = {text: answer for text, answer in answers.items() if text not in plain}
    several = table.among("grade", list(others))
    table = table.translated("grade", plain)
    objects = [text for text, answer in others.items() if isinstance(answer, dict)]
    one_class = (table.filled("grade") & ~several).sum()
    if objects and table.among("grade", objects).sum() >= one_class:
        fields = list(others[objects[0]])[:10]
        raise UnclearGrades(
            f"{table.place(table.among('grade', objects).argmax())}: {heading} holds JSON objects, with the fields "
            f"{', '.join(fields)}. Name the one with the class, as in --column {cure}.{fields[0]}."
        )
    if others and not one_class:
        raise UnclearGrades(
            f"{table.place(several.argmax())}: {heading} {describe_answers(list(others.values()))}, as JSON lists. "
            "Give one class a grade; or, if these are the classes' names, list them under classes."
        )
    return table, several


def with_short_paths(table: TextTable) -> TextTable:
    """A taxonomy's path is called by its last level, unless another path ends the same."""
    if not (cells := table.matching("grade", _LEVEL)):
        return table
    paths = {path for cell in cells for path in cell.split("|")}
    last = {path: path.rpartition(_LEVEL)[2] for path in paths}
    users = Counter(last.values())
    names = {path: last[path] if users[last[path]] == 1 else path[1:].replace(_LEVEL, " / ") for path in paths}
    return table.translated("grade", {cell: "|".join(map(names.__getitem__, cell.split("|"))) for cell in cells})
