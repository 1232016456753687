"""Expectation maximisation for any model of the graders. Memory follows the grades, not images times graders."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from whosaid.consensus.opinions import Opinions

UNKNOWN = -1
PRIOR_ACCURACY = 0.8  # what is believed of a grader before any of their grades is seen
FEWEST_COMPARED = 30  # images with a second opinion, which give the graders' accuracy to within about 15 points
_SHORT_AXIS = 16
_ROWS_AT_A_TIME = 1024


class Tally:
    """Opinions by answer: a grader together with a class that they have named."""

    def __init__(self, votes: Opinions) -> None:
        self.votes = votes
        cells = votes.grader * votes.n_classes + votes.label
        used = np.bincount(cells, minlength=1) > 0
        self.grader, self.label = np.divmod(np.flatnonzero(used), votes.n_classes)
        places = (votes.item.astype(np.int32), (np.cumsum(used, dtype=np.int32) - 1)[cells])
        self.by_item = scipy.sparse.csr_array((votes.weight, places), shape=(votes.n_items, len(self.grader)))
        ones = np.ones(len(self.grader))
        self._by_grader = scipy.sparse.csr_array(
            (ones, (self.grader, np.arange(len(ones)))), (votes.n_graders, len(ones))
        )
        self.on_diagonal = self.label[:, None] == np.arange(votes.n_classes)

    def counts(self, posterior: np.ndarray) -> np.ndarray:
        """[answers, classes]: how often each answer was given to an image of each class."""
        return self.by_item.T @ posterior

    def answers_of(self, grades: np.ndarray | slice) -> np.ndarray:
        classes = self.votes.n_classes
        cells = self.votes.grader[grades] * classes + self.votes.label[grades]
        return np.searchsorted(self.grader * classes + self.label, cells)

    def of_graders(self, by_answer: np.ndarray) -> np.ndarray:
        return self._by_grader @ by_answer


# From `Tally.counts` to the probability of each answer under each class.
GraderModel = Callable[[Tally, np.ndarray], np.ndarray]


def normalised(log_scores: np.ndarray) -> np.ndarray:
    """The softmax of each row, in place. NumPy reduces along a short last axis slowly, so this avoids that."""
    if log_scores.shape[1] > _SHORT_AXIS:
        top = log_scores.max(axis=1)
    else:
        top = log_scores[:, 0].copy()
        for column in log_scores.T[1:]:
            np.maximum(top, column, out=top)
    log_scores -= top[:, None]
    scores = np.exp(log_scores, out=log_scores)
    scores /= np.einsum("ij->i", scores)[:, None]
    return scores


def anchored(posterior: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Makes the known classes certain, in place. `known` has each image's class, or UNKNOWN."""
    anchors = np.flatnonzero(known != UNKNOWN)
    posterior[anchors] = np.equal.outer(known[anchors], np.arange(posterior.shape[1]))
    return posterior


@dataclass(frozen=True)
class GraderFit:
    posterior: np.ndarray  # [images, classes]
    likelihoods: np.ndarray  # [answers, classes]
    log_prior: np.ndarray  # [classes], up to a constant

    def from_grades(self, tally: Tally) -> np.ndarray:
        """The posterior that these graders' grades give, whatever is known."""
        return _posterior(tally, self.likelihoods, self.log_prior)


def _posterior(tally: Tally, likelihoods: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    floored = np.maximum(likelihoods, 1e-300)
    scores = tally.by_item @ np.log(floored, out=floored)
    scores += log_prior
    return normalised(scores)


def _within(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    """In blocks, since with many classes the arrays are large, and the first block mostly settles it."""
    blocks = (slice(start, start + _ROWS_AT_A_TIME) for start in range(0, len(first), _ROWS_AT_A_TIME))
    return all(np.abs(first[block] - second[block]).max() < tolerance for block in blocks)


def fit_graders(
    tally: Tally,
    model: GraderModel,
    start: np.ndarray,
    known: np.ndarray,
    max_iterations: int,
    tolerance: float,
    class_pseudo_count: float = 1.0,
) -> GraderFit:
    """The tolerance bounds the change of any one grader's probabilities, so it is the same for any number of images."""
    posterior = anchored(start.copy(), known)
    previous = None
    for _ in range(max_iterations):
        likelihoods = model(tally, tally.counts(posterior))
        log_prior = np.log(np.einsum("ij->j", posterior) + class_pseudo_count + 1e-300)
        posterior = anchored(_posterior(tally, likelihoods, log_prior), known)
        if previous is not None and _within(likelihoods, previous, tolerance):
            break
        previous = likelihoods
    return GraderFit(posterior, likelihoods, log_prior)


def run_em(
    votes: Opinions,
    model: GraderModel,
    known: np.ndarray | None = None,
    max_iterations: int = 200,
    tolerance: float = 1e-6,
    class_pseudo_count: float = 1.0,
) -> np.ndarray:
    """The posterior, [images, classes], of one model that starts from the vote."""
    known = np.full(votes.n_items, UNKNOWN) if known is None else known
    start = votes.mean_opinions()
    return fit_graders(Tally(votes), model, start, known, max_iterations, tolerance, class_pseudo_count).posterior
