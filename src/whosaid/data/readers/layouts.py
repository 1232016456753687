"""Which kind of table a file is, and the table with a row a grade."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import pyarrow.compute as pc

from whosaid.config.reading import Reading
from whosaid.core.errors import InputError, Unclear
from whosaid.data.readers.answers import probability_columns, with_plain_grades
from whosaid.data.readers.candidates import other_shapes, paired_series, role_options
from whosaid.data.readers.columns import (
    GRADE_COLUMNS,
    MissingColumn,
    find_column,
    is_remark,
    listed,
    naming_cure,
    no_such_column,
    side_columns,
    usual_columns,
    with_roles,
)
from whosaid.data.readers.exports import read_export
from whosaid.data.readers.forms import is_transposed, read_transposed, series_options
from whosaid.data.readers.nested import KEYED, side_by_side, with_named_paths
from whosaid.data.readers.rows import findings, summary_rows
from whosaid.data.readers.table import Layout, TextTable, column_key
from whosaid.data.readers.tools import tool_of, unread_tool
from whosaid.data.readers.wide import read_wide

_FEWEST_ROWS = 20  # that show a pattern


def read_layout(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout:
    if not len(table):
        raise InputError(f"{table.sources[0]}: there is a header but no rows. Export the file again.")
    try:
        table = with_named_paths(table, reading.columns)
        offered = table.keys
        for role in ("question", "round"):
            if table.has(named := column_key(getattr(reading.columns, role) or "")):
                table = replace(
                    with_roles(table, {role: named}), headings={**table.headings, role: role} if table.headings else {}
                )
        tool = tool_of(table) if reading.layout == "auto" else None
        layout = read_export(tool, table, reading) if tool else _table_of_no_tool(table, reading, classes)
    except UnicodeEncodeError as error:
        raise InputError(f"{table.sources[0]}: {error.object[:60]!r} holds half a Unicode character.") from None
    layout.offered += offered
    table, roles = layout.table, ("seconds", "timestamp", "annotation_id")
    # The file's own names stay too, so that `privileged` can use either.
    table = table.with_columns(
        {role: table.cells[key] for role in roles if (key := find_column(table, role, reading.columns))}
    )
    if table.has("question") and 2 < table.kinds("question") == table.kinds("image_id", "question") == table.kinds(
        "image_id"
    ):
        table = with_roles(table, {"question_text": "question"})  # each item has its own
    if not table.has("grader_id"):
        table = table.with_columns({"grader_id": [""] * len(table)})
    layout.table = table
    layout.left_out |= findings(table, is_plain=not tool)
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
    columns = reading.columns
    if table.keys == KEYED and not columns.named():
        return _long_table(_keyed(table), reading)
    if reading.layout in ("auto", "long") and probability_columns(table) and not columns.graders:
        graded = find_column(table, "grade", columns)
        if not graded or (graded == "grade" and table.has("confidence")):  # as `predict` writes them
            table = table if graded else table.with_columns({"grade": [""] * len(table)})
            if not find_column(table, "grader_id", columns):
                table = table.with_columns({"grader_id": [PurePosixPath(table.sources[0]).stem] * len(table)})
            return _long_table(table, reading)
    said_wide = reading.layout == "wide" or any(table.has(column_key(name)) for name in columns.graders)
    if reading.layout == "transposed" or (may_be_any and not said_wide and is_transposed(table, reading)):
        return read_transposed(table, reading, classes)
    # A column of graders' names, or one of grades, shows a long table. `doctor` beside `nurse` is neither.
    may_be_wide = may_be_any and not (reading.grader_from_file_name or find_column(table, "grade", columns))
    if said_wide or (may_be_wide and not _names_graders(table, reading)):
        try:
            if layout := read_wide(table, reading, classes):
                findings(layout.table, is_plain=True)  # rows that repeat an item may be a long table's
                return layout
        except Unclear as error:
            raise Unclear(
                str(error),
                [
                    *paired_series(table),
                    *error.options[:2],
                    *role_options(table, {}, only_if_apt=True),
                    *error.options[2:],
                ],
            ) from None
    return _long_table(table, reading)


def _names_graders(table: TextTable, reading: Reading) -> bool:
    keys = usual_columns(table, "grader_id")
    others = {text for key in table.keys[:30] if key not in keys for text in table.distinct(key)[:100]}
    is_named = table.has(column_key(reading.columns.grader_id or ""))
    return is_named or (
        len(keys) == 1 and (keys[0].endswith(("id", "name")) or not others & set(table.distinct(keys[0])) - {""})
    )


def _keyed(table: TextTable) -> TextTable:
    """{item: {grader: grade}}, unless the inner keys are pictures. More graders than items are a doubt."""
    outer, inner = (bool(table.matching(key, r"(?i)\.(jpe?g|png|tiff?|bmp|dcm)$")) for key in KEYED[:2])
    if not (outer or inner) and table.kinds(KEYED[0]) <= table.kinds(KEYED[1]):
        raise Unclear(
            f"{table.sources[0]}: the JSON does not say whether its outer keys are the items or the graders. Name "
            "them with --column image_id=outer_key --column grader_id=inner_key, or the other way round.",
            [{"columns": dict(zip(GRADE_COLUMNS, keys, strict=False))} for keys in (KEYED[1::-1], KEYED[:2])],
        )
    return with_roles(table, dict(zip(GRADE_COLUMNS, [*KEYED[1::-1], KEYED[2]] if inner else KEYED, strict=True)))


def _long_table(table: TextTable, reading: Reading) -> Layout:
    keys = {role: key for role in GRADE_COLUMNS if (key := find_column(table, role, reading.columns))}
    if keys.get("image_id") == "question" and table.has("id"):
        keys["image_id"] = "id" if table.kinds("id") < len(table) else "question"
    for role in GRADE_COLUMNS:
        if role not in keys and (role != "grader_id" or not reading.grader_from_file_name):
            shapes = [] if reading.query else other_shapes(table)
            raise MissingColumn(str(no_such_column(table, role)), [*shapes, *role_options(table, keys)])
    took = {role: table.heading(key) for role, key in keys.items()}
    _require_no_likelier(table, keys, reading)
    for mark in ",;|" if "grader_id" in keys else "":
        people, answers = (pc.count_substring(table.cells[keys[role]], mark) for role in GRADE_COLUMNS[1:])
        if pc.max(people).as_py() and people.equals(answers) and not table.matching(keys["grader_id"], r"^\["):
            message = f"{table.sources[0]}: {took['grader_id']} and {took['grade']} hold lists. Give each grade a row."
            raise Unclear(message, other_shapes(table))
    table = with_roles(table, keys)
    if "grader_id" in keys and table.matching("grader_id", r"""^\[\s*(["'\d].*)?\]$"""):
        table = side_by_side(table, ["grader_id", "image_id", "grade"])
    for role in ("image_id", "grader_id"):
        if role in keys and table.matching(role, r'^\{\s*".*",'):
            cure = f"Name the field with the {role}, as in --column {role}={took[role]}.id"
            options = [{"columns": {role: f"{took[role]}.{name}"}} for name in ("id", "name", "email")]
            raise Unclear(f"{table.sources[0]}: {took[role]} holds JSON objects. {cure}.", options)
    return Layout("long", table, {"summary_row": summary_rows(table, "image_id", ["grade"], reading)}, took=took)


def _require_no_likelier(table: TextTable, keys: dict[str, str], reading: Reading) -> None:
    """A usual name may head the row's own number, or the item's true class."""
    if "grader_id" not in keys or len(table) < _FEWEST_ROWS:
        return
    image, grader, grade = (keys[role] for role in GRADE_COLUMNS)
    items, rows = table.kinds(image), len(table)
    others = [key for key in table.keys if key not in (*keys.values(), "question", "round")][:20]
    if items == rows and image in ("id", "record_id") and not reading.columns.image_id:
        role, sign = "image_id", "differs in every row, so that no item has two grades"
        unknown = set(others) - side_columns({key: key for key in others})
        rivals = [key for key in unknown if table.kinds(key) <= 0.7 * rows <= 0.8 * table.kinds(key, grader)]
    elif items <= 0.7 * rows and table.kinds(image, grade) == items and not reading.columns.grade:
        role, sign = "grade", "never differs between the graders of an item, as a true class or a model's would not"
        named = usual_columns(table, "grade")
        rivals = [
            key
            for key in others
            if (key in named or set(table.distinct(key)) <= set(table.distinct(grade)) or grade != "grade")
            and (key in named or not is_remark(key))
            and table.kinds(key) <= 20
            and table.kinds(image, key) > items
            and table.kinds(grader, key) > table.kinds(grader)
        ]
    else:
        return
    if rivals:
        raise Unclear(
            f"{table.sources[0]}: {table.heading(keys[role])} would be the {role}, but {sign}. Is it "
            f"{listed(list(map(table.heading, rivals)))}? {naming_cure(role)}.",
            [{"columns": {role: table.name(key)}} for key in [*sorted(rivals), keys[role]]],
        )
