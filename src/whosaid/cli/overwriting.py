"""Keeps a command's output from replacing what cannot be made again."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from whosaid.config.reading import Reading
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.data.readers.answer_grid import number_in
from whosaid.data.readers.columns import usual_columns
from whosaid.data.readers.files import read_file
from whosaid.data.readers.layouts import read_layout
from whosaid.data.readers.table import TextTable, UnclearGrades, column_key

# How our own tables of images and graders start. Their figures would pass for a wide table's grades.
_FIGURES = (["image_id", "priority", "consensus"], ["grader_id", "grades"])
# In the second, the file's name stands in for a grader, so that a reference counts too.
_READINGS = (Reading(), Reading(grader_from_file_name=True))


def _is_our_estimate(table: TextTable) -> bool:
    """In a consensus and in predictions, each confidence is the probability of its grade, until a person edits one."""
    if any(table.keys[: len(start)] == start for start in _FIGURES):
        return not table.filled("grade").any()
    if table.keys[:3] != ["image_id", "grade", "confidence"] or usual_columns(table, "grader_id"):
        return False
    for name in filter(None, table.distinct("grade")):
        share = next(filter(table.has, (column_key(f"p_{own}") for own in (name, name.removeprefix("'")))), "")
        if not share:
            return False
        cells = table.cells.select(["confidence", share]).filter(table.among("grade", [name]))
        untouched = pc.and_(pc.equal(*cells.columns), pc.match_substring_regex(cells[share], r"^[01](\.[0-9]+)?$"))
        rest = cells.filter(pc.invert(untouched))
        stated, own = (np.array([number_in(text) for text in column.to_pylist()]) for column in rest.columns)
        if not np.allclose(stated, own, atol=1e-4):
            return False
    return True


def _holds_grades(address: str) -> bool:
    """Grades that cannot be read without an option count too."""
    try:
        sheets = read_file(address, Reading())
    except InputError as error:
        return isinstance(error, UnclearGrades)
    return any(_has_grades(sheet, reading) for sheet in sheets if not _is_our_estimate(sheet) for reading in _READINGS)


def _has_grades(sheet: TextTable, reading: Reading) -> bool:
    try:
        return bool(read_layout(sheet, reading, ()).table.filled("grade").any())
    except InputError as error:
        return isinstance(error, UnclearGrades)


def is_same_file(first: str, second: str) -> bool:
    if storage.is_remote(first) or storage.is_remote(second):
        return first == second
    return Path(first).exists() and Path(second).exists() and Path(first).samefile(second)


def require_replaceable(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Each is a path or an address in a bucket."""
    sources = list(filter(None, inputs))
    for output in filter(None, outputs):
        if output.endswith("/") or (storage.is_bucket(output) and output.count("/") == 2):
            raise InputError(f"{output}: this names a folder. Add the file's name.")
        if not storage.is_file(output):
            continue
        if any(is_same_file(output, source) for source in sources):
            raise InputError(f"{output}: this is one of the inputs, and would be overwritten. Choose another file.")
        if _holds_grades(output):
            raise InputError(f"{output}: it holds grades, which would be overwritten. Choose another file, or move it.")
