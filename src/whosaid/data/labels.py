"""From the text in a grade column to answers: class numbers, ratings or tags."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from whosaid.config.reading import Reading
from whosaid.core import limits
from whosaid.core.classes import MISSING_MARKS, class_key, infer_classes, looks_ordinal, number_in
from whosaid.core.errors import InputError, Unclear, bullet_list
from whosaid.core.question import NO_TAG, Question
from whosaid.data.readers.answers import as_classes, ticks_in
from whosaid.data.readers.table import LEFT_OUT, TextTable

_MOST_STEPS, _BINS = 11, 8  # a scale with more steps is cut into bins
_FAR = 6  # times as far from the scale's middle as the next rating
_CLASS_CURE = "Correct the grade, or list it under classes, data.class_aliases or data.ungradable"


def by_question(table: TextTable) -> dict[str, TextTable]:
    """The only question has no name where some rows lack it, as the first grades do beside a regrading sheet's."""
    names = [name for name in table.distinct("question") if name] if table.has("question") else []
    if len(names) == 1 and not table.filled("question").all():
        return {"": table}
    cure = "If the column `question` holds the items' own text, rename it"
    limits.require_at_most(len(names), limits.QUESTIONS, table.sources[0], "questions", cure)
    return {name: table.where(table.among("question", [name])) for name in names} or {"": table}


def rows_about(name: str, table: TextTable, several: bool) -> TextTable:
    """Of a table of adjudicated labels. One that names no question answers the only one."""
    if several and not table.filled("question").all():
        raise InputError(
            f"The grades answer several questions, and some labels name none. Add a column `question`, or list one "
            f"under questions:{table.places(~table.filled('question'))}"
        )
    if name and table.has("question"):
        return table.where(table.among("question", [name, ""]))
    if table.has("question") and len(table.distinct("image_id")) < len(table) and len(by_question(table)) > 1:
        raise InputError(f"{table.sources[0]}: it answers several questions. Name the grades' one under questions.")
    return table


def as_answers(grades: TextTable, declared: Question, reading: Reading) -> TextTable:
    """Where `none` is never said, leaving out the empty cells might leave out every "no tag"."""
    if declared.answer_type != "tags":
        return as_classes(grades)
    empty = ~grades.filled("grade") & ~grades.filled(LEFT_OUT)
    is_usual = max(2, len(grades) / 20) < empty.sum() < len(grades)
    if is_usual and not (reading.missing or answers_among(grades, [NO_TAG]).any()):
        raise InputError(
            "An empty grade may mean that no tag applies, or that no answer was given. For the first, set "
            "data.class_aliases: {'': '[]'} (--alias '=[]'), and for the second, data.missing: [''] (--missing ''):"
            + grades.places(empty)
        )
    return grades


def question_in(declared: Question, tables: Sequence[TextTable]) -> Question:
    """With what was not declared taken from the answers. The first table has the grades."""
    if declared.answer_type == "rating":
        return _with_scale(declared, tables)
    if declared.answer_type == "tags":
        tags = declared.classes or infer_classes(
            Counter(tag for table in tables for text in table.distinct("grade") for tag in _tags_in(text, ()))
        )
        limits.require_at_most(len(tags), limits.CLASSES, tables[0].sources[0], "tags", "Check the grade column")
        if not (tags := tuple(tag for tag in tags if class_key(tag) != NO_TAG)):
            raise InputError(f"{tables[0].sources[0]}: no grade has a tag. Check the grade column.")
        return replace(declared, classes=tags, ordinal=False)
    if declared.type_assumed and not declared.classes:
        _require_classes(tables[0], declared.name)
    classes = declared.classes or classes_in(tables)
    ordinal = looks_ordinal(classes, bool(declared.classes)) if declared.ordinal is None else declared.ordinal
    return replace(declared, classes=classes, ordinal=ordinal)


def joined_answers(texts: Sequence[str]) -> list[str]:
    """Those that seem to be several tags."""
    keys = set(map(class_key, texts))
    parts = [set(map(class_key, ticks_in(text, keys))) - {""} for text in texts]
    uses = Counter(part for own in parts for part in own)
    return [
        text
        for text, own in zip(texts, parts, strict=True)
        if len(own) > 1 and ("|" in text or max(map(uses.__getitem__, own)) > 1)
    ]


def off_scale(ratings: np.ndarray) -> np.ndarray:
    """A mask of what seem to be slips, as 45 for 4.5, or codes for no answer. A few would shift every item's score."""
    steps = np.unique(ratings)
    if len(steps) < 3:
        return np.zeros(len(ratings), bool)
    middle = np.median(steps)
    outer = np.sort(np.abs(steps - middle))[len(steps) // 2 :]
    reach = outer[:-1][outer[1:] > _FAR * outer[:-1]].min(initial=np.inf)
    is_code = steps[0] in (-1, -9) and steps[1] >= 0 and steps[-1] > 3
    return (np.abs(ratings - middle) > reach) | (is_code & (ratings < 0))


def _require_classes(table: TextTable, question: str) -> None:
    texts = [text for text in table.distinct("grade") if class_key(text) not in MISSING_MARKS]
    numbers = np.array(list(map(number_in, texts)))
    decimals = [text for text, number in zip(texts, numbers, strict=True) if np.isfinite(number) and number % 1]
    mostly_numbers = 2 * np.isfinite(numbers).sum() > len(texts)
    for found, what, answer_type in (
        (decimals if mostly_numbers else [], "is a number with decimals", "rating"),
        (joined_answers(texts), "joins several answers", "tags"),
    ):
        if found:
            key = f"questions.{question}.answer_type" if question else "answer_type"
            alone = [{"questions": [question], "answer_type": answer_type}] if question else []
            raise Unclear(
                f"{table.place(table.among('grade', found[:1]).argmax())}: {found[0][:60]!r} {what}, and no class. "
                f"Set {key}: {answer_type} (--answer-type {answer_type}), or `class` if each such answer is one.",
                [{"answer_type": answer_type}, *alone, {"answer_type": "class"}],
            )


def _with_scale(declared: Question, tables: Sequence[TextTable]) -> Question:
    ratings = [answers_of(table, declared) for table in tables]
    listed = np.sort(declared.levels)
    ends = declared.range or (tuple(listed[[0, -1]].tolist()) if declared.classes else None)
    every = np.concatenate(ratings)
    given = ratings[0] if len(ratings[0]) else every
    if not len(given):
        return declared
    usual = every[~off_scale(every)]
    low, high = ends or (float(usual.min()), float(usual.max()))
    for table, own in zip(tables, ratings, strict=True):
        if (outside := (own < low) | (own > high)).any():
            raise InputError(
                f"Some ratings, such as {own[outside][0]:g}, are outside {low:g} to {high:g}. Correct them, list the "
                f"mark under data.missing (--missing), or give the scale's range (--range):{table.places(outside)}"
            )
    steps = listed if declared.classes else np.unique(given)
    hundredths = np.rint(steps * 100)
    on_steps = np.allclose(hundredths, steps * 100, rtol=0) and np.abs(steps).max() < 1e12
    step = float(np.gcd.reduce(hundredths.astype(np.int64))) / 100 if on_steps else 0.0
    if len(steps) > _MOST_STEPS and not declared.classes:
        steps = np.unique(np.quantile(given, (np.arange(_BINS) + 0.5) / _BINS, method="nearest"))
        steps = steps if len(steps) > 1 else np.array([given.min(), given.max()])
    names = tuple(dict.fromkeys(f"{value + 0.0:.12g}" for value in steps)) if declared.is_numbered else declared.classes
    return replace(declared, classes=names, ordinal=True, range=(low, high), step=step)


def _tags_in(text: str, whole: Sequence[str]) -> list[str]:
    parts = [text] if class_key(text) in whole else text.split("|" if "|" in text else ";")
    return [part.strip() for part in parts if class_key(part) not in ("", NO_TAG)]


def answers_of(table: TextTable, question: Question) -> np.ndarray:
    """A row each: a class's number, a rating, or one boolean a tag."""
    texts = table.distinct("grade")
    if question.answer_type == "tags":
        keys = [class_key(tag) for tag in question.classes]
        ticked = [set(map(class_key, _tags_in(text, keys))) for text in texts]
        found = np.array([[key in own for key in keys] for own in ticked], bool).reshape(len(texts), len(keys))
        cure = f"name an unknown tag. The tags are {', '.join(question.classes[:100])}. {_CLASS_CURE}"
        return found[_codes(table, texts, found.sum(axis=1) < list(map(len, ticked)), cure)]
    if question.answer_type == "rating" and question.is_numbered:
        ratings = np.array(list(map(number_in, texts)), float)
        cure = "are no numbers. Correct the grade, or list it under data.missing or data.ungradable"
        return ratings[_codes(table, texts, ~np.isfinite(ratings), cure)]
    labels = labels_of(table, question.classes)
    return labels.astype(float) if question.answer_type == "rating" else labels


def is_answer(text: str, question: Question) -> bool:
    """Whether `answers_of` takes it."""
    keys = [class_key(name) for name in question.classes]
    if question.answer_type == "tags":
        return set(map(class_key, _tags_in(text, keys))).issubset(keys)
    is_number = question.answer_type == "rating" and question.is_numbered
    return bool(np.isfinite(number_in(text))) if is_number else class_key(text) in keys


def answers_among(table: TextTable, names: Sequence[str]) -> np.ndarray:
    keys = {class_key(name) for name in names}
    return table.among("grade", [answer for answer in table.distinct("grade") if class_key(answer) in keys])


def classes_in(tables: Sequence[TextTable]) -> tuple[str, ...]:
    counts: Counter[str] = Counter()
    for table in tables:
        counts.update({row["values"]: row["counts"] for row in pc.value_counts(table.cells["grade"]).to_pylist()})
    # In a reference, a mark such as N/A is left out here, so that `labels_of` asks what it means.
    own = set(tables[0].distinct("grade")) if tables[0].has("grader_id") else set()
    classes = infer_classes(
        {text: n for text, n in counts.items() if text in own or class_key(text) not in MISSING_MARKS}
    )
    cure = "Name the column that holds the classes in data.columns.grade"
    limits.require_at_most(len(classes), limits.CLASSES, tables[0].sources[0], "classes", cure)
    return classes


def require_two_classes(classes: Sequence[str], source: str) -> None:
    if len(classes) < 2:
        raise InputError(
            f"{source}: the training and validation grades name fewer than two classes "
            f"({', '.join(classes) or 'none'}). Add grades of another class."
        )


def labels_of(table: TextTable, classes: Sequence[str]) -> np.ndarray:
    label_by_key = {class_key(name): label for label, name in enumerate(classes)}
    answers = table.distinct("grade")
    labels = np.array([label_by_key.get(class_key(answer), -1) for answer in answers], dtype=np.int32)
    cure = f"name an unknown class. The classes are {', '.join(classes[:100])}. {_CLASS_CURE}"
    return labels[_codes(table, answers, labels < 0, cure)]


def _codes(table: TextTable, answers: Sequence[str], faulty: np.ndarray, cure: str) -> np.ndarray:
    """Each row's place among the distinct `answers`, none of which may be faulty."""
    codes = table.codes("grade", answers)
    if faulty.any():
        _, first_rows, counts = np.unique(codes, return_index=True, return_counts=True)
        places = [
            f"{table.place(first_rows[code])}: {answers[code][:60]!r} ({counts[code]:,} in all)"
            for code in np.flatnonzero(faulty).tolist()
        ]
        raise InputError(f"Some grades {cure}:{bullet_list(places)}")
    return codes


def stray_class_warnings(tables: Sequence[TextTable], classes: Sequence[str]) -> list[str]:
    """Where the classes are inferred, a slip of the keyboard makes one more."""
    labels = [labels_of(table, classes) for table in tables]
    counts = np.bincount(np.concatenate(labels), minlength=len(classes))
    strays = [
        f"{table.place(row)}: {classes[own[row]]!r}"
        for table, own in zip(tables, labels, strict=True)
        for row in np.flatnonzero(counts[own] == 1)
    ]
    if not strays:
        return []
    return [f"some classes have a single grade. Correct them, or list classes in the config:{bullet_list(strays)}"]


def scale_hints(classes: Sequence[str], listed: bool) -> list[str]:
    """For classes such as R0 to R4, or none, mild and severe, that are not taken for an ordered scale."""
    keys = [class_key(name) for name in classes]
    numbered = all(re.search(r"\d", key) for key in keys) and len({re.split(r"\d", key)[0] for key in keys}) == 1
    if len(keys) < 3 or looks_ordinal(classes, listed) or not (numbered or {"mild", "moderate", "severe"} <= set(keys)):
        return []
    return [
        f"the classes {', '.join(classes[:10])} look like a scale, but are taken as unordered. In the config, list "
        "them in order under classes and set ordinal: true; ordinal: false ends this hint."
    ]
