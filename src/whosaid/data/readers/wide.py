"""Tables with one row an image and one column a grader."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import pyarrow as pa

from whosaid.config.reading import Reading
from whosaid.core.classes import class_key
from whosaid.core.errors import InputError
from whosaid.data.readers.aliases import no_grade_keys
from whosaid.data.readers.answer_columns import (
    Doubt,
    check_as_graders,
    listed,
    one_question,
    perhaps_no_graders,
    require_no_counts,
    without_side_columns,
)
from whosaid.data.readers.answer_grid import AnswerGrid, stacked
from whosaid.data.readers.columns import NO_HEADER_CURE, find_column, naming_cure, usual_columns
from whosaid.data.readers.exports import Layout
from whosaid.data.readers.files import with_roles
from whosaid.data.readers.findings import OCCASION
from whosaid.data.readers.header import is_range
from whosaid.data.readers.headings import is_never_a_grader, names_a_grader, says_what_it_is, words_of
from whosaid.data.readers.summary_rows import summary_rows
from whosaid.data.readers.table import TEXT, TextTable, UnclearGrades, column_key

_WORKERS = ("worker", "annotator", "rater", "grader", "labeler")
_OBJECTS = r'^(\{\s*"|\[\s*\{)'


def _id_column(table: TextTable, reading: Reading) -> str | None:
    if key := find_column(table, "image_id", reading.columns):
        return key
    first = table.keys[0]
    if first in map(column_key, reading.columns.graders):
        return None
    if len(table.distinct(first)) < (0.9 if table.headings else 1) * len(table):
        return None
    if len(table) > 10 or table.headings or (len(table) > 5 and is_range(table.texts(first))):
        return first
    return None if first in AnswerGrid.of(table, table.keys, reading).sharing_a_scale().keys else first


def read_wide(table: TextTable, reading: Reading, classes: Sequence[str]) -> Layout | None:
    """None where the table does not look wide, and the user has not said that it is."""
    source, id_key = table.sources[0], _id_column(table, reading)
    layout = Layout("wide", table)
    others = [key for key in table.keys if key != id_key and (not table.headings or table.headings.get(key))]
    named = [key for key in map(column_key, reading.columns.graders) if table.has(key)]
    candidates = named if reading.columns.graders else [key for key in others if not is_never_a_grader(key)]
    summary = summary_rows(table, id_key, candidates)
    graders: list[str] | None = named
    if not reading.columns.graders:
        graders = _grader_columns(layout, table.where(~summary), id_key, candidates, reading, classes)
    if graders is None:
        return None
    if not graders:
        raise InputError(
            f"{source}: no column of a grader; the header has {table.header_text()}. Correct data.columns."
        )
    taken = set(graders)
    if not named and (unused := [table.headings.get(key, key) for key in others if key not in taken]):
        layout.warnings.insert(
            0, f"{source}: not taken for graders: {', '.join(unused[:50])}. data.columns.graders can name them."
        )
    if not id_key:
        layout.warnings.append(f"{source}: there are no image ids, so the rows that are not empty are numbered from 1.")
    names = [table.headings.get(key) or str(number) for number, key in enumerate(graders, 1)]
    layout.took = {"image_id": table.heading(id_key) if id_key else "the row's number", "graders": listed(names)}
    ids = table.cells[id_key] if id_key else pa.array(np.arange(1, len(table) + 1))
    layout.table = table.with_columns({"image_id": ids}, drop=[id_key or ""])
    return melted(layout, dict(zip(graders, names, strict=True)), "grader_id", summary, reading, classes)


def _grader_columns(
    layout: Layout,
    table: TextTable,
    id_key: str | None,
    candidates: list[str],
    reading: Reading,
    classes: Sequence[str],
) -> list[str] | None:
    grid = AnswerGrid.of(table, candidates, reading)
    if reading.layout == "wide":
        plain = without_side_columns(grid, table.headings)
        layout.warnings += _doubtful_graders(table, plain)
        return plain.keys if len(plain.keys) >= 2 else candidates
    grid = grid.sharing_a_scale()
    if any(answer.startswith(("{", "[{")) for answer in grid.answers):
        grid = grid.without([key for key in grid.keys if table.matching(key, _OBJECTS)])
    if len(grid.answered()) < 2 or not (id_key or grid.keys == candidates):
        return None
    try:
        _require_not_long(table, id_key, grid)
        require_no_counts(grid, table.headings, classes)
        chosen = one_question(grid, table.headings)
        if chosen.keys != grid.keys:
            require_no_counts(chosen, table.headings, classes)
        outliers = check_as_graders(chosen, table.headings, beside_others=chosen.keys != grid.keys)
    except Doubt as doubt:
        raise UnclearGrades(
            f"{table.sources[0]}: {listed(list(map(table.heading, grid.keys)))} would be read as the graders of a wide "
            f"table, but {doubt}. If they are graders, give --layout wide, or name each with --column graders=NAME "
            "(data.layout, data.columns.graders)."
        ) from None
    if outliers:
        layout.warnings.append(
            f"{table.sources[0]}: {listed(list(map(table.heading, outliers)))} agree with the other graders little "
            "more than by chance. If they are no graders, name those who are in data.columns.graders."
        )
    layout.warnings += _doubtful_graders(table, chosen.without(outliers))
    return chosen.keys


def _doubtful_graders(table: TextTable, grid: AnswerGrid) -> list[str]:
    return [
        f"{table.sources[0]}: {table.heading(key)} is read as a grader, but {reason}. If it is no grader, name those "
        "who are in data.columns.graders."
        for key, reason in islice(perhaps_no_graders(grid, table.headings).items(), 8)
    ]


def _require_not_long(table: TextTable, id_key: str | None, grid: AnswerGrid) -> None:
    """A table with a row a grade is not wide, whatever else its columns share."""
    ids_repeat = len(table.distinct(id_key)) < 0.7 * len(table) if id_key else False
    if not table.headings:
        if (
            not id_key
            and len(table.keys) in (3, 4)
            and len(table) >= 5
            and np.isfinite(grid.numbers()).all()
            and _has_a_key(table)
        ):
            raise Doubt(f"there is no header, and the rows look like image, grader and grade. {NO_HEADER_CURE}")
        return
    for key in _worker_columns(table, id_key if ids_repeat else None, set(grid.keys)):
        if not all(names_a_grader(words_of(table.heading(other))) for other in grid.keys if other != key):
            raise Doubt(
                f"{table.heading(key)} names a grader in each row, so it is the grade's column that is not known. "
                + naming_cure("grade")
            )


def _worker_columns(table: TextTable, repeating_id: str | None, on_the_scale: set[str]) -> Iterator[str]:
    usual = [key for key in usual_columns(table, "grader_id") if table.filled(key).any()]
    for key in usual:
        if key.endswith(("id", "name")) or (key not in on_the_scale and (repeating_id or key.strip("_") in _WORKERS)):
            yield key
    if repeating_id:  # then a column that tells an image's rows apart is the grader, unless it is the occasion
        unknown = [key for key in table.keys if key not in on_the_scale and not says_what_it_is(table.heading(key))]
        for key in usual + unknown:
            tells_apart = table.row_codes([repeating_id, key]).max() + 1 >= 0.8 * len(table)
            if tells_apart and 2 * len(table.distinct(key)) <= len(table) and not OCCASION.fullmatch(key):
                yield key


def _has_a_key(table: TextTable) -> bool:
    """Whether two columns tell nearly all rows apart, as image and grader do, and two graders' grades do not."""
    for pair in combinations(table.keys, 2):
        distinct = (table.row_codes(pair).max() + 1) / len(table)
        steps = (np.diff(table.row_codes([key])) for key in pair)
        in_runs = any((own >= 0).all() and (own == 0).any() for own in steps)
        if (distinct >= 0.9 and (in_runs or len(table) >= 30)) or (distinct == 1 and len(table) >= 12):
            return True
    return False


def melted(
    layout: Layout, names: dict[str, str], role: str, summary: np.ndarray, reading: Reading, classes: Sequence[str]
) -> Layout:
    """A row for each filled cell of the columns in `names`, with the column's name as its `role`."""
    table = layout.table
    texts, codes = stacked(table, list(names))
    counts = dict(zip(texts, np.bincount(codes[:, ~summary].ravel(), minlength=len(texts)).tolist(), strict=True))
    no_grade = _marks_for_no_grade(layout, {text: n for text, n in counts.items() if n}, reading, classes)
    filled = np.array([text not in no_grade for text in texts])[codes.T] & ~summary[:, None]
    # A row without a grade stays as one empty row, so that it is counted.
    row, column = np.nonzero(np.column_stack([filled, ~filled.any(axis=1)]))
    answer = np.where(column < len(names), codes[np.minimum(column, len(names) - 1), row], len(texts))
    long = table.with_columns({}, drop=list(names)).take(row)
    long = long.with_columns(
        {role: pa.array([*names.values(), ""], TEXT).take(column), "grade": pa.array([*texts, ""], TEXT).take(answer)}
    )
    layout.left_out["summary_row"] = summary[row]
    return replace(layout, table=with_roles(long, {key: key for key in ("image_id", "grader_id", "grade")}))


def _marks_for_no_grade(layout: Layout, counts: dict[str, int], reading: Reading, classes: Sequence[str]) -> set[str]:
    table = layout.table
    keys = {text: class_key(text) for text in counts}
    marks = no_grade_keys(set(keys.values()), reading, classes) | {"[]", "{}"}
    used = set(keys.values()) - marks
    if "-1" in used and "-1" not in map(class_key, [*classes, *reading.class_aliases, *reading.ungradable]):
        share = sum(n for text, n in counts.items() if keys[text] == "-1") / sum(counts.values())
        signed = used <= {"-1", "1"} or any(key.startswith("-") for key in used - {"-1"})
        if classes or (not signed and used == set(keys.values()) and (not table.headings or share > 0.5)):
            marks.add("-1")
            layout.warnings.append(f"{table.sources[0]}: -1 is read as no grade. If it is a class, list the classes.")
        elif not signed:
            layout.warnings.append(
                f"{table.sources[0]}: -1 is read as a class. If it means no grade, list it under missing."
            )
    return {text for text, key in keys.items() if key in marks}
