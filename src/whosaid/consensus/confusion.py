"""Each grader's confusion matrix, shrunk toward the crowd's."""

import numpy as np

from whosaid.consensus.em import PRIOR_ACCURACY, Tally

CROWD_GRADES = 8.0  # each row of a grader's matrix starts with this many of the crowd's


def crowd_confusion(tally: Tally, counts: np.ndarray) -> np.ndarray:
    """[answered class, true class]"""
    classes = tally.votes.n_classes
    crowd = np.where(np.eye(classes), PRIOR_ACCURACY, (1 - PRIOR_ACCURACY) / max(classes - 1, 1))
    np.add.at(crowd, tally.label, counts)
    return crowd / crowd.sum(axis=0)


def shrunk_confusion(tally: Tally, counts: np.ndarray) -> np.ndarray:
    """[answers, classes]. A mistake that all graders share is learned even from those with few grades."""
    prior = CROWD_GRADES * crowd_confusion(tally, counts)[tally.label]
    return (counts + prior) / (tally.of_graders(counts) + CROWD_GRADES)[tally.grader]


def grade_evidence(tally: Tally, posterior: np.ndarray) -> np.ndarray:
    """[images, classes]: the log-likelihood of each image's grades. Rows of zeros in `posterior` teach nothing."""
    return tally.by_item @ np.log(shrunk_confusion(tally, tally.counts(posterior)))
