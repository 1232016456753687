"""What a row answers beside one class: several tags, or a probability for each class."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.config.reading import Reading
from whosaid.core.classes import class_key
from whosaid.core.errors import InputError
from whosaid.data.readers.table import TEXT, TextTable
from whosaid.data.values import parse_numbers

NO_TAG = "none"
EMPTY_LIST = "[]"
_AS_CLASS = "#as_class"
_ROUNDING = 0.005  # of a probability that is written with two decimals


def with_tags_joined(table: TextTable, reading: Reading, classes: Sequence[str]) -> TextTable:
    """Tags in one cell are joined by `|`, with their aliases resolved, and an empty list is `none`."""
    aliases = {class_key(alias): name for alias, name in reading.class_aliases.items()}
    whole = set(map(class_key, [*classes, *aliases.values(), *reading.ungradable, *reading.missing]))
    joined = {}
    for text in table.matching("grade", r"[|;]|^\[\]$"):
        tags = filter(None, map(str.strip, text.split("|" if "|" in text else ";"))) if text != EMPTY_LIST else ()
        if class_key(text) not in whole:
            joined[text] = "|".join(dict.fromkeys(aliases.get(class_key(tag), tag) for tag in tags)) or NO_TAG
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
    named, graded = probability_columns(table), table.filled("grade")
    answers = set(map(class_key, table.distinct("grade")))
    if not named or (answers.isdisjoint(map(class_key, named.values())) and graded.all()):
        return table
    stated = np.any([table.filled(key) for key in named], axis=0)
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
    contradicted = table.where(stated & graded & ~fits).distinct("grader_id")
    foreign = stated & graded & table.among("grader_id", contradicted)
    if foreign.any():
        warning = "the p_ columns do not favour each row's grade, so these graders' grades count in their place"
        table = replace(table, warnings=(*table.warnings, f"{warning}: {', '.join(contradicted[:10])}"))
    aliases = {class_key(alias): name for alias, name in reading.class_aliases.items()}
    names = [aliases.get(class_key(name), name) for name in named.values()]
    keys = np.array([f"p_{class_key(name)}" for name in names])
    merged = {
        key: shares[:, keys == key].sum(axis=1) / np.where(sound, total, 1) for key in dict.fromkeys(keys.tolist())
    }
    spelling = dict(zip(keys.tolist(), names, strict=True))
    likeliest = pa.array([spelling[key] for key in merged], TEXT).take(np.argmax(list(merged.values()), axis=0))
    columns = {key: pa.array(share, mask=~stated | foreign) for key, share in merged.items()}
    columns["grade"] = pc.if_else(stated & ~graded, likeliest, table.cells["grade"])
    headings = {**table.headings, **{key: f"p_{name}" for key, name in spelling.items()}}
    return replace(table.with_columns(columns, drop=list(named)), headings=headings)


def _numbers(table: TextTable, key: str) -> np.ndarray:
    """0 for an empty cell, and NaN for text."""
    texts = table.distinct(key)
    return np.array(parse_numbers([text or "0" for text in texts]), float)[table.codes(key, texts)]


def stated_probabilities(table: TextTable, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that state probabilities, and those as [rows, classes], each row adding up to 1."""
    keys = [f"p_{class_key(name)}" for name in classes]
    own = set(keys).intersection(probability_columns(table))
    if not own:
        return np.zeros(0, int), np.zeros((0, len(keys)))
    rows = np.flatnonzero(np.any([table.filled(key) for key in own], axis=0))
    stating = table.take(rows)
    shares = np.column_stack([_numbers(stating, key) if key in own else np.zeros(len(rows)) for key in keys])
    some = shares.sum(axis=1) > 0
    return rows[some], shares[some] / shares[some].sum(axis=1, keepdims=True)
