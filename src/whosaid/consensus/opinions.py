"""Graders' opinions as flat arrays, so that memory follows the number of grades."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

PERSON, MODEL, RULE = range(3)
NO_FAMILY = -1
DECLARED = ("kind", "family", "stated", "skill")  # what only some grades come with


def shares_of_one(item: np.ndarray, grader: np.ndarray) -> np.ndarray:
    """For each grade, one over the number of that grader's grades of that item."""
    # Grades mostly come sorted by item, which a stable sort turns to account.
    pairs = item * (grader.max(initial=0) + 1) + grader
    order = np.argsort(pairs, kind="stable")
    repeats = np.diff(np.flatnonzero(np.diff(pairs[order], prepend=-1, append=-1)))
    weight = np.empty(len(pairs))
    weight[order] = np.repeat(1.0 / repeats, repeats)
    return weight


@dataclass(frozen=True)
class Opinions:
    """An opinion is one grader's distribution over an item's classes. The arrays have an entry for each grade.

    A grader's repeats on an item share a weight of 1. Where a grade states probabilities, `label` is the likeliest.
    """

    item: np.ndarray
    grader: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    n_items: int
    n_classes: int
    kind: np.ndarray | None = None  # of the grade's grader: PERSON, MODEL or RULE
    family: np.ndarray | None = None  # a number, or NO_FAMILY
    stated: np.ndarray | None = None  # [grades, classes]: probabilities, or zeros for a grade that states none
    skill: np.ndarray | None = None  # of the grade's grader on other questions, in standard units
    ordered: bool = False  # whether the classes may be a scale

    @classmethod
    def collapsed(
        cls, item: np.ndarray, grader: np.ndarray, label: np.ndarray, n_items: int, n_classes: int
    ) -> "Opinions":
        item, grader, label = (np.asarray(column, dtype=np.int64) for column in (item, grader, label))
        return cls(item, grader, label, shares_of_one(item, grader), n_items, n_classes)

    def of_grades(self, chosen: np.ndarray) -> "Opinions":
        columns = {name: getattr(self, name) for name in ("item", "grader", "label", "weight", *DECLARED)}
        return replace(self, **{name: own[chosen] for name, own in columns.items() if own is not None})

    def of_items(self, mask: np.ndarray) -> "Opinions":
        """The items are numbered anew, and the graders are not."""
        if mask.all():
            return self
        kept = self.of_grades(mask[self.item])
        return replace(kept, item=(np.cumsum(mask) - 1)[kept.item], n_items=int(mask.sum()))

    def of_classes(self, named: np.ndarray) -> "Opinions":
        """With only these classes, which ascend and include every label."""
        if len(named) == self.n_classes:
            return self
        stated = None if self.stated is None else self.stated[:, named]
        return replace(self, label=np.searchsorted(named, self.label), n_classes=len(named), stated=stated)

    def of_graders(self, column: np.ndarray | None, default: int) -> np.ndarray:
        """Each grader's value of `kind` or `family`."""
        values = np.full(self.n_graders, default)
        if column is not None:
            np.maximum.at(values, self.grader, column)
        return values

    def graders_per_item(self) -> np.ndarray:
        return np.rint(np.bincount(self.item, self.weight, self.n_items)).astype(int)

    def grader_ranks(self, counted: np.ndarray | slice = slice(None)) -> np.ndarray:
        """An order that follows from what each grader graded, and so not from their names: the busiest first."""
        grader, answers = self.grader[counted], (self.item * self.n_classes + self.label)[counted]
        items = np.rint(np.bincount(grader, self.weight[counted], self.n_graders))
        signature = np.bincount(grader, (answers % 1_000_003) ** 3 % 1_000_033, self.n_graders)
        return np.argsort(np.lexsort((signature, -items)))

    @cached_property
    def n_graders(self) -> int:
        return int(self.grader.max(initial=-1)) + 1

    def class_totals(self, amounts: np.ndarray) -> np.ndarray:
        """[items, classes]: each grade's amount, added to the class that it names."""
        cells = np.bincount(self.item * self.n_classes + self.label, amounts, self.n_items * self.n_classes)
        return cells.reshape(self.n_items, self.n_classes).astype(float, copy=False)

    def totals(self) -> np.ndarray:
        """[items, classes]: the sum of the graders' opinions."""
        if self.stated is None:
            return self.class_totals(self.weight)
        totals = self.class_totals(self.weight * ~self.stated.any(axis=1))
        np.add.at(totals, self.item, self.weight[:, None] * self.stated)
        return totals

    def mean_opinions(self) -> np.ndarray:
        """[items, classes]: the mean of the graders' opinions, and zero where nobody graded."""
        totals = self.totals()
        return totals / np.maximum(np.einsum("ij->i", totals), 1e-12)[:, None]

    def habits(self) -> np.ndarray:
        """[graders, classes]: each answer's share."""
        return replace(self, item=self.grader, n_items=self.n_graders, stated=None).mean_opinions()

    def named_classes(self) -> np.ndarray:
        named = np.bincount(self.label, minlength=self.n_classes) > 0
        return np.flatnonzero(named if self.stated is None else named | self.stated.any(axis=0))
