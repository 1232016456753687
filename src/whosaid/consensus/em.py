"""Expectation maximisation, and the two published models of a grader. Memory follows the number of grades."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse

from whosaid.consensus.opinions import Opinions

UNKNOWN = -1
PRIOR_ACCURACY = 0.8  # what is believed of a grader before any of their grades is seen
FEWEST_COMPARED = 30  # items with a second opinion, which give the graders' accuracy to within about 15 points
# A Beta(5, 2) prior on each accuracy: as if every grader had first been right four times and wrong once.
PRIOR_RIGHT, PRIOR_WRONG = 4.0, 1.0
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
        self.diagonal = np.arange(len(ones)), self.label  # in an array of [answers, classes]

    def counts(self, posterior: np.ndarray) -> np.ndarray:
        """[answers, classes]: how often each answer was given to an item of each class."""
        return self.by_item.T @ posterior

    @cached_property
    def on_diagonal(self) -> np.ndarray:
        return self.label[:, None] == np.arange(self.votes.n_classes)

    @cached_property
    def skill_elsewhere(self) -> np.ndarray:
        """Each grader's, on other questions."""
        skill = np.zeros(self.votes.n_graders)
        skill[self.votes.grader] = 0 if self.votes.skill is None else self.votes.skill
        return skill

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


def anchored(posterior: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """Makes the trusted classes certain, in place. `trusted` has each item's class, or UNKNOWN."""
    rows = np.flatnonzero(trusted != UNKNOWN)
    posterior[rows] = np.equal.outer(trusted[rows], np.arange(posterior.shape[1]))
    return posterior


def _within(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    """In blocks, since with many classes the arrays are large, and the first block mostly settles it."""
    blocks = (slice(start, start + _ROWS_AT_A_TIME) for start in range(0, len(first), _ROWS_AT_A_TIME))
    return all(np.abs(first[block] - second[block]).max() < tolerance for block in blocks)


def run_em(
    tally: Tally,
    model: GraderModel,
    start: np.ndarray,
    trusted: np.ndarray | None = None,
    max_iterations: int = 200,
    tolerance: float = 1e-6,
    class_pseudo_count: float = 1.0,
) -> np.ndarray:
    """The posterior. The tolerance bounds the change of a grader's probabilities, so it suits any number of items."""
    trusted = np.full(len(start), UNKNOWN) if trusted is None else trusted
    posterior, previous = anchored(start.copy(), trusted), None
    for _ in range(max_iterations):
        likelihoods = model(tally, tally.counts(posterior))
        floored = np.maximum(likelihoods, 1e-300)
        scores = tally.by_item @ np.log(floored, out=floored)
        scores += np.log(np.einsum("ij->j", posterior) + class_pseudo_count + 1e-300)
        posterior = anchored(normalised(scores), trusted)
        if previous is not None and _within(likelihoods, previous, tolerance):
            break
        previous = likelihoods
    return posterior


def dawid_skene(tally: Tally, counts: np.ndarray, smoothing: float = 1.0) -> np.ndarray:
    """Dawid and Skene (1979): a confusion matrix, each row of which starts with `smoothing` typical grades."""
    prior = np.where(tally.on_diagonal, PRIOR_ACCURACY, (1 - PRIOR_ACCURACY) / (tally.votes.n_classes - 1))
    return (counts + smoothing * prior) / np.maximum(tally.of_graders(counts) + smoothing, 1e-300)[tally.grader]


def welinder_perona(tally: Tally, counts: np.ndarray) -> np.ndarray:
    """Welinder and Perona (2010): grader j is right with probability a_j, and otherwise names another class at random.

    With two classes each grader has one accuracy a class, as in the paper's binary model.
    """
    classes = tally.votes.n_classes
    right, seen = tally.of_graders(counts * tally.on_diagonal), tally.of_graders(counts)
    if classes > 2:
        right, seen = right.sum(axis=1, keepdims=True), seen.sum(axis=1, keepdims=True)
    accuracy = ((right + PRIOR_RIGHT) / (seen + PRIOR_RIGHT + PRIOR_WRONG))[tally.grader]
    return np.where(tally.on_diagonal, accuracy, (1 - accuracy) / (classes - 1))
