"""Reads an export by its tool's description."""

from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from whosaid.config.reading import Reading
from whosaid.core import limits
from whosaid.data.readers.columns import ONE_FILE_A_GRADER, find_column, no_such_column, usual_columns
from whosaid.data.readers.exports import Layout, class_answer, lasting_address
from whosaid.data.readers.json_records import cell_text
from whosaid.data.readers.nested import Record, elements, has_path, reached, records_of, repeated, text_at
from whosaid.data.readers.table import TextTable, UnclearGrades, column_key
from whosaid.data.readers.tools import FOLDER, NOT_READ, TOOLS, Questions, Tool

_ROLES = ("image_id", "grader_id", "seconds", "timestamp", "annotation_id")
_EMBEDDED = r'^(\{\s*"|\[\s*[\[{]|data:)'


def _bears(table: TextTable, marks: tuple[str, ...]) -> bool:
    return all(any(has_path(table, path) for path in mark.split(" | ")) for mark in marks)


def tool_of(table: TextTable) -> Tool | None:
    return next((tool for tool in TOOLS if _bears(table, tool.marks)), None)


def unread_tool(table: TextTable) -> str | None:
    """What the file is, and why it is not read."""
    return next((f"{name}, {reason}" for name, marks, reason in NOT_READ if _bears(table, marks)), None)


def read_described(tool: Tool, table: TextTable, reading: Reading) -> Layout:
    embedded = [key for key in table.keys if table.matching(key, _EMBEDDED)]
    folder = PurePosixPath(table.sources[0]).parent.name
    records = [_without_pictures(record) | {FOLDER: folder} for record in records_of(table, table.keys)]
    if tool.each:
        lists = [elements(record, tool.each) for record in records]
        records = [record | {"@": one} for record, own in zip(records, lists, strict=True) for one in own or [None]]
        table = repeated(table, lists)
    layout = Layout(tool.name, table)
    roles = _roles(tool, layout, records, reading)
    for reason, (path, *values) in tool.left_out.items():
        layout.left_out[reason] = np.array([text_at(record, path).casefold() in values for record in records])
    answers = _answers(tool, table, records, reading)
    for row in np.flatnonzero(layout.left_out.get("cancelled", [])):
        for own in answers.values():
            own[row] = ""
    questions = {name: f"question {name}" for name in answers}
    columns = roles | {questions[name]: own for name, own in answers.items()}
    layout.table = table.with_columns(columns, drop=[*embedded, *map(column_key, answers)])
    layout = class_answer(layout, questions, reading.columns)
    if not layout.table.filled("grader_id").any() and not reading.grader_from_file_name:
        raise UnclearGrades(
            f"{table.sources[0]}: this {tool.name} export records no grader. {tool.no_grader}If each file is one "
            f"grader's, {ONE_FILE_A_GRADER}."
        )
    if layout.took["image_id"] == FOLDER:
        layout.warnings.append(f"{tool.name} name no picture, so an image's id is its line in the manifest, from 0.")
    return layout


def _without_pictures(record: Record) -> Record:
    """A picture that is embedded in the export is no id."""
    return {key: value for key, value in record.items() if not (isinstance(value, str) and value.startswith("data:"))}


def _roles(tool: Tool, layout: Layout, records: list[Record], reading: Reading) -> dict[str, list[str]]:
    table, found = layout.table, {}
    for role in _ROLES:
        named = getattr(reading.columns, role)
        if named and has_path(table, named):
            paths = named
        elif not (paths := tool.roles.get(role) or find_column(table, role, reading.columns)):
            continue
        found[role] = [text_at(record, paths) for record in records]
        used = (path for path in paths.split(" | ") if any(reached(record, path) for record in records))
        if role in ("image_id", "grader_id"):
            layout.took[role] = next(used, paths).removeprefix("@.")
    if "image_id" not in found:
        raise no_such_column(table, "image_id")
    if "image_id" in tool.roles:
        found["image_id"] = list(map(lasting_address, found["image_id"]))
    return found


def _answers(tool: Tool, table: TextTable, records: list[Record], reading: Reading) -> dict[str, list[str]]:
    """Each question's cell in every row."""
    named = reading.columns.grade
    if named and has_path(table, named):
        return {named: [text_at(record, named) for record in records]}
    if not tool.questions:
        return {table.headings[key]: table.texts(key) for key in _columns_that_workers_filled(table)}
    answers: dict[str, list[str]] = {}
    for row, record in enumerate(records):
        given = defaultdict(list)
        for questions in tool.questions:
            for name, answer in _given(record, questions):
                given[name].append(answer)
        for name, own in given.items():
            if name not in answers:
                limits.require_at_most(len(records) * len(answers), limits.CELLS, table.sources[0], "cells")
                answers[name] = [""] * len(records)
            answers[name][row] = cell_text(own[0] if len(own) == 1 else own)
    return answers


def _given(record: Record, questions: Questions) -> list[tuple[str, Any]]:
    if questions.name:
        objects = elements(record, questions.path)
        return [(name, text_at(one, questions.answer)) for one in objects if (name := text_at(one, questions.name))]
    last_step = questions.path.rpartition(".")[2]
    found = reached(record, questions.path)
    return [pair for one in found for pair in (one.items() if isinstance(one, dict) else [(last_step, one)])]


def _columns_that_workers_filled(table: TextTable) -> list[str]:
    """CrowdFlower mixes a unit's own data with the answers. Those have a `_gold` twin, or differ within a unit."""
    units = len(table.distinct("_unit_id"))
    fields = [key for key in table.keys if not _is_bookkeeping(key)]
    varying = [key for key in fields if table.row_codes(["_unit_id", key]).max() >= units]
    twinned = [key for key in fields if table.has(f"{key}_gold") and (units < 3 or len(table.distinct(key)) < units)]
    asked = [key for key in fields if key in varying or key in twinned] or fields
    return [key for key in usual_columns(table, "grade") if key in asked] or asked


def _is_bookkeeping(key: str) -> bool:
    return key.startswith(("_", "#", "orig_")) or key.endswith(("_gold", "_gold_reason"))
