"""Reads a labelling tool's export by the tool's description."""

import re
from collections import defaultdict
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from whosaid.config.reading import Columns, Reading
from whosaid.core import limits
from whosaid.core.errors import InputError, Unclear
from whosaid.data.readers.answers import EMPTY_LIST, answer_in, describe_answers
from whosaid.data.readers.columns import (
    ONE_FILE_A_GRADER,
    find_column,
    is_picture,
    listed,
    naming_cure,
    no_such_column,
    squeezed,
)
from whosaid.data.readers.flattening import ANSWER, uploaded_names
from whosaid.data.readers.nested import cell_text, elements, has_path, reached, records_for, spread, text_at, texts_at
from whosaid.data.readers.table import Layout, TextTable, column_key
from whosaid.data.readers.tools import FOLDER, LABEL_STUDIO, Tool

_ROLES = ("image_id", "grader_id", "seconds", "timestamp", "annotation_id")
_EMBEDDED = r'^(\{\s*"|\[\s*[\[{]|data:)'
_SIGNATURE = re.compile(r"\?.*\b(x-amz-|x-goog-|signature=|sig=|expires=|token=).*", re.IGNORECASE)  # differs each time


def read_export(tool: Tool, table: TextTable, reading: Reading) -> Layout:
    source = table.sources[0]
    table = tool.flatten(table, reading.columns) if tool.flatten else table
    if tool.each:
        table = spread(table, {"@": [elements(record, tool.each) for record in records_for(table, tool.each)]})
    layout = Layout(tool.name, table, offered=[*table.keys, "question"])
    roles = _roles(tool, layout, reading.columns)
    for reason, (paths, *values) in tool.left_out.items():
        layout.left_out[reason] = np.isin(list(map(str.casefold, _first_filled(table, paths)[1])), values)
    cells = _cells(tool, table, reading.columns)
    answers = _questions(layout, cells, reading.columns, layout.left_out.get("cancelled", np.zeros(len(table), bool)))
    read = [key for key in table.keys if key.startswith((*tool.prefixes, "golden:")) or table.matching(key, _EMBEDDED)]
    # A row for each answer. One without any stays as one empty row, so that it is counted.
    given = np.array([[bool(answer) for answer in own] for own in answers.values()]).T
    row, column = np.nonzero(np.column_stack([given, ~given.any(axis=1)]))
    by_question, names = [*answers.values(), [""] * len(table)], [*answers, next(iter(answers))]
    grades = [by_question[question][number] for number, question in zip(row, column, strict=True)]
    layout.left_out = {reason: mask[row] for reason, mask in layout.left_out.items()}
    layout.left_out["not_one_class"] = np.array([not isinstance(grade, str) for grade in grades])
    # A task's own `question` is its text, unless the task comes from our queue.
    read += [] if table.has("priority") or reading.columns.question else ["question"]
    table = table.with_columns(roles, drop=[*read, *map(column_key, answers)]).take(row)
    layout.table = table.with_columns({"grade": [grade if isinstance(grade, str) else "" for grade in grades]})
    if len(answers) > 1:
        layout.table = layout.table.with_columns({"question": [names[question] for question in column]})
    if tool.name == LABEL_STUDIO and layout.took["image_id"] != "image_id":
        layout.table = uploaded_names(layout.table)
    if not layout.table.filled("grader_id").any() and not reading.grader_from_file_name:
        raise Unclear(
            f"{source}: this {tool.name} export records no grader. {tool.no_grader}If each file is one grader's, "
            f"{ONE_FILE_A_GRADER}.",
            [{"grader_from_file_name": True}],
        )
    if layout.took["image_id"] == FOLDER:
        layout.warnings.append(f"{tool.name} name no picture, so an item's id is its line in the manifest, from 0.")
    return layout


def _first_filled(table: TextTable, paths: str) -> tuple[str, list[str]]:
    """The first of the paths that is used, and each row's first text. A picture that is embedded is no text."""
    if paths == FOLDER:
        return paths, [PurePosixPath(table.sources[0]).parent.name] * len(table)
    used, texts = [], [""] * len(table)
    for path in paths.split(" | "):
        if not all(texts) and any(own := [text * (not text.startswith("data:")) for text in texts_at(table, path)]):
            used.append(table.heading(path))
            texts = [first or second for first, second in zip(texts, own, strict=True)]
    return [*used, paths][0].removeprefix("@."), texts


def _roles(tool: Tool, layout: Layout, columns: Columns) -> dict[str, list[str]]:
    table, found = layout.table, {}
    for role in _ROLES:
        named = getattr(columns, role) or ""
        paths = next((key for key in table.keys if named and re.split("[.:]", key)[-1] == column_key(named)), None)
        paths = named if named and has_path(table, named) else paths
        if role == "image_id" and tool.inputs:
            paths = paths or _picture_column(table, [key for key in table.keys if re.match(tool.inputs, key)])
            if not (paths or table.has(tool.roles[role])):  # Toloka can be told to leave the task's id out
                paths = next((key for key in table.keys if re.match(tool.inputs, key)), None)
        if paths := paths or tool.roles.get(role) or find_column(table, role, columns):
            name, found[role] = _first_filled(table, paths)
            layout.took |= {role: name} if role in _ROLES[:2] else {}
    if "image_id" not in found:
        raise no_such_column(table, "image_id")
    if "image_id" in tool.roles:
        found["image_id"] = [unquote(_SIGNATURE.sub("", text)) if "://" in text else text for text in found["image_id"]]
    if tool.times and "seconds" not in found:
        found["seconds"] = list(map(_seconds_between, *(texts_at(table, path) for path in tool.times)))
    return found


def _picture_column(table: TextTable, inputs: list[str]) -> str | None:
    """Which of a task's inputs names its picture."""
    if named := [key for key in inputs if re.split("[.:]", key)[-1] == "image_id"]:
        return named[0]
    samples = {key: next(filter(None, table.texts(key)), "") for key in inputs}
    found = [key for key in inputs if is_picture(samples[key].partition("?")[0]) or "?d=" in samples[key]]
    found = found or [
        key for key in inputs if re.search("image|img|picture|photo|url", key) and "/" in samples[key][:20]
    ]
    if len(names := list(map(table.heading, found))) > 1:
        message = f"{table.sources[0]}: each task has several pictures, {listed(names)}. {naming_cure('image_id')}."
        raise Unclear(message, [{"columns": {"image_id": name}} for name in names])
    return found[0] if found else None


def _seconds_between(start: str, end: str) -> str:
    try:
        return str((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds())
    except (TypeError, ValueError):
        return ""


def _cells(tool: Tool, table: TextTable, columns: Columns) -> dict[str, list[str]]:
    """Each question's cell in every row."""
    if columns.grade and has_path(table, columns.grade):
        return {columns.grade: texts_at(table, columns.grade)}
    keys = [key for key in table.keys if key.startswith(tool.prefixes)]
    cells = {table.heading(key).removeprefix(ANSWER): table.texts(key) for key in keys}
    given: dict[str, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for asked in tool.questions:
        for row, record in enumerate(records_for(table, asked.path)):
            for one in elements(record, asked.path) if asked.name else reached(record, asked.path):
                fields = one if isinstance(one, dict) else {asked.path.rpartition(".")[2]: one}
                for name, answer in (
                    {text_at(one, asked.name): text_at(one, asked.answer)} if asked.name else fields
                ).items():
                    given[name][row].append(answer)
    limits.require_at_most(len(table) * len(given), limits.CELLS, table.sources[0], "cells")
    for name in filter(None, given):
        lists = (given[name].get(row, [None]) for row in range(len(table)))
        cells[name] = [cell_text(own[0] if len(own) == 1 else own) for own in lists]
    return cells


def _named_answers(cells: dict[str, list[str]], wanted: str) -> dict[str, list[Any]]:
    """Those to the question that the user named, perhaps with a path into it, as in T0.answers.HOWMANY."""
    steps = wanted.split(".")
    for end in range(len(steps), 0, -1):
        start, path = squeezed(".".join(steps[:end])), ".".join(steps[end:])
        for name, own in cells.items():
            if start and start in (squeezed(name), squeezed(re.split("[.:]", name, maxsplit=1)[-1])):
                answers = [answer_in(text_at(text, path) if path else text) for text in own]
                if any(answers) or not path:
                    return {wanted if path else name: answers}
    return {}


def _questions(
    layout: Layout, cells: dict[str, list[str]], columns: Columns, skipped: np.ndarray
) -> dict[str, list[Any]]:
    """The answers to each question that has classes, tags or ratings."""
    cells = {name: [text * (not skip) for text, skip in zip(own, skipped, strict=True)] for name, own in cells.items()}
    answers = _named_answers(cells, columns.grade or "") or {
        name: list(map(answer_in, own)) for name, own in cells.items()
    }
    plain = {
        name: [one for one in own if isinstance(one, str) and one not in ("", EMPTY_LIST)]
        for name, own in answers.items()
    }
    usable = [name for name, own in answers.items() if len(plain[name]) > sum(not isinstance(one, str) for one in own)]
    if not usable:
        held = "; ".join(f"{name} {describe_answers(own)}" for name, own in answers.items()) or "nothing was answered"
        source = layout.table.sources[0]
        raise InputError(f"{source}: this {layout.name} export has no class answer ({held}). Export a choice question.")
    # A button, such as "Flag this picture", has one possible answer, which most people do not give.
    buttons = [name for name in usable if len(set(plain[name])) == 1 and 2 * len(plain[name]) < len(skipped)]
    asked = [
        name for name in usable if name not in buttons and not re.search("(?i)comment|feedback|notes?$", name)
    ] or usable
    layout.took["grade"] = ", ".join(asked)
    if others := [name for name, own in answers.items() if name not in asked and any(own)]:
        layout.took["not read"] = ", ".join(others)
    layout.offered += [*cells, *asked]
    return {name: answers[name] for name in asked}
