"""Which of the columns that share a scale hold answers to one question, and when that is in doubt."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from whosaid.core.classes import class_key
from whosaid.data.readers.answer_grid import AnswerGrid
from whosaid.data.readers.headings import (
    ABOUT_A_GRADE,
    COUNTS,
    EYES,
    GRADES,
    MEASURES,
    PLACES,
    is_a_numbered_grader,
    names_a_class,
    names_a_grader,
    names_a_repeat,
    names_an_item,
    people_in,
    words_of,
)

NEAR_CHANCE = 0.2  # of kappa or alpha
_ONE_QUESTION = 0.5  # a kappa that the columns of two unrelated questions cannot all reach
Words = Mapping[str, tuple[str, ...]]


class Doubt(Exception):
    """The columns may be something else. The message says what."""


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(name[:60] for name in names[:8]) + more


def _own_words(grid: AnswerGrid, headings: Mapping[str, str]) -> Words:
    """Without the words that all headings have, for those name the question."""
    words = {key: words_of(headings.get(key, "")) for key in grid.keys}
    users = Counter(word for own in words.values() for word in set(own))
    return {key: tuple(word for word in own if users[word] < len(words)) for key, own in words.items()}


def _with_any(words: Words, wanted: frozenset[str]) -> list[str]:
    return [key for key, own in words.items() if wanted.intersection(own)]


def without_side_columns(grid: AnswerGrid, headings: Mapping[str, str]) -> AnswerGrid:
    """Such as `ana confidence` beside `ana`, and `G1 rim` beside `Label G1`."""
    words = _own_words(grid, headings)
    if named_so := _with_any(words, frozenset({"max", "min"})):  # these are names too
        grid = grid.without(list(set(named_so).intersection(grid.extremes())))
    if described := set(_with_any(words, ABOUT_A_GRADE)):
        grid = grid.without(list(described - _numbered_graders(grid, words)))
    grid = grid.without([key for key in grid.sums() if not names_a_grader(words[key])])
    words = _own_words(grid, headings)
    graded = set(_with_any(words, GRADES))
    if len(graded) < 2:
        graded = set(words)
    people = {frozenset(words[key]) - GRADES for key in graded} - {frozenset()}
    further = {
        key: word
        for key, own in words.items()
        for word in own
        if frozenset(own) - {word} in people and word not in GRADES and not names_a_repeat(word)
    }
    times = Counter(further.values())
    side = [key for key, word in further.items() if times[word] > 1]
    return grid.without(side) if side and not _is_one_question(grid, words) else grid


def _numbered_graders(grid: AnswerGrid, words: Words) -> set[str]:
    """Such as `Grader 1 (final year)`: the only column of that grader, and it agrees with the others."""
    users = Counter(word for own in words.values() for word in set(own))
    named = {key for key, own in words.items() if any(users[word] == 1 and is_a_numbered_grader(word) for word in own)}
    return named.intersection(grid.agreeing()) if len(named) >= 2 else set()


def perhaps_no_graders(grid: AnswerGrid, headings: Mapping[str, str]) -> dict[str, str]:
    """The columns that agree with the graders but may be worked out from them, or be a reference; and why."""
    words = {key: words_of(headings.get(key, "")) for key in grid.keys}
    others = [key for key, own in words.items() if not people_in(own)]
    if not headings or not others or len(words) < 3:
        return {}
    reasons: dict[str, str] = {}
    if sum(map(names_a_grader, words.values())) >= max(3, 2 * len(others)):
        reasons |= dict.fromkeys(others, "is not headed as a grader, as the others are")
    reasons |= dict.fromkeys(grid.never_outvoted(), "always sides with the majority, as a consensus does")
    reasons |= dict.fromkeys(grid.extremes(fewest_rows=10), "always repeats its row's highest or lowest grade")
    return {key: reasons[key] for key in others if key in reasons}


def _is_one_question(grid: AnswerGrid, words: Words) -> bool:
    """Whatever the form of the headings suggests, where no word of theirs names a measure."""
    return not _with_any(words, (MEASURES - PLACES) | EYES) and grid.all_agree(_ONE_QUESTION)


def _measures(grid: AnswerGrid, words: Words, headings: Mapping[str, str]) -> list[str]:
    """Not `site B reader` and `glaucoma specialist`, who are people."""
    if not (measures := _with_any(words, MEASURES)):
        return []
    people = {key: people_in(words_of(headings.get(key, ""))) for key in words}
    users = Counter(person for own in people.values() for person in own)
    agreeing = set(grid.agreeing())

    def is_a_person(key: str) -> bool:
        if MEASURES.intersection(words[key]) <= PLACES:
            return bool(people[key])
        return key in agreeing and any(users[person] == 1 for person in people[key])

    return [key for key in measures if not is_a_person(key)]


def one_question(grid: AnswerGrid, headings: Mapping[str, str]) -> AnswerGrid:
    grid = without_side_columns(grid, headings)
    words = _own_words(grid, headings)
    _require_no_crossing(grid, words)
    if measures := _measures(grid, words, headings):
        grid = grid.without(measures)
    grid = grid.sharing_a_scale()
    if len(answered := grid.answered()) < 2:
        raise Doubt("their headings name different measures, and no graders")
    named = [key for key in answered if GRADES.intersection(words[key]) or names_a_grader(words[key])]
    if apart := grid.on_other_scales((named or answered)[0]):
        if len(named) < 2 or set(named).intersection(apart):
            raise Doubt(f"{listed([headings.get(key, key) for key in apart])} have another scale than the others")
        grid = grid.without(apart)
    return grid


def _require_no_crossing(grid: AnswerGrid, words: Words) -> None:
    """As in ana_dr, ana_amd, ben_dr, ben_amd. Rounds and numbers are no questions."""
    if len(words) < 4 or any(len(own) != 2 for own in words.values()):
        return
    first, second = (sorted(set(side)) for side in zip(*words.values(), strict=True))
    repeats = all(map(names_a_repeat, second)) or (all(map(names_a_repeat, first)) and not names_a_grader(tuple(first)))
    if len(first) * len(second) == len(words) and not repeats and not _is_one_question(grid, words):
        raise Doubt(f"their headings cross {listed(first)} with {listed(second)}, as several questions a grader do")


def require_no_counts(grid: AnswerGrid, headings: Mapping[str, str], classes: Sequence[str]) -> None:
    words = [words_of(headings.get(key, "")) for key in grid.keys]
    numbers = grid.numbers()
    if np.isnan(numbers).all():
        return
    names = {class_key(headings.get(key, "")) for key in grid.keys}
    headed_by_classes = names <= set(map(class_key, classes)) and not any(map(str.isdecimal, names))
    headed_so = all(map(COUNTS.intersection, words)) or all(map(names_a_class, names))
    headed_by_graders = all(map(names_a_grader, words))  # but G0 and R0 are classes too
    if (
        (headed_by_classes and not headed_by_graders)
        or (headed_so and not grid.all_agree())
        or grid.looks_like_counts(only_if_sure=headed_by_graders)
    ):
        raise Doubt("they look like vote counts or shares, a column a class, which do not say who gave each vote")


def check_as_graders(grid: AnswerGrid, headings: Mapping[str, str], beside_others: bool) -> list[str]:
    """Returns the columns that agree with the rest by chance alone, but that nothing else tells from a grader's."""
    words = {key: words_of(headings.get(key, "")) for key in grid.keys}
    graded = _with_any(words, GRADES)
    people = {key for key, own in words.items() if names_a_grader(own)}
    if len(words) == 2 and len(graded) == 1 and not people and not grid.all_agree():
        raise Doubt(f"only {headings[graded[0]]} is headed as a grade, so these are different measures and no graders")
    if all(names_an_item(headings.get(key, "")) for key in grid.keys):
        raise Doubt("they are headed as questions or images. If each row is a grader's, give --layout transposed")
    if not people and grid.looks_transposed():
        raise Doubt(
            "cells agree down the columns, not along the rows. If each row is a grader's, give --layout transposed"
        )
    kappas = grid.kappas()
    if beside_others and not people and (kappas < NEAR_CHANCE).all():
        raise Doubt("some are headed as measures, and the rest agree only by chance")
    numbers = grid.numbers()
    fractions = np.unique(numbers[numbers % 1 > 0])
    if len(fractions) > 20 and not people:
        raise Doubt("they hold measures on a continuous scale, and no classes")
    if (kappas >= NEAR_CHANCE).sum() < 2:
        return []
    family = people.union(graded)
    best = np.nanmax(kappas)
    rest_agree = len(grid.keys) <= 4 or (kappas >= 2 * NEAR_CHANCE).sum() >= 2
    outliers = []
    for key, kappa, shared in zip(grid.keys, kappas, grid.shared_parts()[0], strict=True):
        if kappa < min(NEAR_CHANCE, best / 3):
            if key not in family and (len(family) >= 2 or (rest_agree and shared < 0.8)):
                raise Doubt(f"{headings.get(key, key)} is unlike the others, and agrees with them only by chance")
            outliers.append(key)
    return outliers if rest_agree else []
