"""Models of a grader: each turns `Tally.counts` into the probability of every answer under every class."""

import numpy as np

from whosaid.consensus.em import PRIOR_ACCURACY, Tally

# A Beta(5, 2) prior on each accuracy: as if every grader had first been right four times and wrong once.
PRIOR_RIGHT, PRIOR_WRONG = 4.0, 1.0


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
    diagonal = np.arange(len(counts)), tally.label
    accuracy = _shrunk_accuracy(tally.of_graders(counts[diagonal]), seen, 2 * strength)
    habit = _shrunk_habit(tally, counts.sum(axis=1), seen)
    lucky = tally.of_graders(habit * by_class[tally.grader, tally.label]) / np.maximum(seen, 1e-12)
    skill = ((accuracy - lucky) / (1 - lucky)).clip(0.01, 0.99)[tally.grader]
    guess = (1 - skill) * habit
    if np.isfinite(strength):  # in few passes, since with many classes these arrays are the largest
        likelihoods = counts + (guess * strength)[:, None]
        likelihoods[diagonal] = counts[diagonal] + (guess + skill) * strength
        likelihoods /= (by_class + strength)[tally.grader]
    else:
        likelihoods = np.repeat(guess[:, None], tally.votes.n_classes, axis=1)
        likelihoods[diagonal] += skill
    return likelihoods


def _shrunk_accuracy(right: np.ndarray, seen: np.ndarray, most_prior_grades: float) -> np.ndarray:
    crowd = right.sum() / seen.sum()
    chi_square = ((right - crowd * seen) ** 2 / np.maximum(seen, 1e-12)).sum() / max(crowd * (1 - crowd), 1e-12)
    prior = min(_prior_grades(chi_square, seen), most_prior_grades)
    return (right + prior * crowd) / (seen + prior)


def _shrunk_habit(tally: Tally, given: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """[answers]: each one's share of its grader's grades."""
    classes = tally.votes.n_classes
    usual = ((np.bincount(tally.label, given, classes) + 1 / classes) / (seen.sum() + 1))[tally.label]
    chi_square = (given**2 / (usual * np.maximum(seen[tally.grader], 1e-12))).sum() - seen.sum()
    prior = _prior_grades(chi_square / (classes - 1), seen)
    return (given + prior * usual) / (seen[tally.grader] + prior)


def _prior_grades(chi_square: float, seen: np.ndarray) -> float:
    """How many of the crowd's grades each grader starts with: the more, the less graders differ beyond chance.

    `chi_square` is Pearson's statistic for their differences, divided by one grader's degrees of freedom.
    """
    seen = seen[seen > 0]
    correlation = (chi_square - (len(seen) - 1)) / max((seen - 1).sum(), 1)
    return float(1 / np.clip(correlation, 1e-3, 0.5) - 1)
