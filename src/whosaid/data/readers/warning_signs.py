"""Signs, in the grades as read, that something else was read than was meant."""

from collections import defaultdict

from whosaid.config.reading import Columns, Reading
from whosaid.core.classes import class_key
from whosaid.core.errors import bullet_list
from whosaid.data.readers.columns import naming_cure, usual_columns
from whosaid.data.readers.headings import names_a_result, says_what_it_is
from whosaid.data.readers.table import TextTable

_FEWEST_OPINIONS = 20
_COLUMNS_TRIED = 20


def likelier_columns(table: TextTable, keys: dict[str, str], columns: Columns) -> list[str]:
    """In a long table, a usual name may head the row's own number, or the image's true class."""
    if "grader_id" not in keys or len(table) < _FEWEST_OPINIONS:
        return []
    image, grader, grade = keys["image_id"], keys["grader_id"], keys["grade"]
    others = [key for key in table.keys if key not in keys.values()][:_COLUMNS_TRIED]
    may_number_rows = bool(others) and image in ("id", "record_id") and not columns.image_id
    other_grades = [] if columns.grade else [key for key in usual_columns(table, "grade") if key in others]
    if not may_number_rows and not other_grades:
        return []

    def kinds(*own: str) -> int:
        return int(table.row_codes(own).max()) + 1

    images, rows = kinds(image), len(table)
    if may_number_rows and images == rows:
        role, sign = "image_id", "differs in every row, so no image has two grades"
        unknown = (key for key in others if not says_what_it_is(table.heading(key)))
        likelier = [key for key in unknown if kinds(key) <= 0.7 * rows and kinds(key, grader) >= 0.9 * rows]
    elif other_grades and images <= 0.7 * rows and kinds(image, grade) == images:
        role, sign = "grade", "never differs between the graders of an image, as a true class would not"
        likelier = [key for key in other_grades if kinds(image, key) > images]
    else:
        return []
    return [
        f"{table.sources[0]}: {table.heading(keys[role])} is read as the {role}, but {sign}. Is it "
        f"{table.heading(key)}? {naming_cure(role)}."
        for key in likelier[:1]
    ]


def results_as_graders(table: TextTable, reading: Reading) -> list[str]:
    names = set(table.distinct("grader_id")).difference(reading.exclude_graders, reading.columns.graders)
    return [
        f"{name!r} is read as a grader. If it is a consensus or a reference, leave it out with --exclude-grader "
        "(data.exclude_graders)."
        for name in sorted(filter(names_a_result, names))
    ]


def graders_spelt_alike(table: TextTable) -> list[str]:
    spellings = defaultdict(list)
    for name in table.distinct("grader_id"):
        spellings[class_key(name).rstrip(".")].append(repr(name))
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    return (
        [f"graders who differ only in case or spacing, or by a last dot, are kept apart:{bullet_list(alike)}"]
        if alike
        else []
    )
