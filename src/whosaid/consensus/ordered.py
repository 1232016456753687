"""How likely each grader's answers are where the classes have an order, so that most mistakes are near misses.

A grader answers around the true class, with a lean and a spread of their own, and sometimes at random. Those three
figures are averaged over a grid, under a prior that the whole crowd shapes.
"""

from functools import cache
from itertools import product

import numpy as np
from scipy.special import softmax

from whosaid.consensus.em import Tally, normalised
from whosaid.consensus.opinions import Opinions

_MOST_STEPS = 30
_SURE = 3.0  # standard errors
_FEWEST_PAIRS, _LEAST_ODDS = 10, 1.5
_LEANS = np.linspace(-1, 1, 9)  # in classes, on a scale of five
_SPREADS = (0.3, 0.4, 0.5, 0.65, 0.85, 1.2)
_AT_RANDOM = (0.01, 0.1, 0.4, 0.9)


@cache
def _grid(classes: int) -> np.ndarray:
    """[points, answers, classes]."""
    apart = np.subtract.outer(np.arange(classes), np.arange(classes)) / max(np.sqrt(classes / 5), 1)
    return np.array(
        [
            (1 - at_random) * softmax(-0.5 * ((apart - lean) / spread) ** 2, axis=0) + at_random / classes
            for lean, spread, at_random in product(_LEANS, _SPREADS, _AT_RANDOM)
        ]
    )


def near_misses(tally: Tally, counts: np.ndarray) -> np.ndarray:
    """[answers, classes], from `Tally.counts`."""
    grid = _grid(tally.votes.n_classes)
    cells = np.zeros((tally.votes.n_graders, *grid.shape[1:]))
    cells[tally.grader, tally.label] = counts
    fits = normalised(cells.reshape(len(cells), -1) @ np.log(grid).reshape(len(grid), -1).T)
    prior = np.ones(len(grid))
    for _ in range(5):
        points = (prior * (fits.T @ (1 / (fits @ prior)))).reshape(len(_LEANS), -1)
        prior = (points + points[::-1]).ravel() + 4 / len(grid)  # as many lean up as down, or the scale would slide
    return np.tensordot(fits * prior / (fits @ prior)[:, None], grid, 1)[tally.grader, tally.label]


def shows_order(opinions: Opinions) -> bool:
    """Whether a grade that differs from another grader's is mostly its neighbour, at every step of the scale.

    Classes that are confused in pairs, such as two terriers and two hounds, fail at the step between the pairs.
    """
    if not (opinions.ordered and 2 < opinions.n_classes <= _MOST_STEPS):
        return False
    totals = opinions.class_totals(opinions.weight)
    pairs = totals.T @ (totals / np.maximum(totals.sum(axis=1, keepdims=True) - 1, 1))
    by_chance, steps = np.outer(*[totals.sum(axis=0) + 1] * 2), range(1, opinions.n_classes)
    across, expected = (np.array([own[:step, step:].sum() for step in steps]) for own in (pairs, by_chance))
    near, share = pairs.diagonal(1), by_chance.diagonal(1) / expected
    odds = (near + share) / (across - near + 1 - share) * (1 - share) / share
    surprise = (near - across * share).sum() / np.sqrt(across @ (share * (1 - share)) + 1)
    return bool(surprise > _SURE and (odds[across >= _FEWEST_PAIRS] > _LEAST_ODDS).all())
