"""Simulated validation and test sets whose truth is known. The benchmark and the tests share them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special, stats

from whosaid.config.operations import Promotion, Referral
from whosaid.core.question import Question
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.latent_truth import UNKNOWN, BinaryGrades
from whosaid.evaluation.promotion import Incumbent, judge
from whosaid.evaluation.referral import choose_operating_point, decision_of
from whosaid.inference.decision import Decision

TARGET = 97
QUESTION, SCREENED = Question(classes=("a", "b")), Question(classes=("a", "b"), positive_classes=("b",))
SHAPES = {  # of the negatives' and the positives' logits
    "normal": (stats.norm(), stats.norm()),
    "skewed toward each other": (stats.gumbel_r(), stats.gumbel_l()),
    "skewed upward": (stats.gumbel_r(), stats.gumbel_r()),
    "positives twice as spread": (stats.norm(), stats.norm(scale=2)),
}


def labelled(is_positive):
    return BinaryGrades(*np.zeros((2, len(is_positive))), is_positive.astype(int))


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

    def sample(self, random, positives=None):
        """Scores, and which items are ill."""
        (negative, positive), positives = SHAPES[self.shape], positives or self.positives
        logits = [
            positive.rvs(positives, random_state=random) + self._gap,
            negative.rvs(4 * positives, random_state=random),
        ]
        return special.expit(np.concatenate(logits) - self._gap / 2), np.arange(5 * positives) < positives

    def point(self, random, mislabelled=False):
        """`mislabelled` calls a random one of the negatives positive."""
        score, ill = self.sample(random)
        ill[-1] |= mislabelled
        grades = labelled(ill)
        if self.accuracy:
            votes = random.binomial(self.grades, np.where(ill, self.accuracy, 1 - self.accuracy))
            grades = BinaryGrades(votes, self.grades - votes, np.full(len(ill), UNKNOWN))
        return choose_operating_point(Referral(), score, grades, [""] * len(ill))

    def outcome(self, draws, mislabelled=False, seed=0):
        """In percent: the draws that truly meet the target, and the mean stated confidence and specificity."""
        (negative, positive), random = SHAPES[self.shape], np.random.default_rng(seed)
        points = [self.point(random, mislabelled) for _ in range(draws)]
        cuts = special.logit([point.threshold for point in points]) + self._gap / 2
        met, stated = positive.sf(cuts - self._gap) >= TARGET / 100, [point.confidence_reached or 0 for point in points]
        return 100 * met.mean(), 100 * np.mean(stated), 100 * negative.cdf(cuts).mean()


def answers_wrong_on(wrong):
    """To images that are all of the first class."""
    return Answers(Decision(classes=["a", "b"]), np.eye(2)[wrong.astype(int)], np.full(len(wrong), ""))


def promotion_rate(images, disagreement, won, draws, group_size=1, margin=0, seed=0):
    """In percent. The challenger is right on the share `won` of the disagreements; a group's images are alike."""
    random, settings, groups = np.random.default_rng(seed), Promotion(margin=margin), images // group_size
    truth = Truth(np.zeros(images, int), QUESTION, np.repeat(np.arange(groups), group_size).astype(str).tolist())
    chances = [disagreement * won, disagreement * (1 - won), 1 - disagreement]
    # The verdict depends on the wins and losses alone, so each pair of them is judged once.
    counts, times = np.unique(random.multinomial(groups, chances, draws), axis=0, return_counts=True)
    passed = []
    for own in counts:
        kind = np.repeat([0, 1, 2], own * group_size)
        champion = Incumbent(1, answers_wrong_on(kind == 0), np.ones(images, bool))
        passed.append(judge(settings, Referral(), truth, answers_wrong_on(kind == 1), champion).passed)
    return 100 * np.average(passed, weights=times)


def screening_promotions(before, after, draws, seed=0):
    """In percent: the challengers that are shown to be better and no less sensitive, and those that pass."""
    random, outcomes = np.random.default_rng(seed), []
    for _ in range(draws):
        ill, shared, models = np.arange(1000) < 200, random.normal(size=1000), []
        for own in (before, after):
            risk = special.expit(0.8 * shared + 0.6 * random.normal(size=1000) + own._gap * (ill - 0.5))
            decision = Decision(
                classes=["a", "b"], positive_classes=["b"], referral_threshold=own.point(random).threshold
            )
            models.append(Answers(decision, np.column_stack([1 - risk, risk]), np.full(1000, "")))
        truth = Truth(1 * ill, SCREENED, [""] * 1000)
        verdict = judge(Promotion(), Referral(), truth, models[1], Incumbent(1, models[0], ill | True))
        outcomes.append(
            (verdict.comparison.better and not verdict.comparison.guards["sensitivity"].failed, verdict.passed)
        )
    return 100 * np.mean(outcomes, axis=0)


def first_promotions(answer_type, items, known, draws, seed=0):
    """In percent: the first models that pass, which know the answer for that share of the items and guess the rest."""
    random, passed = np.random.default_rng(seed), []
    question = Question("", answer_type, ("1", "2", "3"), range=(1, 3) if answer_type == "rating" else None)
    for _ in range(draws):
        labels, guesses = random.choice(3, (2, items), p=(0.7, 0.2, 0.1))
        said = np.where(random.random(items) < known, labels, guesses)
        predicted = np.tile(said[:, None] + 1.0, 3) if answer_type == "rating" else np.eye(3)[said]
        true = {"class": labels, "tags": np.eye(3, dtype=bool)[labels], "rating": labels + 1.0}[answer_type]
        answers = Answers(decision_of(question, False), predicted, np.full(items, ""))
        passed.append(judge(Promotion(), Referral(), Truth(true, question, [""] * items), answers, None).passed)
    return 100 * np.mean(passed)


def worn_error(items, error, own_share, nights, seed, progress=0):
    """After so many nights on one test set: the champion's test error, reported error and true error, in percent.

    Versions agree on which items are hard, but for `own_share` of them. `progress` is the true gain over all nights.
    """
    random, truth = np.random.default_rng(seed), Truth(np.zeros(items, int), QUESTION, [""] * items)
    ease, champion, refused = random.random(items), None, []
    for night in range(nights):
        true_error = error - progress * night / nights
        wrong = np.where(random.random(items) < own_share, random.random(items), ease) < true_error / 100
        if champion is not None and wrong.mean() >= champion.mean():  # spares the gate a foregone verdict
            refused.append(100 * (wrong.mean() - champion.mean()))
            continue
        held = (
            None
            if champion is None
            else Incumbent(1, answers_wrong_on(champion), ease >= 0, refused={"error": refused})
        )
        verdict = judge(Promotion(), Referral(), truth, answers_wrong_on(wrong), held)
        if verdict.passed:
            luck = verdict.comparison.luck if held else 0
            champion, refused, errors = wrong, [], (100 * wrong.mean(), 100 * wrong.mean() + luck, true_error)
        else:
            refused.append(verdict.comparison.challenger - verdict.comparison.champion)
    return errors
