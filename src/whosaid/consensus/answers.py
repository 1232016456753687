"""Ratings or tags as flat arrays, and what is concluded from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy.sparse
from scipy.special import expit

from whosaid.consensus.blocs import Bloc, Blocs, find_blocs
from whosaid.consensus.opinions import Opinions

Numbers = np.ndarray | Sequence[float]
_BINS = 7
_MOST_TAGS, _MOST_TICKS = 8, 1_000_000  # in which blocs are looked for
_MOST_PARTIES = 8
_FEW_ITEMS = 30
_GRADES_OF_NO_SKILL = 10  # that each grader starts with


@dataclass(frozen=True)
class Answers:
    """One entry an opinion, which is the mean of a grader's repeats on an item."""

    OF_OPINIONS: ClassVar = ("item", "grader", "value", "repeats", "kind", "family")

    item: np.ndarray
    grader: np.ndarray
    value: np.ndarray  # ratings are [opinions], and tags [opinions, tags]
    repeats: np.ndarray
    n_items: int
    kind: np.ndarray | None = None  # of its grader, as in `Opinions`
    family: np.ndarray | None = None

    @classmethod
    def collapsed(
        cls,
        item: np.ndarray,
        grader: np.ndarray,
        answers: np.ndarray,
        n_items: int,
        kind: np.ndarray | None = None,
        family: np.ndarray | None = None,
    ) -> "Answers":
        """From arrays with an entry for each grade."""
        pairs = np.asarray(item, np.int64) * (int(np.max(grader, initial=0)) + 1) + grader
        _, first, opinion, repeats = np.unique(pairs, return_index=True, return_inverse=True, return_counts=True)
        value = means_by(opinion, answers.astype(np.float32 if answers.ndim > 1 else float), len(first))
        item, grader = (np.asarray(own, np.int64)[first] for own in (item, grader))
        return cls(
            item, grader, value, repeats, n_items, *(own if own is None else own[first] for own in (kind, family))
        )

    def of_opinions(self, chosen: np.ndarray) -> "Answers":
        return replace(
            self, **{key: own[chosen] for key in self.OF_OPINIONS if (own := getattr(self, key)) is not None}
        )

    def of_items(self, mask: np.ndarray) -> "Answers":
        """The items are numbered anew, and the graders are not."""
        kept = self.of_opinions(mask[self.item])
        return replace(kept, item=(np.cumsum(mask) - 1)[kept.item], n_items=int(mask.sum()))

    def as_classes(self) -> Opinions:
        """Ratings in bins, and tags by whether the commonest is ticked."""
        if self.value.ndim == 1:
            steps = np.unique(self.value)
            edges = steps if len(steps) <= _BINS else np.unique(np.quantile(self.value, np.arange(1, _BINS) / _BINS))
            labels = np.searchsorted(edges, self.value)
        else:
            labels = (self.value[:, self.value.sum(axis=0).argmax()] > 0.5).astype(int)
        sizes = self.n_items, int(labels.max(initial=0)) + 1
        return Opinions(self.item, self.grader, labels, np.ones(len(labels)), *sizes, self.kind, self.family)

    def by_tag(self) -> "Answers":
        """Each of an item's commonest tags becomes an item, rated 0 or 1."""
        tags = np.argsort(-self.value.sum(axis=0), kind="stable")[
            : np.clip(_MOST_TICKS // len(self.item), 1, _MOST_TAGS)
        ]
        each = replace(self, value=self.value[:, 0]).of_opinions(np.tile(np.arange(len(self.item)), len(tags)))
        item = (self.item + self.n_items * np.arange(len(tags))[:, None]).ravel()
        return replace(each, item=item, value=self.value[:, tags].T.ravel().round(), n_items=self.n_items * len(tags))

    @cached_property
    def n_graders(self) -> int:
        return int(self.grader.max(initial=-1)) + 1

    def graders_per_item(self) -> np.ndarray:
        return np.bincount(self.item, minlength=self.n_items)

    def means(self) -> np.ndarray:
        """Each item's mean rating, or share of ticks; NaN where nobody graded."""
        return means_by(self.item, self.value, self.n_items)

    def no_trusted(self) -> np.ndarray:
        return np.full((self.n_items, *self.value.shape[1:]), np.nan)


class Panel:
    """Who graded each item. The members of a bloc share a weight of 1 there, and are left out together."""

    def __init__(self, answers: Answers) -> None:
        found = _blocs_of_taggers(answers.by_tag()) if answers.value.ndim > 1 else find_blocs(answers.as_classes())
        original, in_camp = np.arange(answers.n_graders), np.zeros(answers.n_graders, bool)
        for bloc in found.found:
            in_camp[bloc.graders] |= bloc.reason == "camp"
            if bloc.reason == "copies":
                original[bloc.graders] = bloc.graders[0]
        self.blocs = found.found
        widest = sorted((bloc.graders for bloc in found.found if bloc.reason != "copies"), key=len)[-_MOST_PARTIES:]
        self.parties = [np.isin(answers.grader, graders) for graders in widest]
        # The items on which the grades cannot say which camp is right, and the graders who mostly saw such.
        self.undecided = np.bincount(answers.item, in_camp[answers.grader], answers.n_items) > 1
        self.disputed = means_by(answers.grader, self.undecided[answers.item] + 0.0, answers.n_graders) > 0.5
        self._item, self._by_item = answers.item, summing(answers.item, answers.n_items)
        self._seat, sizes = _seats(answers, found.voice)
        self._by_seat, self.weight = summing(self._seat, self._seat.max() + 1), 1 / sizes
        shared = (np.bincount(answers.item, self.weight) > 1.5).sum()
        # For each item, the graders' model's say against the plain mean's. Few items measure nobody.
        self.say = ~self.undecided * shared**2 / (shared**2 + _FEW_ITEMS**2)
        self.copies = _seats(answers, original)[1]

    def of_items(self, amounts: np.ndarray) -> np.ndarray:
        return self._by_item @ amounts

    def of_others(self, amounts: np.ndarray) -> np.ndarray:
        """For each opinion, the sum over its item's opinions from other blocs."""
        return self.of_items(amounts)[self._item] - (self._by_seat @ amounts)[self._seat]

    def bloc_means(self, amounts: np.ndarray) -> np.ndarray:
        return (self._by_seat @ (self.weight * amounts))[self._seat]


def _blocs_of_taggers(ticks: Answers) -> Blocs:
    """Most boxes are empty, so relatives pass for copies pair by pair. A second search joins the pairs."""
    first = find_blocs(ticks.as_classes())
    if all(bloc.reason != "copies" for bloc in first.found):
        return first
    merged = Answers.collapsed(ticks.item, first.voice[ticks.grader], ticks.value, ticks.n_items)
    second = find_blocs(replace(merged, value=merged.value.round()).as_classes())
    wider = [replace(bloc, graders=np.flatnonzero(np.isin(first.voice, bloc.graders))) for bloc in second.found]
    return Blocs(first.found + wider, second.opinions, second.voice[first.voice])


def _seats(answers: Answers, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each opinion: a number that it shares with those of its item and its grader's group, and how many do."""
    pairs = answers.item * len(groups) + groups[answers.grader]
    _, seat, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    return seat, sizes[seat]


@dataclass(frozen=True)
class AnswerConsensus:
    predicted: np.ndarray  # a rating's [items, 3]: the score and its interval; or [items, tags]: probabilities
    targets: np.ndarray  # what a model should learn: [items] or [items, tags]
    doubt: np.ndarray  # [items]: the standard error of a rating's score
    reliability: np.ndarray  # [graders], NaN for one who cannot be compared with anyone
    compared: np.ndarray  # [graders]: their items that have another grader or a trusted label
    information: np.ndarray  # [graders]: as how many trusted labels those items measure them
    graders: dict[str, np.ndarray]  # their other figures, by name
    interval_of: str = ""  # what a rating's interval holds
    blocs: Sequence[Bloc] = ()


def skills_elsewhere(questions: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], n_graders: int) -> np.ndarray:
    """[questions, graders]: agreement with the other graders on all other questions, in standard units.

    A question is its grades' items, graders and answers. Floats are compared by distance, and integers by identity.
    """
    gains, counts = np.zeros((2, len(questions), n_graders))
    for gain, count, columns in zip(gains, counts, questions, strict=True):
        item, grader, value = (own[np.bincount(columns[0])[columns[0]] > 1] for own in columns)
        others = np.bincount(item)[item] - 1
        if value.dtype.kind == "f":
            apart = value - (np.bincount(item, value)[item] - value) / others
            loss = np.abs(apart - (np.bincount(grader, apart) / (np.bincount(grader) + 1))[grader])
        else:
            _, cell, alike = np.unique(item * (value.max(initial=0) + 1) + value, False, True, True)
            loss = 1 - (alike[cell] - 1) / others
        if len(loss) and loss.std():
            gain += np.bincount(grader, (loss.mean() - loss) / loss.std(), n_graders)
            count += np.bincount(grader, minlength=n_graders)
    skill = (gains.sum(axis=0) - gains) / (counts.sum(axis=0) - counts + _GRADES_OF_NO_SKILL)
    return skill / (skill.std(axis=1, keepdims=True) + 1e-9)


def has_label(trusted: np.ndarray) -> np.ndarray:
    return ~np.isnan(trusted.reshape(len(trusted), -1)).any(axis=1)


def summing(rows: np.ndarray, count: int) -> scipy.sparse.csr_array:
    """The matrix that adds up an array's entries by their `rows`."""
    return scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, np.arange(len(rows)))), (count, len(rows)))


def means_by(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    sizes = np.bincount(rows, minlength=count).astype(values.dtype)
    return ((summing(rows, count) @ values).T / np.where(sizes, sizes, np.nan)).T


def logistic(features: np.ndarray, targets: np.ndarray, expected: Numbers, firmness: Numbers) -> np.ndarray:
    """[regressions, features]: weights for `features`, [regressions, rows, features], under a Gaussian prior."""
    weights = np.zeros(features.shape[::2]) + expected
    for _ in range(30):
        chances = expit((features @ weights[:, :, None])[:, :, 0])
        pull = ((targets - chances)[:, None] @ features)[:, 0] - (weights - expected) * firmness
        curvature = (features.transpose(0, 2, 1) * (chances * (1 - chances))[:, None]) @ features
        step = np.linalg.solve(curvature + np.diag(firmness), pull[:, :, None])[:, :, 0]
        largest = np.abs(step).max(axis=1, keepdims=True)
        weights += step / np.maximum(largest, 1)
        if largest.max() < 1e-3:
            break
    return weights
