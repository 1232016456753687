"""How common each class is believed to be. EM evens the shares out, and its result gets some unevenness back."""

import numpy as np
from scipy.special import entr, softmax


def credence(log_shares: np.ndarray, bias_variance: float) -> float:
    """The part of the classes' unevenness that the graders' own leanings cannot explain (James-Stein shrinkage).

    A class that graders neglect would otherwise be thought rare, be predicted still less, and die out.
    """
    return max(1 - bias_variance / max(float(log_shares.var(ddof=1)), 1e-9), 0.0)


def share_shift(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """What to add to the logits, so that a model that the items tell little falls back on the commoner classes.

    `shares` are those of the grades' own consensus. They count by the part of the classes' entropy that the items
    leave unexplained, and only where they are the more uneven.
    """
    probabilities = softmax(logits, axis=1)
    predicted = probabilities.mean(axis=0)
    shift = np.log(shares + 1e-9) - np.log(predicted + 1e-9)
    shift[shift * (shares - 1 / len(shares)) < 0] = 0
    return shift * entr(probabilities).sum(axis=1).mean() / max(entr(predicted).sum(), 1e-9)
