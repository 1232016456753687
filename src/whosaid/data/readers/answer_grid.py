"""The cells of many columns as one array, and what their values say about the columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.config.reading import Reading
from whosaid.core.classes import MISSING_MARKS, class_key
from whosaid.data.readers.cell_classes import class_in
from whosaid.data.readers.nested import parsed
from whosaid.data.readers.table import TEXT, TextTable

BLANK = -1
_CLEAR_AGREEMENT = 0.4  # of kappa
_SELDOM = 0.05


def stacked(table: TextTable, keys: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and each cell's place among them as [columns, rows]."""
    cells = pa.chunked_array([chunk for key in keys for chunk in table.cells[key].chunks], TEXT)
    texts = pc.unique(cells)
    return texts.to_pylist(), pc.index_in(cells, texts).to_numpy().reshape(len(keys), len(table))


def number_in(text: str) -> float:
    try:
        number = float(text.replace(",", ".").removesuffix("%"))
    except ValueError:
        return math.nan
    return number if abs(number) < 1e100 else math.nan


@dataclass(frozen=True)
class AnswerGrid:
    keys: list[str]
    answers: list[str]  # as `class_key` spells them
    codes: np.ndarray  # [columns, rows]: a place in `answers`, or BLANK

    @classmethod
    def of(cls, table: TextTable, keys: Sequence[str], reading: Reading) -> "AnswerGrid":
        texts, codes = stacked(table, keys)
        aliases = {class_key(alias): class_key(name) for alias, name in reading.class_aliases.items()}
        blank = {"", *MISSING_MARKS, *map(class_key, reading.missing)}
        places: dict[str, int] = {}
        recoded = np.full(len(texts), BLANK, np.int32)
        for index, text in enumerate(texts):
            if (answer := class_key(str(class_in(parsed(text))))) not in blank:
                recoded[index] = places.setdefault(aliases.get(answer, answer), len(places))
        return cls(list(keys), list(places), recoded[codes])

    def only(self, keys: Sequence[str]) -> "AnswerGrid":
        wanted = set(keys)
        kept = [index for index, key in enumerate(self.keys) if key in wanted]
        return AnswerGrid([self.keys[index] for index in kept], self.answers, self.codes[kept])

    def without(self, keys: Sequence[str]) -> "AnswerGrid":
        return self.only(list(set(self.keys).difference(keys)))

    def _where(self, mask: np.ndarray) -> list[str]:
        return [self.keys[index] for index in np.flatnonzero(mask)]

    def answered(self) -> list[str]:
        return self._where((self.codes != BLANK).any(axis=1))

    def numbers(self) -> np.ndarray:
        """NaN for a blank and for text."""
        return np.array([*map(number_in, self.answers), math.nan])[self.codes]

    def _tally(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each column and answer that occur together, and how often."""
        column, row = np.nonzero(self.codes != BLANK)
        pairs, counts = np.unique(column * len(self.answers) + self.codes[column, row], return_counts=True)
        return *np.divmod(pairs, max(1, len(self.answers))), counts

    def shared_parts(self) -> tuple[np.ndarray, np.ndarray]:
        """For each column, the share of its cells, and of its distinct answers, that stand in another column too."""
        column, answer, counts = self._tally()
        alone = np.bincount(answer)[answer] == 1
        cells, distinct = (
            1 - np.bincount(column, own * alone, len(self.keys)) / np.bincount(column, own, len(self.keys)).clip(1)
            for own in (counts, np.ones(len(counts)))
        )
        return cells, distinct

    def sharing_a_scale(self) -> "AnswerGrid":
        """The columns most of whose answers also stand in another."""
        return self.only(self._where(np.maximum(*self.shared_parts()) >= 0.5))

    def on_other_scales(self, start: str) -> list[str]:
        """The columns that no chain of common answers links to `start`, although they answer for the same rows."""
        column, answer, _ = self._tally()
        linked = np.array([key == start for key in self.keys])
        while not np.array_equal(grown := linked | self._using(answer[linked[column]], column, answer), linked):
            linked = grown
        filled = self.codes != BLANK
        apart = ~linked & filled.any(axis=1)
        return self._where(apart) if (filled[linked].any(axis=0) & filled[apart].any(axis=0)).sum() >= 3 else []

    def _using(self, scale: np.ndarray, column: np.ndarray, answer: np.ndarray) -> np.ndarray:
        return np.bincount(column, np.isin(answer, scale), len(self.keys)) > 0

    def kappas(self) -> np.ndarray:
        """Each column's agreement with the others beyond chance. NaN where it meets them in fewer than ten rows."""
        filled = self.codes != BLANK
        if "-1" in self.answers:
            filled &= self.codes != self.answers.index("-1")
        column, row = np.nonzero(filled & (filled.sum(axis=0) > 1))
        answer, size = self.codes[column, row], len(self.keys)

        def alike(group: np.ndarray) -> np.ndarray:
            _, cell, counts = np.unique(group * len(self.answers) + answer, return_inverse=True, return_counts=True)
            return counts[cell]

        cells = np.bincount(column, minlength=size)
        observed = (alike(row) - 1) / (np.bincount(row)[row] - 1)
        expected = (np.bincount(answer)[answer] - alike(column)) / (len(answer) - cells[column])
        beyond, possible = np.bincount(column, observed - expected, size), np.bincount(column, 1 - expected, size)
        return np.divide(beyond, possible, out=np.full(size, math.nan), where=(cells >= 10) & (possible > 0))

    def agreeing(self, kappa: float = _CLEAR_AGREEMENT) -> list[str]:
        """The columns that agree with the others as graders of one question do."""
        return self._where(self.kappas() >= kappa)

    def all_agree(self, kappa: float = _CLEAR_AGREEMENT) -> bool:
        return len(self.agreeing(kappa)) >= max(2, len(self.answered()))

    def extremes(self, fewest_rows: int = 3) -> list[str]:
        """The columns that repeat every row's highest number, or its lowest, although the rows vary."""
        numbers = self.numbers()
        highest, lowest = np.fmax.reduce(numbers), np.fmin.reduce(numbers)
        varied = highest > lowest
        repeats = np.zeros(len(self.keys), bool)
        for extreme in (highest, lowest):
            holds = (numbers == extreme)[:, varied]
            repeats |= (holds & (holds.sum(axis=0) > 1)).all(axis=1)
        return self._where(repeats) if varied.sum() >= fewest_rows else []

    def sums(self) -> list[str]:
        """The column that adds up the others in every row, as a count of votes for the class 1 does."""
        numbers = np.nan_to_num(self.numbers())
        is_telling = ((numbers != 0).sum(axis=0) > 2).sum() >= 5
        return self._where((2 * numbers == numbers.sum(axis=0)).all(axis=1)) if is_telling else []

    def never_outvoted(self) -> list[str]:
        """The one column that always has its row's commonest answer, where luck would seldom bring that about."""
        column, row = np.nonzero(self.codes != BLANK)
        pairs = row * len(self.answers) + self.codes[column, row]
        _, cell, counts = np.unique(pairs, return_inverse=True, return_counts=True)
        votes, most = counts[cell], np.zeros(self.codes.shape[1], int)
        np.maximum.at(most, row, votes)
        outvoted = votes < most[row]
        # How often each column would be outvoted, if that befell all of a row's cells alike.
        risk = np.bincount(row, outvoted)[row] / np.bincount(row)[row]
        luck = np.exp(np.bincount(column, np.log1p(-risk), len(self.keys)))
        found = self._where((np.bincount(column, outvoted, len(self.keys)) == 0) & (luck * len(self.keys) < _SELDOM))
        return found if len(found) == 1 else []

    def looks_transposed(self) -> bool:
        """Many columns whose cells agree with each other, far more than those of a row do."""
        column, row = np.nonzero(self.codes != BLANK)
        answer = self.codes[column, row]

        def agreement(group: np.ndarray) -> float:
            alike = np.unique(group * len(self.answers) + answer, return_counts=True)[1]
            sizes = np.bincount(group)
            return (alike * (alike - 1)).sum() / max(1, (sizes * (sizes - 1)).sum())

        return len(self.keys) > max(7, self.codes.shape[1]) and agreement(column) > agreement(row) + 0.2

    def looks_like_counts(self, only_if_sure: bool = False) -> bool:
        """Graders' grades rise and fall together. Opinions for one class are votes that the others lack."""
        filled = self.codes != BLANK
        numbers = np.where(filled, self.numbers(), 0)[:, filled.any(axis=0)]
        rows, totals = numbers.shape[1], numbers.sum(axis=0)
        if rows < 3 or not np.isfinite(numbers).all() or numbers.min() < 0 or not numbers.var(axis=1).sum():
            return False
        if only_if_sure:
            return bool(rows >= 10 and filled.all() and np.ptp(totals) == 0)
        if np.ptp(totals) <= 0.02 * totals.mean():
            return rows >= 6 or (numbers.max() > 2 and numbers.min() == 0 and filled.all())
        concentrated = (numbers.max(axis=0) >= 0.6 * totals).mean() >= 0.5
        # Independent columns give a ratio near 1, with this much noise.
        bound = min(0.6, math.exp(-2.3 * math.sqrt(2 / rows)))
        vary_together = totals.var() >= bound * numbers.var(axis=1).sum()
        is_telling = numbers.max() > 2 or rows >= 30
        return bool(is_telling and concentrated and not vary_together and (filled.all() or self._zeros_are_blank()))

    def _zeros_are_blank(self) -> bool:
        """Then many rows have one number, and the numbers of the other rows seldom agree."""
        cells = (self.codes != BLANK).sum(axis=0)
        alike = ((self.codes == self.codes.max(axis=0)).sum(axis=0) == cells)[cells > 1]
        return "0" not in self.answers and (cells == 1).mean() >= 0.25 and len(alike) >= 5 and alike.mean() < 0.25
