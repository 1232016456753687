"""Tables with a row an item and a column a grader."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from whosaid.config.reading import Reading
from whosaid.core.classes import class_key
from whosaid.core.errors import Option, Unclear
from whosaid.data.readers import columns
from whosaid.data.readers.answers import no_grade_keys
from whosaid.data.readers.candidates import role_options, unpivoted
from whosaid.data.readers.columns import COUNTS, GRADE_COLUMNS, GRADE_WORDS, listed, numbered_grader, stem, words_of
from whosaid.data.readers.grid import Grid
from whosaid.data.readers.header import is_range, shape
from whosaid.data.readers.rows import summary_rows
from whosaid.data.readers.sql import quoted, repeating
from whosaid.data.readers.table import LEFT_OUT, OBJECTS, Layout, TextTable, column_key, melted, stacked

_ITEM = re.compile(r"(?i)(q|qid|question|item|image|img|picture|photo|case|slide|scan|sample|task|stimulus)[\W_]*\d")
_EYES = {"od", "os", "left", "right"}  # two questions, although they agree
Doubt = tuple[str, list[Option]]


def read_wide(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout | None:
    """None where no two columns share a scale, and the user has not said that the table is wide."""
    id_key = _id_column(table, reading)
    others = [key for key in table.keys if key not in (id_key, "question") and table.headings.get(key, key)]
    graders = [key for key in map(column_key, reading.columns.graders) if table.has(key)]
    candidates = graders or _without_side_columns(table, others)
    summary = summary_rows(table, id_key, candidates, reading)
    if not graders:
        grid = Grid.of(body := table.where(~summary), candidates, reading)
        grid = grid.without(grid.sums())
        shared = {*grid.sharing_a_scale(), *(key for key in grid.keys if numbered_grader(key) == columns.squeezed(key))}
        series = {stem(table.heading(key)) for key in shared if table.headings}
        graders = [key for key in grid.keys if key in shared or stem(table.heading(key)) in series]
        if reading.layout == "wide":
            graders = grid.keys
        elif len(grid.only(graders).answered()) < 2 or any(table.matching(key, OBJECTS) for key in graders[:9]):
            return None
        elif doubts := list(_doubts(body, id_key, grid.only(graders), grid.without(graders), classes)):
            raise Unclear(
                f"{table.sources[0]}: {listed(list(map(table.heading, graders)))} would be read as the graders of a "
                f"wide table, but {doubts[0][0]}. If they are graders, give --layout wide, or name each with "
                "--column graders=NAME.",
                [option for _, options in doubts for option in options],
            )
    names = {key: table.name(key) if table.headings else str(number) for number, key in enumerate(graders, 1)}
    took = {"image_id": table.heading(id_key) if id_key else "the row's number", "graders": listed([*names.values()])}
    if unused := [table.heading(key) for key in others if key not in names]:
        took["no graders"] = listed(unused)
    if not id_key:
        table = table.warned(f"{table.sources[0]}: there are no ids, so the filled rows are numbered from 1.")
    ids = table.cells[id_key] if id_key else pa.array(np.arange(1, len(table) + 1))
    table = table.with_columns({"image_id": ids}, drop=[id_key or ""]).marked("summary_row", summary)
    return Layout("wide", matrix_rows(table, {"grader_id": names}, reading, classes), took)


def _id_column(table: TextTable, reading: Reading) -> str | None:
    if key := columns.find_column(table, "image_id", reading.columns):
        return key
    first = table.keys[0]
    is_other = first in (*COUNTS, *map(column_key, reading.columns.graders)) or numbered_grader(first)
    if is_other or table.kinds(first) < (0.9 if table.headings else 1) * len(table):
        return None
    is_sure = len(table) > 10 or table.headings or (len(table) > 5 and is_range(table.texts(first)))
    return first if is_sure or first not in Grid.of(table, table.keys, reading).sharing_a_scale() else None


def _without_side_columns(table: TextTable, keys: list[str]) -> list[str]:
    """Such as `gold`, `ana confidence`, and `G1 rim` beside `Label G1`."""
    side = columns.side_columns(table, keys)
    words = {key: words_of(table.heading(key)) for key in keys if key not in side}
    people = {own - GRADE_WORDS for own in words.values() if own & GRADE_WORDS}
    further = {key for key, own in words.items() if any(own - {word} in people for word in own - GRADE_WORDS)}
    return [key for key, own in words.items() if key not in further or len(own) == 1 or own & GRADE_WORDS]


def _doubts(table: TextTable, id_key: str | None, grid: Grid, rest: Grid, classes: Sequence[str]) -> Iterator[Doubt]:
    """Each reason why the columns of `grid` may be no graders, with the readings that would meet it."""

    def naming(*groups: Sequence[str]) -> list[Option]:
        return [{"columns": {"graders": list(map(table.name, keys))}} for keys in (*groups, grid.keys) if len(keys) > 1]

    headings, agree = {key: table.heading(key) for key in grid.keys}, grid.agree_clearly()
    people = {key for key in grid.keys if numbered_grader(headings[key])}
    for pattern in ("(.*)[_.:/](.*)", "(.*?)[_.:/](.*)"):
        parts = [found.groups() for key in grid.keys if (found := re.fullmatch(pattern, key))]
        first, last = ({part[side] for part in parts} for side in (0, 1))
        if 1 < len(first) < len(first) * len(last) == len(grid.keys) and (not agree or _EYES & (first | last)):
            options = [*unpivoted(id_key or "id", grid.keys, pattern), *naming()]
            yield "their headings cross, as several questions a grader do", options
    by_class = set(map(class_key, headings.values())) <= set(map(class_key, classes)) and not (people or agree)
    if by_class or grid.looks_like_counts(only_if_sure=len(people) == len(headings)):
        yield "they look like vote counts or shares, a column a class, which do not say who gave each vote", []
        return
    yield from _counted_patterns(table, id_key, grid)
    if not (id_key or table.headings) and len(table.keys) < 6 and Grid.of(table, table.keys, Reading()).has_a_key():
        yield "there is no header, and the rows look like item, grader and grade", role_options(table, {}) + naming()
    if not id_key and rest.answered():
        ids = [{"columns": {"image_id": table.name(key)}} for key in rest.keys if 2 * table.kinds(key) > len(table)]
        yield "no column is known to name the items", [*ids, *naming()]
    items = sum(bool(_ITEM.match(text)) for text in headings.values())
    if items >= min(len(headings), max(2, len(headings) / 2)) or (not people and grid.looks_transposed()):
        yield "they look like questions or items, with a row a grader", [{"layout": "transposed"}, *naming()]
    if (len(set(map(stem, headings.values()))) > 1 or not table.headings) and len(scales := grid.scales()) > 1:
        yield f"{listed([headings[key] for key in scales[1]])} have another scale", naming(*scales[:4])
    kin = _headed_alike(headings) | people if table.headings else set(grid.keys)
    strangers, outsiders = [key for key in grid.keys if key not in kin], grid.outsiders()
    graded = [key for key in grid.keys if words_of(headings[key]) & GRADE_WORDS]
    for why, keys in {
        "have one heading": [key for key in grid.keys if table.name(key) != headings[key]],
        "alone is headed as a grade, so these may be different measures": graded * (len(graded) == 1 and not agree),
        "agree with the others only by chance": outsiders * (not kin.issuperset(outsiders)),
        "is not headed as a grader, as the others are": strangers * (len(people) >= max(3, 2 * len(strangers))),
        "always has its row's commonest, highest or lowest grade, as a consensus does": [
            key for key in grid.derived(["max", "min", "mode"]) if key not in kin
        ],
    }.items():
        if keys:
            yield f"{listed([headings[key] for key in keys])} {why}", naming(grid.without(keys).keys, keys)
    if recoded := [key for key in rest.answered()[:100] if grid.may_include(rest.only([key]))]:
        why = f"{listed(list(map(table.heading, recoded)))} may be a grader too, with other answers"
        yield why, naming([*grid.keys, *recoded])[::-1]


def _headed_alike(headings: dict[str, str]) -> set[str]:
    """Such as w1 and w2, A and B, addresses, or `label ana` and `label ben`."""
    forms = {key: "@" if "@" in text else re.sub(r"^[^\W\d]$", "A", shape(text)) for key, text in headings.items()}
    marks = {key: {forms[key], *(words_of(text) & GRADE_WORDS)} for key, text in headings.items()}
    users = Counter(mark for own in marks.values() for mark in own)
    return {key for key, own in marks.items() if 2 * max(map(users.__getitem__, own)) > max(2, len(marks) - 1)}


def _counted_patterns(table: TextTable, id_key: str | None, grid: Grid) -> Iterator[Doubt]:
    """A row for each pattern of answers, with how many items have it."""
    for key in table.keys[:2] + table.keys[-2:] if len(grid.keys) < 20 else ():
        graders = grid.without([key])
        if table.matching(key, r"\D|^$") or table.kinds(*graders.keys) < len(table) or table.kinds(key) < 2:
            continue
        scale = graders.size()
        are_patterns = 2 * len(table) > scale ** len(graders.keys) > 3 or (not id_key and len(table) > 2 * scale)
        has_a_role = key in (*columns.side_columns(table, [key]), *columns.usual_columns(table, "image_id"))
        is_on_scale = key in grid.keys and grid.size() <= scale + 1
        if key in COUNTS or (are_patterns and not (has_a_role or is_on_scale or is_range(table.texts(key)))):
            query = repeating(f"row_number() over () as image_id, {', '.join(map(quoted, graders.keys))}", key)
            options: list[Option] = [{"query": query, "layout": "wide"}, {"layout": "wide"}]
            yield f"{table.heading(key)} may count the items that have each row's answers", options


def matrix_rows(
    table: TextTable, roles: dict[str, dict[str, str]], reading: Reading, classes: Sequence[str]
) -> TextTable:
    """As `melted`. A matrix that has no empty cell may have a mark for one."""
    texts, codes = stacked(table.where(~table.filled(LEFT_OUT)), list(next(iter(roles.values()))))
    keys = list(map(class_key, texts))
    cells = Counter(np.array(keys, object)[codes.ravel()])
    marks = no_grade_keys(set(keys), reading, classes) | {"{}"}
    used = set(cells) - marks
    unknown = used.difference(map(class_key, [*classes, *reading.class_aliases, *reading.ungradable]))
    odd = [key for key in used if not re.fullmatch(r"-?\d[\d.,]*", key)]  # a letter or a sign among numbers
    is_full, doubtful = used == set(cells), ""
    is_signed = used <= {"-1", "1"} or any(key[0] == "-" for key in used - {"-1"})
    if is_full and not classes and len(odd) == 1 < len(used) - 1 < 12 and odd[0] in unknown:
        doubtful = odd[0] * bool("-1" in used or cells[odd[0]] > 0.3 * codes.size or not odd[0].isalpha())
    if not doubtful and "-1" in unknown and (classes or not is_signed):
        if classes or (is_full and (not table.headings or cells["-1"] > codes.size / 2)):
            marks.add("-1")
            table = table.warned(f"{table.sources[0]}: -1 is read as no grade. If it is a class, list the classes.")
        elif is_full or used - {"-1", "0", "1"}:
            doubtful = "-1"
    if doubtful:
        raise Unclear(
            f"{table.sources[0]}: {doubtful!r} may be a class, or mean no grade. List it under missing or classes.",
            [{"missing": [doubtful]}, {"classes": sorted(used, key=lambda key: (key[0] == "-", key))}],
        )
    long = melted(table, roles, {text for text, key in zip(texts, keys, strict=True) if key in marks})
    return columns.with_roles(long, {role: role for role in GRADE_COLUMNS})
