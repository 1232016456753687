"""The EM part of Welinder and Perona's "Online crowdsourcing" (CVPR Workshops, 2010)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from whosaid.consensus.votes import Votes

# A Beta(5, 2) prior on each accuracy: as if every grader had first been right four times and wrong once.
PRIOR_RIGHT, PRIOR_WRONG = 4.0, 1.0


@dataclass(frozen=True)
class WelinderEstimate:
    posterior: np.ndarray  # [images, classes]
    accuracy: np.ndarray  # [graders, classes]; a row's entries differ only where there are two classes


def welinder_perona(votes: Votes, max_iterations: int = 200, tolerance: float = 1e-6) -> WelinderEstimate:
    """Grader j is right with probability a_j, and otherwise names another class at random.

    With two classes each grader has one accuracy a class, as in the paper's binary model. The tolerance bounds the
    change of any one accuracy, so it means the same for any number of images.
    """
    posterior = votes.mean_opinions()
    accuracy = np.zeros((votes.n_graders, votes.n_classes))
    for _ in range(max_iterations):
        previous, accuracy = accuracy, _accuracies(votes, posterior)
        class_shares = (posterior.sum(axis=0) + 1) / (posterior.sum() + votes.n_classes)
        posterior = softmax(np.log(class_shares) + _log_likelihoods(votes, accuracy), axis=1)
        if np.abs(accuracy - previous).max() < tolerance:
            break
    return WelinderEstimate(posterior, accuracy)


def _accuracies(votes: Votes, posterior: np.ndarray) -> np.ndarray:
    def by_grader(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(votes.grader, votes.weight * amounts, votes.n_graders)

    if votes.n_classes == 2:
        right = np.stack([by_grader(posterior[votes.image, k] * (votes.label == k)) for k in range(2)], axis=1)
        seen = np.stack([by_grader(posterior[votes.image, k]) for k in range(2)], axis=1)
    else:
        right = by_grader(posterior[votes.image, votes.label])[:, None]
        seen = by_grader(np.ones(1))[:, None]
    accuracy = (right + PRIOR_RIGHT) / (seen + PRIOR_RIGHT + PRIOR_WRONG)
    return np.broadcast_to(accuracy, (votes.n_graders, votes.n_classes))


def _log_likelihoods(votes: Votes, accuracy: np.ndarray) -> np.ndarray:
    """Up to a constant for each image."""
    wrong = np.log((1 - accuracy) / (votes.n_classes - 1))
    gain = np.log(accuracy) - wrong
    totals = votes.class_totals(votes.weight * gain[votes.grader, votes.label])
    if votes.n_classes == 2:
        for k in range(2):
            totals[:, k] += np.bincount(votes.image, votes.weight * wrong[votes.grader, k], votes.n_images)
    return totals
