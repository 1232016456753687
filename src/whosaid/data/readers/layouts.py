"""Which kind of table a file is, and the table with a row a grade."""

from collections.abc import Sequence
from pathlib import PurePosixPath

import pyarrow.compute as pc

from whosaid.config.reading import Reading
from whosaid.core.errors import InputError, Unclear
from whosaid.data.readers import columns
from whosaid.data.readers.answers import probability_columns, with_plain_grades
from whosaid.data.readers.candidates import agreement, flat_options, nested_options, paired_series, role_options
from whosaid.data.readers.columns import GRADE_COLUMNS, find_column, usual_columns, with_roles
from whosaid.data.readers.exports import read_export
from whosaid.data.readers.forms import is_transposed, read_transposed, series_options
from whosaid.data.readers.nested import KEYED, with_named_paths
from whosaid.data.readers.rows import summary_rows, with_findings_marked
from whosaid.data.readers.table import Layout, TextTable, column_key
from whosaid.data.readers.tools import tool_of, unread_tool
from whosaid.data.readers.wide import read_wide

_FEWEST_ROWS = 12  # that show a pattern


def read_layout(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout:
    if not len(table):
        raise InputError(f"{table.sources[0]}: there is a header but no rows. Export the file again.")
    try:
        table, took = with_named_paths(table, reading.columns), {}
        for role in ("question", "round"):
            if table.has(key := column_key(getattr(reading.columns, role) or "")):
                table, took[role] = with_roles(table, {role: key}), table.heading(key)
        tool = tool_of(table) if reading.layout == "auto" else None
        layout = read_export(tool, table, reading) if tool else _table_of_no_tool(table, reading, classes)
    except UnicodeEncodeError as error:
        raise InputError(f"{table.sources[0]}: {error.object[:60]!r} holds half a Unicode character.") from None
    # The file's own names stay too, so that `privileged` can use either.
    table = layout.table
    keys = {role: find_column(table, role, reading.columns) for role in ("seconds", "timestamp", "annotation_id")}
    table = table.with_columns({role: table.cells[key] for role, key in keys.items() if key})
    if table.has("question") and 2 < table.kinds("question") == table.kinds("image_id") == table.kinds(
        "image_id", "question"
    ):
        table = with_roles(table, {"question_text": "question"})  # each item has its own
    if not table.has("grader_id"):
        table = table.with_columns({"grader_id": [""] * len(table)})
    layout = Layout(layout.name, table, layout.took | took)
    layout.table = with_findings_marked(layout, is_plain=not tool)
    return layout


def _table_of_no_tool(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout:
    unread = unread_tool(table) if reading.layout == "auto" and not reading.columns.named() else None
    try:
        layout = _plain_table(table, reading, classes, may_be_any=reading.layout == "auto" and not unread)
        names = [*classes, *reading.class_aliases, *reading.ungradable, *reading.missing]
        layout.table = with_plain_grades(layout.table, layout.took.get("grade", "COLUMN"), names)
    except Unclear as error:
        options = [*(series_options(table) if {"layout": "transposed"} in error.options else ()), *error.options]
        raise type(error)(f"{error}\nThis is {unread}." if unread else str(error), options) from None
    return layout


def _plain_table(table: TextTable, reading: Reading, classes: Sequence[str], may_be_any: bool) -> Layout:
    named = reading.columns
    if table.keys == KEYED and not named.named() and not table.matching(KEYED[2], r'^\{.*, "'):  # no several fields
        return _long_table(_keyed(table), reading)
    if reading.layout in ("auto", "long") and probability_columns(table) and not named.graders:
        graded = find_column(table, "grade", named)
        if not graded or (graded == "grade" and table.has("confidence")):  # as `predict` writes them
            lacking = {"grade": "", "grader_id": PurePosixPath(table.sources[0]).stem}
            added = {role: [text] * len(table) for role, text in lacking.items() if not find_column(table, role, named)}
            return _long_table(table.with_columns(added), reading)
    said_wide = reading.layout == "wide" or any(table.has(column_key(name)) for name in named.graders)
    if reading.layout == "transposed" or (may_be_any and not said_wide and is_transposed(table, reading)):
        return read_transposed(table, reading, classes)
    may_be_wide = may_be_any and not (reading.grader_from_file_name or find_column(table, "grade", named))
    if said_wide or (may_be_wide and not _names_graders(table, reading)):
        try:
            if layout := read_wide(table, reading, classes):
                with_findings_marked(layout, is_plain=True)  # rows that repeat an item may be a long table's
                return layout
        except Unclear as error:
            options = [*error.options[:2], *role_options(table, {}, only_if_apt=True), *error.options[2:]]
            raise Unclear(str(error), paired_series(table) + options) from None
    return _long_table(table, reading)


def _names_graders(table: TextTable, reading: Reading) -> bool:
    """A column of graders' names shows a long table. `doctor` beside `nurse` is none."""
    keys = usual_columns(table, "grader_id")
    others = {text for key in table.keys[:30] if key not in keys for text in table.distinct(key)[:100]}
    is_one = len(keys) == 1 and (keys[0].endswith(("id", "name")) or not others & set(table.distinct(keys[0])) - {""})
    return is_one or table.has(column_key(reading.columns.grader_id or ""))


def _keyed(table: TextTable) -> TextTable:
    """{item: {grader: grade}}, unless the inner keys are pictures. Grades agree within an item, and items are more."""
    outer, inner = (any(map(columns.is_picture, table.distinct(key))) for key in KEYED[:2])
    lead = agreement(table, KEYED[0], KEYED[2]) - agreement(table, KEYED[1], KEYED[2])
    if not (outer or inner) and lead < (0.3 if table.kinds(KEYED[0]) <= table.kinds(KEYED[1]) else -0.1):
        raise Unclear(
            f"{table.sources[0]}: the JSON does not say whether its outer keys are the items or the graders. Name "
            "them with --column image_id=outer_key --column grader_id=inner_key, or the other way round.",
            [{"columns": dict(zip(GRADE_COLUMNS, keys, strict=False))} for keys in (KEYED[1::-1], KEYED[:2])],
        )
    return with_roles(table, dict(zip(GRADE_COLUMNS, [*KEYED[1::-1], KEYED[2]] if inner else KEYED, strict=True)))


def _long_table(table: TextTable, reading: Reading) -> Layout:
    keys = {role: key for role in GRADE_COLUMNS if (key := find_column(table, role, reading.columns))}
    if keys.get("image_id") == "question" and table.has("id") and table.kinds("id") < len(table):
        keys["image_id"] = "id"
    for role in GRADE_COLUMNS:
        if role not in keys and (role != "grader_id" or not reading.grader_from_file_name):
            shapes = [] if reading.query else nested_options(table)
            raise columns.MissingColumn(columns.no_such_column(table, role), [*shapes, *flat_options(table, keys)])
    took = {role: table.heading(key) for role, key in keys.items()}
    if "grader_id" in keys:
        _require_single_values(table, keys)
        _require_no_likelier(table, keys, reading)
    table = with_roles(table, keys)
    return Layout("long", table.marked("summary_row", summary_rows(table, "image_id", ["grade"], reading)), took)


def _require_single_values(table: TextTable, keys: dict[str, str]) -> None:
    for role in GRADE_COLUMNS[:2]:
        if table.matching(key := keys[role], r'^\{\s*".*",'):
            fields = [f"{table.name(key)}.{name}" for name in ("id", "name", "email")]
            raise columns.which_column(table, role, fields, f"{table.heading(key)} holds JSON objects, and no {role}")
    people, answers = (table.cells[keys[role]] for role in GRADE_COLUMNS[1:])
    counts = ([pc.count_substring(cells, mark) for cells in (people, answers)] for mark in ",;|")
    is_joined = any(pc.max(first).as_py() and first.equals(second) for first, second in counts)
    if is_joined or table.matching(keys["grader_id"], r"""^\[\s*(["'\d].*)?\]$"""):
        message = f"{table.sources[0]}: {table.heading(keys['grader_id'])} holds lists. Give each grade a row."
        raise Unclear(message, nested_options(table))


def _require_no_likelier(table: TextTable, keys: dict[str, str], reading: Reading) -> None:
    """A usual name may head the row's own number, or the item's true class."""
    image, grader, grade = (keys[role] for role in GRADE_COLUMNS)
    items, rows, kinds = table.kinds(image), len(table), table.kinds
    others = [key for key in table.keys if key not in (*keys.values(), "question", "round")][:20]
    if items == rows and image in ("id", "record_id") and not reading.columns.image_id:
        role, sign = "image_id", "differs in every row, so that no item has two grades"
        unknown = set(others) - columns.side_columns(table, others)
        rivals = [key for key in unknown if kinds(key) <= 0.7 * rows <= 0.8 * kinds(key, grader)]
    elif items <= 0.7 * rows and kinds(image, grade) == items and not reading.columns.grade:
        role, sign = "grade", "never differs between the graders of an item, as a true class or a model's would not"
        named, scale = usual_columns(table, "grade"), set(table.distinct(grade))
        others = [
            key
            for key in others
            if kinds(key) <= 20 and kinds(image, key) > items and kinds(grader, key) > kinds(grader)
        ]
        unknown = {key for key in others if grade != "grade" or scale.issuperset(table.distinct(key))}
        unknown |= {key for key in others if agreement(table, image, key) > 0.3}
        rivals = [key for key in others if key in named or (key in unknown and not columns.remark_words(key))]
    else:
        return
    if rivals and rows >= _FEWEST_ROWS:
        doubt = f"{table.heading(keys[role])} would be the {role}, but {sign}"
        rivals.sort()
        raise columns.which_column(table, role, [*rivals, keys[role]], f"{doubt}. It may be {columns.listed(rivals)}")
