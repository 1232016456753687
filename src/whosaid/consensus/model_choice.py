"""The consensus of graders who err independently: a weighted mean of three models, and a tempered confidence.

One model gives a grader a confusion matrix, which needs many grades. One gives only a skill and a habit, and misses
systematic mistakes. The last is the vote. Each weighs by the probability that it gives to a typical item's grades. That
of all the grades would give one model everything, though to predict grades better is not always to find classes better.
"""

import numpy as np

from whosaid.consensus.blocs import STRANGERS
from whosaid.consensus.confusion import (
    STRENGTHS,
    HeldOut,
    on_a_scale,
    order_by_names,
    starting_vote,
    with_matrices,
    with_order,
    without_matrices,
)
from whosaid.consensus.em import FEWEST_COMPARED, PRIOR_ACCURACY, Tally, normalised
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.ordered import shows_order

_ENOUGH_HELD_OUT = 20_000  # grades
_CORRELATIONS = np.linspace(0, 1, 21) ** 2
MOST_VOTE_ODDS = 10.0
_MOST_OVERTURNED = 0.25
_FAR_BETTER = 0.1  # nats a grade
_INDEPENDENT = 0.05  # the correlation up to which matrices explain the grades, and may overturn any share


def independent_consensus(opinions: Opinions, vote_odds: float = 1.0) -> np.ndarray | None:
    """[items, classes], or None where EM finds other classes than those that the graders name."""
    tally, graders = Tally(opinions), np.bincount(opinions.item, opinions.weight, opinions.n_items)
    compared = np.flatnonzero(graders > 1)
    held_out = HeldOut(tally, compared[:: int(graders[compared].sum()) // _ENOUGH_HELD_OUT + 1])
    start, sampled = starting_vote(tally, graders > 1), graders[held_out.rows]
    if len(opinions.item) < opinions.n_classes**2:  # too few even for the whole crowd's matrix
        plain = matrix = without_matrices(tally, start)
        strength = np.inf
    else:
        matrix, strength = _freest_matrices(held_out, start)
        if _redefines(tally, matrix, start) and _correlation(held_out, matrix, strength, sampled) > _INDEPENDENT:
            return None
        plain = without_matrices(tally, matrix)

    accuracy = common_accuracy(opinions)
    fits = [held_out.fit(matrix, strength), held_out.fit(plain, np.inf), _fit_of_vote(held_out, accuracy)]
    best = (matrix, strength) if fits[0].mean() > fits[1].mean() else (plain, np.inf)
    correlation = _correlation(held_out, *best, sampled)
    # On a small panel that errs together, who agrees most with the rest may only be the most typical.
    if correlation > _INDEPENDENT and np.count_nonzero(np.bincount(opinions.grader)) < STRANGERS:
        vote_odds = MOST_VOTE_ODDS
    weights = normalised(np.mean(fits, axis=1)[None] + np.log([1, 1, vote_odds]))[0]
    vote = normalised(opinions.totals() * _log_odds(accuracy, opinions.n_classes))
    mixed = weights[0] * matrix + weights[1] * plain + weights[2] * vote
    if shows_order(opinions):
        ordered = with_order(tally, start)
        fit = held_out.fit_of(on_a_scale(tally, tally.counts(ordered))[held_out.answer], ordered.mean(axis=0))
        # Matrices fit the grades a little better even where they err more. Far better means other codes.
        if (fits[0] - fit).sum() < _FAR_BETTER * sampled.sum():
            mixed = (mixed + ordered) / 2
    return _tempered(mixed, graders, correlation)


def _freest_matrices(held_out: HeldOut, start: np.ndarray) -> tuple[np.ndarray, float]:
    """And their strength: the lowest that is not surely worse than the best."""
    tally = held_out.tally
    posterior = with_matrices(tally, start, STRENGTHS[0])
    if (order := order_by_names(tally, posterior)) is not None:
        posterior = with_matrices(tally, posterior[:, order], STRENGTHS[0])
    each = np.array([held_out.fit(posterior, strength) for strength in STRENGTHS])
    behind = each[each.sum(axis=1).argmax()] - each
    strength = STRENGTHS[np.argmax(behind.sum(axis=1) <= 2 * np.sqrt((behind**2).sum(axis=1)))]
    return posterior if strength == STRENGTHS[0] else with_matrices(tally, posterior, strength), strength


def _redefines(tally: Tally, posterior: np.ndarray, start: np.ndarray) -> bool:
    """Whether the matrices overturn many votes that graders' skills and habits alone would not."""
    several = np.flatnonzero(tally.votes.graders_per_item() > 2)
    found, vote = posterior[several].argmax(axis=1), tally.votes.mean_opinions()[several]
    overturned = vote[np.arange(len(vote)), found] < vote.max(axis=1, initial=0) - 1e-9
    most = _MOST_OVERTURNED * max(len(several), FEWEST_COMPARED)
    if overturned.sum() > most:
        overturned &= found != without_matrices(tally, start)[several].argmax(axis=1)
    return bool(overturned.sum() > most)


def common_accuracy(opinions: Opinions) -> float:
    """The one accuracy that explains how often two graders agree, if their mistakes are spread evenly."""
    totals, chance = opinions.class_totals(opinions.weight), 1 / opinions.n_classes
    own = np.bincount(opinions.item, opinions.weight**2, opinions.n_items)
    pairs, agreeing = totals.sum(axis=1) ** 2 - own, (totals**2).sum(axis=1) - own
    several = totals.sum(axis=1) > 1 + 1e-9
    assumed = PRIOR_ACCURACY**2 + (1 - PRIOR_ACCURACY) ** 2 / (opinions.n_classes - 1)
    agreement = ((agreeing[several] / pairs[several]).sum() + 2 * assumed) / (several.sum() + 2)
    return float(chance + np.sqrt(max(agreement - chance, 1e-3) * (1 - chance)))


def _log_odds(accuracy: float, classes: int) -> float:
    return float(np.log(accuracy * (classes - 1) / (1 - accuracy)))


def _fit_of_vote(held_out: HeldOut, accuracy: float) -> np.ndarray:
    classes = held_out.tally.votes.n_classes
    likelihoods = np.where(held_out.tally.on_diagonal[held_out.answer], accuracy, (1 - accuracy) / (classes - 1))
    return held_out.fit_of(likelihoods, 1 / classes)


def _tempered(posterior: np.ndarray, graders: np.ndarray, correlation: float) -> np.ndarray:
    """n grades whose mistakes are correlated by r say as much as n / (1 + (n - 1) r) independent ones."""
    return normalised(np.log(posterior + 1e-300) / (1 + np.maximum(graders - 1, 0) * correlation)[:, None])


def _correlation(held_out: HeldOut, posterior: np.ndarray, strength: float, graders: np.ndarray) -> float:
    """The one under which an item's other opinions best predict each of its grades. On a hard item, all err."""
    likelihoods = held_out.likelihoods(posterior, strength)
    weighed = held_out.weight[:, None] * np.log(likelihoods)
    whole = (held_out.by_item @ np.log(likelihoods))[held_out.item] + np.log(posterior.mean(axis=0) + 1e-9)
    scores = whole - (held_out.by_opinion @ weighed)[held_out.opinion]
    step = max(1, scores.size // (10 * _ENOUGH_HELD_OUT))
    scores, likelihoods, others = scores[::step], likelihoods[::step], graders[held_out.item][::step] - 1

    def fit(correlation: float) -> float:
        others_say = normalised(scores / (1 + np.maximum(others - 1, 0) * correlation)[:, None])
        return round(float(held_out.weight[::step] @ np.log(np.einsum("ij,ij->i", others_say, likelihoods))), 6)

    return float(max(_CORRELATIONS, key=fit))
