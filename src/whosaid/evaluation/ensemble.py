"""Which methods form the ensemble, and with what weights. This method is whosaid's own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whosaid.config.method_registry import METHODS
from whosaid.evaluation.calibration import fit_mixture
from whosaid.inference.recipe import Member

MOST_METHODS = 4
_LEANING_IMAGES, _CONSENSUS_SHARE = 20.0, 0.8


def _credits(members: Sequence[Member], prior: str) -> np.ndarray:
    """The images that each member has won before validation is seen."""
    if prior == "equal":
        return np.ones(len(members))
    taught = np.array([METHODS[member.method].from_consensus for member in members])
    shares = np.where(taught, _CONSENSUS_SHARE / max(taught.sum(), 1), (1 - _CONSENSUS_SHARE) / max((~taught).sum(), 1))
    return _LEANING_IMAGES * shares / shares.sum()


def weighted_members(members: Sequence[Member], likelihoods: np.ndarray, prior: str) -> list[Member]:
    """`likelihoods` is [members, validation images]. The lightest member leaves, until few enough remain to serve."""
    kept = list(range(len(members)))
    while True:
        weights = fit_mixture(likelihoods[kept], _credits([members[index] for index in kept], prior))
        if len(kept) <= MOST_METHODS:
            return [replace(members[index], weight=float(w)) for index, w in zip(kept, weights, strict=True)]
        del kept[weights.argmin()]
