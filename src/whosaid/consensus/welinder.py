"""The graders of Welinder and Perona's "Online crowdsourcing" (CVPR Workshops, 2010)."""

import numpy as np

from whosaid.consensus.em import Tally

# A Beta(5, 2) prior on each accuracy: as if every grader had first been right four times and wrong once.
PRIOR_RIGHT, PRIOR_WRONG = 4.0, 1.0


def welinder_perona(tally: Tally, counts: np.ndarray) -> np.ndarray:
    """Grader j is right with probability a_j, and otherwise names another class at random.

    With two classes each grader has one accuracy a class, as in the paper's binary model.
    """
    classes = tally.votes.n_classes
    right, seen = tally.of_graders(counts * tally.on_diagonal), tally.of_graders(counts)
    if classes > 2:
        right, seen = right.sum(axis=1, keepdims=True), seen.sum(axis=1, keepdims=True)
    accuracy = ((right + PRIOR_RIGHT) / (seen + PRIOR_RIGHT + PRIOR_WRONG))[tally.grader]
    return np.where(tally.on_diagonal, accuracy, (1 - accuracy) / (classes - 1))
