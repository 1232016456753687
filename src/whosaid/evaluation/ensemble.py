"""Which methods form the ensemble, and with what weights. This method is whosaid's own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whosaid.config.method_registry import METHODS
from whosaid.evaluation.calibration import fit_mixture
from whosaid.inference.recipe import Member

MOST_METHODS = 4
# Before validation is seen, the weights are worth this many images. Most of that lies on the methods that learn from
# embedding EM, because validation by noisy grades rewards imitating the mistakes that the graders share.
PRIOR_IMAGES, CONSENSUS_SHARE = 20.0, 0.8


def _pseudo_counts(members: Sequence[Member]) -> np.ndarray:
    taught = np.array([METHODS[member.method].from_consensus for member in members])
    shares = np.where(taught, CONSENSUS_SHARE / max(taught.sum(), 1), (1 - CONSENSUS_SHARE) / max((~taught).sum(), 1))
    return PRIOR_IMAGES * shares / shares.sum()


def weighted_members(members: Sequence[Member], likelihoods: np.ndarray) -> list[Member]:
    """`likelihoods` is [members, validation images]. The lightest member leaves, until few enough remain to serve."""
    kept = list(range(len(members)))
    while True:
        weights = fit_mixture(likelihoods[kept], _pseudo_counts([members[index] for index in kept]))
        if len(kept) <= MOST_METHODS:
            return [replace(members[index], weight=float(w)) for index, w in zip(kept, weights, strict=True)]
        del kept[weights.argmin()]
