"""Rows that are no grade of their own: totals, findings, and annotations that were exported twice."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from whosaid.config.reading import Reading
from whosaid.core.classes import class_key, number_in
from whosaid.core.errors import Option, Unclear
from whosaid.data.readers.candidates import agreement
from whosaid.data.readers.columns import COUNTS, OCCASION, is_picture, listed, remark_words
from whosaid.data.readers.header import shape
from whosaid.data.readers.sql import quoted, repeating
from whosaid.data.readers.table import LEFT_OUT, Layout, TextTable, column_key, stacked

FILE_NAME = "#file"  # names no column, but the file or sheet of each row
_TIME_OF_DAY = r"\d:\d\d:\d\d|^\d{10}"
_DATE = r"\d\d[-/.]\w+[-/.]\d\d|\d/\d+/\d\d"
_SUMMARY = (
    r"(?i)^([^\d.]*[ %#]|sub)?(totals?|sum|average|avg|mean|median|mode|count|n|overall|sd|std|min|max|agreement)"
    r"([ :(=][^.]*)?$"
)
_PLACE = re.compile(r"(.*_)?([xy]_?(min|max|cent(er|re)|[012]|tl|br)?|b?box(es)?|polygon|points|mask|rle|geometry)")
_LAST_ROWS = 30


def summary_rows(table: TextTable, id_key: str | None, keys: Sequence[str], reading: Reading) -> np.ndarray:
    """A mask of the rows called Total or the like, and of a count of each class. Other odd rows are refused."""
    if not (id_key and keys):
        return np.zeros(len(table), bool)
    named = table.among(id_key, table.matching(id_key, _SUMMARY))
    ids, (texts, codes) = table.cells[id_key], stacked(table, keys)
    usual = Counter(map(shape, table.where(~named).cells[id_key][1:200].to_pylist()))
    shapes = {own for own, count in usual.items() if count > usual.total() / 2 and ("9" in own or own == "picture")}
    odd = np.zeros(len(table), bool)
    for rows in (range(len(table))[:1], range(len(table))[: -_LAST_ROWS - 1 : -1]):
        for row in rows:
            if not named[row] and (shape(ids[row].as_py()) in shapes if shapes else 3 < row < len(table) - 3):
                break
            odd[row] = True
    numbers, filled = np.array(list(map(number_in, texts))), np.array(list(map(bool, texts)))
    # A wide table may have subtotals between its rows.
    between = table.among(id_key, table.matching(id_key, r"^[^\d.]*$") if shapes and len(keys) > 1 else [])
    body = codes[:, ~(odd | named | between)]
    unseen = filled & ~np.isin(range(len(texts)), body) & (3 * len(np.unique(body)) <= body.size)
    unseen &= np.isfinite(numbers) | bool(shapes and len(keys) > 1)  # one new word is a rare answer
    item = table.row_codes([id_key])  # in a long table, its rows count together
    off_scale = (np.bincount(item, (2 * unseen - filled)[codes].sum(axis=0)) > 0)[item]
    found = named & (off_scale | bool(shapes))  # where the ids are words, `mean` may be an item
    tally = odd & ~found & (np.arange(len(table)) > 0)
    if shapes and tally.sum() > 1 and all(map(_counts_classes, numbers[codes[:, tally]], body, filled[body])):
        found |= tally
    odd |= between & off_scale
    names = {row: ids[row].as_py() for row in np.flatnonzero(odd & ~found & filled[codes].any(axis=0))}
    wordy = {row for row, name in names.items() if shapes and not re.search(r"\d", name) and not is_picture(name)}
    off_scale &= bool(shapes) or len(keys) > 1
    doubtful = [row for row in names if named[row] or off_scale[row] or (row in wordy and len(keys) > 1)]
    if doubtful and len(table) > 2 * odd.sum() and not reading.query:
        shown = list(dict.fromkeys(names[row] for row in doubtful))
        others = f"{quoted(id_key)} not in ({', '.join(quoted(name, chr(39)) for name in shown)})"
        raise Unclear(
            f"{table.place(doubtful[0])}: {listed(list(map(repr, shown)))} is unlike the other rows, and may sum them "
            "up or explain them. Remove it, or select the rows with --query.",
            [{"query": f"select * from file where {others}"}, {"query": "select * from file"}],
        )
    return table.among(id_key, table.where(found).distinct(id_key)) & named | found


def _counts_classes(stated: np.ndarray, answers: np.ndarray, filled: np.ndarray) -> bool:
    return sorted(stated[stated > 0]) == sorted(Counter(answers[filled].tolist()).values())


def without_totals(table: TextTable, id_key: str) -> TextTable:
    """For a table of features. Where the other ids are words, `mean` may be an item."""
    named = table.among(id_key, table.matching(id_key, _SUMMARY))
    if not named.any() or table.where(~named).matching(id_key, r"^\D+$"):
        return table
    return table.where(~named).warned(f"rows that sum up the others are no items:{table.places(named)}")


def _pair_of(table: TextTable) -> list[str]:
    """The columns in which a regrade equals the first grade."""
    return ["image_id", "grader_id", *filter(table.has, ["question"])]


def _is_repeated(codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes)[codes] > 1


def with_findings_marked(layout: Layout, is_plain: bool) -> TextTable:
    """One grader's marks in several places of an item are one answer.

    In a plain table, other repeats are regrades unless a column tells them apart, or they never agree.
    """
    table = layout.table
    pairs = table.row_codes([*_pair_of(table), *filter(OCCASION.fullmatch, table.keys)])
    rows = np.flatnonzero(table.filled("grade") & ~table.filled(LEFT_OUT))
    if not len(rows := rows[_is_repeated(pairs[rows])]):
        return table
    repeats, group = table.take(rows), np.unique(pairs[rows], return_inverse=True)[1]
    classes, drawn = _kinds(repeats, group, "grade"), _kinds(repeats, group, *filter(_PLACE.fullmatch, table.keys)) > 1
    if is_plain and not drawn.any():
        columns = [quoted(column_key(layout.took.get(role, role))) for role in ("grade", *_pair_of(table))]
        _require_regrades(repeats, group, *columns)
    several, same = np.zeros((2, len(table)), bool)
    several[rows], same[rows] = (drawn & (classes > 1))[group], (drawn & (classes == 1))[group]
    same[rows[np.unique(group, return_index=True)[1]]] = False
    return table.marked("several_findings", several).marked("same_finding", same)


def _kinds(table: TextTable, group: np.ndarray, *keys: str) -> np.ndarray:
    """For each group of rows, how many different values it has."""
    return np.bincount(np.unique(group * len(table) + table.row_codes(keys)) // len(table))


def _require_regrades(repeats: TextTable, group: np.ndarray, grade: str, item: str, *others: str) -> None:
    """The texts are the file's columns in SQL. The `others` name the grader and the question."""
    size, kinds = np.bincount(group), {key: _kinds(repeats, group, key) for key in ("grade", *repeats.keys[:100])}
    telling = [key for key in kinds if key in COUNTS or 2 * (kinds[key] > 1).sum() > len(size)]
    options: dict[str, list[Option]] = {}
    for key in telling:
        if key in ("grade", "annotation_id") or key[:2] == "p_" or repeats.matching(key, _TIME_OF_DAY):
            continue
        values = repeats.kinds(key)
        # A remark differs by chance. A question, whatever its heading, differs more often than chance allows.
        is_planned = (kinds[key] == size).all() and len(size) >= 4 * values and not repeats.matching(key, _DATE)
        if remark_words(key) and not is_planned:
            continue
        is_few = values <= min(max(12, 3 * int(size.max())), len(repeats) / 2)
        if key in COUNTS:
            options[key] = [{"query": repeating("*", key), "columns": {"round": "repeat"}}]
        if is_few or 4 * repeats.kinds("image_id", key) <= 3 * len(repeats):  # then graders share its values
            roles = ["grader_id"] * (repeats.kinds("grader_id") == 1 and key not in COUNTS) + ["question"] * is_few
            roles += ["image_id"] * (values > repeats.kinds("image_id")) + ["round"]
            parts = f"select * replace (concat_ws('/', {item}, {quoted(key)}) as {item}) from file"  # such as each eye
            options.setdefault(key, []).extend({"columns": {role: repeats.name(key)}} for role in roles)
            options[key].append({"query": parts})
    is_dated = "timestamp" in telling or "annotation_id" in telling
    if options or (len(size) >= 4 and (kinds["grade"] == size).all() and not is_dated):
        columns = listed([*map(repeats.heading, options)])
        cause = f"{columns} tells these rows apart" if options else "these grades never agree"
        as_tags = f"select {', '.join([item, *others])}, string_agg({grade}, '|') as {grade} from file group by all"
        as_rounds = "select *, row_number() over () as round from file"
        raise Unclear(
            f"{repeats.place(0)}: a grader has several rows for one item, and {cause}. They may be questions, tags or "
            "regrades. Name the column with --column question=NAME or --column round=NAME, or put tags in one cell.",
            [*chain(*options.values())] or [{"query": as_tags, "answer_type": "tags"}, {"query": as_rounds}],
        )


def require_regrades_across_files(table: TextTable) -> None:
    """Graders agree with themselves no less than with each other, unless the files ask different things."""
    if len(table.sources) == 1 or any(map(OCCASION.fullmatch, table.keys)):
        return
    table = table.where(table.filled("grade"))
    repeats = table.where(_is_repeated(table.row_codes(pair := _pair_of(table))))
    repeats = repeats.translated("grade", {text: class_key(text) for text in repeats.distinct("grade")})
    repeats = repeats.with_columns({FILE_NAME: repeats.source_of_row.astype(str).tolist()})
    own, others = (agreement(repeats, "image_id", "grade", key, *pair[2:]) for key in ("grader_id", FILE_NAME))
    if len(repeats) and own < others - 0.1 - 2 / np.sqrt(repeats.kinds(*pair)):
        raise Unclear(
            f"{listed([table.sources[n] for n in np.unique(repeats.source_of_row)])} have the same graders and items, "
            "but the graders agree with themselves less than with each other. Give different items different ids, or "
            f"say what the files are with --column 'question={FILE_NAME}' or --column 'round={FILE_NAME}'.",
            [{"columns": {role: FILE_NAME}} for role in ("question", "round")],
        )


def _timed(table: TextTable) -> np.ndarray:
    if not table.has("timestamp"):
        return np.zeros(len(table), bool)
    return table.among("timestamp", table.matching("timestamp", _TIME_OF_DAY))


def exported_twice(table: TextTable) -> np.ndarray:
    """The rows to drop."""
    drop = np.zeros(len(table), bool)
    if not (table.has("annotation_id") or table.has("timestamp") or len(table.sources) > 1):
        return drop
    suspects = np.flatnonzero(_is_repeated(table.row_codes(_pair_of(table))))
    table = table.take(suspects)
    numbered = table.filled("annotation_id")
    timed = _timed(table) & ~numbered
    for rows, identity in ((numbered, ["annotation_id"]), (timed, ["timestamp", "grade"])):
        if rows.any():
            drop[suspects[rows]] = _superseded(table.where(rows), [*_pair_of(table), *identity])
    unmarked = ~numbered & ~timed
    drop[suspects[unmarked]] = _in_an_earlier_file(table.where(unmarked))
    return drop


def _superseded(table: TextTable, identity: list[str]) -> np.ndarray:
    """An annotation may have been edited between two exports, so its latest state stands."""
    codes = table.row_codes(identity)
    edited = np.unique(table.texts("updated_at"), return_inverse=True)[1]
    order = np.lexsort((edited, codes))
    drop = np.zeros(len(table), bool)
    drop[order[:-1]] = np.diff(codes[order]) == 0
    return drop


def _in_an_earlier_file(table: TextTable) -> np.ndarray:
    """With no id and no time, a file repeats earlier ones if it says just the same wherever they overlap."""
    drop = np.zeros(len(table), bool)
    pairs, contents = table.row_codes(_pair_of(table)), table.row_codes(table.keys)
    kept_pairs, kept_contents = np.zeros((2, len(table)), int)
    order = np.argsort(table.source_of_row, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(table.source_of_row[order])) + 1):
        shared = own[kept_pairs[pairs[own]] > 0]
        said, times = np.unique(contents[shared], return_counts=True)
        if (kept_contents[said] == times).all() and kept_pairs[np.unique(pairs[shared])].sum() == len(shared):
            drop[shared] = True
        kept = own[~drop[own]]
        np.add.at(kept_pairs, pairs[kept], 1)
        np.add.at(kept_contents, contents[kept], 1)
    return drop


def coinciding_graders(table: TextTable) -> list[str]:
    """Warnings. Two people do not give the same grade at the same moment after the same time, again and again."""
    timed = table.where(_timed(table) & table.filled("seconds"))
    if not len(timed):
        return []
    codes = timed.row_codes(["image_id", "grade", "timestamp", "seconds"])
    shared: dict[int, set[str]] = defaultdict(set)
    for code, grader in zip(codes[twice := _is_repeated(codes)], timed.where(twice).texts("grader_id"), strict=True):
        shared[code].add(grader)
    pairs = Counter(pair for own in shared.values() for pair in pairwise(sorted(own)))
    workload = Counter(timed.texts("grader_id"))
    return [
        f"the graders {first!r} and {second!r} nearly coincide: {count:,} of {fewer:,} grades are identical, down to "
        "their time. One export is probably a copy of the other; if so, exclude one of the two graders."
        for (first, second), count in sorted(pairs.items())
        if count >= max(3, (fewer := min(workload[first], workload[second])) / 2)
    ]
