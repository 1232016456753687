"""Which images are truly positive, where only graders' grades say so.

Counting positive grades as positives would count the graders' mistakes, which outnumber the true positives among the
low scores. So the true class is latent: its probability rises with the model's score, and a grade repeats it with the
crowd's sensitivity and specificity. All of that is fitted together, and its uncertainty is kept as posterior draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

UNKNOWN = -1
_SCORE_BINS = 80
_PROPOSALS, _ROUNDS, _TAIL_FREEDOM = 1500, 3, 6
# Normal priors, for: the standardised score at even odds; the log slope; how the log slope differs on the two sides
# of that score; the logits of the crowd's sensitivity and specificity.
_PRIOR_MEAN = np.array([0.5, 1.0, 0.0, 1.5, 1.5])
_PRIOR_SPREAD = np.array([2.0, 1.0, 0.25, 1.0, 1.0])


@dataclass(frozen=True)
class BinaryGrades:
    """For each image, how many graders called it positive and negative, and its adjudicated class or UNKNOWN."""

    positive: np.ndarray
    negative: np.ndarray
    known: np.ndarray

    @classmethod
    def adjudicated(cls, is_positive: np.ndarray) -> Self:
        none = np.zeros(len(is_positive))
        return cls(none, none, is_positive.astype(int))


class _Cells(NamedTuple):
    """Images that are alike share a cell, so that the cost of the fit does not grow with their number."""

    level: np.ndarray
    positive: np.ndarray
    negative: np.ndarray
    known: np.ndarray
    images: np.ndarray


def positive_draws(score: np.ndarray, grades: BinaryGrades, draws: int) -> np.ndarray:
    """[draws, images]: which images are positive, in draws from the posterior."""
    random = np.random.default_rng(0)
    level = logit(score.clip(1e-30, 1 - 1e-15))
    level = (level - level.mean()) / (level.std() or 1)
    step = (np.ptp(level) or 1) / _SCORE_BINS
    rows = np.column_stack([np.rint(level / step) * step, grades.positive, grades.negative, grades.known])
    distinct, cell, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    cells = _Cells._make([*distinct.T, counts])
    parameters = _sample(partial(_log_posterior, cells=cells), draws, random)
    posteriors = np.where(cells.known == UNKNOWN, expit(_log_odds(parameters, cells)[1]), cells.known)
    return np.array([random.random(len(cell)) < posterior[cell] for posterior in posteriors])


def _log_odds(parameters: np.ndarray, cells: _Cells) -> tuple[np.ndarray, np.ndarray]:
    """[parameter sets, cells] twice: the log odds of being positive by the score alone, and with the grades too."""
    middle, log_slope, bend, sensitivity, specificity = parameters.T[:, :, None]
    beyond = cells.level - middle
    by_score = beyond * np.where(beyond > 0, np.exp(log_slope + bend), np.exp(log_slope - bend))
    for_positive = log_expit(sensitivity) - log_expit(-specificity)
    for_negative = log_expit(-sensitivity) - log_expit(specificity)
    return by_score, by_score + for_positive * cells.positive + for_negative * cells.negative


def _log_posterior(parameters: np.ndarray, cells: _Cells) -> np.ndarray:
    """Each cell's likelihood is that of a negative image with its grades, times what being positive adds."""
    by_score, with_grades = _log_odds(parameters, cells)
    added = np.where(cells.known == UNKNOWN, _softplus(with_grades), cells.known * with_grades)
    specificity = parameters[:, -1]
    as_negatives = log_expit(specificity) * (cells.negative @ cells.images)
    as_negatives += log_expit(-specificity) * (cells.positive @ cells.images)
    prior = -0.5 * (((parameters - _PRIOR_MEAN) / _PRIOR_SPREAD) ** 2).sum(axis=1)
    return (added - _softplus(by_score)) @ cells.images + as_negatives + prior


def _softplus(values: np.ndarray) -> np.ndarray:
    """Several times faster than np.logaddexp."""
    return np.maximum(values, 0) + np.log(1 + np.exp(-np.abs(values)))


def _sample(log_density: Callable[[np.ndarray], np.ndarray], draws: int, random: np.random.Generator) -> np.ndarray:
    """Importance sampling from a Student distribution, which starts at the mode and adapts in a few rounds."""
    mode = minimize(lambda parameters: -log_density(parameters[None])[0], _PRIOR_MEAN, method="BFGS")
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
