"""Fitting kernel EM, and cross-fitting it. The pipeline and `CrowdClassifier` both start here."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax
from threadpoolctl import threadpool_limits

from whosaid.consensus.em import anchored
from whosaid.consensus.kernel_em.correction import corrected
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.kernel_em.rounds import crowd_vote
from whosaid.consensus.kernel_em.voters import FOLDS, folds_of
from whosaid.core.kernel_model import Expansion, Kernel, KernelModel, Scaling

_NEVER_SEEN = -30.0  # the logit of a class that no grade or label names
_FEW_ITEMS = 5000  # beyond this many, two folds hide little enough
_FOLDS_AT_ONCE = 3


@dataclass(frozen=True)
class KernelFit:
    model: KernelModel
    log_votes: np.ndarray  # [items, classes]: log-probabilities from the embedding alone, its group held out
    posterior: np.ndarray  # [items, classes], from the embedding and the item's own grades or label


def fit_kernel_em(items: LabelledItems, seed: int = 0) -> KernelFit:
    """Items with neither a grade nor a trusted label teach nothing, and get the model's prediction."""
    labelled = items.trusted | (items.votes.graders_per_item() > 0)
    named = np.union1d(items.votes.named_classes(), items.known[items.trusted])
    widen = np.eye(items.votes.n_classes)[named]  # from the named classes to all
    unseen = np.where(widen.any(axis=0), 0, _NEVER_SEEN)
    if len(named) < 2:
        model = _constant(items.embeddings.shape[1], unseen)
        probabilities = model.probabilities(items.embeddings)
        return KernelFit(model, np.log(probabilities), probabilities)

    random, own = np.random.default_rng(seed), _with_classes(items.subset(labelled), named)
    crowd = crowd_vote(own, random)
    model = _widened(corrected(own, crowd, random), widen, unseen)
    log_votes = np.empty((len(items), len(unseen)))
    log_votes[labelled] = log_softmax(log_softmax(crowd.logits, axis=1) @ widen + unseen, axis=1)
    log_votes[~labelled] = np.log(model.probabilities(items.embeddings[~labelled]) + 1e-300)
    posterior = np.exp(log_votes)
    posterior[labelled] = anchored(softmax(crowd.logits + crowd.log_grades, axis=1), own.known) @ widen
    return KernelFit(model, log_votes, posterior)


def cross_fitted(
    items: LabelledItems, scored: np.ndarray, seed: int = 0, fit: Callable[[LabelledItems], Any] | None = None
) -> np.ndarray:
    """Probabilities for the `scored` items (a mask), each from a whole fit, choices and all, that lacked its group.

    `fit` gives another method's model.
    """
    rows = np.flatnonzero(scored)
    few = len(items) <= _FEW_ITEMS
    # A fold may hide a tenth of the items. Trusted labels are too few and teach too much for that.
    count = FOLDS if items.trusted[rows].any() else int(np.clip(round(10 * scored.mean()), 1, FOLDS))
    folds = folds_of(items.groups[rows], count if few else min(count, 2), np.random.default_rng(seed))
    probabilities = np.empty((len(rows), items.votes.n_classes))

    def predict_fold(fold: int) -> None:
        hidden = rows[folds == fold]
        rest = items.subset(~np.isin(items.groups, items.groups[hidden]))
        model = fit(rest) if fit else fit_kernel_em(rest, seed).model
        probabilities[folds == fold] = model.probabilities(items.embeddings[hidden])

    # Small matrices gain nothing from BLAS's threads, so their folds run side by side. Large ones lack the memory.
    with threadpool_limits(1 if few else None), ThreadPoolExecutor(_FOLDS_AT_ONCE if few else 1) as pool:
        list(pool.map(predict_fold, np.unique(folds)))
    return probabilities


def _with_classes(items: LabelledItems, named: np.ndarray) -> LabelledItems:
    votes = items.votes.of_classes(named)
    return replace(items, votes=votes, known=np.where(items.trusted, np.searchsorted(named, items.known), items.known))


def _widened(model: KernelModel, widen: np.ndarray, unseen: np.ndarray) -> KernelModel:
    """The named classes' logits are centred, so that those of the others lie far below."""
    centring = (np.eye(len(widen)) - 1 / len(widen)) @ widen
    crowd, correction = ([term.then(centring, unseen) for term in terms] for terms in (model.crowd, model.correction))
    return replace(model, crowd=crowd, correction=correction)


def _constant(width: int, logits: np.ndarray) -> KernelModel:
    blind = Kernel(Scaling(np.zeros(width), np.zeros(width), np.ones(width)), np.zeros((0, width), np.float32), 0.0)
    return KernelModel([Expansion(blind, np.zeros((width, len(logits))), logits)], [])
