"""How often each grader is right, judged by the other graders and the picture, and never by their own grades.

Only images with a second grader or an adjudicated label count. A model of the pictures has learned the graders' noise
along with the classes, so against it alone every grader would seem nearly always right.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from whosaid.consensus.confusion import crowd_confusion, shrunk_confusion
from whosaid.consensus.em import normalised
from whosaid.consensus.graders.evidence import Evidence
from whosaid.consensus.posterior import compared_items

Z = 1.96  # for 95% intervals
FEWEST_FOR_A_STATUS = 10  # compared images
NOT_MEASURABLE = "not measurable"
_PRIOR_GRADES = 2.0  # of the crowd's accuracy, beside a uniform prior
_ACCURACIES = np.linspace(0.0025, 0.9975, 200)
_SUPPORT = np.linspace(0, 1, 201)
_CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Estimate:
    """For each grader, with a 95% interval. NaN where it cannot be measured."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Reliability:
    accuracy: Estimate
    lean: Estimate | None  # the mean of their grade's height minus the true one's
    crowd: float | None  # the accuracy of all grades that can be compared
    status: np.ndarray  # "expert", "exclude", NOT_MEASURABLE or ""
    compared: np.ndarray  # each grader's images that have a second grader or an adjudicated label


def wilson(successes: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A share's 95% interval. It runs from 0 to 1 where there is no trial."""
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    spread = np.maximum(successes * (trials - successes), 0) / np.maximum(trials, 1e-12)
    half = Z * np.sqrt(spread + Z**2 / 4) / (trials + Z**2)
    return (centre - half).clip(0, 1), (centre + half).clip(0, 1)


def _without_own_grades(evidence: Evidence) -> Iterator[tuple[slice, np.ndarray]]:
    """For a few grades at a time: their image's posterior, had that grader not graded it."""
    votes, tally = evidence.votes, evidence.tally
    log_likelihoods = np.log(shrunk_confusion(tally, tally.counts(evidence.teacher)))
    pair = np.unique(votes.item * votes.n_graders + votes.grader, return_inverse=True)[1]
    answer = np.searchsorted(tally.grader * votes.n_classes + tally.label, votes.grader * votes.n_classes + votes.label)
    by_pair = scipy.sparse.csr_array((votes.weight, (pair, answer)))
    step = max(1, _CELLS_AT_ONCE // votes.n_classes)
    for start in range(0, len(pair), step):
        part = slice(start, start + step)
        yield part, normalised(evidence.log_posterior[votes.item[part]] - by_pair[pair[part]] @ log_likelihoods)


def reliability(evidence: Evidence) -> Reliability:
    """A grader is right with probability a, and otherwise makes the crowd's mistakes; a's posterior is on a grid."""
    votes, scale = evidence.votes, np.array(evidence.names.scale or np.zeros(evidence.votes.n_classes))
    weight = votes.weight * compared_items(votes, evidence.known)[votes.item]
    images = np.bincount(votes.grader, weight)
    if not images.any():
        nothing = Estimate(*np.full((3, votes.n_graders), np.nan))
        return Reliability(nothing, None, None, np.full(votes.n_graders, NOT_MEASURABLE), images)

    mistakes = crowd_confusion(evidence.tally, evidence.tally.counts(evidence.teacher)) * (1 - np.eye(votes.n_classes))
    mistakes /= np.maximum(mistakes.sum(axis=0), 1e-12)
    support, offset = np.empty((2, len(votes.label)))
    for part, others in _without_own_grades(evidence):
        label = votes.label[part]
        if_right, if_wrong = others[np.arange(len(label)), label], np.einsum("ij,ij->i", others, mistakes[label])
        support[part], offset[part] = if_right / (if_right + if_wrong + 1e-300), scale[label] - others @ scale

    crowd = float(np.average(evidence.posterior[votes.item, votes.label], weights=weight))
    levels = np.rint(support * (len(_SUPPORT) - 1)).astype(int)
    counts = scipy.sparse.csr_array((weight, (votes.grader, levels)), (votes.n_graders, len(_SUPPORT)))
    log_density = counts @ np.log(np.outer(_SUPPORT, _ACCURACIES) + np.outer(1 - _SUPPORT, 1 - _ACCURACIES))
    density = normalised(
        log_density + _PRIOR_GRADES * (crowd * np.log(_ACCURACIES) + (1 - crowd) * np.log1p(-_ACCURACIES))
    )
    low, high = (_ACCURACIES[(density.cumsum(axis=1) >= share).argmax(axis=1)] for share in (0.025, 0.975))

    enough = np.rint(images) >= FEWEST_FOR_A_STATUS
    halfway_to_guessing = (crowd + 1 / votes.n_classes) / 2
    status = np.select(
        [images == 0, enough & (low > crowd), enough & (high < halfway_to_guessing)],
        [NOT_MEASURABLE, "expert", "exclude"],
        "",
    )
    accuracy = Estimate(*np.where(images > 0, [density @ _ACCURACIES, low - 0.0025, high + 0.0025], np.nan))
    lean = _mean_offset(votes.grader, weight, offset) if evidence.names.scale else None
    return Reliability(accuracy, lean, crowd, status, np.rint(images))


def _mean_offset(grader: np.ndarray, weight: np.ndarray, offset: np.ndarray) -> Estimate:
    images = np.bincount(grader, weight)
    images[images == 0] = np.nan
    mean = np.bincount(grader, weight * offset) / images
    # A few grades say little about their own spread, so the crowd's is added to it.
    squares = np.bincount(grader, weight * (offset - mean[grader]) ** 2) + 10 * np.average(offset**2, weights=weight)
    half = Z * np.sqrt(squares / (images + 9) / images)
    return Estimate(mean, mean - half, mean + half)
