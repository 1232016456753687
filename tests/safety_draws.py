"""Simulated validation and test sets whose truth is known. The benchmark and the tests share them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special, stats

from whosaid.config.operations import Promotion
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.latent_truth import UNKNOWN, BinaryGrades
from whosaid.evaluation.promotion import Incumbent, judge
from whosaid.evaluation.referral import cautious_threshold, choose_threshold
from whosaid.inference.decision import Decision

TARGET = 97
SHAPES = {  # of the negatives' and the positives' logits
    "normal": (stats.norm(), stats.norm()),
    "skewed toward each other": (stats.gumbel_r(), stats.gumbel_l()),
    "skewed upward": (stats.gumbel_r(), stats.gumbel_r()),
    "positives twice as spread": (stats.norm(), stats.norm(scale=2)),
}


@dataclass
class Screening:
    """A fifth of the images are positive. Without `accuracy`, validation is adjudicated."""

    positives: int = 150
    auc: float = 98.5
    shape: str = "normal"
    accuracy: float | None = None
    grades: int = 3

    @cached_property
    def _gap(self):
        negative, positive = SHAPES[self.shape]
        quantiles = negative.ppf((np.arange(20_000) + 0.5) / 20_000)
        return optimize.brentq(lambda gap: 100 * positive.sf(quantiles - gap).mean() - self.auc, 0, 50)

    @property
    def attainable(self):
        negative, positive = SHAPES[self.shape]
        return 100 * negative.cdf(positive.ppf(1 - TARGET / 100) + self._gap)

    def outcome(self, draws, confidence=0.9, seed=0):
        """In percent: the draws whose true sensitivity meets the target, and the mean true specificity."""
        (negative, positive), random, cuts = SHAPES[self.shape], np.random.default_rng(seed), []
        ill = np.arange(5 * self.positives) < self.positives
        for _ in range(draws):
            logits = np.where(
                ill,
                positive.rvs(len(ill), random_state=random) + self._gap,
                negative.rvs(len(ill), random_state=random),
            )
            score, grades, share = special.expit(logits - self._gap / 2), BinaryGrades.adjudicated(ill), 1.0 * ill
            if self.accuracy:
                votes = random.binomial(self.grades, np.where(ill, self.accuracy, 1 - self.accuracy))
                grades, share = (
                    BinaryGrades(votes, self.grades - votes, np.full(len(ill), UNKNOWN)),
                    votes / self.grades,
                )
            if confidence:
                cuts.append(cautious_threshold(score, grades, TARGET, confidence).value)
            else:
                cuts.append(choose_threshold(np.column_stack([1 - share, share]), score, TARGET))
        cuts = special.logit(cuts) + self._gap / 2
        return 100 * (positive.sf(cuts - self._gap) >= TARGET / 100).mean(), 100 * negative.cdf(cuts).mean()


def answers_wrong_on(wrong):
    """To images that are all of the first class."""
    return Answers(Decision(classes=["a", "b"]), np.eye(2)[wrong.astype(int)], np.full(len(wrong), ""))


def promotion_rate(images, disagreement, won, draws, group_size=1, margin=0, seed=0):
    """In percent. The challenger is right on the share `won` of the disagreements; a group's images are alike."""
    random, settings, groups = np.random.default_rng(seed), Promotion(margin=margin), images // group_size
    truth = Truth(np.zeros(images, int), ["a", "b"], [], np.repeat(np.arange(groups), group_size).astype(str).tolist())
    chances = [disagreement * won, disagreement * (1 - won), 1 - disagreement]
    # The verdict depends on the wins and losses alone, so each pair of them is judged once.
    counts, times = np.unique(random.multinomial(groups, chances, draws), axis=0, return_counts=True)
    passed = []
    for own in counts:
        kind = np.repeat([0, 1, 2], own * group_size)
        champion = Incumbent(1, answers_wrong_on(kind == 0), np.ones(images, bool))
        passed.append(judge(settings, truth, {}, answers_wrong_on(kind == 1), champion).passed)
    return 100 * np.average(passed, weights=times)
