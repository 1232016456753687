"""The public Python interface. docs/consensus.md describes it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from whosaid.config.reading import Reading
from whosaid.config.section import suggestion
from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.posterior import AUTO, METHODS, class_posterior, compared_items, consensus_warnings, most_likely
from whosaid.core import limits
from whosaid.core.classes import class_key
from whosaid.core.errors import InputError, Problems
from whosaid.data.grades import Grades, usable_grades
from whosaid.data.known import known_labels
from whosaid.data.readers.grade_files import GRADE_COLUMNS, combine, layouts_of, read_grade_files
from whosaid.data.readers.table import TextTable

Address = str | os.PathLike[str]


@dataclass(frozen=True)
class Consensus:
    """`grades`, `confidence`, `tied` and the rows of `posterior` follow `image_ids`; its columns follow `classes`."""

    classes: tuple[str, ...]
    image_ids: list[str] = field(repr=False)
    grades: list[str] = field(repr=False)
    confidence: np.ndarray = field(repr=False)
    tied: np.ndarray = field(repr=False)
    posterior: np.ndarray = field(repr=False)
    reliability: dict[str, float | None] = field(repr=False)  # None for a grader who cannot be compared with anyone
    warnings: list[str] = field(repr=False, default_factory=list)


def read_grades(source: Address | Iterable[Any], *, classes: Sequence[object] = (), **options: Any) -> Grades:
    """`source` is a file, folder or glob, several of them, a DataFrame, or (image_id, grader_id, grade) rows.

    `options` are the config's keys for reading: columns, layout, grader_from_file_name, class_aliases, missing,
    exclude_graders and ungradable.
    """
    names, problems = tuple(map(str, classes)), Problems()
    if len(set(map(class_key, names))) < len(names):
        raise InputError("A class stands twice in the list of classes. Keep one.")
    reading = reading_options(options)
    items: Any = [source] if isinstance(source, str | os.PathLike) else source
    items = items if hasattr(items, "columns") else list(items)
    if isinstance(items, list) and items and all(isinstance(item, str | os.PathLike) for item in items):
        read = read_grade_files([os.fspath(item) for item in items], reading, names, problems)
    else:
        read = combine(layouts_of([_in_memory(items)], reading, names), reading, names, problems)
    grades = usable_grades(read, reading, names, problems) if read else None
    problems.raise_any()
    assert grades is not None
    return grades


def reading_options(options: Mapping[str, Any]) -> Reading:
    try:
        return Reading.model_validate(options)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}. See docs/grades.md.") from None


def _in_memory(items: Any) -> TextTable:
    if hasattr(items, "columns"):
        frame = items if items.index.name is None else items.reset_index()
        names, columns = [str(name) for name in frame.columns], [column for _, column in frame.items()]
    elif all(len(row) == len(GRADE_COLUMNS) for row in items):
        names, columns = list(GRADE_COLUMNS), [[row[index] for row in items] for index in range(len(GRADE_COLUMNS))]
    else:
        raise InputError("Each row must be (image_id, grader_id, grade).")
    return TextTable.of("the table", names, [_as_array(column) for column in columns], np.arange(1, len(items) + 1))


def _as_array(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException:  # texts and numbers mixed
        return pa.array([None if value is None or value != value else str(value) for value in values])


def find_consensus(
    grades: Grades | Address | Iterable[Any],
    method: str = AUTO,
    known: Mapping[Any, Any] | Address | None = None,
) -> Consensus:
    """`known` gives some images' true classes, as a mapping or a table of image_id and grade."""
    if method not in METHODS:
        raise InputError(f"{method!r} is not a method. {suggestion(method, METHODS)}")
    grades = grades if isinstance(grades, Grades) else read_grades(grades)
    size = len(grades.image_ids) * len(grades.classes)
    limits.require_at_most(size, limits.CELLS, grades.table.sources[0], "images times classes", "Split the images up")
    votes = grades.votes
    anchors = np.full(votes.n_items, UNKNOWN) if known is None else known_labels(known, grades)
    posterior = class_posterior(votes, method, anchors)
    labels, tied = most_likely(posterior, grades.image_ids)
    weights = votes.weight * compared_items(votes, anchors)[votes.item]
    right, seen = (np.bincount(votes.grader, w) for w in (weights * posterior[votes.item, votes.label], weights))
    reliability = {name: float(r / n) if n else None for name, r, n in zip(grades.grader_ids, right, seen, strict=True)}
    names = np.array(grades.classes, object)[labels].tolist()
    warnings = consensus_warnings(votes, method, anchors, grades.classes)
    return Consensus(
        grades.classes, grades.image_ids, names, posterior.max(axis=1), tied, posterior, reliability, warnings
    )
