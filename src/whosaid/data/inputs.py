"""A run's grades, reference and pictures, checked against each other. Ingestion and `whosaid check` share this."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from whosaid.config import Config
from whosaid.config.method_registry import KERNEL_EM
from whosaid.config.model import Data
from whosaid.config.question_settings import require_consistent
from whosaid.config.section import suggestion
from whosaid.consensus.answer_fit import FEWEST_ITEMS
from whosaid.core import messages
from whosaid.core.classes import class_key
from whosaid.core.errors import InputError, Problems, bullet_list
from whosaid.core.form import Form
from whosaid.core.question import Question
from whosaid.data.bins import Bins
from whosaid.data.grades import skills
from whosaid.data.labels import (
    answers_among,
    answers_of,
    as_answers,
    by_question,
    question_in,
    require_two_classes,
    rows_about,
    scale_hints,
    stray_class_warnings,
)
from whosaid.data.privileged import typed_columns, with_privileged_columns, without_leaks
from whosaid.data.provisional import NOTICE, provisional_test_rows
from whosaid.data.readers.answers import as_classes
from whosaid.data.readers.grade_files import GradeFiles
from whosaid.data.readers.table import TextTable, column_key
from whosaid.data.screening import ItemTraits, ScreenedItem, Screening, Spread, screen_items, unnamed_items
from whosaid.data.set_aside import (
    SPLIT_GROUP,
    Exclusions,
    SetAside,
    absent_grader_warnings,
    describe_unusable,
    exclude_grades,
    require_few_unusable,
)
from whosaid.data.splits import (
    NO_LABELS,
    SPLITS,
    STORED_SPLITS,
    TRUSTED,
    assign_splits,
    outside_their_split,
    read_groups,
    read_reference,
    read_trusted,
    require_filled_splits,
    require_groups,
)

_FEWEST_AMONG_SEVERAL = 10  # training items, for one of several questions


@dataclass
class Inputs:
    """Of one question."""

    question: Question
    grades: TextTable
    reference: dict[str, TextTable]  # val and test; its training rows are out of reach, so nothing learns from them
    trusted: TextTable
    provisional: bool  # the test rows are the graders' consensus
    groups: dict[str, str]
    splits: dict[str, str] = field(default_factory=dict)  # of every item that was sought
    excluded: Exclusions = field(default_factory=Exclusions)
    pictures: dict[str, ScreenedItem] = field(default_factory=dict)
    traits: ItemTraits = field(default_factory=ItemTraits)
    image_ids: list[str] = field(default_factory=list)  # the usable ones, by split and id
    positive: list[int] = field(default_factory=list)
    privileged: dict[str, pa.Array] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    ungraded_items: int = 0
    skill: dict[str, float] = field(default_factory=dict)  # each grader's on the other questions

    def __post_init__(self) -> None:
        self.every_grade = self.grades  # also those on test items, which only the audit may see

    def image_counts(self) -> dict[str, int]:
        counts = Counter(map(self.splits.__getitem__, self.image_ids))
        return {split: counts[split] for split in STORED_SPLITS if split in SPLITS or counts[split]}

    @property
    def teaching(self) -> list[TextTable]:
        """Test labels have no say in what the classes are."""
        return [self.grades, self.reference["val"], self.trusted]


class RunInputs(NamedTuple):
    form: Form
    questions: dict[str, Inputs]  # those that are learned
    warnings: list[str]  # that hold for all


def gather_inputs(
    config: Config, read: GradeFiles | None, cache_uri: str | None, problems: Problems, spread: Spread | None = None
) -> RunInputs | None:
    """Goes on after a fault wherever it can. The result may be used only if `problems` stays empty."""
    data, reference, trusted, questions = config.data, {}, NO_LABELS, {}
    if data.reference:
        with problems.noting():
            reference = read_reference(data.reference, data)
    if data.trusted:
        with problems.noting():
            trusted = read_trusted(data.trusted, data, reference)
    if read:
        grades, groups = read.table, {}
        with problems.noting():
            grades = with_privileged_columns(grades, config)
        with problems.noting():
            groups = read_groups(data.group_column, [grades, *reference.values(), trusted])
        if reference or not data.reference:
            with problems.noting():
                questions = _questions(config, grades, reference, trusted, groups)
    # What tests one question teaches none.
    tests = filter(None, [reference.get("test"), *(own.reference["test"] for own in questions.values())])
    tested = {image_id: "test" for rows in tests for image_id in rows.distinct("image_id")}
    for own in questions.values():
        _split(data, own, tested, problems)
    sought = {} if questions else _sought_without_questions(read, reference)
    for split in STORED_SPLITS:
        sought |= {item: split for own in questions.values() for item, its in own.splits.items() if its == split}

    screening = Screening()
    with problems.noting():
        screening = screen_items(data, sought, cache_uri, spread)
        config.backbone.require_kind(screening.traits.kind, config.normalize)
        require_few_unusable(screening.set_aside, len(sought), data.max_bad_picture_share, screening.traits.noun)
    if not (read and questions):
        return None
    tables = [grades, *reference.values(), trusted]
    if data.group_column and not problems:
        with problems.noting():
            require_groups(data.group_column, tables, sought)
    several, left_out = len(questions) > 1, {}
    for name, own in questions.items():
        own.excluded.grades |= {} if several else read.left_out
        _keep_usable(own, screening, tested)
        with problems.noting(), messages.about(name if several else ""):
            if several and (shortage := _shortage(own)):
                left_out[name] = shortage
                continue
            counts = Counter(own.splits.values()) if problems else own.image_counts()
            with problems.noting():
                require_filled_splits(counts, own.provisional)
            _read_answers(config.for_question(name), own, problems)
    if len(left_out) == len(questions):
        problems.append(f"No question can be learned:{bullet_list([': '.join(own) for own in left_out.items()])}")
    warnings = read.warnings + absent_grader_warnings(grades, data) + screening.warnings
    warnings = list(dict.fromkeys(warnings + [warning for table in tables for warning in table.warnings]))
    warnings += [f"the question {name} is left out: {reason}" for name, reason in left_out.items()]
    learned = {name: own for name, own in questions.items() if name not in left_out}
    for name, skill in skills({name: own.grades for name, own in learned.items()}).items():
        learned[name].skill = skill
    return RunInputs(Form(names=list(learned), left_out=left_out), learned, warnings)


def _questions(
    config: Config, grades: TextTable, reference: Mapping[str, TextTable], trusted: TextTable, groups: dict[str, str]
) -> dict[str, Inputs]:
    tables, questions = by_question(grades), {}
    names = list(config.questions or tables)
    several = len(names) > 1
    if list(tables) == [""] and len(names) == 1:
        tables = {names[0]: grades}
    if tables.keys().isdisjoint(names):
        raise InputError(
            f"{grades.sources[0]}: no grade answers the question {names[0]!r}. Correct questions. "
            + (suggestion(names[0], list(tables)) if all(tables) else "The grades have no column `question`.")
        )
    for name in names:
        question, own = config.question(name), tables.get(name, grades.take(np.zeros(0, int)))
        val, test = (rows_about(name, reference.get(split, NO_LABELS), several) for split in ("val", "test"))
        known = rows_about(name, trusted, several)
        own = as_answers(own, question, config.data)
        if question.answer_type != "tags":
            val, test, known = map(as_classes, (val, test, known))
        if provisional := not reference or (several and not len(test)):
            adjudicated = known.texts("image_id") + val.texts("image_id")
            with messages.about(name if several else ""):
                test = provisional_test_rows(config, question, own, groups, adjudicated)
        questions[name] = Inputs(question, own, {"val": val, "test": test}, known, provisional, groups)
    return questions


def _sought_without_questions(read: GradeFiles | None, reference: Mapping[str, TextTable]) -> dict[str, str]:
    """After a fault, the items can still be checked."""
    tables = ({"train": read.table} if read else {}) | {s: rows for s, rows in reference.items() if s != "train"}
    return {image_id: split for split, rows in tables.items() for image_id in rows.distinct("image_id") if image_id}


def _split(data: Data, own: Inputs, tested: Mapping[str, str], problems: Problems) -> None:
    trusted = own.trusted.distinct("image_id")
    held_out = {image_id: split for split, rows in own.reference.items() for image_id in rows.distinct("image_id")}
    graded = list(filter(None, own.grades.distinct("image_id")))
    splits = assign_splits(graded, {**held_out, **tested}, trusted, own.groups, data.validation_share)
    own.grades, own.excluded = exclude_grades(own.grades, data, splits, [*held_out, *trusted])
    splits |= dict.fromkeys(set(trusted).difference(own.grades.distinct("image_id"), tested), TRUSTED)
    for split, rows in own.reference.items():
        with problems.noting():
            rows.require_filled("grade")
        ungradable = answers_among(rows, data.ungradable)
        own.excluded.images += [
            SetAside(image_id, split, "ungradable", "the reference calls it ungradable")
            for image_id in rows.where(ungradable).distinct("image_id")
        ]
        own.reference[split] = rows.where(~ungradable & rows.filled("grade"))
    gone = {item.image_id for item in own.excluded.images} | {item for item in tested if held_out.get(item) != "test"}
    own.splits = {item: split for item, split in splits.items() if item not in gone}


def _keep_usable(own: Inputs, screening: Screening, tested: Mapping[str, str]) -> None:
    splits = {**tested, **own.splits}
    grouped = {item: own.groups[item] for item in screening.usable if item in own.groups and item in splits}
    parted = outside_their_split(grouped, splits, SPLIT_GROUP, "in one group with")
    set_aside = [item for item in screening.set_aside + parted if item.image_id in own.splits]
    usable = (own.splits.keys() & screening.usable.keys()) - {item.image_id for item in parted}
    own.image_ids = sorted(usable, key=lambda item: (STORED_SPLITS.index(splits[item]), item))
    own.pictures, own.traits = {item: screening.usable[item] for item in own.image_ids}, screening.traits
    own.excluded.images += set_aside
    own.warnings = own.excluded.warnings + describe_unusable(set_aside, screening.traits.noun)
    seen = [item.image_id for item in own.excluded.images if item.reason == "ungradable"]  # they have had their turn
    own.ungraded_items = len(unnamed_items(seen, screening.unmatched))


def _shortage(own: Inputs) -> str:
    """Why a question cannot be learned, if so."""
    counts = own.image_counts()
    if counts["train"] < _FEWEST_AMONG_SEVERAL or not counts["val"] or not counts["test"]:
        return (
            "it has {train:,} training, {val:,} validation and {test:,} test items, ".format(**counts)
            + f"and needs {_FEWEST_AMONG_SEVERAL}, 1 and 1. Grade more items."
        )
    answers = {class_key(text) for table in own.teaching for text in table.distinct("grade")}
    return "all its grades are the same." if len(answers) < 2 else ""


def _read_answers(config: Config, own: Inputs, problems: Problems) -> None:
    """Completes the question, and finds every answer that does not suit it. `config` is the question's own."""
    grades, test, declared = own.grades, own.reference["test"], own.question
    if absent := [name for name in config.report.columns if not test.has(column_key(name))]:
        problems.append(f"{test.sources[0]}: no column {absent[0]!r}. Add it, or correct report.columns.")
    own.question = question = question_in(declared, own.teaching)
    is_class = question.answer_type == "class"
    if question.answer_type != "tags":
        require_two_classes(question.classes, grades.sources[0])
    for table in (*own.teaching, test):
        with problems.noting():
            answers_of(table, question)
    try:
        require_consistent(question)
        own.positive = config.positive_labels(question.classes) if is_class else []
    except ValueError as error:
        raise InputError(f"{grades.sources[0]}: {error}") from None
    own.grades = grades = own.excluded.drop(grades, ~grades.among("image_id", own.image_ids), "image_set_aside")
    if problems:
        return
    if question.answer_type == "rating":
        question_in(declared, [grades, test])  # refuses a test label outside a declared range
    if not is_class and (items := len(grades.distinct("image_id"))) < FEWEST_ITEMS:
        raise InputError(f"{grades.sources[0]}: {items} items have grades, and a model needs {FEWEST_ITEMS}. Add some.")
    own.privileged, warnings = typed_columns(grades, config)
    own.warnings += warnings
    if own.groups and (alone := [f"{item!r} ({own.splits[item]})" for item in own.image_ids if item not in own.groups]):
        own.warnings.append(f"some items name no group, so each stands alone ({len(alone):,}):{bullet_list(alone)}")
    if is_class:
        own.warnings += scale_hints(question.classes, bool(config.classes)) if config.ordinal is None else []
        own.warnings += [] if config.classes else stray_class_warnings(own.teaching, question.classes)
    if own.privileged:
        answers = answers_of(grades, question)
        own.privileged, warnings = without_leaks(own.privileged, Bins.of(question, answers).labels(answers))
        own.warnings += warnings
    if own.provisional:
        own.warnings.append(NOTICE)
    if len(own.trusted) and not config.method_names("estimator"):
        own.warnings.append(f"data.trusted only anchors the consensus. Add {KERNEL_EM} to methods to learn from it.")
