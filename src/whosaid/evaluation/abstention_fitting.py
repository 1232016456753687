"""Fit the limits from which a model abstains, on items that the fit has not seen."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from whosaid.consensus.kernel_em.voters import folds_of
from whosaid.core.outliers import ordinary_moments
from whosaid.inference.abstention import Abstention, Gaussian

FEWEST_UNGRADABLE = 10
_MOST_ITEMS, _MOST_AXES, _FOLDS, _ENOUGH_HELD_OUT = 5000, 512, 5, 1000
_SHRINKAGE = 0.5  # added to the diagonal of the correlation matrix
_DRAWN_IN = 4.0


class Embedded(NamedTuple):
    """The embeddings that abstention learns from."""

    train: np.ndarray
    train_units: np.ndarray  # each training item's group, as a number
    val: np.ndarray
    ungradable: np.ndarray  # of items that most of their graders called so; the others hold none of them
    tuned: bool  # whether the encoder itself learned from the training items
    mixed_units: bool = False  # the user's own features, whose sizes say nothing of their use


class _Fold(NamedTuple):
    gaussian: Gaussian
    held_out: np.ndarray


def fit_abstention(embedded: Embedded, false_alarms: float) -> Abstention:
    """About `false_alarms` percent of ordinary new items are called unfamiliar, and at most half as many ungradable."""
    random, share = np.random.default_rng(0), false_alarms / 100
    sample = random.permutation(len(embedded.train))[:_MOST_ITEMS]
    train = embedded.train[sample]
    # A dimension that hardly varies would otherwise drown out the others whenever it does. The folds share this floor,
    # because a rare word's spread shrinks as items are added, and their distances would be too short.
    spread = ordinary_moments(train)[1]
    floor = 0.25 * np.median(spread[spread > 0]) if spread.any() else 1.0
    fit = partial(_fit_gaussian, floor=floor, mixed_units=embedded.mixed_units)
    gaussian = fit(train)
    folds = [_Fold(fit(train[~out]), train[out]) for out in _folds(embedded.train_units[sample], random)]
    on_train = np.concatenate([[], *(fold.gaussian.distances(fold.held_out) for fold in folds)])
    on_val = gaussian.distances(embedded.val)
    if embedded.tuned:  # it draws its own training items together
        limit = max(_exceeded_by(distances, share) for distances in (on_train, on_val) if len(distances))
    else:
        limit = _exceeded_by(np.concatenate([on_train, on_val]), share)
    ungradable = random.permutation(embedded.ungradable)[:_MOST_ITEMS]
    weights, ungradable_limit = _fit_ungradable(gaussian, folds, embedded.val, ungradable, share / 2)
    # Where items repeat, the limit is one of their distances, which rounding must not tip over.
    return Abstention(gaussian, limit * 1.001 + 1e-6, weights, ungradable_limit)


def _folds(units: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Masks of whole groups, and no more of them than the limits need."""
    fold = folds_of(units, _FOLDS, random)
    for index in np.unique(fold):
        if (fold != index).any() and (fold < index).sum() < _ENOUGH_HELD_OUT:
            yield fold == index


def _exceeded_by(values: np.ndarray, share: float) -> float:
    """The conformal quantile: a new value lies above it with that chance at most, if there are enough values."""
    rank = min(math.ceil((len(values) + 1) * (1 - share)), len(values))
    return float(np.sort(values)[rank - 1])


def _fit_gaussian(embeddings: np.ndarray, floor: float, mixed_units: bool) -> Gaussian:
    mean, spread = ordinary_moments(embeddings)
    scale = np.where(mixed_units & (spread > 0), spread, np.maximum(spread, floor))
    gaussian = Gaussian(mean, scale, np.zeros((len(mean), 0)), _DRAWN_IN if mixed_units else np.inf)
    standard = gaussian.standardised(embeddings)
    # A far item would become an axis of its own: the model would hold its vector, and forgive all like it.
    lengths = np.linalg.norm(standard, axis=1, keepdims=True) + 1e-30
    standard *= np.minimum(np.quantile(lengths, 0.9) / lengths, 1) / np.sqrt(len(standard))
    standard = standard.astype(np.float32)
    is_wide = standard.shape[1] > len(standard)
    variances, vectors = np.linalg.eigh(standard @ standard.T if is_wide else standard.T @ standard)
    variances, vectors = variances[-_MOST_AXES:].clip(0), vectors[:, -_MOST_AXES:]
    scaled_axes = standard.T @ vectors if is_wide else vectors * np.sqrt(variances)
    return replace(gaussian, axes=scaled_axes / np.sqrt(variances + _SHRINKAGE))


def _discriminant(gaussian: Gaussian, ungradable: np.ndarray) -> np.ndarray:
    """Fisher's, scaled so that the mean gradable item scores 0 and the mean ungradable one 1."""
    centre = gaussian.standardised(ungradable).mean(axis=0)
    weights = centre - gaussian.axes @ (gaussian.axes.T @ centre)
    return weights / (weights @ centre or 1)


def _fit_ungradable(
    gaussian: Gaussian, folds: Sequence[_Fold], val: np.ndarray, ungradable: np.ndarray, share: float
) -> tuple[np.ndarray, float]:
    """The weights and their limit. They are dropped unless they clearly find ungradable items that they never saw."""
    not_learned = np.zeros(len(gaussian.mean)), 1.0
    if len(ungradable) < FEWEST_UNGRADABLE:
        return not_learned
    weights = _discriminant(gaussian, ungradable)
    of_gradable, of_ungradable = [gaussian.standardised(val) @ weights], []
    for index in range(_FOLDS):
        is_held_out = np.arange(len(ungradable)) % _FOLDS == index
        own_cloud, held_out = folds[index] if index < len(folds) else (gaussian, val[:0])
        own = _discriminant(own_cloud, ungradable[~is_held_out])
        of_gradable.append(own_cloud.standardised(held_out) @ own)
        of_ungradable.append(own_cloud.standardised(ungradable[is_held_out]) @ own)
    gradable, scores = np.concatenate(of_gradable), np.concatenate(of_ungradable)
    # Where the two kinds lie well apart, the limit moves into the gap.
    limit = max(_exceeded_by(gradable, share), float(np.quantile(scores, 0.1)) / 2)
    by_chance = max(share, 1 / (len(gradable) + 1))
    if bdtrc((scores > limit).sum() - 1, len(scores), 2 * by_chance) > 0.01:
        return not_learned
    return weights, limit
