"""The graders of Dawid and Skene's "Maximum likelihood estimation of observer error-rates" (1979)."""

import numpy as np

from whosaid.consensus.em import PRIOR_ACCURACY, Tally


def dawid_skene(tally: Tally, counts: np.ndarray, smoothing: float = 1.0) -> np.ndarray:
    """Each grader has a confusion matrix, each of whose rows starts with `smoothing` grades of a typical grader."""
    prior = np.where(tally.on_diagonal, PRIOR_ACCURACY, (1 - PRIOR_ACCURACY) / (tally.votes.n_classes - 1))
    return (counts + smoothing * prior) / np.maximum(tally.of_graders(counts) + smoothing, 1e-300)[tally.grader]
