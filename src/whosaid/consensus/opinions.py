"""Grades as flat arrays, so that memory follows their number."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Opinions:
    """One entry a grade. A grader's repeats on an item share a weight of 1, which makes them one opinion."""

    item: np.ndarray
    grader: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    n_items: int
    n_classes: int

    @classmethod
    def collapsed(
        cls, item: np.ndarray, grader: np.ndarray, label: np.ndarray, n_items: int, n_classes: int
    ) -> "Opinions":
        item, grader, label = (np.asarray(column, dtype=np.int64) for column in (item, grader, label))
        # Grades mostly come sorted by item, which a stable sort turns to account.
        pairs = item * (grader.max(initial=0) + 1) + grader
        order = np.argsort(pairs, kind="stable")
        repeats = np.diff(np.flatnonzero(np.diff(pairs[order], prepend=-1, append=-1)))
        weight = np.empty(len(pairs))
        weight[order] = np.repeat(1.0 / repeats, repeats)
        return cls(item, grader, label, weight, n_items, n_classes)

    def of_items(self, mask: np.ndarray) -> "Opinions":
        """The items are numbered anew, and the graders are not."""
        kept, number = mask[self.item], np.cumsum(mask) - 1
        columns = (number[self.item[kept]], self.grader[kept], self.label[kept], self.weight[kept])
        return Opinions(*columns, int(mask.sum()), self.n_classes)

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
        return cells.reshape(self.n_items, self.n_classes)

    def mean_opinions(self) -> np.ndarray:
        """[items, classes]: the mean of the graders' opinions, and zero where nobody graded."""
        totals = self.class_totals(self.weight)
        return totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-12)
