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
from whosaid.data.readers.answers import with_probabilities_checked, with_tags_joined
from whosaid.data.readers.cell_classes import with_short_paths
from whosaid.data.readers.columns import GRADE_COLUMNS, ONE_FILE_A_GRADER, squeezed
from whosaid.data.readers.exports import Layout
from whosaid.data.readers.files import files_at, read_file
from whosaid.data.readers.findings import findings
from whosaid.data.readers.layouts import read_layout
from whosaid.data.readers.repeats import coinciding_graders, exported_twice
from whosaid.data.readers.table import TextTable, joined
from whosaid.data.readers.tools import WORKER_RESPONSES
from whosaid.data.readers.warning_signs import graders_spelt_alike, results_as_graders

_A_COLUMN_EACH = ("wide", "transposed", "Qualtrics")
_SHARED_ACCOUNTS = (label_studio.NAME, "CVAT")
_WARNED_OF = {
    "not_one_class": "answers that are not one class were left out",
    "exported_twice": "grades that were exported twice count once. A regrade needs its own annotation_id or timestamp",
    "summary_row": "rows that sum up the others were left out",
    "several_findings": "one grader gives several findings an image. They are no regrades, and not one class, so they "
    "were left out. Give each image one class, such as the worst finding",
    "same_finding": "a finding that one grader marks in several places of an image counts once",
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
    annotations: list[TextTable] = []  # a file each, so only together do they show what the question is
    for address in dict.fromkeys(addresses):
        with problems.noting():
            sheets = read_file(address, reading)
            if label_studio.is_one_annotation(sheets[0]) and not reading.grader_from_file_name:
                annotations += sheets
            else:
                layouts += layouts_of(sheets, reading, classes)
    with problems.noting():
        layouts += layouts_of([joined(annotations)], reading, classes) if annotations else []
    return combine(layouts, reading, classes, problems)


def layouts_of(sheets: list[TextTable], reading: Reading, classes: Sequence[str]) -> list[Layout]:
    layouts, faults = [], Problems()
    for sheet in sheets:
        with faults.noting():
            layouts.append(read_layout(sheet, reading, classes))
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
    if {WORKER_RESPONSES, "SageMaker"} <= {one.name for one in layouts}:
        problems.append(
            f"{layouts[0].table.sources[0]}: SageMaker's worker responses repeat its manifest's grades under other "
            "image ids. Name only the manifest, or only the folder worker-response."
        )
    for one in layouts:
        with problems.noting():
            one.table = with_probabilities_checked(one.table, reading)
    files = [
        {"file": source, "layout": one.name, "rows": int(rows), "columns": one.took}
        for one in layouts
        for source, rows in zip(one.table.sources, np.bincount(one.table.source_of_row), strict=True)
    ]
    read = GradeFiles(layouts[0].table, sum(len(one.table) for one in layouts), files)
    read.warnings += dict.fromkeys(warning for one in layouts for warning in (*one.table.warnings, *one.warnings))
    read.warnings += _different_questions(layouts)
    table = _with_usable_names(joined([read.leave_out(one.table, one.left_out) for one in layouts]), problems)
    table, warnings = with_marks_emptied(with_aliases_resolved(with_short_paths(table), reading), reading, classes)
    table = with_tags_joined(table, reading, classes)
    masks, doubts = findings(table)
    table = read.leave_out(table, masks)
    read.table = read.leave_out(table, {"exported_twice": exported_twice(table) & table.filled("grade")})
    read.warnings += warnings + doubts + coinciding_graders(read.table) + graders_spelt_alike(read.table)
    read.warnings += results_as_graders(read.table, reading)
    return read


def _different_questions(layouts: list[Layout]) -> list[str]:
    exports = [one for one in layouts if one.name not in ("long", *_A_COLUMN_EACH) and "grade" in one.took]
    files = {squeezed(one.took["grade"]): f"{one.table.sources[0]}: {one.took['grade']}" for one in exports}
    if len(files) < 2:
        return []
    return [f"the exports answer questions of different names, which count as one:{bullet_list(list(files.values()))}"]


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
            if one.name not in _A_COLUMN_EACH:
                one.took["grader_id"] = "the file's name"
                one.table = one.table.with_columns({"grader_id": [name] * len(one.table)})
        return
    alone = defaultdict(list)
    for one in (one for one in layouts if one.name in _SHARED_ACCOUNTS):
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
        annotations = (
            whole.row_codes(["image_id", "annotation_id" if whole.has("annotation_id") else "grade"]).max() + 1
        )
        if len(tables) > 1 and (grader == "1" or len(alone) == 1) and annotations > len(whole.distinct("image_id")):
            problems.append(
                f"These exports grade the same images, and all as annotator {grader!r}, as separate installations and "
                f"shared accounts do. If each file is one grader's, {ONE_FILE_A_GRADER}; if one person graded them "
                f"all, set that to false (--no-grader-from-file-name):{bullet_list(list(whole.sources))}"
            )


def _with_usable_names(table: TextTable, problems: Problems) -> TextTable:
    graded, usable = table.filled("grade"), np.ones(len(table), bool)
    several = table.has("question") and len(set(table.distinct("question")) - {""}) > 1
    for column in filter(table.has, (*GRADE_COLUMNS, "question") if several else GRADE_COLUMNS):
        lengths = pc.utf8_length(table.cells[column]).to_numpy()
        for faulty, fault in (
            (graded & (lengths == 0), f"have no {column}. Fill it in or remove the row"),
            (lengths > limits.NAME_LENGTH, f"exceed the limit of {limits.NAME_LENGTH:,} characters for {column}"),
        ):
            if faulty.any():
                problems.append(f"Some rows {fault}:{table.places(faulty)}")
                usable &= ~faulty
    return table.where(usable)
