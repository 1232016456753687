"""What trusted labels say of a consensus that was found without them.

People seldom pick them at random, but by class, by disagreement or as a list of corrections. So they do not join EM. A
small regression of the label on the grades learns how sure the consensus should be, and who deserves more weight. Such
a regression is unmoved by any choice that rests on the grades. A choice by class or by the consensus's mistakes only
adds an offset, which is fitted and then left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whosaid.consensus.confusion import STRENGTHS, confusion
from whosaid.consensus.em import UNKNOWN, Tally, normalised
from whosaid.consensus.opinions import Opinions

_FEWEST = 20
_SURELY_SEEN = 3.5  # labels that a class should have had; where it has none, they were picked by class
_WATCHED = 10  # graders, of those who graded most of the labelled items
_CLEAR_GAIN = 2.0  # in log density
_FOLDS = 5
_SURE = 3.0  # standard errors
_TEMPERATURE_SPREAD, _WEIGHT_SPREAD, _SHARE_SPREAD, _OFFSET_SPREAD = 1.0, 1.0, 0.3, 5.0


@dataclass(frozen=True)
class Lesson:
    posterior: np.ndarray  # from each item's grades, and not from its own label
    fair: bool  # the labelled items look like a random sample


class _Fit(NamedTuple):
    loss: float
    sharpness: float
    weights: np.ndarray
    bias: np.ndarray


def looks_random(blind: np.ndarray, opinions: Opinions, rows: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the labelled `rows` were graded like the other items, and are not a list of somebody's mistakes."""
    found, chosen = blind.argmax(axis=1), np.isin(np.arange(len(blind)), rows)
    truth = np.full(len(blind), UNKNOWN)
    truth[rows] = labels
    traits = []
    for grader in np.argsort(-np.bincount(opinions.grader, chosen[opinions.item]), kind="stable")[:_WATCHED]:
        own = opinions.of_grades(opinions.grader == grader)
        traits.append(np.bincount(own.item, own.weight * (own.label != found[own.item]), len(blind)))
        seen = chosen[own.item]
        if len(np.unique(own.item[seen])) > 0.9 * len(rows) and np.mean((own.label == truth[own.item])[seen]) < 0.05:
            return False
    return is_typical(blind, rows, labels, traits)


def is_typical(predicted: np.ndarray, rows: np.ndarray, labels: np.ndarray, traits: Sequence[np.ndarray] = ()) -> bool:
    """Whether `rows` have the probabilities and `traits` of all items, and are not mostly predicted wrongly."""
    table = np.array([*predicted.T, predicted.max(axis=1), *traits])
    # One item's worth of slack, for a trait that few items have.
    error = table.std(axis=1) * np.sqrt(1 / len(rows) - 1 / len(predicted)) + 0.25 / len(rows)
    alike = np.abs(table[:, rows].mean(axis=1) - table.mean(axis=1)) < (_SURE + np.log10(len(table)) / 4) * error
    own = predicted[rows]
    return bool(alike.all() and np.mean(own.argmax(axis=1) == labels) > own.max(axis=1).mean() / 2)


def taught(
    blind: np.ndarray, trusted: np.ndarray, opinions: Opinions, parties: Sequence[np.ndarray], settled: bool
) -> Lesson:
    """Every item has grades. `parties` are masks of grades, each of which may deserve a weight of its own.

    Where the grades alone have `settled` who is right, only a fair sample overrules them.
    """
    rows = np.flatnonzero(trusted != UNKNOWN)
    labels, classes = trusted[rows], blind.shape[1]
    unseen = blind.mean(axis=0)[np.bincount(labels, minlength=classes) == 0]
    if len(rows) < _FEWEST or (unseen * len(rows) > _SURELY_SEEN).any():
        return Lesson(blind, False)
    fair = looks_random(blind, opinions, rows, labels)
    if settled and not fair:
        return Lesson(blind, False)
    log_blind = np.log(blind + 1e-4 / classes)
    advice = [2 * opinions.of_grades(party).mean_opinions() for party in parties]
    advice.append(_measured(opinions, rows, labels, STRENGTHS[1] if fair else np.inf))
    favoured = [] if fair else [own[rows] for own in (blind, opinions.mean_opinions())]
    offsets = [own >= own.max(axis=1, keepdims=True) - 1e-9 for own in favoured]
    plain = _regression(log_blind[rows], [], offsets, labels, by_class=not fair)
    full = _regression(log_blind[rows], [own[rows] for own in advice], offsets, labels, by_class=True)
    if plain.loss - full.loss < (_CLEAR_GAIN if fair else 2 * _CLEAR_GAIN):
        return Lesson(normalised(plain.sharpness * log_blind) if fair else blind, fair)
    scores = log_blind + np.tensordot(full.weights, advice, 1) + fair * full.bias
    # A fit seems surer on its own labels than it is: van Houwelingen and le Cessie's shrinkage.
    shrinkage = 1 - (len(advice) + classes) / max(
        2 * (len(rows) * np.log(classes) - full.loss), 2 * (len(advice) + classes)
    )
    return Lesson(normalised(shrinkage * full.sharpness * scores), fair)


def _measured(opinions: Opinions, rows: np.ndarray, labels: np.ndarray, strength: float) -> np.ndarray:
    """The evidence of graders who are measured on the trusted labels alone, each of which is held out in turn."""
    tally, fold = Tally(opinions), np.arange(len(rows)) % _FOLDS
    labelled, truth = tally.by_item[rows], np.eye(opinions.n_classes)[labels]

    def log_likelihoods(seen: np.ndarray) -> np.ndarray:
        return np.log(confusion(tally, labelled[seen].T @ truth[seen], strength))

    evidence = tally.by_item @ log_likelihoods(fold >= 0)
    for own in range(_FOLDS):
        evidence[rows[fold == own]] = labelled[fold == own] @ log_likelihoods(fold != own)
    return evidence / np.sqrt(np.maximum(np.bincount(opinions.item, opinions.weight), 1))[:, None]


def _regression(
    log_blind: np.ndarray, advice: list[np.ndarray], offsets: list[np.ndarray], labels: np.ndarray, by_class: bool
) -> _Fit:
    """Of softmax(sharpness * (log_blind + weights @ advice + bias) + offsets), with Cauchy priors.

    The sharpness multiplies all, so that labels which nothing predicts lower the confidence and change no class.
    """
    from scipy.optimize import minimize  # slow to import

    terms, truth = (
        np.reshape([*advice, *offsets], (-1, *log_blind.shape)).astype(float),
        np.eye(log_blind.shape[1])[labels],
    )
    advised, ends = len(advice), [1, 1 + len(terms)]
    of_bias = _OFFSET_SPREAD if offsets else _SHARE_SPREAD
    spread = np.repeat(
        [_TEMPERATURE_SPREAD, _WEIGHT_SPREAD, _OFFSET_SPREAD, of_bias], [1, advised, len(offsets), truth.shape[1]]
    )

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        (log_sharpness,), weights, bias = np.split(parameters, ends)
        sharpness = np.exp(log_sharpness)
        scores = sharpness * (log_blind + np.tensordot(weights[:advised], terms[:advised], 1) + bias)
        predicted = normalised(scores + np.tensordot(weights[advised:], terms[advised:], 1))
        miss = predicted - truth
        scale = np.where(np.arange(len(terms)) < advised, sharpness, 1)
        slope = [[(miss * scores).sum()], scale * np.tensordot(terms, miss, 2), sharpness * miss.sum(axis=0)]
        value = np.log1p((parameters / spread) ** 2).sum() - np.log(predicted[truth > 0] + 1e-300).sum()
        return value, np.concatenate(slope) + 2 * parameters / (spread**2 + parameters**2)

    bounds = (
        [(-4, 1)]
        + [(0, 20)] * advised
        + [(-20, 20)] * len(offsets)
        + [(-20 * by_class, 20 * by_class)] * truth.shape[1]
    )
    found = minimize(loss, np.zeros(len(spread)), jac=True, method="L-BFGS-B", bounds=bounds)
    return _Fit(found.fun, float(np.exp(found.x[0])), found.x[1 : 1 + advised], found.x[ends[1] :])
