"""Tables with a row a grader and a column an item, as forms and surveys give them."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from whosaid.config.reading import Reading
from whosaid.core.errors import InputError, Option, Unclear
from whosaid.data.readers.columns import (
    is_picture,
    listed,
    numbered_grader,
    remark_words,
    squeezed,
    stem,
    usual_columns,
)
from whosaid.data.readers.grid import Grid
from whosaid.data.readers.rows import summary_rows
from whosaid.data.readers.table import OBJECTS, Layout, TextTable, column_key
from whosaid.data.readers.wide import matrix_rows

_RESPONDENT = re.compile(
    "(recipient)?email(address)?|(user)?name|.*your(full)?(name|email|initials).*|externalreference|respon(se|dent)(id)?"
)
_FORM_FIELDS = re.compile(
    "(start|end|recorded)date|(start|completion|lastmodified)time|status|ipaddress|progress|finished|(record)?id|"
    f"(recipient|location).*|.*duration.*|distributionchannel|userlanguage|(total)?(score|points)|{_RESPONDENT.pattern}"
)
_NO_RESPONSES = ("Survey Preview", "Survey Test", "Spam", "1", "2", "8")  # Qualtrics' status, in words or as a code
_MOMENT = r"^\d+[-/.]\d+[-/.]\d+,?[ T]\d+:\d\d"


def _picture_in(heading: str) -> str | None:
    """The name of a picture's file, in a heading such as `Grade this [eye 1.jpg]`."""
    words = re.findall(r"\[([^\[\]]+)\]$", heading) + re.findall(r"[^\s\[\]()\"']*\.[^\W_]+", heading[:1000])
    return next(filter(is_picture, words), None)


def _is_qualtrics(table: TextTable) -> bool:
    return {"startdate", "enddate", "responseid"} <= set(map(squeezed, table.keys))


def is_transposed(table: TextTable, reading: Reading) -> bool:
    if not table.headings or any(table.has(column_key(name or "")) for name in (reading.columns.grade, "grade")):
        return False
    if _is_qualtrics(table) or sum(map(bool, map(_picture_in, table.headings.values()))) >= 2:
        return True
    first, *others = table.keys
    named = [key for role in ("image_id", "grade") for key in usual_columns(table, role) if key not in ("id", "score")]
    is_wide = 2 * sum(map(bool, map(numbered_grader, others))) > len(others)
    if named or reading.columns.image_id or is_wide or any(table.matching(key, OBJECTS) for key in others[:20]):
        return False
    a_row_each = table.kinds(first) >= 0.8 * len(table)
    if a_row_each and all(re.match(r"\D\D", numbered_grader(text) or "") for text in table.distinct(first)):
        return True  # `rater 3`, but R3 may be an item
    if any(table.matching(key, _MOMENT) for key in table.keys[:2]):
        return bool(_grader_columns(table, reading)) or len(table) < len(table.keys)
    return a_row_each and first in (*usual_columns(table, "grader_id"), column_key(reading.columns.grader_id or ""))


def _grader_columns(table: TextTable, reading: Reading) -> list[str]:
    if table.has(named := column_key(reading.columns.grader_id or "")):
        return [named]
    keys = [key for key in table.keys if _RESPONDENT.fullmatch(squeezed(key))]
    keys = usual_columns(table, "grader_id") + sorted(keys, key=lambda key: ("mail" not in key, "respon" in key))
    return [key for key in keys if table.filled(key).mean() > 0.5 and table.distinct(key) != ["anonymous"]]


def read_transposed(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout:
    name, texts = "transposed", {key: table.heading(key) for key in table.keys}
    if _is_qualtrics(table):  # it has up to two more header rows, and the first has the questions
        start = next(key for key in table.keys if squeezed(key) == "startdate")
        extra = table.among(start, table.matching(start, r"^\D*$|ImportId")) & (np.arange(len(table)) < 2)
        if extra.all():
            raise InputError(f"{table.sources[0]}: this Qualtrics export has no responses. Export it again.")
        asked = table.cells.slice(0, 1).to_pylist()[0] if extra[0] else {}
        texts |= {key: text for key, text in asked.items() if text and "ImportId" not in text}
        name, table = "Qualtrics", table.where(~extra)
        table = table.marked("cancelled", np.isin(table.texts("status"), _NO_RESPONSES))
    first = table.keys[0]
    names_people = not (_picture_in(texts[first]) or re.search(r"\w\d", first) or table.matching(first, _MOMENT))
    grader_key = next(iter(_grader_columns(table, reading)), first if names_people else None)
    fields = [key for key in texts if key != grader_key and not _FORM_FIELDS.fullmatch(squeezed(key))]
    fields = [key for key in fields if not table.matching(key, _MOMENT)]
    summary = summary_rows(table, grader_key, fields, reading)
    roles = _items(table.where(~summary), {key: texts[key] for key in fields}, reading)
    took = {"grader_id": table.heading(grader_key) if grader_key else "the row's number"}
    took["images"] = listed(list(dict.fromkeys(roles["image_id"].values())))
    took |= {"grade": reading.columns.grade} if reading.columns.grade else {}
    if unused := [key for key in fields if key not in roles["image_id"]]:
        took["no images"] = listed(list(dict.fromkeys(map(table.heading, unused))))
    if unused and len({stem(texts[key]) for key in roles["image_id"]}) == len(roles["image_id"]):  # no series
        table = table.warned(f"{table.sources[0]}: not taken for items: {took['no images']}.")
    graders = table.texts(grader_key) if grader_key else [f"row {number}" for number in table.row_numbers]
    table = table.with_columns({"grader_id": graders}, drop=unused).marked("summary_row", summary)
    return Layout(name, matrix_rows(table, roles, reading, classes), took)


def _items(table: TextTable, texts: dict[str, str], reading: Reading) -> dict[str, dict[str, str]]:
    """Each column's item, and its question where there are several. A question is a heading without its item."""
    pictures = {key: name for key, text in texts.items() if (name := _picture_in(text))}
    questions = {key: stem(text) for key, text in texts.items()}
    if by_picture := len(pictures) > 1:
        questions = {key: texts[key].replace(own, "").replace("[]", "").strip(" -:_") for key, own in pictures.items()}
        questions = dict.fromkeys(pictures, "") if len(set(pictures.values())) == len(pictures) else questions
    if wanted := squeezed(reading.columns.grade or ""):
        chosen = [key for key, text in questions.items() if squeezed(text) == wanted]
        chosen = chosen or [key for key in questions if wanted in squeezed(texts[key])]
    else:
        uses = Counter(questions.values())  # a long heading that stands once is an item's own text
        side = {text for text in uses if remark_words(text) and (uses[text] > 1 or len(text.split()) < 3)}
        chosen = [key for key, text in questions.items() if text not in side] or list(questions)
        if not by_picture and reading.layout != "transposed":
            chosen = _one_series(table, {key: questions[key] for key in chosen}, reading)
    if not chosen:
        raise InputError(f"{table.sources[0]}: no column asks about an item; the header has {table.header_text()}.")
    if by_picture:
        asked = {key: questions[key] or "grade" for key in chosen}
        several = {"question": asked} if len(set(asked.values())) > 1 else {}
        return {"image_id": {key: pictures[key] for key in chosen}, **several}
    rows = {key: re.sub(r"^.*\[(.+)\]$", r"\1", table.name(key)) for key in chosen}  # a grid has "Question [row]"
    return {"image_id": rows if len(set(rows.values())) == len(rows) else {key: table.name(key) for key in chosen}}


def _one_series(table: TextTable, questions: dict[str, str], reading: Reading) -> list[str]:
    """The columns on one scale, and those that are numbered as they are."""
    grid = Grid.of(table, list(questions), reading)
    grid = grid.only(grid.sharing_a_scale())
    uses = Counter(questions[key] for key in grid.answered())
    series = [text for text, count in uses.most_common() if count > 1]
    if uses.total() < 2:
        doubt = "no two of them share a scale"
    elif (series and len(uses) > 1) or len(grid.scales()) > 1:
        doubt = "they ask different things"
    elif grid.agree_clearly():
        doubt = "they agree as graders do"
    else:
        return [key for key, text in questions.items() if text in uses]
    raise Unclear(
        f"{table.sources[0]}: this {'Qualtrics export' if _is_qualtrics(table) else 'table'} has a row a grader, and "
        f"{listed(list(map(table.heading, questions)))} would be its items, but {doubt}. Give some words of the "
        "question with --column grade=WORDS, or confirm the layout.",
        [*series_options(table), *({"layout": name} for name in ("transposed", "wide") if uses.total() > 1)],
    )


def series_options(table: TextTable) -> list[Option]:
    """A reading for each question that is asked again and again."""
    uses = Counter(stem(table.heading(key)) for key in table.keys)
    series = [text for text, count in uses.most_common(3) if count > 1 and not remark_words(text)]
    return [{"layout": "transposed", "columns": {"grade": text}} for text in series]
