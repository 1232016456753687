"""Which column plays which role: the one that the user names, or the one with a usual name."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache

from whosaid.config.reading import Columns
from whosaid.core.errors import Unclear
from whosaid.data.readers.table import TextTable, column_key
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
PATIENT = r"patient(_?(id|uid|no|nr|num|number|code))?|mrn"
REFERENCE_GRADES = "gold goldlabel truth truelabel groundtruth gt reference adjudicated adjudicatedgrade finalgrade"
GRADE_WORDS = frozenset(["grade", "grades", "score", "diagnosis", *_USUAL["grade"][0].split()])
COUNTS = ("count", "counts", "n", "freq", "frequency")
OCCASION = re.compile(r"(.*_)?(session|round|repeat|reading|attempt|trial|pass)(_(id|no|number))?")
# Anywhere in a heading, these words show a result of the grades or a remark on them. The others must stand alone.
_SIDE_WORDS = re.compile(
    "gold|truth|true|gt|reference|consensus|majority|mv|final|adjudicat(ed|ion)|overall|agreement|mean|average|median|total|"
    "worst|conf|confidence|certainty|sure|difficulty|complete|time|timestamp|seconds|date|comments?|notes?|feedback|"
    "remarks?|num|raters|graders|annotators"
)
_SIDE_HEADINGS = re.compile(
    f"(patient|site|eye|sex|age|split|fold|batch|round|session|visit|quality|verdict|graderkind|graderfamily|"
    f"target|expected|actual|outcome|result|resolved|aggregated?|groundtruth|{'|'.join(COUNTS)})(id|label|grade)?"
)
_A_PERSON = re.compile(
    r"[\w.+-]{1,64}@[\w-]+(\.[^\W_]+)+|\b(Dr|Prof|Mrs?|Ms)\.? [A-Z][a-z]+|(?i:\b(dr|prof)\. ?[a-z]+)"
)
_NUMBERED_GRADER = re.compile(rf"({'|'.join(' '.join(_USUAL['grader_id']).split())})(\d+|[a-r](?<!judged))|[rgw]\d+")
_TOOL_MARKS = {"hitid", "assignmentstatus", "assignmentworkerid", "assignmenttaskid", "subjectids", "annotations"}
_PUNCTUATION = re.compile(r"[\W_]+")
ONE_FILE_A_GRADER = "give --grader-from-file-name, or set data.grader_from_file_name"


class MissingColumn(Unclear):
    """Nothing shows that the table holds grades at all."""


def squeezed(name: str) -> str:
    """`imageID` and `image.id` are the same here."""
    return _PUNCTUATION.sub("", name.casefold())


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(name[:60] for name in names[:8]) + more


def stem(heading: str) -> str:
    """What a series of headings has in common: `Eye 1` and `Eye 2`, or `Grade [cat]` and `Grade [dog]`."""
    return re.sub(r"\d+", "#", re.sub(r"\s*\[.+\]$", "", heading))


def is_picture(text: str) -> bool:
    return text.lower().endswith(SUFFIXES)


@lru_cache(maxsize=1 << 17)
def words_of(heading: str) -> frozenset[str]:
    """`Rater 1` is the one word rater1. So is an e-mail address, or a name after a title."""
    heading = _A_PERSON.sub(lambda name: squeezed(name[0]), heading)
    spaced = re.sub(r"[\W_]+|(?<=[a-z\d])(?=[A-Z][a-z])", " ", heading).casefold()
    return frozenset(re.sub(r"\b(\w+) (\d+|[a-z])\b", r"\1\2", spaced).split())


def remark_words(heading: str) -> set[str]:
    """Those that show a remark on a grade, or a result of the grades."""
    return set(filter(_SIDE_WORDS.fullmatch, (word.rstrip("0123456789") for word in words_of(heading))))


def side_columns(table: TextTable, keys: Sequence[str]) -> set[str]:
    """Those whose headings show that they hold no grader's grades."""
    headings = {key: table.heading(key) for key in keys}
    words = {key: remark_words(text) for key, text in headings.items() if not _SIDE_HEADINGS.fullmatch(squeezed(text))}
    # A word that all have names the question. `Grader 1 (final year)` is that grader's only column.
    everywhere = set.intersection(*words.values()) if len(set(headings.values())) > 1 < len(words) else set()
    people = Counter(map(numbered_grader, headings.values()))
    only = {key for key in words if (person := numbered_grader(headings[key])) and people[person] == 1}
    return {key for key in headings if key not in words or (words[key] - everywhere and key not in only)}


def numbered_grader(heading: str) -> str | None:
    """Such as rater1, reader B or G3."""
    return min(filter(_NUMBERED_GRADER.fullmatch, words_of(heading)), default=None)


@cache
def _spellings(role: str, group: str) -> list[str]:
    endings = ("id", "", "name") if role.endswith("_id") else ("", "name")
    return list(dict.fromkeys(word + ending for word in group.split() for ending in endings))


def _by_group(table: TextTable, role: str, further: str = "") -> list[list[str]]:
    keys: dict[str, list[str]] = {}
    for key in table.keys:
        keys.setdefault(squeezed(key.partition("#")[0] or key), []).append(key)
    groups = (squeezed(role), further, *_USUAL[role])
    return [[key for name in _spellings(role, group) for key in keys.get(name, ())] for group in groups]


def usual_columns(table: TextTable, role: str) -> list[str]:
    """All that have one of the role's usual names."""
    return list(dict.fromkeys(key for group in _by_group(table, role) for key in group))


def find_column(table: TextTable, role: str, columns: Columns, further: str = "") -> str | None:
    """The key of the column that the user named for `role`, or that has a usual name. `further` names come first."""
    # Several files may call it differently, so the user's name need not be in each.
    for key in (column_key(getattr(columns, role) or role), role):
        if table.has(key):
            return key
    taken = set(map(column_key, columns.named()))
    groups = ([key for key in group if key not in taken] for group in _by_group(table, role, further))
    found = next(filter(None, groups), [])
    if role in ("grader_id", "grade") and len({re.sub("(id|name)$", "", squeezed(key)) for key in found}) > 1:
        names = " or ".join(repr(table.name(key)) for key in found)
        raise which_column(table, role, found, f"the {role} could be in {names}")
    return found[0] if found else None


def with_roles(table: TextTable, keys: dict[str, str]) -> TextTable:
    """With each role's column under the role's name. A spreadsheet's guards against formulas are taken off."""
    table = table.with_columns({role: table.cells[key] for role, key in keys.items()}, drop=list(keys.values()))
    for role in keys:
        guarded = table.matching(role, r"""^('[=+@-]|=".*"$)""")
        table = table.translated(role, {text: text[1:] if text[0] == "'" else text[2:-1] for text in guarded})
    return table


def naming_cure(role: str) -> str:
    return f"Name the column in data.columns.{role}, or with --column {role}=NAME"


def no_such_column(table: TextTable, role: str) -> str:
    if not table.headings:
        return (
            f"{table.sources[0]}: no column named {role}; the file has no header. Add one, or name the columns by "
            "their place, as in --column image_id=#1 --column grader_id=#2 --column grade=#3."
        )
    cure = naming_cure(role) + f". If each file is one grader's, {ONE_FILE_A_GRADER}" * (role == "grader_id")
    return f"{table.sources[0]}: no column named {role}; the header has {table.header_text()}. {cure}."


def which_column(table: TextTable, role: str, keys: Sequence[str], doubt: str) -> Unclear:
    options = [{"columns": {role: table.name(key)}} for key in keys]
    return Unclear(f"{table.sources[0]}: {doubt}. {naming_cure(role)}.", options)


@cache
def header_words(columns: Columns) -> frozenset[str]:
    """The squeezed names by which a header is told from a title."""
    words = {name for role, groups in _USUAL.items() for group in groups for name in _spellings(role, group)}
    named = [part for name in columns.named() for part in (name, name.partition(".")[0])]
    named = [name for name in named if not squeezed(name).isdecimal()]  # which data may hold too
    return frozenset({*words, *_TOOL_MARKS, *REFERENCE_GRADES.split(), "grade", "split", *map(squeezed, named)})
