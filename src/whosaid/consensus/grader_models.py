"""Models of a grader: each turns `Tally.counts` into the probability of every answer under every class."""

import numpy as np

from whosaid.consensus.em import PRIOR_ACCURACY, Tally

# A Beta(5, 2) prior on each accuracy: as if every grader had first been right four times and wrong once.
PRIOR_RIGHT, PRIOR_WRONG = 4.0, 1.0
_CROWD_GRADES = 4.0  # at the crowd's accuracy, from which a grader's skill starts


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


def skill_and_habit(tally: Tally, counts: np.ndarray, strength: float = np.inf) -> np.ndarray:
    """A grader knows the class with a probability of their own, and otherwise answers as they usually do.

    That is the grader of Hovy et al.'s MACE (2013), with both figures found from moments. With a finite `strength` it
    is the prior, worth that many grades, of each row of a confusion matrix.
    """
    by_class = tally.of_graders(counts)
    seen = by_class.sum(axis=1)
    right = tally.of_graders(counts[tally.on_diagonal])
    crowd = right.sum() / seen.sum()
    accuracy = (right + _CROWD_GRADES * crowd) / (seen + _CROWD_GRADES)
    habit = (counts.sum(axis=1) + 1 / tally.votes.n_classes) / (seen[tally.grader] + 1)
    lucky = tally.of_graders(habit * by_class[tally.grader, tally.label]) / np.maximum(seen, 1e-12)
    skill = ((accuracy - lucky) / (1 - lucky)).clip(0.01, 0.99)[tally.grader, None]
    likelihoods = skill * tally.on_diagonal + (1 - skill) * habit[:, None]
    if np.isinf(strength):
        return likelihoods
    return (counts + strength * likelihoods) / (by_class + strength)[tally.grader]
