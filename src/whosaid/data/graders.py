"""What the user declares about graders: their table, kinds and families, and the probabilities that they state."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.config.reading import Database, Reading
from whosaid.consensus.opinions import MODEL, NO_FAMILY, PERSON, RULE
from whosaid.core.classes import MISSING_MARKS, class_key
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.question import Question
from whosaid.data.readers.answers import stated_probabilities
from whosaid.data.readers.files import read_table
from whosaid.data.readers.table import TextTable

KIND, FAMILY = "grader_kind", "grader_family"
_KINDS = {MODEL: re.compile(r"\b(model|llm|ai)s?\b"), RULE: re.compile(r"\b(rule|heuristic)s?\b")}
_NO_FAMILY = MISSING_MARKS | {"", "none", "human", "person"}  # what people's rows are filled with


def read_graders(pattern: str | Database, reading: Reading) -> TextTable:
    graders = read_table(pattern, ("grader_id",), "data.graders", reading)
    graders.require_filled("grader_id")
    _, first_rows = np.unique(graders.codes("grader_id", graders.distinct("grader_id")), return_index=True)
    if repeated := [graders.place(row) for row in np.setdiff1d(np.arange(len(graders)), first_rows)]:
        raise InputError(f"Some graders are listed twice. Keep one row a grader:{bullet_list(repeated)}")
    return graders


def with_graders_columns(grades: TextTable, graders: TextTable, keys: Sequence[str] = (KIND, FAMILY)) -> TextTable:
    """Those of `keys` that only the table of graders has."""
    rows = pc.index_in(grades.cells["grader_id"], graders.cells["grader_id"])
    added = [key for key in keys if graders.has(key) and not grades.has(key)]
    return grades.with_columns(
        {key: graders.cells[key].take(rows).cast(pa.large_string()).fill_null("") for key in added}
    )


def _kind(text: str) -> int:
    words = class_key(text).replace("_", " ")
    return next((kind for kind, names in _KINDS.items() if names.search(words)), PERSON)


def declared_in(grades: TextTable, question: Question) -> dict[str, Any]:
    """The optional arrays of `Opinions`, where the grades have something for them."""
    declared: dict[str, np.ndarray] = {}
    if grades.has(KIND):
        texts = grades.distinct(KIND)
        kinds = np.array([_kind(text) for text in texts], np.int8)
        declared |= {"kind": kinds[grades.codes(KIND, texts)]} if kinds.any() else {}
    if grades.has(FAMILY):
        texts = grades.distinct(FAMILY)
        numbers = {key: number for number, key in enumerate(sorted(set(map(class_key, texts)) - _NO_FAMILY))}
        families = np.array([numbers.get(class_key(text), NO_FAMILY) for text in texts], np.int32)
        declared |= {"family": families[grades.codes(FAMILY, texts)]} if numbers else {}
    classes = question.classes if question.answer_type == "class" else ()
    rows, shares = stated_probabilities(grades, classes)
    if len(rows):
        declared["stated"] = np.zeros((len(grades), len(classes)))
        declared["stated"][rows] = shares
    return declared
