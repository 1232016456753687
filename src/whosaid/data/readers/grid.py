"""The cells of many columns as one array, and the evidence that they give against taking the columns for graders."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from whosaid.config.reading import Reading
from whosaid.core.classes import MISSING_MARKS, class_key, number_in
from whosaid.data.readers.answers import answer_in
from whosaid.data.readers.table import TEXT, TextTable

BLANK = -1
_FEWEST_ROWS = 10  # that show whether two columns agree
_COLUMNS_COMPARED = 12


def stacked(table: TextTable, keys: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and each cell's place among them as [columns, rows]."""
    cells = pa.chunked_array([chunk for key in keys for chunk in table.cells[key].chunks], TEXT)
    texts = pc.unique(cells)
    return texts.to_pylist(), pc.index_in(cells, texts).to_numpy().reshape(len(keys), len(table))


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
    answers: list[str]  # as `class_key` spells them
    codes: np.ndarray  # [columns, rows]: a place in `answers`, or BLANK

    @classmethod
    def of(cls, table: TextTable, keys: Sequence[str], reading: Reading) -> "Grid":
        texts, codes = stacked(table, keys)
        aliases = {class_key(alias): class_key(name) for alias, name in reading.class_aliases.items()}
        blank = {"", *MISSING_MARKS, *map(class_key, reading.missing)}
        places: dict[str, int] = {}
        recoded = np.full(len(texts), BLANK, np.int32)
        for index, text in enumerate(texts):
            if (answer := class_key(str(answer_in(text)))) not in blank:
                recoded[index] = places.setdefault(aliases.get(answer, answer), len(places))
        return cls(list(keys), list(places), recoded[codes])

    def only(self, keys: Iterable[str]) -> "Grid":
        wanted = set(keys)
        kept = np.array([key in wanted for key in self.keys], bool)
        return Grid(self._where(kept), self.answers, self.codes[kept])

    def without(self, keys: Iterable[str]) -> "Grid":
        return self.only(set(self.keys).difference(keys))

    def _where(self, mask: np.ndarray) -> list[str]:
        return [self.keys[index] for index in np.flatnonzero(mask)]

    def answered(self) -> list[str]:
        return self._where((self.codes != BLANK).any(axis=1))

    def size(self) -> int:
        """Of the scale."""
        return len(np.unique(self._cells[2]))

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each filled cell's column, row and answer."""
        column, row = np.nonzero(self.codes != BLANK)
        return column, row, self.codes[column, row]

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN for a blank and for text."""
        return np.array([*(number_in(text.removesuffix("%")) for text in self.answers), math.nan])[self.codes]

    def sharing_a_scale(self) -> "Grid":
        """The columns most of whose cells, or of whose distinct answers, stand in another too."""
        column, _, answer = self._cells
        own = _alike(column, answer)
        shared = np.bincount(answer)[answer] > own
        sums = [np.bincount(column, weight * (shared - 0.5), len(self.keys)) for weight in (1, 1 / own)]
        return self.only(self._where(np.maximum(*sums) > -1e-9))

    def scales(self) -> list[list[str]]:
        """The groups of columns that no common answer links, although they answer for the same rows."""
        column, row, answer = self._cells
        uses = sparse.coo_array(
            (np.ones(len(row)), (column, len(self.keys) + answer)), (len(self.keys) + len(self.answers),) * 2
        )
        group = sparse.csgraph.connected_components(uses, directed=False)[1]
        of_rules = self.size() == len(np.unique(group[column]))  # each names one class
        if of_rules or len(np.unique(row[_alike(row, group[column]) < np.bincount(row)[row]])) < 3:
            return [self.keys]
        return [self._where(group[: len(self.keys)] == own) for own in np.unique(group[column])]

    def _agreement(self, first: int, second: int) -> float:
        """Kappa, or on a longer scale of numbers the correlation. NaN where the rows cannot tell."""
        pair, numbers = self.codes[[first, second]], self.numbers[[first, second]]
        both = ((pair != BLANK) & (numbers != -1)).all(axis=0)
        pair, numbers = pair[:, both], numbers[:, both]
        if both.sum() < _FEWEST_ROWS or (pair == np.bincount(pair.ravel()).argmax()).mean() > 0.9:  # a rare class
            return math.nan
        if not np.ptp(pair, axis=1).any():  # two rules
            return math.nan
        is_scale = len(np.unique(pair)) > 3 and (np.ptp(numbers, axis=1) > 0).all()
        return max(kappa(*pair), np.corrcoef(numbers)[0, 1]) if is_scale else kappa(*pair)

    @cached_property
    def _agreements(self) -> np.ndarray:
        """Of each well-filled column with the two that agree best."""
        cells = ((self.codes != BLANK) & (self.numbers != -1)).sum(axis=1)
        full = np.flatnonzero(2 * cells >= cells.max())
        pairs = {pair: self._agreement(*pair) for pair in combinations(full[:_COLUMNS_COMPARED], 2)}
        found = np.full(len(self.keys), math.nan)
        if best := max((pair for pair in pairs if pairs[pair] > -2), key=pairs.__getitem__, default=None):
            for column in full[: 10 * _COLUMNS_COMPARED]:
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
        is_full = (self.codes != BLANK).all(axis=1)
        return self._where(found if len(self.keys) <= _COLUMNS_COMPARED else found & is_full & (is_full.mean() < 0.5))

    def akin_in(self, others: "Grid") -> list[str]:
        """Those of `others` that may be graders: as sparse as these, within their range, or agreeing once recoded."""
        filled, found = self.codes != BLANK, []
        own, low, high = (
            filled.sum(axis=1).argmax(),
            np.fmin.reduce(self.numbers, None),
            np.fmax.reduce(self.numbers, None),
        )
        for key in others.answered()[:100]:
            codes, numbers = (cells[others.keys.index(key)] for cells in (others.codes, others.numbers))
            both = (codes != BLANK) & filled[own]
            kinds, rows = np.unique(codes[both], return_inverse=True)[1], both.sum()
            is_sparse = max(filled.mean(), (codes != BLANK).mean()) < 0.5
            if is_sparse or (self.size() > 5 and low < np.median(numbers[codes != BLANK]) < high):
                found.append(key)
            elif rows >= _FEWEST_ROWS and 0 < kinds.max() < min(self.size() + 1, rows / 3, 100):
                pairs = sparse.coo_array((np.ones(rows), (kinds, self.codes[own, both]))).tocsr()
                found += [key] * bool(kappa(pairs.argmax(axis=1)[kinds], self.codes[own, both]) > 0.3 + rows**-0.5)
        return found

    def sums(self) -> list[str]:
        """The column that adds up the others in every row."""
        numbers = np.nan_to_num(self.numbers)
        is_telling = ((numbers != 0).sum(axis=0) > 2).sum() >= 5
        return self._where((2 * numbers == numbers.sum(axis=0)).all(axis=1)) if is_telling else []

    def derived(self) -> list[str]:
        """The columns that always have their row's commonest, highest or lowest answer, as luck seldom would."""
        column, row, answer = self._cells
        votes, found = _alike(row, answer), np.zeros(len(self.keys), bool)
        for merit in (votes, self.numbers[column, row], -self.numbers[column, row]):
            most = np.full(self.codes.shape[1], -np.inf)
            np.fmax.at(most, row, merit)
            misses = ~(merit == most[row]) | ((votes == 1) & (merit is not votes))
            risk = (np.bincount(row, misses)[row] / np.bincount(row)[row]).clip(max=0.99)
            luck = np.exp(np.bincount(column, np.log1p(-risk), len(self.keys)))
            found |= (np.bincount(column, misses, len(self.keys)) == 0) & (luck < 0.01)
        return self._suspects(found)

    def has_a_key(self) -> bool:
        """Whether two columns tell the rows apart, as item and grader do, and two graders' answers do not."""
        rows = self.codes.shape[1]
        for first, second in combinations(self.codes + 1, 2):
            is_sorted = any((np.diff(own) >= 0).all() for own in (first, second))
            if (_alike(first, second) == 1).mean() > 0.8 and rows >= (5 if is_sorted else 12):
                return True
        return False

    def looks_transposed(self) -> bool:
        """Many columns whose cells agree with each other, far more than those of a row do."""
        *groups, answer = self._cells
        down, along = ((_alike(own, answer) - 1).sum() / max(1, (np.bincount(own)[own] - 1).sum()) for own in groups)
        return len(self.keys) > max(7, self.codes.shape[1]) and down > along + 0.2

    def looks_like_counts(self, only_if_sure: bool) -> bool:
        """Graders' grades rise and fall together. Votes for one class are votes that the others lack."""
        filled = self.codes != BLANK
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
