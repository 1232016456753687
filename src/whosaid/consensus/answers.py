"""Ratings or tags as flat arrays, and what is concluded from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.special import expit

Numbers = np.ndarray | Sequence[float]
_GRADES_OF_NO_SKILL = 10  # that each grader starts with


@dataclass(frozen=True)
class Answers:
    """One entry an opinion, which is the mean of a grader's repeats on an item."""

    item: np.ndarray
    grader: np.ndarray
    value: np.ndarray  # ratings are [opinions], and tags [opinions, tags]
    n_items: int

    @classmethod
    def collapsed(cls, item: np.ndarray, grader: np.ndarray, answers: np.ndarray, n_items: int) -> "Answers":
        n_graders = int(np.max(grader, initial=0)) + 1
        pairs, opinion = np.unique(np.asarray(item, np.int64) * n_graders + grader, return_inverse=True)
        value = means_by(opinion, answers.astype(np.float32 if answers.ndim > 1 else float), len(pairs))
        return cls(pairs // n_graders, pairs % n_graders, value, n_items)

    def of_items(self, mask: np.ndarray) -> "Answers":
        """The items are numbered anew, and the graders are not."""
        kept, number = mask[self.item], np.cumsum(mask) - 1
        return Answers(number[self.item[kept]], self.grader[kept], self.value[kept], int(mask.sum()))

    @cached_property
    def n_graders(self) -> int:
        return int(self.grader.max(initial=-1)) + 1

    def graders_per_item(self) -> np.ndarray:
        return np.bincount(self.item, minlength=self.n_items)

    def means(self) -> np.ndarray:
        """Each item's mean rating, or share of ticks; NaN where nobody graded."""
        return means_by(self.item, self.value, self.n_items)

    def alpha(self) -> float | None:
        """Krippendorff's, by squared distance: between ratings, or summed over the tags."""
        own = self.of_items(self.graders_per_item() > 1)
        if not len(own.item) or not (total := own.value.var(axis=0, ddof=1).sum()):
            return None
        sizes = own.graders_per_item()[own.item]
        squares = ((own.value - own.means()[own.item]) ** 2).reshape(len(sizes), -1).sum(axis=1)
        return float(1 - np.mean(squares * sizes / (sizes - 1)) / total)

    def no_trusted(self) -> np.ndarray:
        return np.full((self.n_items, *self.value.shape[1:]), np.nan)


class Panel:
    """Who graded each item. The members of a bloc share a weight of 1 there, and are left out together."""

    def __init__(self, answers: Answers, blocs: np.ndarray) -> None:
        """`blocs` has a number for each grader, the same for those who are related."""
        self._item, self._by_item = answers.item, summing(answers.item, answers.n_items)
        seats = answers.item * (blocs.max(initial=0) + 1) + blocs[answers.grader]
        _, self._seat, sizes = np.unique(seats, return_inverse=True, return_counts=True)
        self._by_seat = summing(self._seat, len(sizes))
        self.weight = 1 / sizes[self._seat]

    def of_items(self, amounts: np.ndarray) -> np.ndarray:
        return self._by_item @ amounts

    def of_others(self, amounts: np.ndarray) -> np.ndarray:
        """For each opinion, the sum over its item's opinions from other blocs."""
        return self.of_items(amounts)[self._item] - (self._by_seat @ amounts)[self._seat]

    def bloc_means(self, amounts: np.ndarray) -> np.ndarray:
        return (self._by_seat @ (self.weight * amounts))[self._seat]


@dataclass(frozen=True)
class AnswerConsensus:
    predicted: np.ndarray  # a rating's [items, 3]: the score and its interval; or [items, tags]: probabilities
    targets: np.ndarray  # what a model should learn: [items] or [items, tags]
    reliability: np.ndarray  # [graders], NaN for one who cannot be compared with anyone
    graders: dict[str, np.ndarray]  # their other figures, by name
    interval_of: str = ""  # what a rating's interval holds
    doubt: np.ndarray | None = None  # [items]: each score's standard error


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
