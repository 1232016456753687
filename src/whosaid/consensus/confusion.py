"""How likely each grader's answers are under each class.

A grader knows the class with a probability of their own, and otherwise answers from habit, as in Hovy et al.'s MACE
(2013). That is the prior, worth `strength` grades, of each row of their confusion matrix. An infinite strength leaves
no matrix.
"""

from functools import cached_property, partial

import numpy as np
import scipy.sparse

from whosaid.consensus.em import FEWEST_COMPARED, Tally, normalised, run_em
from whosaid.consensus.ordered import near_misses, shows_order

STRENGTHS = (2.0, 8.0, 32.0, 128.0)
_ITERATIONS, _TOLERANCE = 30, 3e-3
_SOME_GRADES = 10
_CLEAR_POLL = 0.5  # of one grader's voice


def _prior_grades(chi_square: float, seen: np.ndarray) -> float:
    """How many of the crowd's grades each grader starts with: the more, the less graders differ beyond chance.

    `chi_square` is Pearson's statistic for their differences, divided by one grader's degrees of freedom.
    """
    seen = seen[seen > 0]
    correlation = (chi_square - (len(seen) - 1)) / max((seen - 1).sum(), 1)
    return float(1 / np.clip(correlation, 1e-3, 0.5) - 1)


def skill_and_guess(
    tally: Tally, given: np.ndarray, right: np.ndarray, by_class: np.ndarray, strength: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """For each answer: the chance that its grader knows the class, and that they give it as a guess. From moments.

    `given` and `right` count each answer, and `by_class` is [graders, classes].
    """
    classes, seen, right = tally.votes.n_classes, by_class.sum(axis=1), tally.of_graders(right)
    some = np.maximum(seen, 1e-12)
    crowd = right.sum() / some.sum()
    say = seen / (seen + _SOME_GRADES)
    elsewhere = tally.skill_elsewhere - say @ tally.skill_elsewhere / (say.sum() + 1e-12)
    slope = max(say @ (elsewhere * (right / some - crowd)), 0) / (say @ elsewhere**2 + 1)
    expected = (crowd + slope * elsewhere).clip(crowd / 2, (1 + crowd) / 2)
    chi_square = ((right - expected * seen) ** 2 / some).sum() / max(crowd * (1 - crowd), 1e-12)
    prior = min(_prior_grades(chi_square, seen), 2 * strength)
    accuracy = (right + prior * expected) / (seen + prior)

    usual = ((np.bincount(tally.label, given, classes) + 1 / classes) / (seen.sum() + 1))[tally.label]
    prior = _prior_grades(((given**2 / (usual * some[tally.grader])).sum() - seen.sum()) / (classes - 1), seen)
    habit = (given + prior * usual) / (seen[tally.grader] + prior)

    lucky = tally.of_graders(habit * by_class[tally.grader, tally.label]) / some
    skill = ((accuracy - lucky) / (1 - lucky)).clip(0.01, 0.99)[tally.grader]
    return skill, (1 - skill) * habit


def _expected(tally: Tally, counts: np.ndarray, by_class: np.ndarray, strength: float) -> np.ndarray:
    skill, guess = skill_and_guess(tally, counts.sum(axis=1), counts[tally.diagonal], by_class, strength)
    expected = np.repeat(guess[:, None], tally.votes.n_classes, axis=1)
    expected[tally.diagonal] += skill
    return expected


def confusion(tally: Tally, counts: np.ndarray, strength: float) -> np.ndarray:
    """[answers, classes], from `Tally.counts`."""
    by_class = tally.of_graders(counts)
    expected = _expected(tally, counts, by_class, strength)
    if np.isinf(strength):
        return expected
    return (counts + strength * expected) / (by_class + strength)[tally.grader]


def _with_shared_mistakes(tally: Tally, expected: np.ndarray, counts: np.ndarray, by_class: np.ndarray) -> np.ndarray:
    """A mistake that the whole crowd makes more often than its habits explain is likelier for each grader."""
    size = (tally.votes.n_classes, len(counts))
    by_label = scipy.sparse.csr_array((np.ones(len(counts)), (tally.label, tally.diagonal[0])), size)
    ratio = (by_label @ counts + 1) / (by_label @ (expected * by_class[tally.grader]) + 1)
    shared, never_given = expected * ratio[tally.label], np.maximum(1 - tally.of_graders(expected), 0)
    return shared / (tally.of_graders(shared) + never_given)[tally.grader]


class HeldOut:
    """The likelihood of some items' opinions, by graders who were measured without that item."""

    def __init__(self, tally: Tally, rows: np.ndarray | slice = slice(None)) -> None:
        self.tally, self.rows, cells = tally, rows, tally.by_item[rows].tocoo()
        self.item, self.answer, self.weight = cells.row, cells.col, cells.data
        self.grader = tally.grader[self.answer]
        self.opinion = np.unique(self.item * np.int64(tally.votes.n_graders) + self.grader, return_inverse=True)[1]
        self.by_opinion = scipy.sparse.csr_array((np.ones(len(self.item)), (self.opinion, np.arange(len(self.item)))))
        self._whole = (self.by_opinion @ self.weight)[self.opinion]
        places = (self.item, np.arange(len(self.item)))
        self.by_item = scipy.sparse.csr_array((self.weight, places), (cells.shape[0], len(self.item)))

    @cached_property
    def _is_scale(self) -> bool:
        return shows_order(self.tally.votes)

    def likelihoods(self, posterior: np.ndarray, strength: float, shared: bool = False) -> np.ndarray:
        """[the items' answers, classes]. Rows of zeros in `posterior` teach nothing."""
        tally = self.tally
        counts = tally.counts(posterior)
        by_class = tally.of_graders(counts)
        expected = _expected(tally, counts, by_class, strength)
        if shared:
            expected = (expected + near_misses(tally, counts)) / 2 if self._is_scale else expected
            expected = _with_shared_mistakes(tally, expected, counts, by_class)
        if np.isinf(strength):
            return expected[self.answer]
        own = posterior[self.rows][self.item]
        same = np.maximum(counts[self.answer] - own * self.weight[:, None], 0) + strength * expected[self.answer]
        return same / ((by_class + strength)[self.grader] - own * self._whole[:, None])

    def fit(self, posterior: np.ndarray, strength: float) -> np.ndarray:
        """Each item's log-likelihood."""
        return self.fit_of(self.likelihoods(posterior, strength), posterior.mean(axis=0))

    def fit_of(self, likelihoods: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
        return np.logaddexp.reduce(self.by_item @ np.log(likelihoods) + np.log(shares + 1e-9), axis=1)


def with_matrices(tally: Tally, start: np.ndarray, strength: float) -> np.ndarray:
    return run_em(tally, partial(confusion, strength=strength), start, None, _ITERATIONS, _TOLERANCE)


def on_a_scale(tally: Tally, counts: np.ndarray) -> np.ndarray:
    return _with_shared_mistakes(tally, near_misses(tally, counts), counts, tally.of_graders(counts))


def with_order(tally: Tally, start: np.ndarray) -> np.ndarray:
    return run_em(tally, on_a_scale, start, None, _ITERATIONS // 2, _TOLERANCE)


def without_matrices(tally: Tally, posterior: np.ndarray) -> np.ndarray:
    """EM at an infinite strength. An answer bears on its own class alone, so many classes cost little."""
    votes, cells = tally.votes, tally.by_item.tocoo()
    by_grader = scipy.sparse.csr_array((cells.data, (tally.grader[cells.col], cells.row)))
    place = cells.row * np.int64(votes.n_classes) + tally.label[cells.col]
    given, previous = np.bincount(cells.col, cells.data), None
    by_grader.resize(votes.n_graders, votes.n_items)
    for _ in range(_ITERATIONS):
        right = np.bincount(cells.col, cells.data * posterior.ravel()[place])
        skill, guess = skill_and_guess(tally, given, right, by_grader @ posterior)
        scores = np.bincount(place, cells.data * np.log1p(skill / guess)[cells.col], posterior.size)
        posterior = normalised(scores.reshape(posterior.shape) + np.log(np.einsum("ij->j", posterior) + 1))
        if previous is not None and np.abs(skill - previous).max() < _TOLERANCE:
            break
        previous = skill
    return posterior


def starting_vote(tally: Tally, compared: np.ndarray) -> np.ndarray:
    """The vote, in which a tie goes to the less busy graders, so that the busiest cannot hold all others to a draw.

    A lone grade agrees with its own vote, so where most grades are lone the others measure the graders first.
    """
    votes = tally.votes
    vote = votes.mean_opinions()
    top = vote >= vote.max(axis=1, keepdims=True) - 1e-9
    tied = np.flatnonzero((top.sum(axis=1) > 1) & compared)
    voice = 1 / np.bincount(votes.grader, votes.weight)[tally.grader]
    voices = top[tied] * (tally.by_item[tied] @ (voice[:, None] * tally.on_diagonal))
    share = (top[tied] * vote[tied]).sum(axis=1, keepdims=True)
    vote[tied] = np.where(top[tied], share * voices / voices.sum(axis=1, keepdims=True), vote[tied])
    if not FEWEST_COMPARED <= compared.sum() < votes.n_items / 2:
        return vote
    measured = np.zeros_like(vote)
    measured[compared] = with_matrices(Tally(votes.of_items(compared)), vote[compared], STRENGTHS[0])
    likelihoods = confusion(tally, tally.counts(measured), STRENGTHS[0])
    return normalised(tally.by_item @ np.log(likelihoods) + np.log(measured.sum(axis=0) + 1))


def order_by_names(tally: Tally, posterior: np.ndarray, clear: float = _CLEAR_POLL) -> np.ndarray | None:
    """Which of the classes that were found each name belongs to, unless they have the right names already.

    EM finds the classes only up to their names, and a busy grader with swapped codes can give them theirs. So the
    names go by a poll in which each grader has one voice, less what their habits alone would say.
    """
    counts = tally.counts(posterior)
    by_class = tally.of_graders(counts)[tally.grader]
    seen = by_class.sum(axis=1, keepdims=True)
    voices = np.zeros((tally.votes.n_classes,) * 2)  # [name, class]
    np.add.at(voices, tally.label, (counts - counts.sum(axis=1, keepdims=True) * by_class / seen) / (seen + 1))
    if (voices.diagonal() >= voices.max(axis=0) - 1e-9).all():
        return None

    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    names, order = linear_sum_assignment(voices, maximize=True)
    return order if voices[names, order].sum() >= voices.trace() + clear else None
