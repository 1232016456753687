"""Which kind of table a file is."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import PurePosixPath

from whosaid.config.reading import Reading
from whosaid.core.errors import InputError
from whosaid.data.readers.answers import probability_columns
from whosaid.data.readers.cell_classes import with_plain_grades
from whosaid.data.readers.columns import GRADE_COLUMNS, ONE_FILE_A_GRADER, find_column, naming_cure, no_such_column
from whosaid.data.readers.crowds import is_argilla, is_mturk, is_toloka, read_argilla, read_mturk, read_toloka
from whosaid.data.readers.described import read_described, tool_of, unread_tool
from whosaid.data.readers.exports import Layout
from whosaid.data.readers.files import with_roles
from whosaid.data.readers.label_studio import is_label_studio, read_label_studio
from whosaid.data.readers.nested import side_by_side, with_named_paths
from whosaid.data.readers.summary_rows import summary_rows
from whosaid.data.readers.table import TextTable, UnclearGrades, column_key
from whosaid.data.readers.transposed import is_qualtrics, is_transposed, read_transposed, without_further_headers
from whosaid.data.readers.warning_signs import likelier_columns
from whosaid.data.readers.wide import read_wide
from whosaid.data.readers.zooniverse import is_zooniverse, read_zooniverse

_TOOLS = (
    (is_label_studio, read_label_studio),
    (is_mturk, read_mturk),
    (is_toloka, read_toloka),
    (is_zooniverse, read_zooniverse),
    (is_argilla, read_argilla),
)


def read_layout(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout:
    if not len(table):
        raise InputError(f"{table.sources[0]}: there is a header but no rows. Export the file again.")
    try:
        table = with_named_paths(table, reading.columns)
        layout = _tool_export(table, reading) or _table_of_no_tool(table, reading, classes)
    except UnicodeEncodeError as error:
        raise InputError(f"{table.sources[0]}: {error.object[:60]!r} holds half a Unicode character.") from None
    layout.offered += table.keys
    # The file's own names stay too, so that `privileged` can use either.
    further = {
        role: find_column(layout.table, role, reading.columns) for role in ("seconds", "timestamp", "annotation_id")
    }
    layout.table = layout.table.with_columns({role: layout.table.cells[key] for role, key in further.items() if key})
    return layout


def _tool_export(table: TextTable, reading: Reading) -> Layout | None:
    if reading.layout != "auto":
        return None
    for recognises, read in _TOOLS:
        if recognises(table):
            return read(table, reading.columns)
    tool = None if all(map(table.has, GRADE_COLUMNS)) else tool_of(table)
    return read_described(tool, table, reading) if tool else None


def _table_of_no_tool(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout:
    unread = unread_tool(table) if reading.layout == "auto" else None
    try:
        layout = _plain_table(table, reading, classes, may_guess=not unread)
        heading = layout.took.get("grade")
        names = [*classes, *reading.class_aliases, *reading.ungradable, *reading.missing]
        layout.table, layout.left_out["not_one_class"] = with_plain_grades(layout.table, heading, names)
    except InputError as error:
        if not unread:
            raise
        raise UnclearGrades(
            f"{error}\nThis is {unread}. If it has graders' classes, --column reaches nested fields by a path, as in "
            "--column grade=annotations.label."
        ) from None
    return layout


def _plain_table(table: TextTable, reading: Reading, classes: Sequence[str], may_guess: bool) -> Layout:
    questions: dict[str, str] = {}
    if reading.layout in ("auto", "long") and probability_columns(table) and not reading.columns.graders:
        graded = find_column(table, "grade", reading.columns)
        if not graded or (graded == "grade" and table.has("confidence")):  # as `predict` writes them
            table = table if graded else table.with_columns({"grade": [""] * len(table)})
            if not find_column(table, "grader_id", reading.columns):
                table = table.with_columns({"grader_id": [PurePosixPath(table.sources[0]).stem] * len(table)})
            return _long_table(table, reading)
    if is_qualtrics(table):
        table, questions = without_further_headers(table)
    said_wide = reading.layout == "wide" or any(table.has(column_key(name)) for name in reading.columns.graders)
    may_guess = may_guess and reading.layout == "auto" and not said_wide
    if reading.layout == "transposed" or (may_guess and is_transposed(table, reading)):
        return read_transposed(table, questions, reading, classes)
    may_be_wide = may_guess and not reading.grader_from_file_name and not find_column(table, "grade", reading.columns)
    return ((said_wide or may_be_wide) and read_wide(table, reading, classes)) or _long_table(table, reading)


def _path_hint(table: TextTable) -> str:
    nested = next((key for key in table.keys[:100] if table.matching(key, r'^\[?\s*\{\s*"')), None)
    return f". A path such as {table.heading(nested)}.FIELD reaches into JSON" if nested else ""


def _long_table(table: TextTable, reading: Reading) -> Layout:
    keys = {role: key for role in GRADE_COLUMNS if (key := find_column(table, role, reading.columns))}
    for role in GRADE_COLUMNS:
        if role not in keys and (role != "grader_id" or not reading.grader_from_file_name):
            cure = f". If each file is one grader's, {ONE_FILE_A_GRADER}; if each column is, set the layout to wide"
            raise no_such_column(table, role, _path_hint(table) or (cure if role == "grader_id" else ""))
    took = {role: table.heading(key) for role, key in keys.items()}
    for role, other in combinations(keys, 2):
        if keys[role] == keys[other]:
            unnamed = other if getattr(reading.columns, role) else role
            raise UnclearGrades(
                f"{table.sources[0]}: {took[role]} would be both the {role} and the {other}. {naming_cure(unnamed)}."
            )
    warnings = likelier_columns(table, keys, reading.columns)
    table = with_roles(table, keys)
    if "grader_id" in keys and table.matching("grader_id", r"""^\[\s*(["'\d].*)?\]$"""):
        table = side_by_side(table, ["grader_id", "image_id", "grade"])
    for role in ("image_id", "grader_id"):
        if role in keys and table.matching(role, r'^\{\s*".*",'):
            raise UnclearGrades(
                f"{table.sources[0]}: {took[role]} holds JSON objects. Name the field with the {role}, as in "
                f"--column {role}={took[role]}.id."
            )
    layout = Layout("long", table, took=took)
    layout.warnings += warnings
    layout.left_out["summary_row"] = summary_rows(table, "image_id", ["grade"], labelled_only=True)
    return layout
