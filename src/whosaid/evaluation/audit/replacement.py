"""Can a model replace a person? The alternative annotator test of Calderon, Reichart and Dror (ACL 2025)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import stdtr

from whosaid.consensus.agreement import Points, dots
from whosaid.consensus.jackknife import Jackknife, standard_error
from whosaid.consensus.opinions import MODEL, PERSON
from whosaid.core.question import Level
from whosaid.data.snapshot import cell_hashes
from whosaid.evaluation.audit.study import Study

_FEWEST_ITEMS, _FEWEST_PEOPLE = 30, 3
_FALSE_DISCOVERIES = 0.05
_SHOWN = 5
_LEVELS: dict[str, Level] = {"class": "nominal", "rating": "interval", "tags": "tags"}


class Contests(NamedTuple):
    """One for each person's opinion on an item that the model and another person graded too."""

    person: np.ndarray
    unit: np.ndarray
    lead: np.ndarray  # 1 where the person is nearer to the other people than the model is, 0 for a tie, and else -1
    lead_over_constant: np.ndarray  # the same, against always giving the answer that is nearest to all the people's


@dataclass(frozen=True)
class Replacement:
    winning_rate: float | None
    advantage_probability: float | None
    can_replace: bool | None  # None where there are too few people or items to say
    people: int  # who were tested
    verdict: str
    differs_most_on: list[str]


def contests(study: Study) -> Iterator[tuple[str, Contests, list[str]]]:
    """For each model, with the items on which it is furthest behind the people."""
    points = study.points(_LEVELS[study.question.answer_type], with_served=True)
    people = points.take(study.kind[points.grader] == PERSON)
    count, total, _, _ = people.by_item(len(study.item_ids))
    people, names = people.take(count[people.item] > 1), cell_hashes(pa.chunked_array([study.names]))
    typical = np.argsort(people.square - 2 * people.mean @ people.mean.sum(axis=0) / max(len(people.item), 1))[:1]

    def behind(rival: Points, person: Points) -> np.ndarray:
        """The rival's mean distance from the item's other people, less this person's."""
        nearer = dots(rival.mean - person.mean, total[person.item] - person.mean) / (count[person.item] - 1)
        return (rival.square - person.square - 2 * nearer).round(13)

    for model in np.flatnonzero(study.kind == MODEL):
        row, its_rows = np.full(len(study.item_ids), -1), np.flatnonzero(points.grader == model)
        row[points.item[its_rows]] = its_rows
        person = people.take(row[people.item] >= 0)
        item = person.item
        gaps = [behind(rival, person) for rival in (points.take(row[item]), people.take(typical.repeat(len(item))))]
        by_item = np.bincount(item, gaps[0] / count[item], len(row)).round(10)
        worst = [study.item_ids[own] for own in np.argsort(-by_item, kind="stable")[:_SHOWN] if by_item[own] > 0]
        yield study.names[model], Contests(names[person.grader], study.units[item], *np.sign(gaps)), worst


def judge(parts: Sequence[Contests], epsilon: float, worst: list[str]) -> Replacement:
    """Several questions' contests are pooled. Without groups, each person's test is the paper's t-test."""
    person, unit, lead, lead_over_constant = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(person, kind="stable")
    everyone = np.split(order, np.unique(person[order], return_index=True)[1][1:])
    sizes = [len(np.unique(unit[rows])) for rows in everyone]
    tested = [rows for rows, size in zip(everyone, sizes, strict=True) if size >= _FEWEST_ITEMS]
    counted = "items" if sum(sizes) == len(unit) else "groups of items"
    shortage = (
        f"cannot be judged yet. It takes {_FEWEST_PEOPLE} people who each share {_FEWEST_ITEMS} {counted} with it and "
        f"with another person, and there {'is' if len(tested) == 1 else 'are'} {len(tested)}. The busiest share "
        f"{', '.join(map(str, sorted(sizes, reverse=True)[:_FEWEST_PEOPLE]))}."
    )
    if not tested:
        return Replacement(None, None, None, 0, shortage, worst)

    def t_tests(leads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = [Jackknife(unit[rows]).means(leads[rows], np.ones(len(rows))) for rows in tested]
        t = [(own[0] - epsilon) / max(standard_error(own), 1e-12) for own in means]
        return np.array(t), np.array([len(own) - 2 for own in means])

    t, freedom = t_tests(lead)
    wins, advantage = _wins(t, freedom), float(np.mean([np.mean(lead[rows] <= 0) for rows in tested]))
    if len(tested) < _FEWEST_PEOPLE:
        return Replacement(wins / len(tested), advantage, None, len(tested), shortage, worst)

    passes = 2 * wins >= len(tested)
    verdict = (
        f"{'can' if passes else 'is not shown to be able to'} replace a person. Within a margin of {epsilon:g}, it is "
        f"surely as good as {wins:,} of {len(tested):,} people, and half is needed."
    )
    enough = [times for times in (2, 3, 5, 10) if 2 * _wins(t * times**0.5, freedom * times) >= len(tested)]
    if enough and not passes:
        verdict += f" At these rates, {enough[0]} times as many items might show it."
    if passes and 2 * _wins(*t_tests(lead_over_constant)) >= len(tested):
        verdict += " But always giving the most typical answer would pass too, so this shows little."
    return Replacement(wins / len(tested), advantage, passes, len(tested), verdict, worst)


def _wins(t: np.ndarray, freedom: np.ndarray) -> int:
    """How many one-sided tests reject, by Benjamini and Yekutieli's procedure."""
    p, ranks = np.sort(stdtr(freedom, t)), np.arange(1, len(t) + 1)
    return int(ranks[p <= ranks / len(t) * _FALSE_DISCOVERIES / (1 / ranks).sum()].max(initial=0))
