"""JSON and JSON Lines. Numbers stay the text that they were written as."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from whosaid.core import limits
from whosaid.core.errors import InputError
from whosaid.data.readers.columns import is_picture, squeezed
from whosaid.data.readers.table import TextTable

Records = Sequence[tuple[int, dict[str, Any]]]  # each with its line, or its place in the list, from 1
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_STRINGS_AND_VALUES = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
_SPACE = re.compile(r"\s*")


def looks_like_json(text: str) -> bool:
    return bool(re.match(r'\s*(\{\s*["}]|\[\s*([\[{]|\]\s*$))', text[:10_000]))


def _require_shallow(text: str, place: str) -> None:
    if text.count("[") + text.count("{") > limits.JSON_DEPTH:
        brackets = np.frombuffer(_STRINGS_AND_VALUES.sub("", text).encode(), np.uint8)
        depth = np.where(brackets & 2, np.int8(1), np.int8(-1)).cumsum(dtype=np.int32)  # that bit is set in [ and {
        limits.require_at_most(depth.max(initial=0), limits.JSON_DEPTH, place, "levels of JSON", "Export it again")


def parse_cell(text: str, place: str) -> Any:
    _require_shallow(text, place)
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{place}: a cell is not valid JSON ({error.msg}). Export the file again.") from None


def parse_records(address: str, text: str) -> Records:
    limits.require_at_most(len(text), limits.JSON_BYTES, address, "bytes of JSON")
    _require_shallow(text, address)
    values: list[tuple[int, Any]] = []
    end, counted, line = 0, 0, 1
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{address}, line {error.lineno}: not valid JSON ({error.msg}). Export it again."
            ) from None
        values.append((line, value))
    if len(values) == 1 and (listed := _only_list(values[0][1])) is not None:
        values = list(enumerate(listed, 1))
    for number, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{address}, row {number}: not a JSON object. Write each grade as one, with named fields.")
    return values


def _only_list(value: Any) -> list[Any] | None:
    """A list of records, bare or as the single field of a wrapper."""
    if isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    return value if isinstance(value, list) else None


def records_in_mapping(records: Records, words: frozenset[str]) -> Records:
    """One object of objects: pandas' columns or rows, or else each image's grades by grader, as peerannot has them."""
    whole = records[0][1] if len(records) == 1 else {}
    if len(whole) < 2 or not all(isinstance(inner, dict) for inner in whole.values()):
        return records
    cells = [(outer, inner, value) for outer, own in whole.items() for inner, value in own.items()]
    if not cells or any(isinstance(value, dict) for _, _, value in cells):
        return records
    if words.intersection(map(squeezed, whole)):
        rows = dict.fromkeys(inner for _, inner, _ in cells)
        return list(enumerate(({name: own.get(row) for name, own in whole.items()} for row in rows), 1))
    if words.intersection(squeezed(inner) for _, inner, _ in cells[:20]):
        return list(enumerate(({"id": outer} | own for outer, own in whole.items()), 1))
    roles = ("grader_id", "image_id") if is_picture(cells[0][1]) else ("image_id", "grader_id")
    return [
        (number, {roles[0]: outer, roles[1]: inner, "grade": value})
        for number, (outer, own) in enumerate(whole.items(), 1)
        for inner, value in own.items() or [(None, None)]
    ]


def cell_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def records_table(address: str, records: Records) -> TextTable:
    names = list({name: None for _, record in records for name in record})
    limits.require_at_most(len(names), limits.COLUMNS, address, "columns")
    limits.require_at_most(len(names) * len(records), limits.CELLS, address, "cells")
    columns = [[cell_text(record.get(name)) for _, record in records] for name in names]
    return TextTable.of(address, names, columns, np.array([number for number, _ in records], int))
