"""Expectation maximisation for any model of the graders. Memory follows the grades, not images times graders."""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from whosaid.consensus.votes import Votes

UNKNOWN = -1
PRIOR_ACCURACY = 0.8  # what is believed of a grader before any of their grades is seen


class Tally:
    """Votes by answer: a grader together with a class that they have named."""

    def __init__(self, votes: Votes) -> None:
        self.votes = votes
        cells = votes.grader * votes.n_classes + votes.label
        used = np.bincount(cells, minlength=1) > 0
        self.grader, self.label = np.divmod(np.flatnonzero(used), votes.n_classes)
        places = (votes.image.astype(np.int32), (np.cumsum(used, dtype=np.int32) - 1)[cells])
        self.by_image = scipy.sparse.csr_array((votes.weight, places), shape=(votes.n_images, len(self.grader)))
        ones = np.ones(len(self.grader))
        self._by_grader = scipy.sparse.csr_array(
            (ones, (self.grader, np.arange(len(ones)))), (votes.n_graders, len(ones))
        )
        self.on_diagonal = self.label[:, None] == np.arange(votes.n_classes)

    def counts(self, posterior: np.ndarray) -> np.ndarray:
        """[answers, classes]: how often each answer was given to an image of each class."""
        return self.by_image.T @ posterior

    def of_graders(self, by_answer: np.ndarray) -> np.ndarray:
        return self._by_grader @ by_answer


# From `Tally.counts` to the probability of each answer under each class.
GraderModel = Callable[[Tally, np.ndarray], np.ndarray]


def normalised(log_scores: np.ndarray) -> np.ndarray:
    """The softmax of each row, in place. NumPy reduces along a short last axis slowly, so this avoids that."""
    top = log_scores[:, 0].copy()
    for column in log_scores.T[1:]:
        np.maximum(top, column, out=top)
    log_scores -= top[:, None]
    scores = np.exp(log_scores, out=log_scores)
    scores /= np.einsum("ij->i", scores)[:, None]
    return scores


def run_em(
    votes: Votes,
    model: GraderModel,
    known: np.ndarray | None = None,
    max_iterations: int = 200,
    tolerance: float = 1e-6,
    class_pseudo_count: float = 1.0,
) -> np.ndarray:
    """The posterior, [images, classes]. `known` has each image's class, or UNKNOWN.

    The tolerance bounds the change of any one grader's probabilities, so it means the same for any number of images.
    """
    tally, posterior, previous = Tally(votes), votes.mean_opinions(), 0.0
    anchors = np.flatnonzero(known != UNKNOWN) if known is not None else np.zeros(0, int)
    answers = np.equal.outer(known[anchors] if known is not None else anchors, np.arange(votes.n_classes))
    posterior[anchors] = answers
    for _ in range(max_iterations):
        likelihoods = model(tally, tally.counts(posterior))
        scores = tally.by_image @ np.log(np.maximum(likelihoods, 1e-300))
        scores += np.log(np.einsum("ij->j", posterior) + class_pseudo_count + 1e-300)
        posterior = normalised(scores)
        posterior[anchors] = answers
        if np.abs(likelihoods - previous).max() < tolerance:
            break
        previous = likelihoods  # type: ignore[assignment]
    return posterior
