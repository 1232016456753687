"""How common each class is believed to be. EM evens the shares out, and its result gets some unevenness back."""

import numpy as np
from scipy.special import entr, softmax

from whosaid.consensus.em import Tally


def bias_variance(tally: Tally, posterior: np.ndarray) -> float:
    """How far graders differ in how often they name a class, beyond chance, as a variance of its logarithm."""
    counts = tally.counts(posterior)
    graded, crowd = tally.of_graders(counts), tally.on_diagonal.T @ counts  # [answer, class]
    crowd /= np.maximum(crowd.sum(axis=0), 1e-9)
    named, expected = tally.of_graders(tally.on_diagonal * counts.sum(axis=1, keepdims=True)), graded @ crowd.T
    excess = (named - expected) ** 2 - graded @ (crowd * (1 - crowd)).T
    return max(float(np.mean(excess.sum(axis=0) / np.maximum((expected**2).sum(axis=0), 1e-9))), 0.0)


def credence(log_shares: np.ndarray, bias_variance: float) -> float:
    """The part of the classes' unevenness that the graders' own leanings cannot explain (James-Stein shrinkage).

    A class that graders neglect would otherwise be thought rare, be predicted still less, and die out.
    """
    return max(1 - bias_variance / max(float(log_shares.var(ddof=1)), 1e-9), 0.0)


def consensus_shares(tally: Tally, trusted: np.ndarray, consensus: np.ndarray, posterior: np.ndarray) -> np.ndarray:
    """Of the grades' own `consensus`, in which an item counts by its graders' squared kappa with the `posterior`.

    Where items have one grade, that consensus believes even a grader who always names the same class.
    """
    counts = tally.counts(posterior)
    by_class = tally.of_graders(counts)
    graded, right = by_class.sum(axis=1), tally.of_graders(counts[tally.on_diagonal])
    by_chance = tally.of_graders(counts.sum(axis=1) * by_class[tally.grader, tally.label]) / np.maximum(graded, 1e-9)
    kappa = np.maximum((right - by_chance) / (graded - by_chance + 1), 0)
    weights = tally.by_item @ kappa[tally.grader] ** 2 / np.maximum(tally.by_item.sum(axis=1), 1)
    counted = np.where(trusted, 1, weights) @ consensus + 1
    return counted / counted.sum()


def share_shift(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """What to add to the logits, so that a model that the items tell little falls back on the commoner classes.

    The `shares` count by the part of the classes' entropy that the items leave unexplained, and only where they are
    more uneven than the model's.
    """
    probabilities = softmax(logits, axis=1)
    predicted = probabilities.mean(axis=0)
    shift = np.log(shares) - np.log(predicted + 1e-9)
    shift[shift * (shares - 1 / len(shares)) < 0] = 0
    return shift * entr(probabilities).sum(axis=1).mean() / max(entr(predicted).sum(), 1e-9)
