"""Which column of a table plays which role."""

import re
from collections.abc import Iterable

from whosaid.config.reading import Columns
from whosaid.core.errors import InputError
from whosaid.data.readers.table import TextTable, column_key

# For each role, groups of names: a name of an earlier group wins. `id` or `name` may follow any of them.
_USUAL = {
    "image_id": (
        "image img picture photo filename file imagefile imagepath filepath path imageurl url",
        "item task slide scan case sample subject instance object example question unit",
        "id",
    ),
    "grader_id": (
        "grader annotator rater worker labeler labeller reader observer coder performer",
        "doctor expert judge reviewer user volunteer pathologist radiologist gradedby completedby",
    ),
    "grade": (
        "label class answer rating choice category response",
        "annotation diagnosis vote judgement judgment decision score level value",
    ),
    "seconds": ("seconds leadtime timetaken timespent duration worktimeinseconds elapsed",),
    "timestamp": ("timestamp createdat gradedat submittedat datetime",),
    "annotation_id": ("annotationid gradeid assignmentid classificationid",),
}
REFERENCE_GRADES = "gold goldlabel truth truelabel groundtruth gt reference adjudicated adjudicatedgrade finalgrade"
_TOOL_MARKS = {"hitid", "assignmentstatus", "assignmentworkerid", "assignmenttaskid", "subjectids", "annotations"}
_MUST_BE_CLEAR = ("grader_id", "grade")


def squeezed(name: str) -> str:
    """`imageID` and `image.id` are the same here."""
    return re.sub(r"[\W_]+", "", name.casefold())


def _spellings(role: str, group: str) -> list[str]:
    endings = ("id", "", "name") if role.endswith("_id") else ("", "name")
    return [word + ending for word in group.split() for ending in endings]


def find_column(table: TextTable, role: str, columns: Columns, further: str = "") -> str | None:
    """The key of the column that the user named for `role`, or that has a usual name. `further` names come first."""
    # Several files may call it differently, so the user's name need not be in each.
    for key in (column_key(getattr(columns, role) or role), role):
        if table.has(key):
            return key
    by_spelling = {squeezed(key): key for key in table.keys}
    for group in (squeezed(role), further, *_USUAL[role]):
        found = [by_spelling[name] for name in dict.fromkeys(_spellings(role, group)) if name in by_spelling]
        if len({re.sub("(id|name)$", "", squeezed(key)) for key in found}) > 1 and role in _MUST_BE_CLEAR:
            options = " or ".join(repr(table.headings[key]) for key in found)
            raise InputError(f"{table.sources[0]}: the {role} could be in {options}. {naming_cure(role)}.")
        if found:
            return found[0]
    return None


def naming_cure(role: str) -> str:
    return f"Name the column in data.columns.{role}, or with --column {role}=NAME"


def no_such_column(table: TextTable, role: str, further_cure: str = "") -> InputError:
    seen = f"the header has {table.header_text()}" if table.headings else "the file has no header"
    return InputError(f"{table.sources[0]}: no column named {role}; {seen}. {naming_cure(role)}{further_cure}.")


def header_words(columns: Columns) -> frozenset[str]:
    """The squeezed names by which a header is told from a title."""
    words = {name for role, groups in _USUAL.items() for group in groups for name in _spellings(role, group)}
    named: Iterable[str] = [*columns.graders, *filter(None, columns.model_dump(exclude={"graders"}).values())]
    return frozenset({*words, *_TOOL_MARKS, *REFERENCE_GRADES.split(), "grade", "split", *map(squeezed, named)})
