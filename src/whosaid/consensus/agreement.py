"""How often two readings of an image agree."""

import numpy as np

from whosaid.consensus.votes import Votes


def _squares(*keys: np.ndarray, weights: np.ndarray) -> float:
    """The sum of each group's squared total weight."""
    group = np.unique(np.stack(keys), axis=1, return_inverse=True)[1]
    return float((np.bincount(group.ravel(), weights) ** 2).sum())


def agreement_between(votes: Votes) -> float | None:
    """Over all pairs of graders who share an image, repeats collapsed. None where there is no such pair."""
    image, grader, label, weights = votes.image, votes.grader, votes.label, votes.weight
    pairs = _squares(image, weights=weights) - _squares(image, grader, weights=weights)
    agreeing = _squares(image, label, weights=weights) - _squares(image, grader, label, weights=weights)
    return agreeing / pairs if pairs > 0.5 else None


def agreement_within(votes: Votes) -> float | None:
    """Over all pairs of one grader's readings of one image. None where nobody regraded."""
    ones = np.ones(len(votes.image))
    pairs = _squares(votes.image, votes.grader, weights=ones) - len(ones)
    return (_squares(votes.image, votes.grader, votes.label, weights=ones) - len(ones)) / pairs if pairs else None
