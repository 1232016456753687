"""Which kind of table a file is."""

from collections.abc import Sequence

from whosaid.config.reading import Reading
from whosaid.core.errors import InputError
from whosaid.data.readers.columns import find_column, no_such_column
from whosaid.data.readers.crowds import is_mturk, is_toloka, read_mturk, read_toloka
from whosaid.data.readers.exports import Layout
from whosaid.data.readers.files import with_roles
from whosaid.data.readers.label_studio import is_label_studio, read_label_studio
from whosaid.data.readers.table import TextTable, column_key
from whosaid.data.readers.wide import read_wide
from whosaid.data.readers.zooniverse import is_zooniverse, read_zooniverse

_TOOLS = (
    (is_label_studio, read_label_studio),
    (is_mturk, read_mturk),
    (is_toloka, read_toloka),
    (is_zooniverse, read_zooniverse),
)
ONE_FILE_A_GRADER = "give --grader-from-file-name, or set data.grader_from_file_name"


def read_layout(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout:
    if not len(table):
        raise InputError(f"{table.sources[0]}: there is a header but no rows. Export the file again.")
    layout = _tool_export(table, reading) or _plain_table(table, reading, classes)
    # The file's own names stay too, so that `privileged` can use either.
    further = {
        role: find_column(layout.table, role, reading.columns) for role in ("seconds", "timestamp", "annotation_id")
    }
    layout.table = layout.table.with_columns({role: layout.table.cells[key] for role, key in further.items() if key})
    return layout


def _tool_export(table: TextTable, reading: Reading) -> Layout | None:
    for recognises, read in _TOOLS:
        if reading.layout == "auto" and recognises(table):
            try:
                return read(table, reading.columns)
            except UnicodeEncodeError as error:
                raise InputError(f"{table.sources[0]}: {error.object[:60]!r} holds half a Unicode character.") from None
    return None


def _plain_table(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout:
    said_wide = reading.layout == "wide" or any(table.has(column_key(name)) for name in reading.columns.graders)
    may_be_wide = reading.layout == "auto" and not reading.grader_from_file_name
    try_wide = said_wide or (may_be_wide and not find_column(table, "grade", reading.columns))
    if try_wide and (wide := read_wide(table, reading, classes)):
        return wide
    roles = ("image_id", "grader_id", "grade")
    keys = {role: key for role in roles if (key := find_column(table, role, reading.columns))}
    for role in roles:
        if role not in keys and (role != "grader_id" or not reading.grader_from_file_name):
            cure = f". If each file is one grader's, {ONE_FILE_A_GRADER}; if each column is, set the layout to wide"
            raise no_such_column(table, role, cure * (role == "grader_id"))
    return Layout("long", with_roles(table, keys))
