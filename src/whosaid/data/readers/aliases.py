"""Aliases of classes, and marks that stand for no grade."""

from collections.abc import Sequence

from whosaid.config.reading import Reading
from whosaid.core.classes import MISSING_MARKS, class_key
from whosaid.data.readers.table import TextTable


def no_grade_keys(found: set[str], reading: Reading, classes: Sequence[str]) -> set[str]:
    """A mark such as NA is a class only where the user says so, or `-` where there is a `+`."""
    meant = {*map(class_key, [*classes, *reading.class_aliases, *reading.ungradable]), *(["-"] if "+" in found else [])}
    return {"", *(MISSING_MARKS - meant), *map(class_key, reading.missing)}


def with_aliases_resolved(table: TextTable, reading: Reading) -> TextTable:
    names = {class_key(alias): name for alias, name in reading.class_aliases.items()}
    answers = table.distinct("grade") if names else ()
    return table.translated("grade", {text: names[key] for text in answers if (key := class_key(text)) in names})


def with_marks_emptied(table: TextTable, reading: Reading, classes: Sequence[str]) -> tuple[TextTable, list[str]]:
    """Also returns warnings."""
    keys = {text: class_key(text) for text in table.distinct("grade")}
    no_grade = no_grade_keys(set(keys.values()), reading, classes)
    marks = [text for text, key in keys.items() if text and key in no_grade]
    unasked = ", ".join(repr(text) for text in marks if keys[text] not in map(class_key, reading.missing))
    warnings = [f"{unasked} is read as an empty grade. If it is a class, list it under classes."] if unasked else []
    return table.translated("grade", dict.fromkeys(marks, "")), warnings
