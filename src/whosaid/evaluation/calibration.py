"""Temperatures and mixing weights, fitted to what validation knows of each image's class.

`evidence` is [images, classes]: the likelihood of an image's reference grade, or of its graders' grades, under each
class. Fitting to noisy grades themselves would make a model as unsure as the graders are wrong.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whosaid.inference.recipe import Member, tempered

_TEMPERATURE_SPREAD = 0.3  # of a normal prior on its logarithm, which a small validation set needs
_MIXING_STEPS, _MOST_METHODS = 300, 4


def likelihoods(probabilities: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", probabilities, evidence) + 1e-9


def fit_temperature(probabilities: np.ndarray, evidence: np.ndarray) -> float:
    from scipy.optimize import minimize_scalar

    def loss(log_temperature: float) -> float:
        fit = np.log(likelihoods(tempered(probabilities, np.exp(log_temperature)), evidence)).sum()
        return float((log_temperature / _TEMPERATURE_SPREAD) ** 2 / 2 - fit)

    return float(np.exp(minimize_scalar(loss, bounds=(-2, 2), method="bounded", options={"xatol": 1e-3}).x))


def fit_mixture(member_likelihoods: np.ndarray, pseudo_counts: np.ndarray) -> np.ndarray:
    """The most probable weights, for [members, images], as if each member had already won some images."""
    weights = np.full(len(pseudo_counts), 1 / len(pseudo_counts))
    for _ in range(_MIXING_STEPS):
        won = weights * (member_likelihoods @ (1 / (weights @ member_likelihoods))) + pseudo_counts
        weights = won / won.sum()
    return weights


def weighted_members(members: Sequence[Member], likelihoods: np.ndarray) -> list[Member]:
    """`likelihoods` is [members, validation images]. The lightest member leaves, until few enough remain to serve."""
    kept = list(range(len(members)))
    while True:
        weights = fit_mixture(likelihoods[kept], np.ones(len(kept)))
        if len(kept) <= _MOST_METHODS:
            return [replace(members[index], weight=float(w)) for index, w in zip(kept, weights, strict=True)]
        del kept[weights.argmin()]
