"""Which images are truly positive, where only graders' grades say so.

Counting positive grades as positives would count the graders' mistakes, which outnumber the true positives among the
low scores. So the true class is latent: its probability rises with the model's score, and a grade repeats it with the
crowd's sensitivity and specificity. All of that is fitted together, and its uncertainty is kept as posterior draws.

Real graders often find the same images hard as the model does. A second model allows for that: within each true
class, the log odds of a positive grade rise with the score. It knows far less about the lowest positives, so it is
used only where the grades show such a rise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.special import expit, logit, ndtri

UNKNOWN = -1
_SCORE_BINS = 80
_PROPOSALS, _ROUNDS, _TAIL_FREEDOM = 1500, 3, 6
# Normal priors, for: the standardised score at even odds; the log slope; how the log slope differs on the two sides
# of that score; the logits of the crowd's sensitivity and specificity there; and, in the second model, that rise.
_PRIOR_MEAN = np.array([0.5, 1.0, 0.0, 1.5, 1.5, 0.0])
_PRIOR_SPREAD = np.array([2.0, 1.0, 0.25, 1.0, 1.0, 0.3])
_INDEPENDENT = 5  # the first model's parameters
_CLEAR_GAIN = ndtri(0.99) ** 2 / 2  # in log density: a one-sided likelihood ratio test at 1%
_LogDensity = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class BinaryGrades:
    """For each image, how many graders called it positive and negative, and its adjudicated class or UNKNOWN."""

    positive: np.ndarray
    negative: np.ndarray
    known: np.ndarray


class _Cells(NamedTuple):
    """Images that are alike share a cell, so that the cost of the fit does not grow with their number."""

    level: np.ndarray
    positive: np.ndarray
    negative: np.ndarray
    known: np.ndarray
    images: np.ndarray


def shares_hard_images(score: np.ndarray, grades: BinaryGrades) -> bool:
    """Whether the graders clearly err more where the model's score is wrong too."""
    log_density = partial(_log_posterior, cells=_cells(score, grades)[0])
    independent, shared = _mode(log_density, _PRIOR_MEAN[:_INDEPENDENT]), _mode(log_density, _PRIOR_MEAN)
    return bool(shared.x[-1] > 0 and independent.fun - shared.fun > _CLEAR_GAIN)


def positive_draws(score: np.ndarray, grades: BinaryGrades, draws: int, shared: bool) -> np.ndarray:
    """[draws, images]: which images are positive, in draws from the posterior. `shared` takes the second model."""
    random, (cells, cell) = np.random.default_rng(0), _cells(score, grades)
    start = _PRIOR_MEAN if shared else _PRIOR_MEAN[:_INDEPENDENT]
    by_score, if_positive, if_negative = _terms(
        _sample(partial(_log_posterior, cells=cells), start, draws, random), cells
    )
    posteriors = np.where(cells.known == UNKNOWN, expit(by_score + if_positive - if_negative), cells.known)
    return np.array([random.random(len(cell)) < posterior[cell] for posterior in posteriors])


def _cells(score: np.ndarray, grades: BinaryGrades) -> tuple[_Cells, np.ndarray]:
    """And each image's cell."""
    level = logit(score.clip(1e-30, 1 - 1e-15))
    level = (level - level.mean()) / (level.std() or 1)
    step = (np.ptp(level) or 1) / _SCORE_BINS
    rows = np.column_stack([np.rint(level / step) * step, grades.positive, grades.negative, grades.known])
    distinct, cell, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    return _Cells._make([*distinct.T, counts]), cell


def _terms(parameters: np.ndarray, cells: _Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[parameter sets, cells]: the log odds by the score alone, and the grades' log likelihood under either class."""
    middle, log_slope, bend, sensitivity, specificity, *rise = parameters.T[:, :, None]
    beyond = cells.level - middle
    by_score = beyond * np.where(beyond > 0, np.exp(log_slope + bend), np.exp(log_slope - bend))
    shift = rise[0] * beyond if rise else 0

    def of_grades(log_odds: np.ndarray) -> np.ndarray:
        return log_odds * cells.positive - _softplus(log_odds) * (cells.positive + cells.negative)

    return by_score, of_grades(shift + sensitivity), of_grades(shift - specificity)


def _log_posterior(parameters: np.ndarray, cells: _Cells) -> np.ndarray:
    """Each cell's likelihood is that of a negative image with its grades, times what being positive adds."""
    by_score, if_positive, if_negative = _terms(parameters, cells)
    with_grades = by_score + if_positive - if_negative
    added = np.where(cells.known == UNKNOWN, _softplus(with_grades), cells.known * with_grades)
    used = slice(parameters.shape[1])
    prior = -0.5 * (((parameters - _PRIOR_MEAN[used]) / _PRIOR_SPREAD[used]) ** 2).sum(axis=1)
    return (if_negative - _softplus(by_score) + added) @ cells.images + prior


def _softplus(values: np.ndarray) -> np.ndarray:
    """Several times faster than np.logaddexp."""
    return np.maximum(values, 0) + np.log(1 + np.exp(-np.abs(values)))


def _mode(log_density: _LogDensity, start: np.ndarray) -> OptimizeResult:
    return minimize(lambda parameters: -log_density(parameters[None])[0], start, method="BFGS")


def _sample(log_density: _LogDensity, start: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
    """Importance sampling from a Student distribution, which starts at the mode and adapts in a few rounds."""
    mode = _mode(log_density, start)
    centre, covariance = mode.x, mode.hess_inv
    for _ in range(_ROUNDS):
        steps = random.standard_normal((_PROPOSALS, len(centre)))
        steps /= np.sqrt(random.chisquare(_TAIL_FREEDOM, (_PROPOSALS, 1)) / _TAIL_FREEDOM)
        proposals = (centre + steps @ np.linalg.cholesky(covariance).T).clip(-20, 20)
        log_proposal = -(_TAIL_FREEDOM + len(centre)) / 2 * np.log1p((steps**2).sum(axis=1) / _TAIL_FREEDOM)
        log_weights = log_density(proposals) - log_proposal
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        centre = weights @ proposals
        # A part of the old spread stays, in case a few proposals carry all the weight.
        covariance = 0.2 * covariance + (weights * (proposals - centre).T) @ (proposals - centre)
    return proposals[random.choice(_PROPOSALS, draws, p=weights)]
