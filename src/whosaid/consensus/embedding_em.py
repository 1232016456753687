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
from whosaid.consensus.em import Tally, normalised
from whosaid.consensus.votes import Votes

_FOLDS = 5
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

    def __init__(self, embeddings: np.ndarray, ridge: float) -> None:
        self.centre, width = embeddings.mean(axis=0, dtype=np.float64).astype(np.float32), embeddings.shape[1]
        self.projection = None
        if width > _WIDEST:
            self.projection = np.random.default_rng(0).standard_normal((width, _WIDEST // 2), np.float32)
        self.folds = [self._projected(embeddings[fold::_FOLDS] - self.centre) for fold in range(_FOLDS)]
        scatters = [(fold.T @ fold).astype(np.float64) for fold in self.folds]
        total, count = sum(scatters, np.zeros(())), len(embeddings)
        floor = ridge * max(np.trace(total) / count / len(total), 1e-12) * np.eye(len(total))
        self.sizes = [max(count - len(fold), 1) for fold in self.folds] + [count]
        self.precisions = [
            np.linalg.inv((total - own) / size + floor) for own, size in zip([*scatters, 0], self.sizes, strict=True)
        ]

    def _projected(self, embeddings: np.ndarray) -> np.ndarray:
        return embeddings if self.projection is None else embeddings @ self.projection

    def fit(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each image's scores from the other folds; and the kernel and bias from all of them."""
        parts = [labels[fold::_FOLDS] for fold in range(_FOLDS)]
        sums = [
            (part.T.astype(np.float32) @ fold).astype(np.float64) for part, fold in zip(parts, self.folds, strict=True)
        ]
        all_sums, all_counts, scores = sum(sums, np.zeros(())), labels.sum(axis=0), np.empty(labels.shape)
        for index, fold in enumerate(self.folds):
            kernel, bias = self._discriminant(index, all_sums - sums[index], all_counts - parts[index].sum(axis=0))
            scores[index::_FOLDS] = fold @ kernel.astype(np.float32) + bias
        kernel, bias = self._discriminant(_FOLDS, all_sums, all_counts)
        kernel = kernel if self.projection is None else self.projection @ kernel
        return scores, kernel, bias - self.centre @ kernel

    def _discriminant(self, index: int, sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = sums / np.maximum(counts, 1e-3)[:, None]
        # The covariance within classes is the total one less that of the means, so Woodbury's identity inverts it.
        through = self.precisions[index] @ means.T
        between = (counts / self.sizes[index])[:, None] * (means @ through)
        kernel = through @ np.linalg.inv(np.eye(len(means)) - between)
        return kernel, -0.5 * (means.T * kernel).sum(axis=0)


def embedding_em(
    embeddings: np.ndarray, votes: Votes, *, picture_weight: float, ridge: float, rounds: int
) -> PictureConsensus:
    gaussians, tally, opinions = _Gaussians(embeddings, ridge), Tally(votes), votes.mean_opinions()
    weight, posterior = picture_weight, opinions
    agreements: list[float] = []
    for _ in range(rounds):
        scores, kernel, bias = gaussians.fit(posterior)
        log_prior = np.log(posterior.mean(axis=0) + 1e-9)
        logits = weight * scores + log_prior
        agreement = float(opinions[np.arange(len(opinions)), logits.argmax(axis=1)].mean())
        best = max(agreements, default=agreement)
        if agreement < best - np.sqrt(max(best * (1 - best), 0) / len(opinions)):
            break
        # At first every grader would seem to agree with a consensus that is their own grade.
        softened = posterior if agreements else 0.9 * opinions + 0.1 * opinions.mean(axis=0)
        posterior = normalised(logits + grade_evidence(tally, softened))
        agreements.append(agreement)
        found = PictureConsensus(posterior, logits, weight * kernel, weight * bias + log_prior, np.array(agreements))
    return found
