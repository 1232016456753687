"""All files of grades as one long table."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow.compute as pc

from whosaid.config.reading import Reading
from whosaid.config.section import suggestion
from whosaid.core import limits
from whosaid.core.errors import InputError, Problems, bullet_list
from whosaid.data.readers import label_studio
from whosaid.data.readers.aliases import with_aliases_resolved, with_marks_emptied
from whosaid.data.readers.columns import squeezed
from whosaid.data.readers.exports import Layout
from whosaid.data.readers.files import files_at, read_file
from whosaid.data.readers.layouts import ONE_FILE_A_GRADER, read_layout
from whosaid.data.readers.repeats import coinciding_graders, exported_twice
from whosaid.data.readers.table import TextTable, joined

GRADE_COLUMNS = ("image_id", "grader_id", "grade")
_WARNED_OF = {
    "not_one_class": "answers that are not one class were left out",
    "exported_twice": "grades that were exported twice count once. A regrade needs its own annotation_id or timestamp",
}


@dataclass
class GradeFiles:
    table: TextTable
    rows_read: int
    files: list[dict[str, Any]]
    left_out: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def leave_out(self, table: TextTable, masks: dict[str, np.ndarray]) -> TextTable:
        """Each row counts under the first reason that applies."""
        kept = np.ones(len(table), bool)
        for reason, mask in masks.items():
            if (mask := mask & kept).any():
                kept &= ~mask
                self.left_out[reason] += int(mask.sum())
                if reason in _WARNED_OF:
                    self.warnings.append(f"{_WARNED_OF[reason]} ({mask.sum():,}):{table.places(mask)}")
        return table.where(kept)


def read_grade_files(
    patterns: Sequence[str], reading: Reading, classes: Sequence[str], problems: Problems
) -> GradeFiles | None:
    """Whatever can be read, with the faults in `problems`. None where that is nothing."""
    addresses: list[str] = []
    for pattern in patterns:
        with problems.noting():
            addresses += files_at(pattern, "data.grades")
    layouts: list[Layout] = []
    for address in dict.fromkeys(addresses):
        with problems.noting():
            layouts += layouts_of(read_file(address, reading), reading, classes)
    return combine(layouts, reading, classes, problems)


def layouts_of(sheets: list[TextTable], reading: Reading, classes: Sequence[str]) -> list[Layout]:
    layouts, faults = [], Problems()
    for sheet in sheets:
        with faults.noting():
            layouts.append(read_layout(sheet, reading, classes))
            layouts[-1].offered = [*layouts[-1].offered, *sheet.keys]
    if not layouts:
        raise InputError("\n".join(faults))
    layouts[0].warnings += [f"a sheet was skipped: {fault}" for fault in faults]
    return layouts


def combine(layouts: list[Layout], reading: Reading, classes: Sequence[str], problems: Problems) -> GradeFiles | None:
    if not layouts:
        return None
    with problems.noting():
        _require_named_columns(layouts, reading)
    _name_graders(layouts, reading, problems)
    files = [{"file": one.table.sources[0], "layout": one.name, "rows": len(one.table)} for one in layouts]
    read = GradeFiles(layouts[0].table, sum(len(one.table) for one in layouts), files)
    read.warnings += [warning for one in layouts for warning in (*one.table.warnings, *one.warnings)]
    table = _with_usable_names(joined([read.leave_out(one.table, one.left_out) for one in layouts]), problems)
    table, warnings = with_marks_emptied(with_aliases_resolved(table, reading), reading, classes)
    read.table = read.leave_out(table, {"exported_twice": exported_twice(table) & table.filled("grade")})
    read.warnings += warnings + coinciding_graders(read.table) + _case_warnings(read.table)
    return read


def _require_named_columns(layouts: list[Layout], reading: Reading) -> None:
    offered = list(dict.fromkeys(name for one in layouts for name in one.offered))
    known = {squeezed(part) for name in offered for part in (name, name.replace(":", ".").partition(".")[2])}
    for role, names in reading.columns.model_dump(exclude_none=True).items():
        for name in [names] if isinstance(names, str) else names:
            if squeezed(name) not in known:
                hint = suggestion(name, offered[:50])
                raise InputError(
                    f"{layouts[0].table.sources[0]}: no column {name!r}, which columns.{role} names. {hint}"
                )


def _file_names(sources: Sequence[str]) -> list[str]:
    """Each file's or sheet's name; or its folder's, where all files have one name."""
    paths: list[tuple[str, ...]] = []
    for source in sources:
        if source.endswith("]"):  # BOOK[SHEET]; a sheet's name cannot hold brackets
            book, _, sheet = source[:-1].rpartition("[")
            paths.append((PurePosixPath(book).stem, sheet))
        else:
            paths.append(PurePosixPath(source.removesuffix(".gz")).with_suffix("").parts)
    # ann/grades.csv and bo/grades.csv are two people; monday/ann.csv and tuesday/ann.csv, beside bo's, are one.
    by_folder = len(paths) > 1 and len({parts[-1] for parts in paths}) == 1
    return [parts[-2] if by_folder and len(parts) > 1 else parts[-1] for parts in paths]


def _name_graders(layouts: list[Layout], reading: Reading, problems: Problems) -> None:
    if reading.grader_from_file_name:
        for one, name in zip(layouts, _file_names([one.table.sources[0] for one in layouts]), strict=True):
            if one.name != "wide":
                one.table = one.table.with_columns({"grader_id": [name] * len(one.table)})
        return
    alone = defaultdict(list)
    for one in (one for one in layouts if one.name == label_studio.NAME):
        graders = [name for name in one.table.distinct("grader_id") if name]
        if not graders:
            problems.append(
                f"{one.table.sources[0]}: this {one.name} export records no annotator. If each file is one grader's, "
                f"{ONE_FILE_A_GRADER}."
            )
            one.table = one.table.with_columns({"grader_id": [one.table.sources[0]] * len(one.table)})
        elif len(graders) == 1 and reading.grader_from_file_name is None:
            alone[graders[0]].append(one.table)
    for grader, tables in alone.items():
        whole = joined(tables)
        annotations = whole.row_codes(["image_id", "annotation_id"]).max() + 1
        if len(tables) > 1 and (grader == "1" or len(alone) == 1) and annotations > len(whole.distinct("image_id")):
            problems.append(
                f"These exports grade the same images, and all as annotator {grader!r}, as separate installations of "
                f"Label Studio do. If each file is one grader's, {ONE_FILE_A_GRADER}; if one person graded them all, "
                f"set that to false (--no-grader-from-file-name):{bullet_list(list(whole.sources))}"
            )


def _with_usable_names(table: TextTable, problems: Problems) -> TextTable:
    graded, usable = table.filled("grade"), np.ones(len(table), bool)
    for column in GRADE_COLUMNS:
        lengths = pc.utf8_length(table.cells[column]).to_numpy()
        for faulty, fault in (
            (graded & (lengths == 0), f"have no {column}. Fill it in or remove the row"),
            (lengths > limits.NAME_LENGTH, f"exceed the limit of {limits.NAME_LENGTH:,} characters for {column}"),
        ):
            if faulty.any():
                problems.append(f"Some rows {fault}:{table.places(faulty)}")
                usable &= ~faulty
    return table.where(usable)


def _case_warnings(table: TextTable) -> list[str]:
    spellings = defaultdict(list)
    for name in table.distinct("grader_id"):
        spellings[" ".join(name.casefold().split())].append(repr(name))
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    return [f"graders who differ only in case or spacing are kept apart:{bullet_list(alike)}"] * bool(alike)
