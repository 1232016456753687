"""How often two readings of an image agree."""

import numpy as np

from whosaid.consensus.opinions import Opinions


def _squares_by_image(votes: Opinions, weights: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Each image's sum of squared total weights, over the groups of its grades that are equal in `columns`."""
    key = votes.item
    for column in columns:
        key = key * (column.max(initial=0) + 1) + column
    _, first, group = np.unique(key, return_index=True, return_inverse=True)
    return np.bincount(votes.item[first], np.bincount(group, weights) ** 2, votes.n_items)


def _agreeing_pairs(votes: Opinions) -> np.ndarray:
    """For each image, among the ordered pairs of its graders."""
    everyone = _squares_by_image(votes, votes.weight, votes.label)
    return everyone - _squares_by_image(votes, votes.weight, votes.grader, votes.label)


def agreement_between(votes: Opinions) -> float | None:
    """Over all pairs of graders who share an image, repeats collapsed. None where there is no such pair."""
    graders = votes.graders_per_item()
    pairs = int((graders * (graders - 1)).sum())
    return float(_agreeing_pairs(votes).sum() / pairs) if pairs else None


def agreement_within(votes: Opinions) -> float | None:
    """Over all pairs of one grader's readings of one image. None where nobody regraded."""
    ones = np.ones(len(votes.item))
    pairs = _squares_by_image(votes, ones, votes.grader).sum() - len(ones)
    return (
        float((_squares_by_image(votes, ones, votes.grader, votes.label).sum() - len(ones)) / pairs) if pairs else None
    )


def self_agreements(votes: Opinions) -> tuple[np.ndarray, np.ndarray]:
    """For each grader: the share of agreeing pairs of readings, summed over regraded images; and their number."""
    again = votes.weight < 1
    grader, weight = votes.grader[again], votes.weight[again]
    cells = (votes.item[again] * votes.n_graders + grader) * votes.n_classes + votes.label[again]
    _, cell, alike = np.unique(cells, return_inverse=True, return_counts=True)
    agreeing = weight * (alike[cell] - 1) / (1 / weight - 1)
    return np.bincount(grader, agreeing, votes.n_graders), np.rint(np.bincount(grader, weight, votes.n_graders))


def krippendorff_alpha(votes: Opinions) -> float | None:
    """For nominal classes, repeats collapsed. None where no image has two graders, or those all got one class."""
    votes = votes.of_items(votes.graders_per_item() > 1)
    totals = np.bincount(votes.label, votes.weight, votes.n_classes)
    if np.count_nonzero(totals) < 2:
        return None
    count = totals.sum()
    observed = count - (_agreeing_pairs(votes) / (votes.graders_per_item() - 1)).sum()
    return float(1 - observed * (count - 1) / (count**2 - (totals**2).sum()))
