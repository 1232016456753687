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
from whosaid.data.readers.answers import EMPTY_LIST, answer_in
from whosaid.data.readers.columns import ONE_FILE_A_GRADER, find_column, is_picture, no_such_column, which_column
from whosaid.data.readers.flattening import ANSWER, uploaded_names
from whosaid.data.readers.nested import found_at, has_path, lists_at, spread, text_at, text_of, texts_at
from whosaid.data.readers.table import LEFT_OUT, Layout, TextTable, column_key, melted
from whosaid.data.readers.tools import FOLDER, LABEL_STUDIO, Tool

_ROLES = ("image_id", "grader_id", "seconds", "timestamp", "annotation_id")
_EMBEDDED = r'^(\{\s*"|\[\s*[\[{]|data:)'
_SIGNATURE = re.compile(r"\?.*\b(x-amz-|x-goog-|signature=|sig=|expires=|token=).*", re.IGNORECASE)  # differs each time
_DRAWN = {"points|polygon": "polygons", "width|bbox|bounding|xtl": "boxes", "rle|brush|mask": "masks", "text": "text"}
_STRUCTURED = "\u241e"  # in place of an answer that holds no class


def read_export(tool: Tool, table: TextTable, reading: Reading) -> Layout:
    source, columns = table.sources[0], reading.columns
    table = tool.flatten(table, columns) if tool.flatten else table
    if tool.each:
        table = spread(table, {"@": lists_at(table, tool.each)})
    table = _with_answers(tool, table)
    took: dict[str, str] = {}
    roles = _roles(tool, table, columns, took)
    for reason, (paths, *values) in tool.left_out.items():
        table = table.marked(reason, np.isin(list(map(str.casefold, _first_filled(table, paths)[1])), values))
    answers = _usable(tool, _answers(tool, table, columns), source, took)
    # A task's own `question` is its text, unless the task comes from our queue.
    read = [] if table.has("priority") or columns.question else ["question"]
    read += [key for key in table.keys if key.startswith((tool.prefix, "golden:")) or table.matching(key, _EMBEDDED)]
    cells = {ANSWER + name: own for name, own in answers.items()}
    table = table.with_columns(roles | cells, drop=[*read, *map(column_key, answers)])
    table = melted(table, {"question" if len(answers) > 1 else ANSWER: dict(zip(cells, answers, strict=True))}, [""])
    table = table.marked("not_one_class", table.among("grade", [_STRUCTURED])).with_columns({}, drop=[ANSWER])
    if tool.name == LABEL_STUDIO and took["image_id"] != "image_id":
        table = uploaded_names(table)
    if not table.filled("grader_id").any() and not reading.grader_from_file_name:
        raise Unclear(
            f"{source}: this {tool.name} export records no grader. {tool.no_grader}If each file is one grader's, "
            f"{ONE_FILE_A_GRADER}.",
            [{"grader_from_file_name": True}],
        )
    if took["image_id"] == FOLDER:
        table = table.warned(f"{tool.name} name no picture, so an item's id is its line in the manifest, from 0.")
    return Layout(tool.name, table, took)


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


def _named(tool: Tool, table: TextTable, name: str | None) -> str | None:
    """The path that the user means, who may leave out the tool's prefix."""
    paths = (prefix + name for prefix in (tool.prefix, "", "input.", "input:") if name)
    return next((path for path in paths if has_path(table, path)), None)


def _roles(tool: Tool, table: TextTable, columns: Columns, took: dict[str, str]) -> dict[str, list[str]]:
    found = {}
    for role in _ROLES:
        paths = _named(tool, table, getattr(columns, role))
        if role == "image_id" and tool.inputs and not paths:
            inputs = [key for key in table.keys if re.match(tool.inputs, key)]
            # Toloka can be told to leave the task's id out.
            paths = _picture_column(table, inputs) or next(filter(table.has, [tool.roles[role], *inputs]), None)
        if paths := paths or tool.roles.get(role) or find_column(table, role, columns):
            name, found[role] = _first_filled(table, paths)
            took |= {role: name} if role in _ROLES[:2] else {}
    if "image_id" not in found:
        raise InputError(no_such_column(table, "image_id"))
    if "image_id" in tool.roles:
        found["image_id"] = [unquote(_SIGNATURE.sub("", text)) if "://" in text else text for text in found["image_id"]]
    if tool.times and "seconds" not in found:
        found["seconds"] = list(map(_seconds_between, *(texts_at(table, path) for path in tool.times)))
    return found


def _picture_column(table: TextTable, inputs: list[str]) -> str | None:
    """Which of a task's inputs names its picture."""
    samples = {key: next(filter(None, table.texts(key)), "") for key in inputs}
    found = (
        [key for key in inputs if re.split("[.:]", key)[-1] == "image_id"]
        or [key for key in inputs if is_picture(samples[key].partition("?")[0]) or "?d=" in samples[key]]
        or [key for key in inputs if re.search("image|img|picture|photo|url", key) and "/" in samples[key][:20]]
    )
    if len(found) > 1:
        raise which_column(table, "image_id", found, f"each task has several pictures, in {', '.join(found[:8])}")
    return found[0] if found else None


def _seconds_between(start: str, end: str) -> str:
    try:
        return str((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds())
    except (TypeError, ValueError):
        return ""


def _with_answers(tool: Tool, table: TextTable) -> TextTable:
    """With a column for each question that lies inside JSON."""
    given: dict[str, list[list[Any]]] = defaultdict(lambda: [[] for _ in range(len(table))])
    for path, name_at, answer_at in tool.questions:
        for row, found in enumerate((lists_at if name_at else found_at)(table, path)):
            for one in found:
                fields = one if isinstance(one, dict) else {path.rpartition(".")[2]: one}
                for name, answer in ({text_at(one, name_at): text_at(one, answer_at)} if name_at else fields).items():
                    given[name][row].append(answer)
            limits.require_at_most(len(table) * len(given), limits.CELLS, table.sources[0], "cells")
    return table.with_headed({ANSWER + name: list(map(text_of, given[name])) for name in filter(None, given)}, drop=[])


def _answers(tool: Tool, table: TextTable, columns: Columns) -> dict[str, list[Any]]:
    """By question: the one that the user named, perhaps with a path into it as in T0.answers.HOWMANY, or all."""
    paths = {table.heading(key).removeprefix(ANSWER): key for key in table.keys if key.startswith(tool.prefix)}
    if path := _named(tool, table, columns.grade):
        paths = {str(columns.grade): path}
    skipped = [reason == "cancelled" for reason in table.texts(LEFT_OUT)]
    cells = {name: zip(texts_at(table, path), skipped, strict=True) for name, path in paths.items()}
    return {name: ["" if skip else answer_in(text) for text, skip in own] for name, own in cells.items()}


def _usable(tool: Tool, answers: dict[str, list[Any]], source: str, took: dict[str, str]) -> dict[str, list[str]]:
    """The answers to each question that has classes, tags or ratings."""
    texts = {name: [one if isinstance(one, str) else _STRUCTURED for one in own] for name, own in answers.items()}
    plain = {name: [one for one in own if one not in ("", EMPTY_LIST, _STRUCTURED)] for name, own in texts.items()}
    if not (usable := [name for name, own in texts.items() if len(plain[name]) > own.count(_STRUCTURED)]):
        held = "; ".join(f"{name} {_described(own)}" for name, own in answers.items()) or "nothing was answered"
        raise InputError(f"{source}: this {tool.name} export has no class answer ({held}). Export a choice question.")
    # A button, such as "Flag this picture", has one possible answer, which most people do not give.
    asked = [name for name in usable if len(set(plain[name])) > 1 or 2 * len(plain[name]) >= len(texts[name])]
    asked = [name for name in asked if not re.search("(?i)comment|feedback|notes?$", name)] or usable
    took["grade"] = ", ".join(asked)
    if others := [name for name, own in answers.items() if name not in asked and any(own)]:
        took["not read"] = ", ".join(others)
    return {name: texts[name] for name in asked}


def _described(answers: list[Any]) -> str:
    if (sample := next((answer for answer in answers if not isinstance(answer, str)), None)) is None:
        return "is empty"
    kinds = (kind for marks, kind in _DRAWN.items() if re.search(f"'({marks})", str(sample)))
    return f"holds {next(kinds, 'structured answers')}"
