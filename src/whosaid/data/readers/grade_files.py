"""All files of grades as one long table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow.compute as pc

from whosaid.config.reading import Database, Reading
from whosaid.config.section import suggestion
from whosaid.core import limits
from whosaid.core.classes import class_key
from whosaid.core.errors import InputError, Problems, Unclear, bullet_list
from whosaid.data.readers import answers
from whosaid.data.readers.columns import GRADE_COLUMNS, ONE_FILE_A_GRADER, REFERENCE_GRADES, MissingColumn, squeezed
from whosaid.data.readers.files import files_at, read_sheets
from whosaid.data.readers.layouts import read_layout
from whosaid.data.readers.rows import FILE_NAME, coinciding_graders, exported_twice, require_regrades_across_files
from whosaid.data.readers.sql import queried
from whosaid.data.readers.table import LEFT_OUT, Layout, TextTable, joined
from whosaid.data.readers.tools import LABEL_STUDIO, WORKER_RESPONSES

_A_COLUMN_EACH = ("wide", "transposed", "Qualtrics")
_RESULT = re.compile(f"({REFERENCE_GRADES.replace(' ', '|')}|consensus|majority(vote)?|final)(grade|label|standard)?")
_WARNED_OF = {
    "not_one_class": "answers that hold no class, tags or rating were left out",
    "exported_twice": "grades that were exported twice count once. A regrade needs its own annotation_id or timestamp",
    "summary_row": "rows that sum up the others were left out",
    "several_findings": "one grader gives several findings an item. They are no regrades, and not one class, so they "
    "were left out. Give each item one class, such as the worst finding, or its findings as tags in one cell",
    "same_finding": "a finding that one grader marks in several places of an item counts once",
}


@dataclass
class GradeFiles:
    table: TextTable
    rows_read: int
    files: list[dict[str, Any]]
    left_out: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def leave_out(self, table: TextTable) -> TextTable:
        """Without the rows that are marked, which are counted."""
        for reason in filter(None, table.distinct(LEFT_OUT)) if table.has(LEFT_OUT) else ():
            rows = table.among(LEFT_OUT, [reason])
            self.left_out[reason] += int(rows.sum())
            if reason in _WARNED_OF:
                self.warnings.append(f"{_WARNED_OF[reason]} ({rows.sum():,}):{table.places(rows)}")
        return table.where(~table.filled(LEFT_OUT)).with_columns({}, drop=[LEFT_OUT])


def read_grade_files(
    sources: Sequence[str | Database | TextTable], reading: Reading, classes: Sequence[str], problems: Problems
) -> GradeFiles | None:
    """Whatever can be read, with the faults in `problems`. None where that is nothing."""
    addresses: list[str | Database] = []
    books = [[queried(source, reading.query)] for source in sources if isinstance(source, TextTable)]
    for source in sources:
        with problems.noting():
            addresses += [] if isinstance(source, TextTable) else files_at(source, "data.grades")
    annotations: list[TextTable] = []  # Label Studio stores a file each, and only together they show the questions
    for address in dict.fromkeys(addresses):
        with problems.noting():
            sheets = read_sheets(address, reading, reading.query)
            if len(sheets[0]) == 1 and sheets[0].has("was_cancelled") and not reading.grader_from_file_name:
                annotations += sheets
            else:
                books.append(sheets)
    books += [[joined(annotations)]] if annotations else []
    layouts: list[Layout] = []
    for sheets in books:
        with problems.noting():
            layouts += _layouts_of(sheets, reading, classes)
    if not layouts:
        return None
    for role in (role for role in ("question", "round") if getattr(reading.columns, role) == FILE_NAME):
        for one, name in zip(layouts, _file_names(layouts), strict=True):
            one.table, one.took[role] = one.table.with_columns({role: [name] * len(one.table)}), FILE_NAME
    with problems.noting():
        _require_named_columns(layouts, [key for sheets in books for sheet in sheets for key in sheet.keys], reading)
    with problems.noting():
        _name_graders(layouts, reading)
    return _combined(layouts, reading, classes, problems)


def _layouts_of(sheets: list[TextTable], reading: Reading, classes: Sequence[str]) -> list[Layout]:
    """A sheet that shows no sign of grades is skipped."""
    layouts, faults = [], []
    for sheet in sheets:
        try:
            layouts.append(read_layout(sheet, reading, classes))
        except InputError as error:
            if isinstance(error, Unclear) and not isinstance(error, MissingColumn):
                raise
            faults.append(error)
    if not layouts:
        raise max(faults, key=lambda error: len(getattr(error, "options", ())))
    layouts[0].table = layouts[0].table.warned(*(f"a sheet was skipped: {fault}" for fault in faults))
    return layouts


def _combined(layouts: list[Layout], reading: Reading, classes: Sequence[str], problems: Problems) -> GradeFiles:
    if {WORKER_RESPONSES, "SageMaker"} <= {one.name for one in layouts}:
        problems.append(
            f"{layouts[0].table.sources[0]}: SageMaker's worker responses repeat its manifest's grades under other "
            "ids. Name only the manifest, or only the folder worker-response."
        )
    for one in layouts:
        with problems.noting():
            one.table = answers.with_probabilities_checked(one.table, reading)
    files = [
        {"file": source, "layout": one.name, "rows": int(rows), "columns": one.took}
        for one in layouts
        for source, rows in zip(one.table.sources, np.bincount(one.table.source_of_row), strict=True)
    ]
    read = GradeFiles(layouts[0].table, sum(len(one.table) for one in layouts), files)
    read.warnings += _name_questions(layouts)
    table = _with_usable_names(read.leave_out(joined([one.table for one in layouts])), problems)
    table = answers.with_aliases_resolved(answers.with_short_paths(table), reading)
    table = answers.with_tags_joined(answers.with_marks_emptied(table, reading, classes), reading, classes)
    read.table = read.leave_out(table.marked("exported_twice", exported_twice(table) & table.filled("grade")))
    read.warnings = [
        *table.warnings,
        *read.warnings,
        *coinciding_graders(read.table),
        *_graders_spelt_alike(read.table),
    ]
    with problems.noting():
        _require_no_results(read.table, reading)
        answers.require_no_code(read.table, reading, classes)
        require_regrades_across_files(read.table)
    return read


def _name_questions(layouts: list[Layout]) -> list[str]:
    """Exports of one question each answer the same one. Beside an export of several, its name counts."""
    single = [one for one in layouts if one.name not in ("long", *_A_COLUMN_EACH) and not one.table.has("question")]
    if any(one.table.has("question") and one.table.kinds("question") > 1 for one in layouts):
        for one in single:
            one.table = one.table.with_columns({"question": [one.took["grade"]] * len(one.table)})
        return []
    files = {squeezed(one.took["grade"]): f"{one.table.sources[0]}: {one.took['grade']}" for one in single}
    warning = f"the exports answer questions of different names, which count as one:{bullet_list(list(files.values()))}"
    return [warning] if len(files) > 1 else []


def _graders_spelt_alike(table: TextTable) -> list[str]:
    spellings = defaultdict(list)
    for name in table.distinct("grader_id"):
        spellings[class_key(name).rstrip(".")].append(repr(name))
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    return [f"graders who differ only in case, spacing or a last dot are kept apart:{bullet_list(alike)}"] * bool(alike)


def _require_no_results(table: TextTable, reading: Reading) -> None:
    names = set(table.distinct("grader_id")).difference(reading.exclude_graders, reading.columns.graders)
    if results := sorted(name for name in names if len(name) > 2 and _RESULT.fullmatch(squeezed(name))):
        raise Unclear(
            f"{table.place(table.among('grader_id', results).argmax())}: {results[0]!r} would be a grader, but is "
            "named as a consensus or a reference is. Give --exclude-grader, or --column graders=NAME for a person.",
            [{"exclude_graders": results}, {"columns": {"graders": results}}],
        )


def _require_named_columns(layouts: list[Layout], headings: list[str], reading: Reading) -> None:
    further = (name for one in layouts for name in (*one.table.keys, *one.took.values()))
    offered = list(dict.fromkeys([*headings, *further]))
    offered += [name for one in layouts if reading.columns.graders for name in one.table.distinct("grader_id")]
    known = {squeezed(part) for name in offered for part in (name, name.replace(":", ".").partition(".")[2])}
    for role, names in reading.columns.model_dump(exclude_none=True).items():
        for name in [names] if isinstance(names, str) else names:
            if squeezed(name) not in known:
                fault = f"{layouts[0].table.sources[0]}: no column {name!r}, which columns.{role} names."
                raise InputError(f"{fault} {suggestion(name, offered[:50])}")


def _file_names(layouts: list[Layout]) -> list[str]:
    """Each file's or sheet's name; or its folder's, where all files have one name."""
    paths: list[tuple[str, ...]] = []
    for source in (one.table.sources[0] for one in layouts):
        if source.endswith("]"):  # BOOK[SHEET]; a sheet's name cannot hold brackets
            book, _, sheet = source[:-1].rpartition("[")
            paths.append((PurePosixPath(book).stem, sheet))
        else:
            paths.append(PurePosixPath(source.removesuffix(".gz")).with_suffix("").parts)
    # ann/grades.csv and bo/grades.csv are two people; monday/ann.csv and tuesday/ann.csv, beside bo's, are one.
    by_folder = len(paths) > 1 and len({parts[-1] for parts in paths}) == 1
    return [parts[-2] if by_folder and len(parts) > 1 else parts[-1] for parts in paths]


def _name_graders(layouts: list[Layout], reading: Reading) -> None:
    if reading.grader_from_file_name:
        for one, name in zip(layouts, _file_names(layouts), strict=True):
            if one.name not in _A_COLUMN_EACH:
                one.took["grader_id"] = "the file's name"
                one.table = one.table.with_columns({"grader_id": [name] * len(one.table)})
        return
    alone = defaultdict(list)
    for one in layouts if reading.grader_from_file_name is None else ():
        if one.name in (LABEL_STUDIO, "CVAT") and len(graders := set(one.table.distinct("grader_id")) - {""}) == 1:
            alone[graders.pop()].append(one.table)
    for grader, tables in alone.items():
        whole = joined(tables)
        annotations = whole.kinds("image_id", "annotation_id" if whole.has("annotation_id") else "grade")
        if len(tables) > 1 and (grader == "1" or len(alone) == 1) and annotations > whole.kinds("image_id"):
            raise Unclear(
                f"These exports grade the same items, and all as annotator {grader!r}, as separate installations and "
                f"shared accounts do. If each file is one grader's, {ONE_FILE_A_GRADER}; if one person graded them "
                f"all, set that to false (--no-grader-from-file-name):{bullet_list(list(whole.sources))}",
                [{"grader_from_file_name": True}, {"grader_from_file_name": False}],
            )


def _with_usable_names(table: TextTable, problems: Problems) -> TextTable:
    graded, usable = table.filled("grade"), np.ones(len(table), bool)
    several = table.has("question") and len(set(table.distinct("question")) - {""}) > 1
    for column in (*GRADE_COLUMNS, "question") if several else GRADE_COLUMNS:
        lengths = pc.utf8_length(table.cells[column]).to_numpy()
        for faulty, fault in (
            (graded & (lengths == 0), f"have no {column}. Fill it in or remove the row"),
            (lengths > limits.NAME_LENGTH, f"exceed the limit of {limits.NAME_LENGTH:,} characters for {column}"),
        ):
            if faulty.any():
                problems.append(f"Some rows {fault}:{table.places(faulty)}")
                usable &= ~faulty
    return table.where(usable)
