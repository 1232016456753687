"""The annotator model for tags: how often a grader ticks a tag that applies, and one that does not.

Each is a log-odds for the tag plus one for the grader, so that a grader's skill on common tags counts for rare ones.
Many tags are arguable, though, and two ticks of five then prove nothing. So each item has a level for each tag, which
is the share of careful graders who would tick it, and the tag applies where most would.

The likelihood hardly tells clear-cut tags from arguable ones. So the consensus is the median of both readings and the
vote, which is overruled only where the two agree.
"""

import numpy as np
import scipy.sparse
from scipy.special import expit, logit, softmax

from whosaid.consensus.answers import AnswerConsensus, Answers, Panel, has_label, logistic

_ROUNDS = 12
_LEVELS = np.array([0.005, *np.arange(0.05, 1, 0.1)])
_LEVELS_AT_FIRST = np.array([0, 3, 2, 1, 1, 1, 2, 3, 4, 5, 6]) / 28  # among the items that a tag has to do with
_POOLED_ITEMS = 20  # the levels of all tags count as so many of one tag's
_TIE_BREAK = 0.01
_MEASURED_ON_TRUTH = 20  # trusted items of one grader


class _Rate:
    """The chance of a tick, [graders, tags]."""

    def __init__(self, expected: np.ndarray, tag_spread: float, skill: np.ndarray) -> None:
        self._expected, self._tag_spread, self._skill = logit(expected), tag_spread, skill
        self._tags, self._graders = np.zeros(len(expected)), np.zeros(len(skill))

    def logits(self) -> np.ndarray:
        return self._expected + self._tags + self._graders[:, None]

    def update(self, ticks: np.ndarray, seen: np.ndarray) -> None:
        """One step of Newton's method for the tags, and one for the graders."""
        for axis, own, spread in ((0, self._tags, self._tag_spread), (1, self._graders, 1.0)):
            chances = expit(self.logits())
            pull, precision = (ticks - seen * chances).sum(axis), (seen * chances * (1 - chances)).sum(axis)
            if axis:
                usual = self._skill * (self._skill @ own) / (self._skill @ self._skill + 1)
            else:
                usual = own.sum() / (len(own) + spread**2)
            own += np.clip((pull - (own - usual) / spread**2) / (precision + 1 / spread**2), -1, 1)


class _Ticks:
    """Sparse, since most tags are not ticked."""

    def __init__(self, answers: Answers, weight: np.ndarray) -> None:
        shape = (answers.n_items, answers.n_graders)
        self.graded = scipy.sparse.csr_array((weight, (answers.item, answers.grader)), shape)
        opinion, self._tag = np.nonzero(answers.value)
        self._item, self._grader = answers.item[opinion], answers.grader[opinion]
        self._amount, self._n_tags = answers.value[opinion, self._tag] * weight[opinion], answers.value.shape[1]

    def _sums(self, rows: np.ndarray, count: int, amounts: np.ndarray) -> np.ndarray:
        cells = np.bincount(rows * self._n_tags + self._tag, self._amount * amounts, count * self._n_tags)
        return cells.reshape(count, self._n_tags)

    def of_items(self, worth: np.ndarray) -> np.ndarray:
        """[items, tags]: the ticks' sum, each with its worth, which is [graders, tags]."""
        return self._sums(self._item, self.graded.shape[0], worth[self._grader, self._tag])

    def of_graders(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[graders, tags]: ticks and chances to tick, where `shares` says how far each item and tag counts."""
        return self._sums(self._grader, self.graded.shape[1], shares[self._item, self._tag]), self.graded.T @ shares

    def log_likelihood(self, logits: np.ndarray) -> np.ndarray:
        return self.of_items(logits) - self.graded @ np.logaddexp(0, logits)


def tag_consensus(answers: Answers, trusted: np.ndarray, panel: Panel, skill: np.ndarray) -> AnswerConsensus:
    """Every item has a grade. `skill` is each grader's on other questions, in standard units."""
    ticks, known, voices = _Ticks(answers, panel.weight), has_label(trusted), panel.of_items(panel.weight)
    compared = (voices > 1.5) | known
    vote = ticks.of_items(np.ones((answers.n_graders, trusted.shape[1]))) / voices[:, None]
    applies = vote.copy()
    common = (applies.sum(axis=0) + 0.5) / (len(applies) + 1)
    hit, slip = _Rate(np.full(len(common), 0.8), 0.5, skill), _Rate(0.2 * common, 1.0, skill)
    for _ in range(_ROUNDS):
        applies[known] = trusted[known]
        hit.update(*ticks.of_graders(applies * compared[:, None]))
        slip.update(*ticks.of_graders((1 - applies) * compared[:, None]))
        prior = logit((applies.sum(axis=0) + 0.5) / (len(applies) + 1))
        applies = expit(prior + ticks.log_likelihood(hit.logits()) - ticks.log_likelihood(slip.logits()))

    by_level = _by_level(ticks, hit.logits(), slip.logits(), expit(prior), voices > 1.5)
    chances = np.median([applies, by_level, vote + _TIE_BREAK * (by_level - vote)], axis=0)
    # The vote counts as a little less than sure, even where it is unanimous.
    plain = vote + (by_level - vote) * np.where(np.abs(vote - 0.5) > 0.49, 1 / (1 + voices[:, None]), _TIE_BREAK)
    chances = plain + panel.say[:, None] * (chances - plain)
    if known.any():
        chances = _calibrated(chances, [answers.of_opinions(own).means() - vote for own in panel.parties], trusted)
    on_truth = ticks.graded.T @ known.astype(float) >= _MEASURED_ON_TRUTH
    (hits, due), (slips, undue) = (
        np.where(on_truth, *(np.sum(ticks.of_graders(share * own[:, None]), axis=2) for own in (known, compared)))
        for share in (chances, 1 - chances)
    )
    with np.errstate(invalid="ignore"):
        figures = {"sensitivity": hits / due, "specificity": 1 - slips / undue}
        f1, seen = 2 * hits / (hits + slips + due), np.bincount(answers.grader, compared[answers.item])
    information = (hits + slips + due) / 2 * (on_truth | ~panel.disputed)
    return AnswerConsensus(chances, chances, np.zeros(len(chances)), f1, seen, information, figures)


def _calibrated(chances: np.ndarray, parties: list[np.ndarray], trusted: np.ndarray) -> np.ndarray:
    """Trusted labels say how far to believe the consensus, and which of the `parties` where they depart from it."""
    known, odds = has_label(trusted), logit(chances.clip(1e-4, 1 - 1e-4))
    features = np.stack([odds, np.ones(chances.shape), *np.nan_to_num(parties)], axis=2)
    prior = [1, 0, *[0] * len(parties)], [10, 1, *[0.1] * len(parties)]
    weights = logistic(features[known].reshape(1, -1, features.shape[2]), trusted[known].reshape(1, -1), *prior)
    return np.where(known[:, None], trusted, expit(features @ weights[0]))


def _by_level(ticks: _Ticks, hit: np.ndarray, slip: np.ndarray, rates: np.ndarray, compared: np.ndarray) -> np.ndarray:
    """[items, tags]: the probability that most careful graders would tick."""
    care = ticks.graded.sum(axis=0) * (expit(hit) - expit(slip)).mean(axis=1).clip(1e-3) ** 2
    low, high = (np.average(own, axis=0, weights=care) for own in (slip, hit))
    likelihood = np.empty((len(_LEVELS), *ticks.graded.shape[:1], len(rates)), np.float32)
    for index, level in enumerate(_LEVELS):
        place = (logit(level) - low) / np.maximum(high - low, 1)
        likelihood[index] = ticks.log_likelihood(slip + place * (hit - slip))
    likelihood = softmax(likelihood, axis=0)

    prior = _LEVELS_AT_FIRST[:, None] * rates
    prior[0] = 1 - rates
    shared = likelihood[:, compared]
    for _ in range(2 * _ROUNDS if compared.any() else 0):
        own = prior.astype(np.float32)
        counts = own * np.einsum("lit,it->lt", shared, 1 / (np.einsum("lit,lt->it", shared, own) + 1e-30))
        pooled = counts[1:].sum(axis=1) + _POOLED_ITEMS * _LEVELS_AT_FIRST[1:]
        levels = counts[1:] + _POOLED_ITEMS * pooled[:, None] / pooled.sum()
        prior[0] = (counts[0] + 0.5) / (compared.sum() + 1)
        prior[1:] = (1 - prior[0]) * levels / levels.sum(axis=0)

    # Where graders overlook even the clearest tags half the time, fewer than half of them must do.
    mass, most = prior.sum(axis=1), 0.5
    for _ in range(5):
        above = np.clip((_LEVELS - most) / 0.1 + 0.5, 0, 1)
        most = np.clip(0.75 * np.average(_LEVELS, weights=mass * above), 0.3, 0.5)
    joint, total = (np.einsum("lit,lt->it", likelihood, own) for own in (prior * above[:, None], prior))
    return joint / total
