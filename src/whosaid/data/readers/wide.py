"""Tables with a row an item and a column a grader."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from whosaid.config.reading import Reading
from whosaid.core.classes import class_key
from whosaid.core.errors import Option, Unclear
from whosaid.data.readers.answers import no_grade_keys
from whosaid.data.readers.candidates import role_options
from whosaid.data.readers.columns import (
    COUNTS,
    GRADE_WORDS,
    find_column,
    listed,
    numbered_grader,
    side_columns,
    squeezed,
    stem,
    usual_columns,
    with_roles,
    words_of,
)
from whosaid.data.readers.grid import Grid, stacked
from whosaid.data.readers.header import is_range, shape
from whosaid.data.readers.rows import summary_rows
from whosaid.data.readers.sql import quoted, repeating
from whosaid.data.readers.table import TEXT, Layout, TextTable, column_key

_ITEM = re.compile(r"(?i)(q|qid|question|item|image|img|picture|photo|case|slide|scan|sample|task|stimulus)[\W_]*\d")
_EYES = {"od", "os", "left", "right"}  # two questions, although they agree
Doubt = tuple[str, list[Option]]


def _id_column(table: TextTable, reading: Reading) -> str | None:
    if key := find_column(table, "image_id", reading.columns):
        return key
    first = table.keys[0]
    if first in (*COUNTS, *map(column_key, reading.columns.graders)) or numbered_grader(first):
        return None
    if table.kinds(first) < (0.9 if table.headings else 1) * len(table):
        return None
    if len(table) > 10 or table.headings or (len(table) > 5 and is_range(table.texts(first))):
        return first
    return None if first in Grid.of(table, table.keys, reading).sharing_a_scale().keys else first


def read_wide(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout | None:
    """None where no two columns share a scale, and the user has not said that the table is wide."""
    id_key = _id_column(table, reading)
    headed = (key for key in table.keys if not table.headings or table.headings.get(key))
    others = [key for key in headed if key not in (id_key, "question")]
    graders = [key for key in map(column_key, reading.columns.graders) if table.has(key)]
    candidates = graders or _without_side_columns(table, others)
    summary = summary_rows(table, id_key, candidates, reading)
    if not graders:
        body = table.where(~summary)
        grid = Grid.of(body, candidates, reading)
        grid = grid.without(grid.sums())
        shared = {*grid.sharing_a_scale().keys, *(key for key in grid.keys if numbered_grader(key) == squeezed(key))}
        series = {stem(table.heading(key)) for key in shared if table.headings}
        graders = [key for key in grid.keys if key in shared or stem(table.heading(key)) in series]
        if reading.layout == "wide":
            graders = grid.keys
        elif len(grid.only(graders).answered()) < 2 or any(table.matching(key, r"^\[?\s*\{") for key in graders[:9]):
            return None
        elif doubts := list(_doubts(body, id_key, grid.only(graders), grid.without(graders), classes)):
            raise Unclear(
                f"{table.sources[0]}: {listed(list(map(table.heading, graders)))} would be read as the graders of a "
                f"wide table, but {doubts[0][0]}. If they are graders, give --layout wide, or name each with "
                "--column graders=NAME.",
                [option for _, options in doubts for option in options],
            )
    names = {key: table.name(key) if table.headings else str(number) for number, key in enumerate(graders, 1)}
    layout = Layout("wide", table)
    layout.took["image_id"] = table.heading(id_key) if id_key else "the row's number"
    layout.took["graders"] = listed(list(names.values()))
    if unused := [table.heading(key) for key in others if key not in names]:
        layout.took["no graders"] = listed(unused)
    if not id_key:
        layout.warnings.append(f"{table.sources[0]}: there are no ids, so the filled rows are numbered from 1.")
    ids = table.cells[id_key] if id_key else pa.array(np.arange(1, len(table) + 1))
    layout.table = table.with_columns({"image_id": ids}, drop=[id_key or ""])
    return melted(layout, {"grader_id": names}, summary, reading, classes)


def _without_side_columns(table: TextTable, keys: list[str]) -> list[str]:
    """Such as `gold`, `ana confidence`, and `G1 rim` beside `Label G1`."""
    side = side_columns({key: table.heading(key) for key in keys})
    words = {key: words_of(table.heading(key)) for key in keys if key not in side}
    people = {own - GRADE_WORDS for own in words.values() if own & GRADE_WORDS}
    further = {key for key, own in words.items() if any(own - {word} in people for word in own - GRADE_WORDS)}
    return [key for key, own in words.items() if key not in further or len(own) == 1 or own & GRADE_WORDS]


def _doubts(table: TextTable, id_key: str | None, grid: Grid, rest: Grid, classes: Sequence[str]) -> Iterator[Doubt]:
    """Each reason why the columns of `grid` may be no graders, with the readings that would meet it."""

    def naming(*groups: Sequence[str]) -> list[Option]:
        return [{"columns": {"graders": list(map(table.name, keys))}} for keys in groups if len(keys) > 1]

    def without(keys: Sequence[str], why: str) -> Doubt:
        return f"{listed(list(map(table.heading, keys)))} {why}", naming(grid.without(keys).keys, keys, grid.keys)

    headings = {key: table.heading(key) for key in grid.keys}
    people = {key for key in grid.keys if numbered_grader(headings[key])}
    agree = grid.agree_clearly()
    for pattern in ("(.*)_(.*)", "(.*?)_(.*)"):
        parts = [found.groups() for key in grid.keys if (found := re.fullmatch(pattern, key))]
        first, last = ({part[side] for part in parts} for side in (0, 1))
        if 1 < len(first) < len(first) * len(last) == len(grid.keys) and (not agree or _EYES & (first | last)):
            questions = [_unpivoted(id_key, grid.keys, pattern, side) for side in (1, 2)]
            yield "their headings cross, as several questions a grader do", [*questions, *naming(grid.keys)]
    by_class = set(map(class_key, headings.values())) <= set(map(class_key, classes)) and not (people or agree)
    if by_class or grid.looks_like_counts(only_if_sure=len(people) == len(headings)):
        yield "they look like vote counts or shares, a column a class, which do not say who gave each vote", []
        return
    yield from _counted_patterns(table, id_key, grid)
    if not (id_key or table.headings) and len(table.keys) < 6 and Grid.of(table, table.keys, Reading()).has_a_key():
        yield (
            "there is no header, and the rows look like item, grader and grade",
            role_options(table, {}) + naming(grid.keys),
        )
    if not id_key and rest.answered():
        ids = [{"columns": {"image_id": table.name(key)}} for key in rest.keys if 2 * table.kinds(key) > len(table)]
        yield "no column is known to name the items", [*ids, *naming(grid.keys)]
    if (
        all(map(_ITEM.match, headings.values()))
        or 2 * sum(map(bool, map(_ITEM.match, headings.values()))) >= max(4, len(headings))
        or (not people and grid.looks_transposed())
    ):
        yield "they look like questions or items, with a row a grader", [{"layout": "transposed"}, *naming(grid.keys)]
    if twins := [key for key in grid.keys if table.name(key) != headings[key]]:
        yield without(twins, "have one heading")
    if (len(set(map(stem, headings.values()))) > 1 or not table.headings) and len(scales := grid.scales()) > 1:
        yield f"{listed([headings[key] for key in scales[1]])} have another scale", naming(*scales[:4], grid.keys)
    kin = _headed_alike(headings) | people if table.headings else set(grid.keys)
    if len(graded := [key for key in grid.keys if words_of(headings[key]) & GRADE_WORDS]) == 1 and not agree:
        yield without(graded, "alone is headed as a grade, so these may be different measures")
    if outsiders := grid.outsiders():
        if not kin.issuperset(outsiders) and len(outsiders) < len(grid.keys):
            yield without(outsiders, "agree with the others only by chance")
        elif not kin.issuperset(outsiders):
            yield "they agree only by chance, as different measures do", naming(grid.keys)
    strangers = [key for key in grid.keys if key not in kin]
    if strangers and len(people) >= max(3, 2 * len(strangers)):
        yield without(strangers, "is not headed as a grader, as the others are")
    if derived := [key for key in grid.derived() if key in strangers]:
        yield without(derived, "always has its row's commonest, highest or lowest grade, as a consensus does")
    if recoded := grid.akin_in(rest):
        why = f"{listed(list(map(table.heading, recoded)))} may be a grader too, with other answers"
        yield why, naming(grid.keys, [*grid.keys, *recoded])


def _headed_alike(headings: dict[str, str]) -> set[str]:
    """Such as w1 and w2, A and B, addresses, or `label ana` and `label ben`."""
    marks = {
        key: {
            "@" if "@" in text else "A" if len(text) == 1 and text.isalpha() else shape(text),
            *(words_of(text) & GRADE_WORDS),
        }
        for key, text in headings.items()
    }
    users = Counter(mark for own in marks.values() for mark in own)
    return {key for key, own in marks.items() if 2 * max(map(users.__getitem__, own)) > max(2, len(marks) - 1)}


def _counted_patterns(table: TextTable, id_key: str | None, grid: Grid) -> Iterator[Doubt]:
    """A row for each pattern of answers, with how many items have it."""
    for key in table.keys[:2] + table.keys[-2:] if len(grid.keys) < 20 else ():
        graders = grid.without([key])
        if table.matching(key, r"\D|^$") or table.kinds(*graders.keys) < len(table) or table.kinds(key) < 2:
            continue
        is_complete = 2 * len(table) > graders.size() ** len(graders.keys) > 3 and not is_range(table.texts(key))
        if key in COUNTS or (
            is_complete
            and key not in grid.keys
            and not (side_columns({key: key}) or key in usual_columns(table, "image_id"))
        ):
            query = repeating(f"row_number() over () as image_id, {', '.join(map(quoted, graders.keys))}", key)
            options: list[Option] = [{"query": query, "layout": "wide"}, {"layout": "wide"}]
            yield f"{table.heading(key)} may count the items that have each row's answers", options


def _unpivoted(id_key: str | None, keys: Sequence[str], pattern: str, grader: int) -> Option:
    roles = (
        f"regexp_extract(h, '{pattern}', {n}) as {role}"
        for role, n in (("grader_id", grader), ("question", 3 - grader))
    )
    source = f"file unpivot (v for h in ({', '.join(map(quoted, keys))}))"
    return {"query": f"select {quoted(id_key or 'id')} as image_id, {', '.join(roles)}, v as grade from {source}"}


def melted(
    layout: Layout, roles: dict[str, dict[str, str]], summary: np.ndarray, reading: Reading, classes: Sequence[str]
) -> Layout:
    """A row for each filled cell of some columns. `roles` has, by role and column, what the cell's heading says."""
    table, keys = layout.table, list(next(iter(roles.values())))
    texts, codes = stacked(table, keys)
    counts = dict(zip(texts, np.bincount(codes[:, ~summary].ravel(), minlength=len(texts)).tolist(), strict=True))
    no_grade = _marks_for_no_grade(layout, {text: n for text, n in counts.items() if n}, reading, classes)
    filled = np.array([text not in no_grade for text in texts])[codes.T] & ~summary[:, None]
    # A row without a grade stays as one empty row, so that it is counted.
    row, column = np.nonzero(np.column_stack([filled, ~filled.any(axis=1)]))
    answer = np.where(column < len(keys), codes[np.minimum(column, len(keys) - 1), row], len(texts))
    columns = {role: pa.array([*names.values(), ""], TEXT).take(column) for role, names in roles.items()}
    columns["grade"] = pa.array([*texts, ""], TEXT).take(answer)
    long = table.with_columns({}, drop=keys).take(row).with_columns(columns)
    layout.left_out["summary_row"] = summary[row]
    return replace(layout, table=with_roles(long, {key: key for key in ("image_id", "grader_id", "grade")}))


def _marks_for_no_grade(layout: Layout, counts: dict[str, int], reading: Reading, classes: Sequence[str]) -> set[str]:
    """A matrix that has no empty cell may have a mark for one."""
    source, keys = layout.table.sources[0], {text: class_key(text) for text in counts}
    marks = no_grade_keys(set(keys.values()), reading, classes) | {"{}"}
    shares: Counter[str] = Counter()
    cells = sum(counts.values())
    for text, count in counts.items():
        shares[keys[text]] += count
    used = set(shares) - marks
    unknown = used.difference(map(class_key, [*classes, *reading.class_aliases, *reading.ungradable]))
    is_full, doubtful = used == set(shares), ""
    odd = [key for key in used if not re.fullmatch(r"-?(?!99)\d[\d.,]*", key)]  # a letter, a dot or 99 among numbers
    if is_full and not classes and len(odd) == 1 < len(used) - 1 < 12:
        is_likely = "-1" in used or shares[odd[0]] > 0.3 * cells or not odd[0].isalpha()
        doubtful = odd[0] if is_likely and odd[0] in unknown else ""
    if (
        not doubtful
        and "-1" in unknown
        and (classes or not (used <= {"-1", "1"} or any(key[0] == "-" for key in used - {"-1"})))
    ):
        if classes or (is_full and (not layout.table.headings or shares["-1"] > cells / 2)):
            marks.add("-1")
            layout.warnings.append(f"{source}: -1 is read as no grade. If it is a class, list the classes.")
        elif is_full or used - {"-1", "0", "1"}:
            doubtful = "-1"
    if doubtful:
        answers = sorted(used, key=lambda key: (key[0] == "-", key))
        raise Unclear(
            f"{source}: {doubtful!r} may be a class, or mean no grade. List it under missing or under classes.",
            [{"missing": [doubtful]}, {"classes": answers}],
        )
    return {text for text, key in keys.items() if key in marks}
