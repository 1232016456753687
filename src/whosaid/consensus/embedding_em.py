"""Dawid-Skene in which the picture also votes. This method is whosaid's own.

Each class is a Gaussian over the embeddings, with one shared covariance. Graders share mistakes that no weighting of
them undoes, and the embeddings' clusters can. Left alone, EM would follow those clusters even where they are not the
classes. Three things prevent that:

- A picture's vote comes from a model fitted without it, so no image confirms its own label.
- The vote is tempered, because a Gaussian in hundreds of dimensions is far too sure.
- A round counts only while those votes agree with the graders within one standard error of the best round's agreement.
"""

from dataclasses import dataclass

import numpy as np

from whosaid.consensus.confusion import grade_evidence
from whosaid.consensus.em import UNKNOWN, Tally, normalised
from whosaid.consensus.kernel_em.annotators import Annotators
from whosaid.consensus.kernel_em.stacking import stack
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import AUTO, class_posterior

_FOLDS = 5
_CAUTIOUS_WEIGHT, _CAUTIOUS_RIDGE = 0.3, 1.0
_RIDGES = (0.01, 0.1, 1.0, 10.0)
_WIDEST = 2048  # wider embeddings, such as raw pixels, are projected at random


@dataclass(frozen=True)
class PictureConsensus:
    posterior: np.ndarray  # [images, classes]
    picture_logits: np.ndarray  # each picture's vote from the other folds, with the class prior
    kernel: np.ndarray  # with `bias`, the same vote for a new embedding
    bias: np.ndarray
    agreements: np.ndarray  # of the pictures' votes with the graders, in each round that counted


class _Gaussians:
    """Linear discriminants for any soft labels. What does not depend on the labels is computed once."""

    def __init__(self, embeddings: np.ndarray, groups: np.ndarray, standardised: bool) -> None:
        self.centre, width = embeddings.mean(axis=0, dtype=np.float64).astype(np.float32), embeddings.shape[1]
        deviation = (embeddings - self.centre).std(axis=0) if standardised else np.ones(width, np.float32)
        self.scale = 1 / np.where(deviation > 0, deviation, np.inf)
        self.projection = None
        if width > _WIDEST:
            self.projection = np.random.default_rng(0).standard_normal((width, _WIDEST // 2), np.float32)
        self.rows = [np.flatnonzero(groups % _FOLDS == fold) for fold in range(_FOLDS)]
        self.folds = [self._projected((embeddings[rows] - self.centre) * self.scale) for rows in self.rows]
        self.scatters = [(fold.T @ fold).astype(np.float64) for fold in self.folds]
        self.sizes = [max(len(embeddings) - len(fold), 1) for fold in self.folds] + [len(embeddings)]

    def regularise(self, ridge: float) -> None:
        total = sum(self.scatters, np.zeros(()))
        floor = ridge * max(np.trace(total) / self.sizes[-1] / len(total), 1e-12) * np.eye(len(total))
        left_out = zip([*self.scatters, 0], self.sizes, strict=True)
        self.precisions = [np.linalg.inv((total - own) / size + floor) for own, size in left_out]

    def _projected(self, embeddings: np.ndarray) -> np.ndarray:
        return embeddings if self.projection is None else embeddings @ self.projection

    def fit(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each image's scores from the other folds; and the kernel and bias from all of them."""
        parts = [labels[rows] for rows in self.rows]
        sums = [
            (part.T.astype(np.float32) @ fold).astype(np.float64) for part, fold in zip(parts, self.folds, strict=True)
        ]
        all_sums, all_counts, scores = sum(sums, np.zeros(())), labels.sum(axis=0), np.empty(labels.shape)
        for index, fold in enumerate(self.folds):
            kernel, bias = self._discriminant(index, all_sums - sums[index], all_counts - parts[index].sum(axis=0))
            scores[self.rows[index]] = fold @ kernel.astype(np.float32) + bias
        kernel, bias = self._discriminant(_FOLDS, all_sums, all_counts)
        kernel = self.scale[:, None] * (kernel if self.projection is None else self.projection @ kernel)
        return scores, kernel, bias - self.centre @ kernel

    def _discriminant(self, index: int, sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = sums / np.maximum(counts, 1e-3)[:, None]
        # The covariance within classes is the total one less that of the means, so Woodbury's identity inverts it.
        through = self.precisions[index] @ means.T
        between = (counts / self.sizes[index])[:, None] * (means @ through)
        kernel = through @ np.linalg.inv(np.eye(len(means)) - between)
        return kernel, -0.5 * (means.T * kernel).sum(axis=0)


def embedding_em(
    embeddings: np.ndarray,
    votes: Opinions,
    known: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    *,
    picture_weight: float | None,
    ridge: float | None,
    rounds: int,
) -> PictureConsensus:
    """A weight or ridge of None is chosen by the likelihood of the grades. `known` has trusted classes, or UNKNOWN."""
    known = np.full(votes.n_items, UNKNOWN) if known is None else known
    groups = np.arange(votes.n_items) if groups is None else groups
    # The default consensus undoes a busy grader's swapped codes. A set weight starts from the vote, as in release 0.1.
    posterior = opinions = class_posterior(votes, "majority" if picture_weight else AUTO, known)
    if ((votes.graders_per_item() > 1) | (known != UNKNOWN)).mean() < 0.5:
        # Single grades are as likely under bad graders and telling pictures as under the reverse, and cannot choose.
        picture_weight, ridge = picture_weight or _CAUTIOUS_WEIGHT, ridge or _CAUTIOUS_RIDGE
    gaussians, tally = _Gaussians(embeddings, groups, standardised=ridge is None), Tally(votes)
    trusted = known != UNKNOWN
    agreements: list[float] = []
    for _ in range(rounds):
        log_prior = np.log(posterior.mean(axis=0) + 1e-9)
        # At first every grader would seem to agree with a consensus that is their own grade.
        softened = posterior if agreements else 0.9 * posterior + 0.1 * np.exp(log_prior)
        if picture_weight:
            log_evidence = grade_evidence(tally, softened)
        else:  # a weight can be chosen only where no grade vouches for itself
            annotators = Annotators(votes, softened)
            if not agreements:
                pooling = annotators.best_pooling(log_prior)
            log_evidence = annotators.evidence(pooling)
        log_evidence[trusted] = np.where(opinions[trusted] > 0, 0, -np.inf)
        evidence = normalised(log_evidence.copy())
        if not agreements:
            gaussians.regularise(ridge or _best_ridge(gaussians, posterior, log_prior, evidence))
        scores, kernel, bias = gaussians.fit(posterior)
        weight = picture_weight or min(stack([scores + log_prior], evidence)[0][0], 1.0)
        logits = weight * scores + log_prior
        agreement = float(opinions[np.arange(len(opinions)), logits.argmax(axis=1)].mean())
        best = max(agreements, default=agreement)
        if agreement < best - np.sqrt(max(best * (1 - best), 0) / len(opinions)):
            break
        posterior = normalised(logits + log_evidence)
        agreements.append(agreement)
        found = PictureConsensus(posterior, logits, weight * kernel, weight * bias + log_prior, np.array(agreements))
    return found


def _best_ridge(gaussians: _Gaussians, posterior: np.ndarray, log_prior: np.ndarray, evidence: np.ndarray) -> float:
    def likelihood(ridge: float) -> float:
        gaussians.regularise(ridge)
        return stack([gaussians.fit(posterior)[0] + log_prior], evidence)[1]

    return max(_RIDGES, key=likelihood)
