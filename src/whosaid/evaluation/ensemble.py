"""Which methods form the ensemble, and with what weights. This method is whosaid's own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whosaid.evaluation.calibration import fit_mixture
from whosaid.inference.recipe import Member

MOST_METHODS = 4


def weighted_members(members: Sequence[Member], likelihoods: np.ndarray) -> list[Member]:
    """`likelihoods` is [members, validation images]. Every member starts with one image to its credit.

    The lightest leaves, until few enough remain to serve.
    """
    kept = list(range(len(members)))
    while True:
        weights = fit_mixture(likelihoods[kept], np.ones(len(kept)))
        if len(kept) <= MOST_METHODS:
            return [replace(members[index], weight=float(w)) for index, w in zip(kept, weights, strict=True)]
        del kept[weights.argmin()]
