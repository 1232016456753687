"""The cells of many columns as one array, and the evidence that they give against taking the columns for graders."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from whosaid.config.reading import Reading
from whosaid.core.classes import MISSING_MARKS, class_key, number_in
from whosaid.data.readers.answers import answer_in
from whosaid.data.readers.table import TextTable, stacked

_BLANK = -1
_FEWEST_ROWS = 10  # that show whether two columns agree
_FEW_COLUMNS = 12  # more are a crowd


def kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's, of two rows of codes."""
    size = max(first.max(), second.max()) + 1
    chance = np.bincount(first, minlength=size) @ np.bincount(second, minlength=size) / len(first) ** 2
    return ((first == second).mean() - chance) / (1 - chance) if chance < 1 else math.nan


def _alike(group: np.ndarray, answer: np.ndarray) -> np.ndarray:
    """For each cell, how many of its group have its answer."""
    _, cell, counts = np.unique(group * (answer.max(initial=0) + 1) + answer, return_inverse=True, return_counts=True)
    return counts[cell]


@dataclass(frozen=True)
class Grid:
    keys: list[str]
    codes: np.ndarray  # [columns, rows]: equal for equal answers
    numbers: np.ndarray  # NaN for a blank and for text

    @classmethod
    def of(cls, table: TextTable, keys: Sequence[str], reading: Reading) -> "Grid":
        texts, codes = stacked(table, keys)
        names = {class_key(alias): class_key(name) for alias, name in reading.class_aliases.items()}
        names |= dict.fromkeys([*MISSING_MARKS, *map(class_key, reading.missing)], "")
        answers = [names.get(key, key) for key in (class_key(str(answer_in(text))) for text in texts)]
        places = {answer: place for place, answer in enumerate(dict.fromkeys(["", *answers]), _BLANK)}
        numbers = np.array([number_in(answer.removesuffix("%")) for answer in answers])
        return cls(list(keys), np.array([places[answer] for answer in answers], int)[codes], numbers[codes])

    def only(self, keys: Iterable[str]) -> "Grid":
        wanted = set(keys)
        kept = np.array([key in wanted for key in self.keys], bool)
        return Grid(self._where(kept), self.codes[kept], self.numbers[kept])

    def without(self, keys: Iterable[str]) -> "Grid":
        return self.only(set(self.keys).difference(keys))

    def _where(self, mask: np.ndarray) -> list[str]:
        return [self.keys[index] for index in np.flatnonzero(mask)]

    def answered(self) -> list[str]:
        return self._where((self.codes != _BLANK).any(axis=1))

    def size(self) -> int:
        """Of the scale."""
        return len(np.unique(self._cells[2]))

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each filled cell's column, row and answer."""
        column, row = np.nonzero(self.codes != _BLANK)
        return column, row, self.codes[column, row]

    def sharing_a_scale(self) -> list[str]:
        """The columns most of whose cells, or of whose distinct answers, stand in another too."""
        column, _, answer = self._cells
        own = _alike(column, answer)
        shared = np.bincount(answer)[answer] > own
        sums = [np.bincount(column, weight * (shared - 0.5), len(self.keys)) for weight in (1, 1 / own)]
        return self._where(np.maximum(*sums) > -1e-9)

    def scales(self) -> list[list[str]]:
        """The groups of columns that no common answer links, although they answer for the same rows."""
        (column, row, answer), count = self._cells, len(self.keys)
        uses = sparse.coo_array((np.ones(len(row)), (column, count + answer)), (count + answer.max() + 1,) * 2)
        group = sparse.csgraph.connected_components(uses, directed=False)[1]
        of_rules = self.size() == len(np.unique(group[column]))  # each names one class
        if of_rules or len(np.unique(row[_alike(row, group[column]) < np.bincount(row)[row]])) < 3:
            return [self.keys]
        return [self._where(group[:count] == own) for own in np.unique(group[column])]

    def _agreement(self, first: int, second: int) -> float:
        """Kappa, or on a longer scale of numbers the correlation. NaN for few rows, a rare class or two rules."""
        pair, numbers = self.codes[[first, second]], self.numbers[[first, second]]
        both = ((pair != _BLANK) & (numbers != -1)).all(axis=0)
        pair, numbers = pair[:, both], numbers[:, both]
        if both.sum() < _FEWEST_ROWS or np.bincount(pair.ravel()).max() > 0.9 * pair.size or not np.ptp(pair, 1).any():
            return math.nan
        is_scale = len(np.unique(pair)) > 3 and (np.ptp(numbers, axis=1) > 0).all()
        return max(kappa(*pair), np.corrcoef(numbers)[0, 1]) if is_scale else kappa(*pair)

    @cached_property
    def _agreements(self) -> np.ndarray:
        """Of each well-filled column with the two that agree best."""
        cells = ((self.codes != _BLANK) & (self.numbers != -1)).sum(axis=1)
        full = np.flatnonzero(2 * cells >= cells.max())
        pairs = {pair: self._agreement(*pair) for pair in combinations(full[:_FEW_COLUMNS], 2)}
        found = np.full(len(self.keys), math.nan)
        if best := max((pair for pair in pairs if pairs[pair] > -2), key=pairs.__getitem__, default=None):
            for column in full[: 10 * _FEW_COLUMNS]:
                found[column] = np.mean([self._agreement(column, other) for other in best if other != column])
        return found

    def agree_clearly(self) -> bool:
        return bool((self._agreements >= 0.4).sum() >= max(2, len(self.answered())))

    def outsiders(self) -> list[str]:
        """The columns that agree with the others no more than chance allows."""
        best = np.fmax.reduce(self._agreements)
        return self._suspects(self._agreements < max(0.1, min(best / 2, 0.1 + 1.3 / math.sqrt(self.codes.shape[1]))))

    def _suspects(self, found: np.ndarray) -> list[str]:
        """A crowd has graders of every kind, so there only a column that alone has no gap is suspect."""
        is_full = (self.codes != _BLANK).all(axis=1)
        return self._where(found if len(self.keys) <= _FEW_COLUMNS else found & is_full & (is_full.mean() < 0.5))

    def may_include(self, other: "Grid") -> bool:
        """Whether one more column may be a grader: as sparse as these, within their range, or agreeing once recoded."""
        (_, rows, answers), fullest = other._cells, self.codes[(self.codes != _BLANK).sum(axis=1).argmax()]
        if max((self.codes != _BLANK).mean(), len(rows) / len(fullest)) < 0.5:
            return True
        low, high = np.fmin.reduce(self.numbers, None), np.fmax.reduce(self.numbers, None)
        if self.size() > 5 and low < np.median(other.numbers[0, rows]) < high:
            return True
        own, answers = fullest[rows][both := fullest[rows] != _BLANK], answers[both]
        if len(own) < _FEWEST_ROWS or not 1 < other.size() <= min(self.size() + 1, len(own) / 3, 100):
            return False
        recoding = sparse.coo_array((np.ones(len(own)), (answers, own))).tocsr().argmax(axis=1)
        return bool(kappa(recoding[answers], own) > 0.3 + len(own) ** -0.5)

    def sums(self) -> list[str]:
        """The column that adds up the others in every row."""
        numbers = np.nan_to_num(self.numbers)
        is_telling = ((numbers != 0).sum(axis=0) > 2).sum() >= 5
        return self._where((2 * numbers == numbers.sum(axis=0)).all(axis=1)) if is_telling else []

    def derived(self, suspects: Sequence[str]) -> list[str]:
        """The columns that always have their row's commonest, highest or lowest answer, as luck seldom would.

        Luck is no excuse for the `suspects`.
        """
        column, row, answer = self._cells
        votes, found = _alike(row, answer), np.zeros(len(self.keys), bool)
        for merit in (votes, self.numbers[column, row], -self.numbers[column, row]):
            most = np.full(self.codes.shape[1], -np.inf)
            np.fmax.at(most, row, merit)
            misses = ~(merit == most[row]) | ((votes == 1) & (merit is not votes))
            risk = (np.bincount(row, misses)[row] / np.bincount(row)[row]).clip(max=0.99)
            luck = np.exp(np.bincount(column, np.log1p(-risk), len(self.keys)))
            found |= (np.bincount(column, misses, len(self.keys)) == 0) & ((luck < 0.01) | np.isin(self.keys, suspects))
        return self._suspects(found)

    def has_a_key(self) -> bool:
        """Whether two columns tell the rows apart, as item and grader do, and two graders' answers do not."""
        fewest = 5 if (np.diff(self.codes) >= 0).all(axis=1).any() else 12  # a sorted column is a further sign
        pairs = combinations(self.codes + 1, 2)
        return self.codes.shape[1] >= fewest and any((_alike(*pair) == 1).mean() > 0.8 for pair in pairs)

    def looks_transposed(self) -> bool:
        """Many columns whose cells agree with each other, far more than those of a row do."""
        *groups, answer = self._cells
        down, along = ((_alike(own, answer) - 1).sum() / max(1, (np.bincount(own)[own] - 1).sum()) for own in groups)
        return len(self.keys) > max(7, self.codes.shape[1]) and down > along + 0.2

    def looks_like_counts(self, only_if_sure: bool) -> bool:
        """Graders' grades rise and fall together. Votes for one class are votes that the others lack."""
        filled = self.codes != _BLANK
        numbers = np.where(filled, self.numbers, 0)[:, filled.any(axis=0)]
        rows, totals = numbers.shape[1], numbers.sum(axis=0)
        if rows < 3 or not np.isfinite(numbers).all() or numbers.min() < 0 or not numbers.var(axis=1).sum():
            return False
        if only_if_sure:
            return bool(rows >= _FEWEST_ROWS and filled.all() and np.ptp(totals) == 0)
        if np.ptp(totals) <= 0.02 * totals.mean():
            return rows >= 6 or (numbers.max() > 2 and numbers.min() == 0 and filled.all())
        concentrated = (numbers.max(axis=0) >= 0.6 * totals).mean() >= 0.5
        # Independent columns give a ratio near 1, with this much noise.
        apart = totals.var() < min(0.6, math.exp(-2.3 * math.sqrt(2 / rows))) * numbers.var(axis=1).sum()
        _, row, answer = self._cells
        beside = np.bincount(row)[row] > 1  # where zeros are left blank, the numbers in a row seldom agree
        is_full = filled.all() or (0 not in self.numbers and 2 * (_alike(row, answer) > 1).sum() < beside.sum())
        return bool((numbers.max() > 2 or rows >= 30) and concentrated and apart and is_full)
