"""The default consensus, which lets held-out grades choose its model of the graders and set its confidence.

It is a weighted mean of two models. One gives a grader a confusion matrix, and the other only a skill and a habit. The
first needs many grades a grader, and the second misses systematic mistakes. Both take an image's grades as independent,
which on a hard image they are not, so the confidence is tempered.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from whosaid.consensus.em import FEWEST_COMPARED, UNKNOWN, GraderFit, GraderModel, Tally, fit_graders, normalised
from whosaid.consensus.grader_models import skill_and_habit
from whosaid.consensus.opinions import Opinions

# From a nearly free confusion matrix to none at all.
_MODELS: list[GraderModel] = [partial(skill_and_habit, strength=strength) for strength in (2, 8, 32, np.inf)]
_FOLDS = 10
_ENOUGH_HELD_OUT = 10_000  # grades
_CORRELATIONS = np.linspace(0, 1, 21) ** 2
_fit = partial(fit_graders, max_iterations=30, tolerance=3e-3)


@dataclass(frozen=True)
class _HeldOut:
    """Grades that the models were fitted without."""

    posteriors: np.ndarray  # [models, grades, classes]: of the grade's image
    likelihoods: np.ndarray  # [models, grades, classes]: of the grade
    others: np.ndarray  # how many graders of its image were not held out


def chosen_posterior(votes: Opinions, known: np.ndarray) -> np.ndarray:
    """[images, classes]. `known` has each image's class, or UNKNOWN."""
    tally = Tally(votes)
    graders = votes.graders_per_item()
    fits = [_first_fit(tally, known)]
    for model in _MODELS[1:]:
        fits.append(_fit(tally, model, fits[-1].posterior, known))
    held_out = _held_out(tally, fits, known)

    weights = _weights(held_out, graders.mean())
    posteriors, likelihoods = (np.tensordot(weights, own, 1) for own in (held_out.posteriors, held_out.likelihoods))
    correlation = _correlation(posteriors, likelihoods, held_out.others)
    anchors = np.flatnonzero((known != UNKNOWN) & (graders > 0))
    if len(anchors) >= FEWEST_COMPARED:
        # Known classes also show the mistakes that all of an image's graders share.
        blind = np.tensordot(weights, [fit.from_grades(tally)[anchors] for fit in fits], 1)
        truth = np.equal.outer(known[anchors], np.arange(votes.n_classes))
        correlation = max(correlation, _correlation(blind, truth, graders[anchors]))
    return _tempered(np.tensordot(weights, [fit.posterior for fit in fits], 1), graders, correlation)


def _start(tally: Tally, known: np.ndarray) -> np.ndarray:
    """The vote, in which a tie goes to the less busy graders, so that the busiest cannot hold all others to a draw.

    A lone grade agrees with its own vote, so where most grades are lone the others measure the graders first.
    """
    votes = tally.votes
    vote = votes.mean_opinions()
    top = vote >= vote.max(axis=1, keepdims=True) - 1e-9
    tied = np.flatnonzero(top.sum(axis=1) > 1)
    voice = 1 / np.bincount(votes.grader, votes.weight)[tally.grader, None]
    voices = top[tied] * (tally.by_item[tied] @ (voice * tally.on_diagonal))
    share = (top[tied] * vote[tied]).sum(axis=1, keepdims=True)
    vote[tied] = np.where(top[tied], share * voices / voices.sum(axis=1, keepdims=True), vote[tied])

    compared = (votes.graders_per_item() > 1) | (known != UNKNOWN)
    if not FEWEST_COMPARED <= compared.sum() < votes.n_items / 2:
        return vote
    of_compared = Tally(replace(votes, weight=votes.weight * compared[votes.item]))
    return _fit(of_compared, _MODELS[0], vote, known).from_grades(tally)


def _first_fit(tally: Tally, known: np.ndarray) -> GraderFit:
    """EM finds the classes only up to their names, and one busy grader with swapped codes can give them theirs.

    So the names go by a poll, in which each grader has one voice. So have the known answers together: they may be a
    list of corrections, all of which contradict a sound consensus.
    """
    votes = tally.votes
    fit = _fit(tally, _MODELS[0], _start(tally, known), known)
    anchors = np.flatnonzero(known != UNKNOWN)
    blind = fit.from_grades(tally) if len(anchors) else fit.posterior
    counts = tally.counts(blind)
    voices = np.zeros((votes.n_classes, votes.n_classes))  # [name, class]
    np.add.at(voices, tally.label, counts / (tally.of_graders(counts).sum(axis=1) + 1)[tally.grader, None])
    np.add.at(voices, known[anchors], blind[anchors] / (len(anchors) + 1))
    if (voices.diagonal() >= voices.max(axis=0) - 1e-9).all():
        return fit

    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    names, classes = linear_sum_assignment(voices, maximize=True)
    if voices[names, classes].sum() < voices.trace() + 0.5:
        return fit
    return _fit(tally, _MODELS[0], blind[:, classes], known)


def _held_out(tally: Tally, fits: list[GraderFit], known: np.ndarray) -> _HeldOut:
    """Ten folds of the grades; or, of many grades, as few and as small folds as give enough."""
    votes = tally.votes
    # By image and grader, so that the order of the rows does not matter and a grader's repeats stay together.
    pair = votes.item * votes.n_graders + votes.grader
    folds = max(_FOLDS, len(pair) // _ENOUGH_HELD_OUT)
    fold_of = _scrambled(pair) % np.uint64(folds)
    posteriors, likelihoods, others = [], [], []
    for fold in range(min(folds, -(-_ENOUGH_HELD_OUT * folds // len(pair)))):
        held = np.flatnonzero(fold_of == fold)
        if len(held) in (0, len(pair)):
            continue
        held = held[np.lexsort((votes.label[held], pair[held]))]
        rest = replace(votes, weight=votes.weight * (fold_of != fold))
        rest_tally = Tally(rest)
        images, answers = votes.item[held], tally.answers_of(held)
        posteriors.append(np.empty((len(fits), len(held), votes.n_classes)))
        likelihoods.append(np.empty_like(posteriors[-1]))
        for index, (model, fit) in enumerate(zip(_MODELS, fits, strict=True)):
            refit = _fit(rest_tally, model, fit.from_grades(rest_tally), known)
            posteriors[-1][index] = refit.posterior[images]
            likelihoods[-1][index] = refit.likelihoods[answers]
        others.append(rest.graders_per_item()[images])
    if not others:
        nothing = np.zeros((len(fits), 0, votes.n_classes))
        return _HeldOut(nothing, nothing, np.zeros(0))
    return _HeldOut(np.concatenate(posteriors, axis=1), np.concatenate(likelihoods, axis=1), np.concatenate(others))


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    return mixed * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)


def _weights(held_out: _HeldOut, graders_per_item: float) -> np.ndarray:
    """Of the matrices, only the freest one that is not surely worse than the best has a weight.

    It shares with the last model in proportion to the probability of a typical image's grades. That of all the grades
    would give one model everything, though to predict grades a little better is not to find the classes better.
    """
    each = np.log(np.einsum("mgk,mgk->mg", held_out.posteriors, held_out.likelihoods))
    count = max(each.shape[1], 1)
    behind = each[each[:-1].sum(axis=1).argmax()] - each[:-1]
    matrix = int(np.argmax(behind.sum(axis=1) <= 2 * np.sqrt((behind**2).sum(axis=1))))
    scores = np.full(len(each), -np.inf)
    scores[[matrix, -1]] = graders_per_item * each[[matrix, -1]].sum(axis=1) / count
    return normalised(scores[None])[0]


def _tempered(posterior: np.ndarray, graders: np.ndarray, correlation: float) -> np.ndarray:
    """n grades whose mistakes are correlated by r say as much as n / (1 + (n - 1) r) independent ones."""
    design_effect = 1 + np.maximum(graders - 1, 0) * correlation
    return normalised(np.log(posterior + 1e-300) / design_effect[:, None])


def _correlation(posteriors: np.ndarray, likelihoods: np.ndarray, graders: np.ndarray) -> float:
    """The one under which the posteriors best predict what was held out."""

    def fit(correlation: float) -> float:
        predicted = np.einsum("ij,ij->i", _tempered(posteriors, graders, correlation), likelihoods)
        return round(float(np.log(predicted + 1e-12).sum()), 6)

    return float(max(_CORRELATIONS, key=fit))
