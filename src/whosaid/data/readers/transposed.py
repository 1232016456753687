"""Tables with one row a grader and one column an image, as forms and surveys give them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whosaid.config.reading import Reading
from whosaid.core.errors import InputError
from whosaid.data.readers.answer_columns import Doubt, listed, one_question
from whosaid.data.readers.answer_grid import AnswerGrid
from whosaid.data.readers.columns import is_picture, naming_cure, picture_in, squeezed, usual_columns
from whosaid.data.readers.exports import Layout
from whosaid.data.readers.headings import ABOUT_A_GRADE, is_a_numbered_grader, names_a_grader, names_an_item, words_of
from whosaid.data.readers.summary_rows import summary_rows
from whosaid.data.readers.table import TextTable, UnclearGrades, column_key
from whosaid.data.readers.wide import melted

_RESPONDENT = (
    "recipientemail emailaddress email username name yourname externalreference responseid respondentid respondent"
)
_FORM_FIELDS = re.compile(
    "(start|end|recorded)date|(start|completion|lastmodified)time|timestamp|status|ipaddress|progress|finished|id|"
    "durationinseconds|(recipient|location).*|distributionchannel|userlanguage|(total)?(score|points)|"
    + _RESPONDENT.replace(" ", "|")
)
_TIME_HEADING = re.compile("time|zeit|tijd|horodat|temporal|hora|время|时间|タイム")
_MOMENT = r"\d[-/.]\d+[-/.]\d+,?[ T]\d+:\d\d"


def is_qualtrics(table: TextTable) -> bool:
    return {"startdate", "enddate", "responseid"} <= set(map(squeezed, table.keys))


def without_further_headers(table: TextTable) -> tuple[TextTable, dict[str, str]]:
    """Qualtrics has up to two more header rows. Also returns each column's question, from the first of them."""
    start = next(key for key in table.keys if squeezed(key) == "startdate")
    extra = np.array([not re.search(r"\d", text) for text in table.texts(start)]) & (np.arange(len(table)) < 2)
    extra |= table.among(start, table.matching(start, "ImportId"))
    texts = table.cells.slice(0, 1).to_pylist()[0] if extra[0] else {}
    if extra.all():
        raise InputError(f"{table.sources[0]}: this Qualtrics export has headers but no responses. Export it again.")
    return table.where(~extra), {key: text for key, text in texts.items() if "ImportId" not in text}


def is_transposed(table: TextTable, reading: Reading) -> bool:
    if not table.headings or any(table.has(column_key(name or "")) for name in (reading.columns.grade, "grade")):
        return False
    headings = list(filter(None, table.headings.values()))
    if is_qualtrics(table) or sum(bool(picture_in(heading)) for heading in headings) >= 2:
        return True
    # The columns of a transposed table are different images, which have no reason to agree.
    return _has_a_row_a_grader(table, headings, reading) and not _on_the_scale(table, reading).all_agree()


def _on_the_scale(table: TextTable, reading: Reading) -> AnswerGrid:
    return AnswerGrid.of(table, table.keys, reading).sharing_a_scale()


def _has_a_row_a_grader(table: TextTable, headings: list[str], reading: Reading) -> bool:
    first = table.keys[0]
    names = table.distinct(first)
    images = [key for key in usual_columns(table, "image_id") if key != "id"]
    if graders_first := len(names) == len(table) and all(map(is_a_numbered_grader, names)):
        images = [key for key in images if key != first]
    grades = [key for key in usual_columns(table, "grade") if key != "score"]  # a quiz has one
    if images or grades or reading.columns.image_id or any(is_picture(table.texts(key)[0]) for key in table.keys[:5]):
        return False
    if 2 * sum(names_a_grader(words_of(heading)) for heading in headings[1:]) > len(headings) - 1:
        return False
    if graders_first:
        return True
    one_a_row = [key for key in _grader_candidates(table, reading) if len(table.distinct(key)) >= 0.8 * len(table)]
    if first in one_a_row and first != "name":
        is_a_graders_column = first in _on_the_scale(table, reading).keys
        return not is_a_graders_column or len(table) < len(headings) - 1
    if any(_TIME_HEADING.search(key) and table.matching(key, _MOMENT) for key in table.keys[:2]):
        return bool(one_a_row) or len(table) < len(headings)
    items = sum(names_an_item(heading) or "?" in heading or heading.endswith("]") for heading in headings)
    return bool(one_a_row) and items >= 2 and 2 * items >= len(headings)


def _grader_candidates(table: TextTable, reading: Reading) -> list[str]:
    if table.has(named := column_key(reading.columns.grader_id or "")):
        return [named]
    by_spelling = {squeezed(key): key for key in table.keys}
    respondents = [by_spelling[name] for name in _RESPONDENT.split() if name in by_spelling]
    keys = usual_columns(table, "grader_id") + respondents
    keys += [key for key in table.keys if re.search("your_(full_)?(name|e_?mail|initials)", key)]
    return [key for key in keys if table.filled(key).mean() > 0.5 and table.distinct(key) != ["anonymous"]]


def read_transposed(table: TextTable, texts: dict[str, str], reading: Reading, classes: Sequence[str]) -> Layout:
    """`texts` has the questions' words, where the headings do not."""
    source = table.sources[0]
    layout = Layout("Qualtrics" if is_qualtrics(table) else "transposed", table)
    texts = {key: texts.get(key) or table.heading(key) for key in table.keys}
    first = table.keys[0]
    stand_ins = [] if picture_in(texts[first]) or names_an_item(first) or table.matching(first, _MOMENT) else [first]
    grader_key = next(iter(_grader_candidates(table, reading) + stand_ins), None)
    fields = [key for key in table.keys if key != grader_key and not _FORM_FIELDS.fullmatch(squeezed(key))]
    previews = np.zeros(len(table), bool)
    if layout.name == "Qualtrics" and table.has("status"):
        previews = table.among("status", ["Survey Preview", "Survey Test", "Spam", "1", "2", "8"])
    summary = summary_rows(table, grader_key, fields)
    images = _by_picture(layout, fields, texts, reading) or _by_scale(table.where(~summary), fields, texts, reading)
    if unused := [table.heading(key) for key in fields if key not in images]:
        layout.warnings.append(f"{source}: not taken for images: {listed(unused)}.")
    if not grader_key:
        layout.warnings.append(
            f"{source}: no column names the graders, so each row is one. {naming_cure('grader_id')}."
        )
    layout.took |= {
        "grader_id": table.heading(grader_key) if grader_key else "the row's number",
        "images": listed(list(images.values())),
    }
    graders = table.texts(grader_key) if grader_key else [f"row {number}" for number in table.row_numbers]
    layout.table = table.with_columns({"grader_id": graders}, drop=[key for key in fields if key not in images])
    layout = melted(layout, images, "image_id", summary, reading, classes)
    layout.left_out["cancelled"] = np.isin(layout.table.row_numbers, table.row_numbers[previews])
    return replace(layout, offered=[reading.columns.grade] if "grade" in layout.took and reading.columns.grade else [])


def _by_picture(layout: Layout, fields: list[str], texts: dict[str, str], reading: Reading) -> dict[str, str]:
    """The columns of the one question that is asked about pictures by name, with those names."""
    pictures = {key: name for key in fields if (name := picture_in(texts[key]))}
    if len(set(pictures.values())) == len(pictures):
        return pictures if len(pictures) >= 2 else {}
    questions: dict[str, dict[str, str]] = defaultdict(dict)
    for key, name in pictures.items():
        questions[texts[key].replace(name, "").replace("[]", "").strip(" -:_") or "the picture's name"][key] = name
    if wanted := squeezed(reading.columns.grade or ""):
        chosen = [text for text in questions if squeezed(text) == wanted]
        chosen = chosen or [text for text in questions if wanted in squeezed(text)]
    else:
        chosen = [text for text in questions if not ABOUT_A_GRADE.intersection(words_of(text))]
    if len(chosen) != 1:
        raise UnclearGrades(
            f"{layout.table.sources[0]}: several questions are asked about each picture: {listed(list(questions))}. "
            "Give some words of one in data.columns.grade, or with --column grade=WORDS."
        )
    layout.took["grade"] = chosen[0]
    return questions[chosen[0]]


def _outside_the_series(keys: list[str], texts: dict[str, str]) -> list[str]:
    """Such as `Years of experience` or `How hard was it (1-5)?` beside `Eye 1`, `Eye 2` and so on."""
    stems = {key: re.sub(r"\d+", "9", texts[key]) for key in keys}
    users = Counter(stems.values())
    [(stem, count)] = users.most_common(1)
    if "9" not in stem or count < max(3, 0.6 * len(keys)):
        return []
    usual = set(words_of(stem.replace("9", " ")))

    def is_another_question(own: str) -> bool:
        words = set(words_of(own.replace("9", " ")))
        return users[own] == 1 and len(words - usual) > max(2, len(words & usual))

    return [key for key in keys if "9" not in stems[key] or is_another_question(stems[key])]


def _by_scale(table: TextTable, fields: list[str], texts: dict[str, str], reading: Reading) -> dict[str, str]:
    grid = AnswerGrid.of(table, fields, reading)
    try:
        if reading.layout != "transposed":
            if len((grid := grid.sharing_a_scale()).answered()) < 2:
                raise Doubt("no two of them share a scale of classes")
            grid = one_question(grid.without(_outside_the_series(grid.keys, texts)), texts)
        if not grid.keys:
            raise Doubt("there are none")
    except Doubt as doubt:
        kind = "this Qualtrics export" if is_qualtrics(table) else "this table"
        questions = listed(list(map(table.heading, fields)))
        raise UnclearGrades(
            f"{table.sources[0]}: {kind} has a row a grader, and the questions {questions} would be its images, but "
            f"{doubt}. Remove those that grade no image. If all do, give --layout transposed; "
            "if each column is a grader, give --layout wide."
        ) from None
    # A grid question is headed "Question [row]".
    rows = {key: re.sub(r"^.*\[(.+)\]$", r"\1", table.heading(key)) for key in grid.keys}
    return rows if len(set(rows.values())) == len(rows) else {key: table.heading(key) for key in grid.keys}
