"""Which column of a table plays which role."""

import re
from functools import cache

from whosaid.config.reading import Columns
from whosaid.core.errors import InputError
from whosaid.data.readers.table import TextTable, UnclearGrades, column_key
from whosaid.inference.contents import SUFFIXES

# For each role, groups of names: a name of an earlier group wins. `id` or `name` may follow any of them.
_USUAL = {
    "image_id": (
        "image img picture photo filename file imagefile imagepath filepath path imageurl url",
        "item task slide scan case sample subject instance object example question unit",
        "id recordid",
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
GRADE_COLUMNS = ("image_id", "grader_id", "grade")
GRADER_WORDS = " ".join(_USUAL["grader_id"])
ONE_FILE_A_GRADER = "give --grader-from-file-name, or set data.grader_from_file_name"
NO_HEADER_CURE = (
    "Add a header, or name the columns by their place, as in --column image_id=#1 --column grader_id=#2 "
    "--column grade=#3"
)
_PICTURE = re.compile(rf"[^\s\[\]()\"']+({'|'.join(map(re.escape, SUFFIXES))})(?![^\W_])", re.IGNORECASE)
REFERENCE_GRADES = "gold goldlabel truth truelabel groundtruth gt reference adjudicated adjudicatedgrade finalgrade"
_TOOL_MARKS = {"hitid", "assignmentstatus", "assignmentworkerid", "assignmenttaskid", "subjectids", "annotations"}
_PUNCTUATION = re.compile(r"[\W_]+")
_MUST_BE_CLEAR = ("grader_id", "grade")


def squeezed(name: str) -> str:
    """`imageID` and `image.id` are the same here."""
    folded = name.casefold()
    return folded if folded.isalnum() else _PUNCTUATION.sub("", folded)


def is_picture(text: str) -> bool:
    return text.lower().endswith(SUFFIXES)


def picture_in(heading: str) -> str | None:
    """The name of a picture's file, in a heading such as `Grade this [eye 1.jpg]`."""
    if "." not in heading:
        return None
    bracketed = re.search(r"\[([^\[\]]+)\]$", heading)
    if bracketed and is_picture(bracketed[1]):
        return bracketed[1]
    found = _PICTURE.search(heading[:1000])
    return found[0] if found else None


@cache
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
            options = " or ".join(repr(table.heading(key)) for key in found)
            raise UnclearGrades(f"{table.sources[0]}: the {role} could be in {options}. {naming_cure(role)}.")
        if found:
            return found[0]
    return None


def usual_columns(table: TextTable, role: str) -> list[str]:
    """All that have one of the role's usual names."""
    by_spelling = {squeezed(key): key for key in table.keys}
    names = (name for group in (squeezed(role), *_USUAL[role]) for name in _spellings(role, group))
    return [by_spelling[name] for name in dict.fromkeys(names) if name in by_spelling]


def with_places_named(table: TextTable, columns: Columns) -> TextTable:
    """Without a header, columns are #1, #2 and so on. Bare numbers do too, where 0 or the last shows their start."""
    places = {int(name) for name in columns.named() if name.isascii() and name.isdecimal()}
    if table.headings or not places:
        return table
    if 0 not in places and len(table.keys) not in places:
        raise InputError(
            f"{table.sources[0]}: there is no header, and columns may count from 0 or 1. {NO_HEADER_CURE}."
        )
    first = 0 if 0 in places else 1
    keys = {str(place): f"#{place + 1 - first}" for place in places}
    named = {name: table.cells[key] for name, key in keys.items() if table.has(key)}
    return table.with_columns(named, drop=list(keys.values()))


def naming_cure(role: str) -> str:
    return f"Name the column in data.columns.{role}, or with --column {role}=NAME"


def no_such_column(table: TextTable, role: str, further_cure: str = "") -> InputError:
    if not table.headings:
        return InputError(f"{table.sources[0]}: no column named {role}; the file has no header. {NO_HEADER_CURE}.")
    seen = f"the header has {table.header_text()}"
    return InputError(f"{table.sources[0]}: no column named {role}; {seen}. {naming_cure(role)}{further_cure}.")


@cache
def header_words(columns: Columns) -> frozenset[str]:
    """The squeezed names by which a header is told from a title."""
    words = {name for role, groups in _USUAL.items() for group in groups for name in _spellings(role, group)}
    named = [part for name in columns.named() for part in (name, name.partition(".")[0])]
    return frozenset({*words, *_TOOL_MARKS, *REFERENCE_GRADES.split(), "grade", "split", *map(squeezed, named)})
