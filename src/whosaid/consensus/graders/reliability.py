"""How often each grader is right, judged by the other graders and the picture, and never by their own grades.

Only items count that have a trusted label, or a second grader outside the grader's own bloc. A model of the items has
learned the graders' noise along with the classes, so against it alone every grader would seem nearly always right.

Mistakes that graders share make all of them seem better than they are. A random sample of trusted labels measures by
how much. Without one, an interval reaches down to the grader's plain agreement with the others.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import scipy.sparse

from whosaid.consensus.em import FEWEST_COMPARED, PRIOR_ACCURACY, UNKNOWN, normalised
from whosaid.consensus.graders.evidence import Evidence
from whosaid.consensus.opinions import Opinions, shares_of_one

Z = 1.96  # for 95% intervals
FEWEST_FOR_A_STATUS = 10  # compared items
NOT_MEASURABLE = "not measurable"
_PRIOR_GRADES = 2.0  # of the crowd's accuracy, beside a uniform prior
_ACCURACIES = np.linspace(0.0025, 0.9975, 200)
_SUPPORT = np.linspace(0, 1, 201)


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
    compared: np.ndarray  # each grader's items that have a second grader or an adjudicated label
    agreement: np.ndarray = field(default_factory=partial(np.zeros, 0))  # with the graders outside their own bloc


def wilson(successes: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A share's 95% interval. It runs from 0 to 1 where there is no trial."""
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    spread = np.maximum(successes * (trials - successes), 0) / np.maximum(trials, 1e-12)
    half = Z * np.sqrt(spread + Z**2 / 4) / (trials + Z**2)
    return (centre - half).clip(0, 1), (centre + half).clip(0, 1)


def reliability(evidence: Evidence) -> Reliability:
    """A grader is right with probability a, and otherwise makes the crowd's mistakes; a's posterior is on a grid."""
    votes, annotators, known = evidence.votes, evidence.annotators, evidence.known[evidence.votes.item]
    second_opinions, voices = annotators.second_opinions(evidence.teacher)
    weight = votes.weight * ((voices > 0) | (known != UNKNOWN))
    agreeing, has_others = _agreeing(votes, annotators.voice)
    agreement, items = _mean(votes, votes.weight * has_others, agreeing), np.bincount(votes.grader, weight)
    if not items.any():
        nothing = Estimate(*np.full((3, votes.n_graders), np.nan))
        return Reliability(nothing, None, None, np.full(votes.n_graders, NOT_MEASURABLE), items, agreement)

    others = normalised(np.broadcast_to(evidence.log_prior, evidence.teacher.shape)[votes.item] + second_opinions)
    if_right = others[np.arange(len(others)), votes.label]
    support = if_right / (if_right + np.einsum("ij,ij->i", others, _mistakes(evidence)[votes.label]) + 1e-300)
    right = evidence.posterior[votes.item, votes.label]
    crowd = float(np.average(right, weights=weight))
    value, low, high = _accuracy(votes, weight, support, crowd)

    # Nobody is excluded on the word of one bloc.
    in_bloc = np.bincount(annotators.voice)[annotators.voice][votes.grader] > 1
    lone_voices = np.bincount(votes.item, votes.weight * ~in_bloc)[votes.item] - ~in_bloc
    witnessed = np.bincount(votes.grader, weight * ((voices > 1) | (lone_voices > 0.5) | (known != UNKNOWN)))
    enough, halfway_to_guessing = np.rint(witnessed) >= FEWEST_FOR_A_STATUS, (crowd + 1 / votes.n_classes) / 2
    status = np.select(
        [items == 0, enough & (low > crowd), enough & (high < halfway_to_guessing)],
        [NOT_MEASURABLE, "expert", "exclude"],
        "",
    )

    guessed = _mean(votes, weight, known == UNKNOWN)
    if flattery := _flattery(evidence):
        shift, margin = (guessed * own for own in flattery)
        value, low, high = value - shift, low - shift - margin, high - shift + margin
    else:
        plain = np.bincount(votes.grader, weight * np.where(known == UNKNOWN, agreeing, right))
        low = np.minimum(low, wilson(plain, items)[0])
    accuracy = Estimate(*np.where(items > 0, [value, low, high], np.nan).clip(0, 1))
    scale = np.array(evidence.names.scale or [])
    lean = _mean_offset(votes.grader, weight, scale[votes.label] - others @ scale) if len(scale) else None
    return Reliability(accuracy, lean, crowd, status, np.rint(items), agreement)


def _mean(votes: Opinions, weight: np.ndarray, values: np.ndarray) -> np.ndarray:
    total = np.bincount(votes.grader, weight)
    return np.bincount(votes.grader, weight * values) / np.where(total > 0, total, np.nan)


def _agreeing(votes: Opinions, voice: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each grade: the share of the item's other voices that give it too, and whether there are any."""
    voice = voice[votes.grader]
    weight = shares_of_one(votes.item, voice)
    answer = np.unique((votes.item * votes.n_graders + voice) * votes.n_classes + votes.label, return_inverse=True)[1]
    totals = votes.class_totals(weight)
    others = np.rint(totals.sum(axis=1))[votes.item] - 1
    return (totals[votes.item, votes.label] - np.bincount(answer, weight)[answer]) / np.maximum(others, 1), others > 0


def _mistakes(evidence: Evidence) -> np.ndarray:
    """[answered class, true class]: how the crowd's wrong answers are spread."""
    tally, wrong = evidence.annotators.tally, 1 - np.eye(evidence.votes.n_classes)
    counts = wrong * (tally.on_diagonal.T @ tally.counts(evidence.teacher) + (1 - PRIOR_ACCURACY) / len(wrong))
    return counts / np.maximum(counts.sum(axis=0), 1e-12)


def _accuracy(votes: Opinions, weight: np.ndarray, support: np.ndarray, crowd: float) -> tuple[np.ndarray, ...]:
    """Each grader's, and its interval, if graders err independently."""
    levels = np.rint(support * (len(_SUPPORT) - 1)).astype(int)
    counts = scipy.sparse.csr_array((weight, (votes.grader, levels)), (votes.n_graders, len(_SUPPORT)))
    log_density = counts @ np.log(np.outer(_SUPPORT, _ACCURACIES) + np.outer(1 - _SUPPORT, 1 - _ACCURACIES))
    density = normalised(
        log_density + _PRIOR_GRADES * (crowd * np.log(_ACCURACIES) + (1 - crowd) * np.log1p(-_ACCURACIES))
    )
    low, high = (_ACCURACIES[(density.cumsum(axis=1) >= share).argmax(axis=1)] for share in (0.025, 0.975))
    return density @ _ACCURACIES, low - 0.0025, high + 0.0025


def _flattery(evidence: Evidence) -> tuple[float, float] | None:
    """By how much the consensus overrates a grade, and the margin of that, if a random sample of labels shows it."""
    votes, annotators = evidence.votes, evidence.annotators
    own = votes.of_grades((evidence.known != UNKNOWN)[votes.item])
    _, item = np.unique(own.item, return_inverse=True)
    if not annotators.labels_look_random or item.max(initial=0) < FEWEST_COMPARED:
        return None
    excess = annotators.blind[own.item, own.label] - (own.label == evidence.known[own.item])
    by_item = np.bincount(item, own.weight * excess) / np.bincount(item, own.weight)
    return float(by_item.mean()), float(Z * by_item.std() / np.sqrt(len(by_item)))


def _mean_offset(grader: np.ndarray, weight: np.ndarray, offset: np.ndarray) -> Estimate:
    images = np.bincount(grader, weight)
    images[images == 0] = np.nan
    mean = np.bincount(grader, weight * offset) / images
    # A few grades say little about their own spread, so the crowd's is added to it.
    squares = np.bincount(grader, weight * (offset - mean[grader]) ** 2) + 10 * np.average(offset**2, weights=weight)
    half = Z * np.sqrt(squares / (images + 9) / images)
    return Estimate(mean, mean - half, mean + half)
