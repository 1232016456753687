"""What a row answers: a class, several tags, nothing, or a probability for each class."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.config.reading import Reading
from whosaid.core.classes import MISSING_MARKS, class_key
from whosaid.core.errors import InputError, Unclear
from whosaid.core.question import NO_TAG
from whosaid.data.readers.nested import JSON_START, parsed
from whosaid.data.readers.table import TEXT, TextTable
from whosaid.data.values import parse_numbers

EMPTY_LIST = "[]"
_AS_CLASS = "#as_class"
_LEVEL = "\u241f"  # before each of a taxonomy's levels, until all files are read
_ROUNDING = 0.005  # of a probability that is written with two decimals


def answer_in(text: str) -> Any:
    """A cell's class, or its tags joined by `|`. A list or an object where it holds neither."""
    return EMPTY_LIST if (value := parsed(text)) == [] else _unwrapped(value)


def _unwrapped(value: Any) -> Any:
    """The text inside {"choices": ["cat"]}, [{"category": {"label": "cat"}}] and the like; else what is left of it."""
    if isinstance(value, dict) and value:
        if isinstance(paths := value.get("taxonomy"), list) and all(isinstance(path, list) for path in paths):
            return _unwrapped(["".join(f"{_LEVEL}{level}" for level in path) for path in paths])
        if "choice" in value and "answers" in value:  # a survey's species, with questions about it
            return _unwrapped(value["choice"])
        if len(value) > 1 and all(isinstance(ticked, bool) for ticked in value.values()):
            return _unwrapped([name for name, ticked in value.items() if ticked]) or EMPTY_LIST
        return _unwrapped(*value.values()) if len(value) == 1 and "text" not in value else value
    if isinstance(value, list) and value:
        items = list(map(_unwrapped, value))
        is_plain = all(isinstance(item, str) for item in items)
        return "|".join(dict.fromkeys(filter(None, items))) if is_plain else items[0] if len(items) == 1 else items
    return str(value).lower() if isinstance(value, bool) else value or ""


def with_plain_grades(table: TextTable, heading: str, classes: Sequence[str]) -> TextTable:
    """For a table of no tool, whose grades may be lists or objects."""
    names = set(map(class_key, classes))
    answers = {text: answer_in(text) for text in table.matching("grade", r"^[\[{]") if class_key(text) not in names}
    for text, answer in answers.items():
        if not isinstance(answer, str) or (answer == text != EMPTY_LIST and JSON_START.match(text)):
            fields = _fields(answer)[:10]
            raise Unclear(
                f"{table.place(table.among('grade', [text]).argmax())}: {heading} holds {text[:60]}, which is no class "
                "and no list of tags. Mend it, or name the field with the grade, as in --column grade=COLUMN.FIELD.",
                [{"columns": {"grade": f"{heading}.{name}"}} for name in fields],
            )
    return table.translated("grade", answers)


def _fields(value: Any) -> list[str]:
    return list(value) if isinstance(value, dict) else [name for own in value if own != value for name in _fields(own)]


def with_short_paths(table: TextTable) -> TextTable:
    """A taxonomy's path is called by its last level, unless another path ends the same."""
    cells = table.matching("grade", _LEVEL)
    last = {path: path.rpartition(_LEVEL)[2] for cell in cells for path in cell.split("|")}
    users = Counter(last.values())
    names = {path: end if users[end] == 1 else path[1:].replace(_LEVEL, " / ") for path, end in last.items()}
    return table.translated("grade", {cell: "|".join(names[path] for path in cell.split("|")) for cell in cells})


def no_grade_keys(found: set[str], reading: Reading, classes: Sequence[str]) -> set[str]:
    """A mark such as NA is a class only where the user says so, or `-` where there is a `+`."""
    meant = {*map(class_key, [*classes, *reading.class_aliases, *reading.ungradable]), *(["-"] if "+" in found else [])}
    return {"", *(MISSING_MARKS - meant), *map(class_key, reading.missing)}


def _aliases(reading: Reading) -> dict[str, str]:
    return {class_key(alias): name for alias, name in reading.class_aliases.items()}


def with_aliases_resolved(table: TextTable, reading: Reading) -> TextTable:
    names = _aliases(reading)
    answers = table.distinct("grade") if names else ()
    return table.translated("grade", {text: names[key] for text in answers if (key := class_key(text)) in names})


def with_marks_emptied(table: TextTable, reading: Reading, classes: Sequence[str]) -> TextTable:
    keys = {text: class_key(text) for text in table.distinct("grade")}
    no_grade = no_grade_keys(set(keys.values()), reading, classes)
    marks = [text for text, key in keys.items() if text and key in no_grade]
    if unasked := ", ".join(repr(text) for text in marks if keys[text] not in map(class_key, reading.missing)):
        table = table.warned(f"{unasked} is read as an empty grade. If it is a class, list it under classes.")
    return table.translated("grade", dict.fromkeys(marks, ""))


def require_no_code(table: TextTable, reading: Reading, classes: Sequence[str]) -> None:
    """Beside a short scale of numbers, 99 and -999 are the usual codes for no answer."""
    keys = set(map(class_key, table.distinct("grade"))).difference([""], map(class_key, reading.ungradable))
    codes = sorted(key for key in keys if re.fullmatch("-?99+", key))
    scale = sorted(keys.difference(codes))
    if codes and not classes and len(scale) > 1 and all(re.fullmatch(r"-?\d", key) for key in scale):
        raise Unclear(
            f"{table.sources[0]}: {codes[0]!r} may be a class, or mean no grade. List it under missing or classes.",
            [{"missing": codes}, {"classes": [*scale, *codes]}],
        )


def ticks_in(text: str, answers: set[str]) -> list[str]:
    """Forms join ticks by commas or lines. So do classes' own names, whose parts are no answers by themselves."""
    if re.fullmatch(r"\[[^\[\]]+\](\s*\[[^\[\]]+\])+", text):
        return re.findall(r"\[.+?\]", text)
    if "|" in text or ";" in text:
        return text.split("|" if "|" in text else ";")
    parts = re.split("[,\n]", text)
    is_list = not re.fullmatch(r"[-+\d]+,\d+", text) and answers.issuperset(map(class_key, parts))
    return parts if is_list else [text]


def with_tags_joined(table: TextTable, reading: Reading, classes: Sequence[str]) -> TextTable:
    """Tags in one cell are joined by `|`, with their aliases resolved, and an empty list is `none`."""
    aliases = _aliases(reading)
    whole = set(map(class_key, [*classes, *aliases.values(), *reading.ungradable, *reading.missing])) - {EMPTY_LIST}
    answers, joined = set(map(class_key, table.distinct("grade"))), {}
    for text in table.matching("grade", r"[|;,\n]|^\[\]$|\]\s*\["):
        tags = [] if text == EMPTY_LIST else ticks_in(text, answers)
        if class_key(text) not in whole and len(tags) != 1:
            names = (aliases.get(class_key(tag), tag.strip()) for tag in tags)
            joined[text] = "|".join(dict.fromkeys(filter(None, names))) or NO_TAG
    if not joined:
        return table
    as_class = table.translated("grade", {EMPTY_LIST: ""}).cells["grade"]
    return table.with_columns({_AS_CLASS: as_class}).translated("grade", joined)


def as_classes(table: TextTable) -> TextTable:
    """For a question that has no tags: each cell as it was typed, and an empty list as no grade."""
    return table.with_columns({"grade": table.cells[_AS_CLASS]}, drop=[_AS_CLASS]) if table.has(_AS_CLASS) else table


def probability_columns(table: TextTable) -> dict[str, str]:
    """By key, the class that each `p_CLASS` column names. One alone, such as `p_value`, names none."""
    found = {key: table.heading(key)[2:] for key in table.keys if re.match("p_.", key) and not key.endswith("_id")}
    return found if len(found) > 1 else {}


def with_probabilities_checked(table: TextTable, reading: Reading) -> TextTable:
    """Rows with probabilities and no grade get their most probable class. Only graders' own probabilities stay."""
    graded = table.filled("grade")
    if not (named := probability_columns(table)):
        for key in (key for key in table.keys if key.startswith("p_")):
            is_class = class_key(table.heading(key)[2:]) in map(class_key, table.distinct("grade"))
            if is_class and (alone := table.filled(key) & ~graded).any():
                raise InputError(
                    f"Some rows have {table.heading(key)} and no grade. Add a p_ column for each other class, or give "
                    f"the row a grade:{table.places(alone)}"
                )
        return table
    if graded.all() and set(map(class_key, table.distinct("grade"))).isdisjoint(map(class_key, named.values())):
        return table
    filled = np.column_stack([table.filled(key) for key in named])
    stated = filled.any(axis=1)
    shares = np.column_stack([_numbers(table, key) for key in named])
    total = shares.sum(axis=1)
    sound = (shares >= 0).all(axis=1) & (abs(total - 1) <= min(0.1, 0.01 + _ROUNDING * len(named)))
    if (faulty := stated & ~graded & ~sound).any():
        raise InputError(
            f"In some rows, {', '.join(map(table.heading, list(named)[:10]))} are not numbers from 0 to 1 that add up "
            f"to 1. Correct them, or give the row a grade:{table.places(faulty)}"
        )
    places = {class_key(name): place for place, name in enumerate(named.values())}
    texts = table.distinct("grade")
    own = np.array([places.get(class_key(text), -1) for text in texts])[table.codes("grade", texts)]
    fits = sound & (own >= 0) & (shares[np.arange(len(table)), own] == shares.max(axis=1))
    # Probabilities that stand beside other grades are somebody else's, such as a suggestion that was shown.
    source = table.row_codes([key for key in ("grader_id", "question") if table.has(key)])
    foreign = stated & graded & np.isin(source, source[stated & graded & ~fits])
    if foreign.any():
        warning = "the p_ columns do not favour each row's grade, so these graders' grades count in their place"
        table = table.warned(f"{warning}: {', '.join(table.where(foreign).distinct('grader_id')[:10])}")
    names = [_aliases(reading).get(class_key(name), name) for name in named.values()]
    spelling = {f"p_{class_key(name)}": name for name in names}
    merging = np.equal.outer([f"p_{class_key(name)}" for name in names], list(spelling))  # aliases add up
    merged, given = np.nan_to_num(shares) @ merging, filled @ merging & ~foreign[:, None]
    columns = {f"p_{name}": pa.array(merged[:, n], mask=~given[:, n]) for n, name in enumerate(spelling.values())}
    likeliest = pa.array(list(spelling.values()), TEXT).take(merged.argmax(axis=1))
    return table.with_headed(
        columns | {"grade": pc.if_else(stated & ~graded, likeliest, table.cells["grade"])}, [*named]
    )


def _numbers(table: TextTable, key: str) -> np.ndarray:
    """0 for an empty cell, and NaN for text."""
    texts = table.distinct(key)
    return np.array(parse_numbers([text or "0" for text in texts]), float)[table.codes(key, texts)]


def stated_probabilities(table: TextTable, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that state probabilities, and those as [rows, classes], each row adding up to 1."""
    named = {class_key(name): key for key, name in probability_columns(table).items()}
    keys = [named.get(class_key(name), "") for name in classes]
    own = set(filter(None, keys))
    if not own:
        return np.zeros(0, int), np.zeros((0, len(keys)))
    rows = np.flatnonzero(np.any([table.filled(key) for key in own], axis=0))
    stating = table.take(rows)
    shares = np.column_stack([_numbers(stating, key) if key in own else np.zeros(len(rows)) for key in keys])
    some = shares.sum(axis=1) > 0
    return rows[some], shares[some] / shares[some].sum(axis=1, keepdims=True)
