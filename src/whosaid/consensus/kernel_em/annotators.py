"""A model of the graders (annotators) that says what each item's grades are worth. No grade vouches for itself.

A grader's confusion matrix is shrunk toward the crowd's, made as much more or less accurate as that grader is.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from whosaid.consensus.opinions import Opinions


@dataclass(frozen=True)
class Pooling:
    """How many grades the crowd's figure counts for in a grader's own."""

    accuracy: float
    confusion: float


_STRENGTHS = (2.0, 8.0, 32.0, 128.0)


def _summing(index: np.ndarray, size: int, weights: np.ndarray) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((weights, (index, np.arange(len(index)))), (size, len(index)))


class Annotators:
    """Every array of a grade's counts leaves that grade's item out."""

    def __init__(self, votes: Opinions, posterior: np.ndarray) -> None:
        self._votes = votes
        n_classes, ones = votes.n_classes, np.ones(len(votes.label), np.float32)
        self._by_item = _summing(votes.item, votes.n_items, votes.weight)
        self._named = votes.label[:, None] == np.arange(n_classes)
        self._posterior = posterior[votes.item].astype(np.float32)
        own = self._posterior * votes.weight[:, None].astype(np.float32)

        def others(index: np.ndarray, amounts: np.ndarray) -> np.ndarray:
            totals = _summing(index, index.max(initial=0) + 1, ones) @ amounts
            return np.maximum(totals[index] - amounts, 0)

        answer = np.unique(votes.grader * n_classes + votes.label, return_inverse=True)[1]
        self._same_answer = others(answer, own)
        self._graded = others(votes.grader, own)
        self._right = others(votes.grader, own[self._named])

        self._crowd = _summing(votes.label, n_classes, ones) @ own  # [answer, class]
        self._accuracy = float((np.trace(self._crowd) + 1) / (self._crowd.sum() + 2))
        # Each class starts with as many grades as there are answers, by a grader of the crowd's accuracy.
        even = np.where(np.eye(n_classes), self._accuracy, (1 - self._accuracy) / (n_classes - 1))
        smoothed = (self._crowd + n_classes * even).astype(np.float32)
        self._typical = (smoothed[votes.label] - own) / (smoothed.sum(axis=0) - own)
        self._typical_right = np.diag(smoothed) / smoothed.sum(axis=0)

    def evidence(self, pooling: Pooling) -> np.ndarray:
        """[items, classes]: the log-likelihood of each item's grades."""

        def odds(right: np.ndarray) -> np.ndarray:
            wrong = np.maximum(self._graded.sum(axis=1) - right, 0)
            return (right + pooling.accuracy * self._accuracy) / (wrong + pooling.accuracy * (1 - self._accuracy))

        skill = (odds(self._right) / odds(self._graded @ self._typical_right))[:, None]
        expected = self._typical * np.where(self._named, skill, 1) / (1 + self._typical_right * (skill - 1))
        likelihood = (self._same_answer + pooling.confusion * expected) / (self._graded + pooling.confusion)
        return self._by_item @ np.log(np.maximum(likelihood, 1e-30))

    def best_pooling(self, log_prior: np.ndarray) -> Pooling:
        """By the likelihood of the grades, one strength after the other."""

        def likelihood(pooling: Pooling) -> float:
            return float(np.logaddexp.reduce(log_prior + self.evidence(pooling), axis=1).sum())

        confusion = max((Pooling(own, own) for own in _STRENGTHS), key=likelihood).confusion
        return max((Pooling(own, confusion) for own in _STRENGTHS), key=likelihood)

    def bias_variance(self) -> float:
        """How far graders differ in how often they name a class, beyond chance, as a variance of its logarithm."""
        votes = self._votes
        by_grader = _summing(votes.grader, votes.n_graders, votes.weight)
        crowd = self._crowd / np.maximum(self._crowd.sum(axis=0), 1e-9)
        graded = by_grader @ self._posterior
        expected = graded @ crowd.T
        excess = (by_grader @ self._named - expected) ** 2 - graded @ (crowd * (1 - crowd)).T
        return max(float(np.mean(excess.sum(axis=0) / np.maximum((expected**2).sum(axis=0), 1e-9))), 0.0)
