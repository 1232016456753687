"""Keeps a command's output from replacing what cannot be made again."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from whosaid.config.reading import Reading
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.question import NO_TAG, TAG_SEPARATOR
from whosaid.data.readers.files import read_sheets
from whosaid.data.readers.flattening import ANSWER
from whosaid.data.readers.table import TextTable, column_key

# How a compiled pipeline, a page and our own JSON begin.
_OWN_STARTS = (
    b"# pipeline definition",
    b"<!doctype html",
    b'{\n  "pipeline_spec"',
    b'{\n  "components"',
    b'{\n  "format"',
)


def _is_our_estimate(table: TextTable) -> bool:
    """A table of graders, a sheet that nobody has answered, or a consensus or predictions that nobody has edited."""
    if table.has("was_cancelled"):  # Label Studio's tasks
        return table.has("priority") and not any(key.startswith(ANSWER) for key in table.keys)
    first, *others = (key for key in table.keys if key != "question")
    is_sheet = first == "image_id" and (table.has("priority") or others == ["grade", "split"])
    if is_sheet or [first, *others[:1]] == ["grader_id", "grades"]:
        return not table.filled("grade").any()
    questions = [key.removesuffix("grade") for key in others if key == "grade" or key.endswith(".grade")]
    is_ours = first == "image_id" and bool(questions) and not table.has("grader_id")
    return is_ours and all(_follows_its_figures(table, prefix) for prefix in questions)


def _follows_its_figures(table: TextTable, prefix: str) -> bool:
    """Each class or tag is as probable as the confidence says. A rating has its score."""
    if not table.has(confidence := f"{prefix}confidence"):
        return table.has(f"{prefix}score") and (table.has(f"{prefix}low") or table.has("graders"))
    table = table.where(table.filled(confidence))
    for grade in filter(None, table.distinct(f"{prefix}grade")):
        rows = table.among(f"{prefix}grade", [grade])
        shares = [column_key(f"{prefix}p_{name}") for name in (grade, *grade.removeprefix("'").split(TAG_SEPARATOR))]
        if not (shares := list(filter(table.has, shares))) and grade != NO_TAG:
            return False
        try:
            least, *own = (table.cells[key].filter(rows).cast(pa.float64()) for key in (confidence, *shares))
        except pa.ArrowInvalid:
            return False
        if not all(pc.min(pc.subtract(share, least)).as_py() > -1e-4 for share in own):
            return False
    return True


def _may_hold_grades(address: str) -> bool:
    """Any table that is not ours is taken for somebody's work, and so is a file that cannot be read."""
    with storage.open_file(address) as file:
        start = file.read(100).strip().lower()
    try:
        sheets = read_sheets(address, Reading()) if start and not start.startswith(_OWN_STARTS) else []
    except InputError:
        return True
    return any(len(sheet) and len(sheet.keys) > 1 and not _is_our_estimate(sheet) for sheet in sheets)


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
        if _may_hold_grades(output):
            raise InputError(f"{output}: it holds grades or other work, which would be lost. Choose another file.")
