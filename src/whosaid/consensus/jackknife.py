"""Intervals from leaving out each item, or each group of items, in turn. That takes one pass over the data."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from whosaid.consensus.answers import summing


@dataclass(frozen=True)
class Figure:
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        return f"{self.value:{form}} ({self.low:{form}} to {self.high:{form}})"


class Jackknife:
    """A result has an entry for all the rows, and then one for the rest without each unit."""

    def __init__(self, units: np.ndarray) -> None:
        self._unit, self.size = np.unique(units, return_inverse=True)[1], len(units)

    def sums(self, values: np.ndarray) -> np.ndarray:
        own = np.bincount(self._unit, values)
        return own.sum() - np.append(0, own)

    def means(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        total = self.sums(weights)
        return self.sums(values * weights) / np.where(total > 0, total, np.nan)

    def products(self, first: csr_array, second: csr_array) -> np.ndarray:
        """Of the two sums of rows."""
        adding = summing(self._unit, self._unit.max() + 1)
        first, second = adding @ first, adding @ second
        ours, theirs = first.sum(axis=0), second.sum(axis=0)
        return ours @ theirs - np.append(0, first @ theirs + second @ ours - (first * second).sum(axis=1))


def standard_error(values: np.ndarray) -> float:
    """A unit without which the figure is undefined adds nothing."""
    without = np.where(np.isnan(values[1:]), values[0], values[1:])
    return float(np.sqrt((len(without) - 1) * without.var()))


def figure(values: np.ndarray, units: int, step: float, least: float, most: float) -> Figure | None:
    """`step` is what one unit that went the other way would change. As in Wilson's interval, it adds to the error, so
    that what happens not to occur in a small sample is not taken for impossible.
    """
    if np.isnan(values[0]):
        return None
    value, t = float(values[0]), stdtrit(units - 1, 0.975)
    reach = t * np.hypot(standard_error(values), step) if units > 1 else most - least
    return Figure(value, float(min(max(value - reach, least), value)), float(max(min(value + reach, most), value)))
