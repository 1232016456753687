"""From the text in a grade column to class numbers."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from whosaid.core import limits
from whosaid.core.classes import MISSING_MARKS, class_key, infer_classes, looks_ordinal
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.readers.table import TextTable


def answers_among(table: TextTable, names: Sequence[str]) -> np.ndarray:
    keys = {class_key(name) for name in names}
    return table.among("grade", [answer for answer in table.distinct("grade") if class_key(answer) in keys])


def classes_in(tables: Sequence[TextTable]) -> tuple[str, ...]:
    counts: Counter[str] = Counter()
    for table in tables:
        counts.update({row["values"]: row["counts"] for row in pc.value_counts(table.cells["grade"]).to_pylist()})
    # In a reference, a mark such as N/A is left out here, so that `labels_of` asks what it means.
    own = set(tables[0].distinct("grade")) if tables[0].has("grader_id") else set()
    classes = infer_classes(
        {text: n for text, n in counts.items() if text in own or class_key(text) not in MISSING_MARKS}
    )
    cure = "Name the column that holds the classes in data.columns.grade"
    limits.require_at_most(len(classes), limits.CLASSES, tables[0].sources[0], "classes", cure)
    return classes


def require_two_classes(classes: Sequence[str], source: str) -> None:
    if len(classes) < 2:
        raise InputError(
            f"{source}: the training and validation grades name fewer than two classes "
            f"({', '.join(classes) or 'none'}). Add grades of another class."
        )


def labels_of(table: TextTable, classes: Sequence[str]) -> np.ndarray:
    label_by_key = {class_key(name): label for label, name in enumerate(classes)}
    answers = table.distinct("grade")
    codes = table.codes("grade", answers)
    labels = np.array([label_by_key.get(class_key(answer), -1) for answer in answers], dtype=np.int32)
    if (labels < 0).any():
        _, first_rows, counts = np.unique(codes, return_index=True, return_counts=True)
        unknown = [
            f"{table.place(first_rows[code])}: {answers[code][:60]!r} ({counts[code]:,} in all)"
            for code in np.flatnonzero(labels < 0)
        ]
        raise InputError(
            f"Some grades name an unknown class. The classes are {', '.join(classes[:100])}. Correct the grade, "
            f"or list it under classes, data.class_aliases or data.ungradable:{bullet_list(unknown)}"
        )
    return labels[codes]


def stray_class_warnings(tables: Sequence[TextTable], classes: Sequence[str]) -> list[str]:
    """Where the classes are inferred, a slip of the keyboard makes one more."""
    labels = [labels_of(table, classes) for table in tables]
    counts = np.bincount(np.concatenate(labels), minlength=len(classes))
    strays = [
        f"{table.place(row)}: {classes[own[row]]!r}"
        for table, own in zip(tables, labels, strict=True)
        for row in np.flatnonzero(counts[own] == 1)
    ]
    if not strays:
        return []
    return [f"some classes have a single grade. Correct them, or list classes in the config:{bullet_list(strays)}"]


def scale_hints(classes: Sequence[str], listed: bool) -> list[str]:
    """For classes such as R0 to R4, or none, mild and severe, that are not taken for an ordered scale."""
    keys = [class_key(name) for name in classes]
    numbered = all(re.search(r"\d", key) for key in keys) and len({re.split(r"\d", key)[0] for key in keys}) == 1
    if len(keys) < 3 or looks_ordinal(classes, listed) or not (numbered or {"mild", "moderate", "severe"} <= set(keys)):
        return []
    return [
        f"the classes {', '.join(classes[:10])} look like a scale, but are taken as unordered. In the config, list "
        "them in order under classes and set ordinal: true; ordinal: false ends this hint."
    ]
