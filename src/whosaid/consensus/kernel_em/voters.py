"""Two ways to turn a ridge regression on the posterior into each item's vote on its own class."""

from dataclasses import dataclass

import numpy as np

from whosaid.consensus.kernel_em.ridge import STRENGTHS, Ridge
from whosaid.consensus.kernel_em.stacking import stack
from whosaid.core.kernel_model import Expansion

FOLDS = 5


@dataclass(frozen=True)
class Teaching:
    """What a voter learns from."""

    targets: np.ndarray  # [items, classes]
    shares: np.ndarray  # of the classes, as they are believed to be among new items
    folds: np.ndarray


@dataclass(frozen=True)
class Voter:
    """A regression's scores as they are, or through a Gaussian for each class: kernel discriminant analysis."""

    ridge: Ridge
    strength: float
    discriminant: bool

    def vote(self, teaching: Teaching) -> tuple[np.ndarray, Expansion]:
        """Held-out logits for the items, and the same for new ones."""
        scores = self.ridge.held_out(teaching.targets, self.strength)
        matrix, bias = self._to_logits(scores, teaching.targets, teaching.shares)
        return self.logits(scores, teaching), self.ridge.fitted(teaching.targets, self.strength).then(matrix, bias)

    def logits(self, scores: np.ndarray, teaching: Teaching) -> np.ndarray:
        logits = np.empty_like(scores)
        for fold in np.unique(teaching.folds):
            own = teaching.folds == fold
            matrix, bias = self._to_logits(scores[~own], teaching.targets[~own], teaching.shares)
            logits[own] = scores[own] @ matrix + bias
        return logits

    def blind_votes(self, targets: np.ndarray, teaching: Teaching) -> np.ndarray:
        """[items, folds, classes], like `targets`, in which each fold has a column that lacks its own labels."""
        logits = self.ridge.held_out(targets.reshape(len(targets), -1), self.strength).reshape(targets.shape)
        for fold in range(targets.shape[1]):
            others = teaching.folds != fold
            matrix, bias = self._to_logits(logits[others, fold], targets[others, fold], teaching.shares)
            logits[:, fold] = logits[:, fold] @ matrix + bias
        return logits

    def _to_logits(self, scores: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.discriminant:
            return np.eye(len(shares)), shares
        matrix, bias = _gaussians(scores, targets)
        return matrix, bias + np.log(shares)


def _gaussians(scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The linear map from scores to log-likelihoods, if each class is a Gaussian and all share a covariance."""
    counts = targets.sum(axis=0) + 1  # one item at the centre steadies a rare class
    centre = scores.mean(axis=0)
    centred = scores - centre
    sums = targets.T @ centred
    # A held-out score leans away from its own target. Where it says nothing else, that would give the target away.
    root = 1 / np.sqrt(counts)
    agreement, directions = np.linalg.eigh(root[:, None] * (sums + sums.T) * root)
    directions = root[:, None] * directions[:, agreement > 1e-6]
    projected = centred @ directions
    means = sums @ directions / counts[:, None]
    within = (projected.T @ projected - (means.T * counts) @ means) / len(scores)
    slopes = np.linalg.pinv(within, hermitian=True) @ means.T
    matrix = directions @ slopes
    return matrix, -0.5 * (means.T * slopes).sum(axis=0) - centre @ matrix


def best_voters(ridge: Ridge, teaching: Teaching, evidence: np.ndarray) -> list[Voter]:
    """The plain voter and the discriminant, each at the strength whose held-out votes make the evidence most likely."""
    kinds = [[Voter(ridge, strength, discriminant) for strength in STRENGTHS] for discriminant in (False, True)]
    likelihoods: dict[Voter, float] = {}
    for pair in zip(*kinds, strict=True):
        scores = ridge.held_out(teaching.targets, pair[0].strength)
        likelihoods |= {voter: stack([voter.logits(scores, teaching)], evidence)[1] for voter in pair}
    return [max(kind, key=likelihoods.__getitem__) for kind in kinds]


def folds_of(groups: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """A fold for each item, the same within a group."""
    names, group = np.unique(groups, return_inverse=True)
    return random.permutation(len(names))[group] % count
