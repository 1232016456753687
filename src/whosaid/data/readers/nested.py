"""JSON inside cells, and paths such as `response.pick` that reach into it."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import Any

import numpy as np

from whosaid.config.reading import Columns
from whosaid.core import limits
from whosaid.core.errors import InputError
from whosaid.data.readers.json_records import cell_text, parse_cell
from whosaid.data.readers.table import TextTable, column_key

Record = dict[str, Any]
JSON_START = re.compile(r'\{\s*["}]|\[\s*[\[{"\]]')
_LIST_OF_NUMBERS = re.compile(r"\[\s*(-?\d|true|false|null)")
_PYTHON_START = re.compile(r"[\[{\s]+'")  # as pandas writes a list


def parsed(value: Any) -> Any:
    """The list or object that a text spells out. Anything else stays as it is."""
    if not isinstance(value, str) or not value.startswith(("[", "{")):
        return value
    try:
        if _PYTHON_START.match(value) and len(value) <= limits.NAME_LENGTH:
            return parse_cell(json.dumps(ast.literal_eval(value.replace("' '", "', '"))), "")
        return parse_cell(value, "") if JSON_START.match(value) or _LIST_OF_NUMBERS.match(value) else value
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


def text_at(value: Any, paths: str) -> str:
    found = reached(value, paths)
    return cell_text(found[0] if len(found) == 1 else found or None)


def elements(value: Any, path: str) -> list[Any]:
    return [item for found in reached(value, path) for item in (found if isinstance(found, list) else [found])]


def records_of(table: TextTable, keys: Sequence[str]) -> list[Record]:
    columns = [map(parsed, table.texts(key)) for key in keys]
    return [dict(zip(keys, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _records_for(table: TextTable, path: str) -> list[Record]:
    """Of the columns in which the path can start."""
    steps = _steps(path)
    starts = table.keys if steps[:1] == ("*",) else [".".join(steps[:end]) for end in range(1, len(steps) + 1)]
    return records_of(table, [key for key in starts if table.has(key) and table.matching(key, r"^[\[{]")])


def has_path(table: TextTable, path: str) -> bool:
    if table.has(".".join(_steps(path))):
        return True
    return "." in path and any(reached(record, path) for record in _records_for(table, path))


def repeated(table: TextTable, lists: Iterable[Sequence[Any]]) -> TextTable:
    """Each row once for each element of its list, and once for an empty list, so that it is still counted."""
    return table.take(np.repeat(np.arange(len(table)), [max(1, len(own)) for own in lists]))


def side_by_side(table: TextTable, keys: Sequence[str]) -> TextTable:
    """A row for each position, where the first of these columns holds lists and the others hold lists as long."""
    columns = {key: [parsed(text) for text in table.texts(key)] for key in keys}
    lists = [own if isinstance(own, list) else [own] for own in columns[keys[0]]]
    spread: dict[str, list[str]] = {key: [] for key in keys}
    for key, cells in columns.items():
        for row, (cell, first) in enumerate(zip(cells, lists, strict=True)):
            if isinstance(cell, list) and len(cell) != len(first):
                raise InputError(
                    f"{table.place(row)}: {keys[0]} lists {len(first)} and {key} lists {len(cell)}. Give each grader "
                    "one grade."
                )
            own = cell if isinstance(cell, list) else [cell] * len(first)
            spread[key] += map(cell_text, own or [None])
    return repeated(table, lists).with_columns(spread)


def with_named_paths(table: TextTable, columns: Columns) -> TextTable:
    """With a column for each path that the user named. A list that holds both grader and grade gives a row each."""
    pairs = zip(_steps(columns.grader_id or "")[:-1], _steps(columns.grade or ""), strict=False)
    shared = ".".join(step for step, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    if shared and has_path(table, shared):
        lists = [elements(record, shared) for record in _records_for(table, shared)]
        spread = [cell_text(item) for own in lists for item in own or [None]]
        table = repeated(table, lists).with_columns({shared: spread})
    for path in columns.named():
        if not table.has(key := column_key(path)) and has_path(table, path):
            start = shared if shared and key.startswith(f"{shared}.") else None
            records = records_of(table, [start]) if start else _records_for(table, path)
            table = table.with_columns({key: [text_at(record, path) for record in records]})
            table = replace(table, headings={**table.headings, key: path})
    return table
