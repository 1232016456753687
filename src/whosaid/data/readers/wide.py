"""Tables with one row an image and one column a grader."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.config.reading import Reading
from whosaid.core.classes import MISSING_MARKS, class_key
from whosaid.core.errors import InputError
from whosaid.data.readers.aliases import no_grade_keys
from whosaid.data.readers.columns import REFERENCE_GRADES, find_column, squeezed
from whosaid.data.readers.exports import Layout
from whosaid.data.readers.files import with_roles
from whosaid.data.readers.table import TEXT, TextTable, column_key, joined

_NO_GRADER = re.compile(
    f"({REFERENCE_GRADES.replace(' ', '|')}|consensus|majority(vote)?|final|true|split|fold|patient|site|camera|eye|sex"
    "|age|date|notes?|comments?|mean|median|total|count|n)(id|grade|label|standard)?"
)


def _counts(table: TextTable, key: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for entry in pc.value_counts(table.cells[key]).to_pylist():
        counts[class_key(entry["values"])] += entry["counts"]
    return Counter({answer: n for answer, n in counts.items() if answer and answer not in MISSING_MARKS})


def _sharing_a_scale(table: TextTable, keys: Sequence[str]) -> list[str]:
    """The columns most of whose answers also stand in another."""
    counts = {key: _counts(table, key) for key in keys}
    users = Counter(answer for own in counts.values() for answer in own)
    shared = {key: [n for answer, n in own.items() if users[answer] > 1] for key, own in counts.items()}
    return [
        key for key, own in counts.items() if 2 * sum(shared[key]) >= own.total() or 2 * len(shared[key]) >= len(own)
    ]


def _id_column(table: TextTable, reading: Reading) -> str | None:
    if key := find_column(table, "image_id", reading.columns):
        return key
    first = table.keys[0]
    if first in map(column_key, reading.columns.graders):
        return None
    if len(table.distinct(first)) >= (0.9 if table.headings else 1) * len(table):
        return first if len(table) > 10 or table.headings or first not in _sharing_a_scale(table, table.keys) else None
    return None


def read_wide(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout | None:
    """None where the table does not look wide, and the user has not said that it is."""
    source, id_key, warnings = table.sources[0], _id_column(table, reading), []
    others = [key for key in table.keys if key != id_key and (not table.headings or table.headings[key])]
    if reading.columns.graders:
        graders = [key for key in map(column_key, reading.columns.graders) if table.has(key)]
    else:
        graders = [key for key in others if not _NO_GRADER.fullmatch(squeezed(key))]
        if reading.layout != "wide":
            candidates, graders = graders, _sharing_a_scale(table, graders)
            if sum(table.filled(key).any() for key in graders) < 2 or not (id_key or candidates == graders):
                return None
        if unused := [table.headings.get(key, key) for key in others if key not in graders]:
            warnings.append(
                f"{source}: not taken for graders: {', '.join(unused)}. data.columns.graders can name them."
            )
    if not graders:
        raise InputError(
            f"{source}: no column of a grader; the header has {table.header_text()}. Correct data.columns."
        )
    if not id_key:
        warnings.append(f"{source}: there are no image ids, so the images are numbered from 1.")
    table = table.with_columns({"image_id": table.cells[id_key] if id_key else pa.array(np.arange(1, len(table) + 1))})
    no_grade = _marks_for_no_grade(table, graders, reading, classes, warnings)
    filled = [np.flatnonzero(~table.among(key, no_grade)) for key in graders]
    names = [table.headings.get(key) or str(number) for number, key in enumerate(graders, 1)]
    long = replace(table, cells=table.cells.drop_columns(list({*graders, id_key} - {None, "image_id"})))
    columns = {
        "grader_id": pa.array(names, TEXT).take(np.repeat(np.arange(len(names)), [len(rows) for rows in filled])),
        "grade": pa.concat_arrays(
            [table.cells[k].take(r).combine_chunks() for k, r in zip(graders, filled, strict=True)]
        ),
    }
    # An image that nobody graded keeps one empty row, so that it is counted.
    rows = np.concatenate(filled)
    ungraded = long.take(np.setdiff1d(np.arange(len(table)), rows))
    blank = dict.fromkeys(columns, [""] * len(ungraded))
    whole = joined([long.take(rows).with_columns(columns), ungraded.with_columns(blank)])
    whole = replace(whole, sources=table.sources, source_of_row=np.zeros(len(whole), np.int32))
    whole = whole.take(np.argsort(whole.row_numbers, kind="stable"))
    return Layout("wide", with_roles(whole, {role: role for role in ("image_id", "grade")}), warnings=warnings)


def _marks_for_no_grade(
    table: TextTable, graders: list[str], reading: Reading, classes: Sequence[str], warnings: list[str]
) -> list[str]:
    cells = pa.chunked_array([chunk for key in graders for chunk in table.cells[key].chunks], TEXT)
    counts = {entry["values"]: entry["counts"] for entry in pc.value_counts(cells).to_pylist()}
    keys = {text: class_key(text) for text in counts}
    marks = no_grade_keys(set(keys.values()), reading, classes)
    used = set(keys.values()) - marks
    if "-1" in used and "-1" not in map(class_key, [*classes, *reading.class_aliases, *reading.ungradable]):
        share = sum(n for text, n in counts.items() if keys[text] == "-1") / len(cells)
        signed = used <= {"-1", "1"} or any(key.startswith("-") for key in used - {"-1"})
        if classes or (not signed and used == set(keys.values()) and (not table.headings or share > 0.5)):
            marks.add("-1")
            warnings.append(f"{table.sources[0]}: -1 is read as no grade. If it is a class, list the classes.")
        elif not signed:
            warnings.append(f"{table.sources[0]}: -1 is read as a class. If it means no grade, list it under missing.")
    return [text for text, key in keys.items() if key in marks]
