"""Expectation maximisation in which each item's embedding votes beside its graders."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax

from whosaid.consensus.annotators import Annotators
from whosaid.consensus.confusion import order_by_names
from whosaid.consensus.em import anchored, normalised
from whosaid.consensus.kernel_em.kernels import suitable_ridges
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.kernel_em.ridge import Ridge
from whosaid.consensus.kernel_em.shares import bias_variance, consensus_shares, credence, share_shift
from whosaid.consensus.kernel_em.stacking import stack
from whosaid.consensus.kernel_em.voters import FOLDS, Teaching, best_voters, folds_of
from whosaid.consensus.trusted import is_typical
from whosaid.core.kernel_model import Expansion, weighted_sum

_ROUNDS = 10  # the later half are averaged
_CHOOSING_ROUNDS = (0, 2)  # once from the grades alone, and once the embeddings have had their say
_CLEAR_POLL = 0.1  # of one grader's voice


@dataclass(frozen=True)
class CrowdVote:
    logits: np.ndarray  # [items, classes], each from the other groups
    terms: list[Expansion]  # their sum gives the same for new items
    log_grades: np.ndarray  # [items, classes]: the log-likelihood of each item's grades
    fair_labels: bool  # the trusted items look like a random sample, to the graders and to the model


def crowd_vote(items: LabelledItems, random: np.random.Generator) -> CrowdVote:
    annotators, groups = Annotators(items.votes, items.known), items.separable_groups()
    targets = anchored(annotators.vote, items.known)
    ridges = suitable_ridges(items.embeddings, targets, groups, random)
    folds = folds_of(groups, FOLDS, random)
    # Softened at first, or a lone grader would seem never to be wrong.
    posterior = anchored(0.9 * annotators.posterior + 0.1 * targets.mean(axis=0), items.known)
    found = _rounds(items, annotators, ridges, folds, targets, posterior)
    # Among many spammers EM can find the classes under each other's names, and take the good graders for liars.
    said = softmax(found.logits + found.log_grades, axis=1)
    order, known = order_by_names(annotators.tally, said, _CLEAR_POLL), items.known[items.trusted]
    if order is None or said[items.trusted, order[known]].sum() < said[items.trusted, known].sum():
        return found
    return _rounds(items, annotators, ridges, folds, targets, anchored(said[:, order], items.known))


def _rounds(
    items: LabelledItems,
    annotators: Annotators,
    ridges: list[Ridge],
    folds: np.ndarray,
    targets: np.ndarray,
    posterior: np.ndarray,
) -> CrowdVote:
    """The regressions start from `targets`, and the model of the graders from `posterior`."""
    trusted = items.trusted
    certain = np.where(targets[trusted] > 0, 0, -np.inf)
    consensus, log_prior = posterior, np.log(posterior.mean(axis=0, keepdims=True) + 1e-9)
    # A label would echo back through its neighbours' posteriors, so each fold has an EM that never sees its labels.
    own_fold = np.arange(len(items)), folds
    blind_targets = np.repeat(targets[:, None], FOLDS, axis=1)
    blind_targets[own_fold] = targets.mean(axis=0)
    kept_logits, kept_terms = [], []
    for index in range(_ROUNDS):
        if index in _CHOOSING_ROUNDS:
            strength = annotators.best_strength(posterior, log_prior)
        # Where labels were given to one class, an item without one is less likely to be of that class.
        log_grades = annotators.evidence(posterior, strength) + _log_part(posterior, ~trusted)
        log_evidence = log_grades.copy()
        log_evidence[trusted] = certain
        evidence = softmax(log_evidence, axis=1)

        log_shares = np.log(posterior.sum(axis=0) + 1)
        if index < _CHOOSING_ROUNDS[-1]:  # later shares have been evened out already
            believed = credence(log_shares, bias_variance(annotators.tally, posterior) * np.mean(~trusted) ** 2)
        teaching = Teaching(targets, softmax(believed * log_shares), folds)
        if index in _CHOOSING_ROUNDS:
            voters = [voter for ridge in ridges for voter in best_voters(ridge, teaching, evidence)]
        each_blind = [voter.blind_votes(blind_targets, teaching) for voter in voters]
        weights = stack([blind[own_fold] for blind in each_blind], evidence)[0]
        blind_logits = np.tensordot(weights, each_blind, 1)
        logits = blind_logits[own_fold]
        if index >= _ROUNDS // 2:
            kept_logits.append(logits)
            kept_terms += weighted_sum([voter.vote(teaching)[1] for voter in voters], weights.tolist())

        blind_targets = softmax(blind_logits + log_evidence[:, None], axis=2)
        blind_targets[own_fold] = softmax(logits, axis=1)
        log_prior = log_softmax(logits, axis=1)
        targets = posterior = normalised(log_prior + log_evidence)
    first, *others = weighted_sum(kept_terms, [1 / len(kept_logits)] * len(kept_terms))
    logits = np.mean(kept_logits, axis=0)
    fair = trusted.any() and is_typical(softmax(logits, axis=1), np.flatnonzero(trusted), items.known[trusted])
    fair = bool(fair and (annotators.labels_look_random or not trusted[items.votes.item].any()))
    shift = share_shift(logits, consensus_shares(annotators.tally, trusted & fair, consensus, posterior))
    if not fair and len(items.votes.item):  # then the graded items alone tell how common the classes are
        shift += _log_part(posterior, items.votes.graders_per_item() > 0)
    return CrowdVote(logits + shift, [replace(first, bias=first.bias + shift), *others], log_grades, fair)


def _log_part(posterior: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Of each class, the logarithm of the share that is among the `chosen` items."""
    return np.log((chosen @ posterior + 1) / (posterior.sum(axis=0) + 1))
