"""The public Python interface. docs/consensus.md and docs/audit.md describe it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from whosaid.config.question_settings import AnswerSettings, QuestionSettings
from whosaid.config.reading import Database, Reading
from whosaid.config.section import suggestion
from whosaid.consensus.annotators import Annotators
from whosaid.consensus.answer_fit import answer_consensus, plain_consensus
from whosaid.consensus.em import UNKNOWN, anchored, normalised
from whosaid.consensus.posterior import (
    AUTO,
    METHODS,
    class_posterior,
    compared_items,
    consensus_warnings,
    contradicted_warnings,
    most_likely,
    unmeasured_warnings,
)
from whosaid.core import limits
from whosaid.core.answer_model import answer_columns
from whosaid.core.errors import InputError, Problems
from whosaid.core.question import AnswerType
from whosaid.data.grades import Asked, Grades, usable_questions
from whosaid.data.known import answer_text, known_labels, with_grades
from whosaid.data.readers.answers import with_aliases_resolved
from whosaid.data.readers.grade_files import GRADE_COLUMNS, read_grade_files
from whosaid.data.readers.table import TextTable
from whosaid.data.splits import read_answers, read_groups
from whosaid.data.suggestions import Attempt
from whosaid.evaluation.audit.findings import EPSILON, Audit, audit_of
from whosaid.evaluation.audit.study import Study

Address = str | os.PathLike[str]
Settings = TypeVar("Settings", bound=BaseModel)


@dataclass(frozen=True)
class Consensus:
    """The arrays' rows and `grades` follow `image_ids`. The columns of `posterior` follow `classes`, or the tags."""

    classes: tuple[str, ...]
    image_ids: list[str] = field(repr=False)
    grades: list[Any] = field(repr=False)  # classes, tags joined by |, or ratings
    confidence: np.ndarray = field(repr=False)  # NaN for a rating
    tied: np.ndarray = field(repr=False)
    posterior: np.ndarray = field(repr=False)
    reliability: dict[str, float | None] = field(repr=False)  # None for a grader who cannot be compared with anyone
    warnings: list[str] = field(repr=False, default_factory=list)
    score: np.ndarray | None = field(repr=False, default=None)  # of a rating or of ordered classes
    interval: np.ndarray | None = field(repr=False, default=None)  # [items, 2], of a rating
    interval_of: str = ""  # what it holds nine times in ten
    graders: dict[str, dict[str, float | None]] = field(repr=False, default_factory=dict)  # by figure and grader


def read_grades(
    source: Address | Iterable[Any],
    *,
    classes: Sequence[object] = (),
    answer_type: AnswerType | None = None,
    range: tuple[float, float] | None = None,
    question: str | None = None,
    **options: Any,
) -> Grades:
    """`source` is a file, folder or glob, {"database": …, "query": …}, several of them, a DataFrame, or
    (image_id, grader_id, grade) rows.

    `options` are the config's keys for reading: columns, layout, query, grader_from_file_name, class_aliases, missing,
    exclude_graders and ungradable.
    """
    questions: dict[str, Any] = {question: {}} if question else {}
    found = read_questions(
        source, classes=classes, answer_type=answer_type, range=range, questions=questions, **options
    )
    grades = next(iter(found.values()))
    if len(found) > 1:
        raise InputError(
            f"{grades.table.sources[0]}: the grades answer several questions ({', '.join(list(found)[:20])}). "
            "Name one with question=NAME, or read all with whosaid.read_questions."
        )
    return grades


def read_questions(
    source: Address | Iterable[Any],
    *,
    classes: Sequence[object] = (),
    answer_type: AnswerType | None = None,
    range: tuple[float, float] | None = None,
    questions: Mapping[str, Mapping[str, Any]] | None = None,
    **options: Any,
) -> dict[str, Grades]:
    """As `read_grades`, for every question of the source. The keywords are the config's keys."""
    asked = Asked(
        validated(AnswerSettings, {"classes": tuple(map(str, classes)), "answer_type": answer_type, "range": range}),
        {name: validated(QuestionSettings, own) for name, own in (questions or {}).items()},
    )
    reading, problems = validated(Reading, options), Problems()
    items: Any = [source] if isinstance(source, str | os.PathLike | dict) else source
    items = items if hasattr(items, "columns") else list(items)
    sources: list[str | Database | TextTable]
    if isinstance(items, list) and items and all(isinstance(item, str | os.PathLike | dict) for item in items):
        sources = [validated(Database, item) if isinstance(item, dict) else os.fspath(item) for item in items]
    else:
        sources = [_in_memory(items)]
    read = read_grade_files(sources, reading, asked.classes, problems)
    found = usable_questions(read, reading, asked, problems) if read else {}
    Attempt(sources, reading, asked).suggest(problems)
    problems.raise_any()
    return found


def validated(kind: type[Settings], options: Mapping[str, Any]) -> Settings:
    try:
        return kind.model_validate(options)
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
        return pa.array([None if value is None or value != value else answer_text(value) for value in values])


def find_consensus(
    grades: Grades | Address | Iterable[Any],
    method: str = AUTO,
    known: Mapping[Any, Any] | Address | None = None,
) -> Consensus:
    """`known` gives some items' true answers, as a mapping or a table of image_id and grade."""
    if method not in METHODS:
        raise InputError(f"{method!r} is not a method. {suggestion(method, METHODS)}")
    grades = grades if isinstance(grades, Grades) else read_grades(grades)
    return consensus_of(grades, method, known_labels({} if known is None else known, grades))


def audit(
    grades: Grades | Mapping[str, Grades] | Address | Iterable[Any],
    reference: Mapping[Any, Any] | Address | TextTable | None = None,
    *,
    epsilon: float = EPSILON,
    group_column: str | None = None,
) -> Audit:
    """`reference` is the ground truth, as a mapping or a table of image_id and grade. docs/audit.md has the rest."""
    questions = {"": grades} if isinstance(grades, Grades) else grades
    if not (isinstance(questions, Mapping) and set(map(type, questions.values())) == {Grades}):
        questions = read_questions(questions)
    tables, reading = [own.table for own in questions.values()], next(iter(questions.values())).reading
    if isinstance(reference, str | os.PathLike):
        reference = read_answers(os.fspath(reference), "--reference", reading)
    elif hasattr(reference, "columns"):
        if not ((reference := _in_memory(reference)).has("image_id") and reference.has("grade")):
            raise InputError(f"The reference needs the columns image_id and grade, and has {reference.header_text()}.")
        reference = with_aliases_resolved(reference, reading)
    if isinstance(reference, TextTable):
        tables.append(reference)
        reference = with_grades(reference, questions.values())
    elif (reference := dict({} if reference is None else reference)) and len(questions) > 1:
        raise InputError("The grades answer several questions. Give the reference as a table with a column `question`.")
    groups, studies = read_groups(group_column, tables), []
    for own in questions.values():
        truth = known_labels(reference, own)
        truth = np.where(truth == UNKNOWN, np.nan, truth) if own.question.answer_type == "class" else truth
        its_groups = [groups.get(item, "") for item in own.image_ids]
        studies.append(Study(own.question, own.table, own.image_ids, its_groups, truth))
    return audit_of(studies, epsilon)


def consensus_of(grades: Grades, method: str, known: np.ndarray) -> Consensus:
    size = len(grades.image_ids) * len(grades.classes)
    limits.require_at_most(size, limits.CELLS, grades.table.sources[0], "items times classes", "Split the items up")
    if grades.question.answer_type != "class":
        return _of_ratings_or_tags(grades, method, known)
    votes, compared = grades.votes, compared_items(grades.votes, known)
    if method == AUTO:
        annotators = Annotators(votes, known)
        posterior, warnings = annotators.posterior, consensus_warnings(annotators, grades.grader_ids, grades.classes)
        if not annotators.labels_decide:  # against an undecided vote, the larger camp would seem the better
            compared &= ~annotators.undecided | (known != UNKNOWN)
        # The vote has a share in the consensus, and would speak for a grader whose codes are swapped.
        measure = anchored(normalised(annotators.evidence() + np.log(posterior.mean(axis=0) + 1e-9)), known)
    else:
        posterior, warnings = class_posterior(votes, method, known), unmeasured_warnings(votes, known)
        measure = posterior
        if (known != UNKNOWN).any():
            warnings += contradicted_warnings(class_posterior(votes, method), known, grades.classes)
    labels, tied = most_likely(posterior, grades.image_ids)
    weights = votes.weight * compared[votes.item]
    right, seen = (np.bincount(votes.grader, w) for w in (weights * measure[votes.item, votes.label], weights))
    reliability = _by_grader(grades, right / np.where(seen, seen, np.nan))
    names = np.array(grades.classes, object)[labels].tolist()
    score = grades.question.scores(posterior) if grades.question.ordinal else None
    return Consensus(
        grades.classes, grades.image_ids, names, posterior.max(axis=1), tied, posterior, reliability, warnings, score
    )


def _of_ratings_or_tags(grades: Grades, method: str, known: np.ndarray) -> Consensus:
    question, count = grades.question, len(grades.image_ids)
    if method not in (AUTO, "majority"):
        raise InputError(f"The method {method} is for classes. For ratings and tags, use auto or majority.")
    found = answer_consensus(question, grades.answers, known, grades.skill)
    predicted = found.predicted if method == AUTO else plain_consensus(grades.answers, known)
    columns, is_rating = answer_columns(question, predicted), question.answer_type == "rating"
    posterior = np.zeros((count, 0)) if is_rating else predicted
    return Consensus(
        () if is_rating else question.classes,
        grades.image_ids,
        columns["grade"].tolist(),
        columns.get("confidence", np.full(count, np.nan)),
        (posterior == 0.5).any(axis=1),
        posterior,
        _by_grader(grades, found.reliability),
        score=columns.get("score"),
        interval=predicted[:, 1:] if is_rating and method == AUTO else None,
        interval_of=found.interval_of if method == AUTO else "",
        graders={name: _by_grader(grades, own) for name, own in found.graders.items()},
    )


def _by_grader(grades: Grades, figures: np.ndarray) -> dict[str, float | None]:
    return {name: None if np.isnan(own) else own for name, own in zip(grades.grader_ids, figures.tolist(), strict=True)}
