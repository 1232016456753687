"""JSON, in files and in cells, and paths such as `response.pick` into it. Numbers stay the text that they were."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from whosaid.config.reading import Columns
from whosaid.core import limits
from whosaid.core.errors import InputError
from whosaid.data.readers.columns import squeezed
from whosaid.data.readers.table import TextTable, column_key

Record = dict[str, Any]
Records = Sequence[tuple[int, Record]]  # each with its line, or its place in the list, from 1
KEYED = ["outer_key", "inner_key", "value"]  # the columns of {outer: {inner: value}}
JSON_START = re.compile(r'\{\s*["}]|\[\s*[\[{"\]]')
_LIST_OF_NUMBERS = re.compile(r"\[\s*(-?\d|true|false|null)")
_PYTHON_START = re.compile(r"[\[{\s]+'")  # as pandas writes a list
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_STRINGS_AND_VALUES = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
_NO_SPACE = re.compile(r"\S")


def looks_like_json(text: str) -> bool:
    return bool(re.match(r'\s*(\{\s*["}]|\[\s*([\[{]|\]\s*$))', text[:10_000]))


def _require_shallow(text: str, place: str) -> None:
    if text.count("[") + text.count("{") > limits.JSON_DEPTH:
        brackets = np.frombuffer(_STRINGS_AND_VALUES.sub("", text).encode(), np.uint8)
        depth = np.where(brackets & 2, np.int8(1), np.int8(-1)).cumsum(dtype=np.int32)  # that bit is set in [ and {
        limits.require_at_most(depth.max(initial=0), limits.JSON_DEPTH, place, "levels of JSON", "Export it again")


def parse_records(address: str, text: str, words: frozenset[str]) -> Records:
    """Of JSON or JSON Lines. `words` are the usual names of columns."""
    limits.require_at_most(len(text), limits.JSON_BYTES, address, "bytes of JSON")
    _require_shallow(text, address)
    values: list[tuple[int, Any]] = []
    end, counted, line = 0, 0, 1
    while found := _NO_SPACE.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = _DECODER.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            raise InputError(f"{address}, line {error.lineno}: not valid JSON ({error.msg}). Mend it.") from None
        values.append((line, value))
    if len(values) == 1:
        values = list(enumerate(_records_in(values[0][1], words), 1))
    for number, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{address}, row {number}: not a JSON object. Write each grade as one, with named fields.")
    return values


def _records_in(whole: Any, words: frozenset[str]) -> list[Any]:
    """A list, bare or in a wrapper; pandas' columns; records under their ids; or values under two keys."""
    if isinstance(whole, list):
        return [{f"#{n}": cell for n, cell in enumerate(own, 1)} if isinstance(own, list) else own for own in whole]
    match whole:
        case {"columns": [str(), *_] as names, "data": [list(), *_] as rows}:  # pandas' orient="split"
            if all(isinstance(row, list) and len(row) == len(names) for row in rows):
                return [dict(zip(map(cell_text, names), row, strict=True)) for row in rows]
    inner = list(whole.values()) if isinstance(whole, dict) else []
    if len(inner) == 1 and isinstance(inner[0], list):
        return _records_in(inner[0], words)
    if len(inner) < 2 or len(set(map(type, inner))) > 1:
        return [whole]
    if len(words.intersection(map(squeezed, whole))) >= (1 if isinstance(inner[0], dict) else 2):
        columns = {name: dict(enumerate(own)) if isinstance(own, list) else own for name, own in whole.items()}
        cells = (cell for own in columns.values() if isinstance(own, dict) for cell in own.values())
        if isinstance(inner[0], str) or any(isinstance(cell, dict) for cell in cells):
            return [whole]
        rows = dict.fromkeys(row for own in columns.values() for row in own or ())
        return [{name: own.get(row) for name, own in columns.items()} for row in rows]
    if not isinstance(inner[0], dict):
        return [whole] if "annotations" in whole else [{"id": key, "values": own} for key, own in whole.items()]
    kinds = {type(own) for own in inner[0].values()} - {type(None)}
    is_wrapped = dict in kinds and (len(kinds) > 1 or len({name for own in inner for name in own}) == 1)
    if is_wrapped or {str, list} <= kinds or words.intersection(map(squeezed, inner[0])):
        return [{"key" if "id" in own else "id": key} | own for key, own in whole.items()]
    cells = ((outer, *pair) for outer, own in whole.items() for pair in own.items() or [(None, None)])
    return [dict(zip(KEYED, cell, strict=True)) for cell in cells]


def cell_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, default=str)


def records_table(address: str, records: Records) -> TextTable:
    names = list({name: None for _, record in records for name in record})
    limits.require_at_most(len(names), limits.COLUMNS, address, "columns")
    limits.require_at_most(len(names) * len(records), limits.CELLS, address, "cells")
    columns = [[cell_text(record.get(name)) for _, record in records] for name in names]
    header = None if all(name.startswith("#") for name in names) else names
    return TextTable.of(address, header, columns, np.array([number for number, _ in records], int))


def parsed(value: Any) -> Any:
    """The list or object that a text spells out. Anything else stays as it is."""
    if not isinstance(value, str) or not value.startswith(("[", "{")):
        return value
    try:
        text = value
        if _PYTHON_START.match(value) and len(value) <= limits.NAME_LENGTH:
            text = json.dumps(ast.literal_eval(value.replace("' '", "', '")))
        _require_shallow(text, "")
        return _DECODER.decode(text) if JSON_START.match(text) or _LIST_OF_NUMBERS.match(text) else value
    except (InputError, SyntaxError, TypeError, ValueError):
        return value


@lru_cache(maxsize=4096)
def _steps(path: str) -> tuple[str, ...]:
    return tuple(column_key(path).split(".")) if path else ()


def reached(value: Any, paths: str) -> list[Any]:
    """All that a path leads to. `*` is every field, and a list is every element unless a number picks one.

    Of several paths with ` | ` between them, the first that leads anywhere counts.
    """
    return next(filter(None, (_walk(value, _steps(path)) for path in paths.split(" | "))), [])


def _walk(value: Any, steps: tuple[str, ...]) -> list[Any]:
    value = parsed(value)
    if not steps:
        return [] if value in (None, "") else [value]
    if isinstance(value, list):
        if steps[0].isdecimal():
            return _walk(value[int(steps[0])], steps[1:]) if int(steps[0]) < len(value) else []
        return [found for item in value for found in _walk(item, steps)]
    found = []
    for name, item in value.items() if isinstance(value, dict) else ():
        own = ("*",) if steps[0] == "*" else _steps(name)  # a field's name may have dots of its own
        if own and steps[: len(own)] == own:
            found += _walk(item, steps[len(own) :])
    return found


def text_of(found: list[Any]) -> str:
    return cell_text(found[0] if len(found) == 1 else found or None)


def text_at(value: Any, paths: str) -> str:
    return text_of(reached(value, paths))


def found_at(table: TextTable, path: str) -> Iterator[list[Any]]:
    """For each row, all that the path leads to."""
    steps = _steps(path)
    starts = [".".join(steps[:end]) for end in range(1, len(steps) + 1)]
    keys = table.keys if steps[:1] in ((), ("*",)) else list(filter(table.has, starts))
    return (reached(row, path) for row in (table.cells.select(keys).to_pylist() if keys else [{}] * len(table)))


def lists_at(table: TextTable, path: str) -> list[list[Any]]:
    rows = found_at(table, path)
    return [[item for one in found for item in (one if isinstance(one, list) else [one])] for found in rows]


def texts_at(table: TextTable, path: str) -> list[str]:
    return table.texts(key) if table.has(key := column_key(path)) else list(map(text_of, found_at(table, path)))


def has_path(table: TextTable, path: str) -> bool:
    if table.has(column_key(path)):
        return True
    starts = table.keys if path.startswith("*") else [key for key in table.keys if column_key(path).startswith(key)]
    nested = "." in path and any(table.matching(key, r"^[\[{]") for key in starts)
    return nested and any(found_at(table, path))


def spread(table: TextTable, lists: dict[str, list[list[Any]]]) -> TextTable:
    """A row for each position in these columns' lists, and one for an empty list, so that it is still counted."""
    lengths = np.array([list(map(len, own)) for own in lists.values()])
    if (unequal := (lengths != lengths[0]).any(axis=0)).any():
        raise InputError(f"The lists of {' and '.join(lists)} differ in length. Mend them:{table.places(unequal)}")
    columns = {key: [cell_text(item) for own in cells for item in own or [None]] for key, cells in lists.items()}
    return table.take(np.repeat(np.arange(len(table)), lengths[0].clip(1))).with_columns(columns)


def with_named_paths(table: TextTable, columns: Columns) -> TextTable:
    """With a column for each named path. A list that holds the grade with its grader or item gives a row each."""
    grade = _steps(columns.grade or "")
    others = [_steps(re.sub(r"\.\d.*", "", name or ""))[:-1] for name in (columns.grader_id, columns.image_id)]
    shared = max(".".join(own[:end]) for own in others for end in range(len(own) + 1) if own[:end] == grade[:end])
    if shared and has_path(table, shared):
        table = spread(table, {shared: lists_at(table, shared)})
    for path in columns.named():
        if not table.has(key := column_key(path)) and has_path(table, path):
            own = replace(table, cells=table.cells.select([shared])) if key.startswith(f"{shared}.") else table
            table = table.with_headed({path: texts_at(own, path)}, drop=[])
    return table
