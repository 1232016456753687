"""What the served model's decisions come to on the test set, abstentions included, and how that is told."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, ndtr

from whosaid.consensus.graders.reliability import wilson
from whosaid.core.question import COVERAGE
from whosaid.evaluation import metrics
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.results import AbstentionCounts, Figures, JointResults, OperatingPoint, Served
from whosaid.inference.decision import highest_of_group

_CHANCE_LEVEL = 0.01
_CHANCE_CURE = "Check that the ids match the items, try another backbone, or test on more items."
_FEWEST_OF_A_CLASS, _HARDLY_FOUND = 5, 0.1
_NOUNS = {"class": ("class", "classes"), "tags": ("tag", "tags")}


class Share(NamedTuple):
    """In percent, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f}% ({self.low:.1f} to {self.high:.1f})"


class ClassCounts(NamedTuple):
    name: str
    items: int
    said: int
    right: int


class Referrals(NamedTuple):
    """A model's served decisions on the test items, or on their whole groups."""

    positive: np.ndarray
    referred: np.ndarray
    risk: np.ndarray  # above 1 where it abstains
    unit: np.ndarray

    def shares(self) -> dict[str, Share | None]:
        positive, referred, _, unit = self
        return {
            "sensitivity": share_of(referred[positive], unit[positive]),
            "specificity": share_of(~referred[~positive], unit[~positive]),
        }


def referrals(truth: Truth, answers: Answers) -> dict[str, Referrals]:
    """By the words that follow a figure's name. Empty for a model that refers nothing."""
    if answers.decision.referral_threshold is None:
        return {}
    risk, unit = answers.decision.risk(answers.probabilities) + (answers.abstained != ""), truth.unit
    found = {"": Referrals(truth.is_positive, answers.referred, risk, unit)}
    if any(truth.groups):
        positive, risk = highest_of_group(truth.is_positive, unit), highest_of_group(risk, unit)
        found[" by group"] = Referrals(positive, answers.referred_groups(unit), risk, np.arange(len(risk)))
    return found


def _worth(hits: np.ndarray, unit: np.ndarray) -> float:
    """As how many independent items the groups count."""
    share = hits.mean()
    variance = (np.bincount(unit, hits - share) ** 2).sum() / len(hits) ** 2
    if variance < 1e-20:  # as with a single group, where only rounding keeps it from zero
        return len(np.unique(unit))
    return float(np.clip(share * (1 - share) / variance, 1, len(hits)))


def share_of(hits: np.ndarray, unit: np.ndarray) -> Share | None:
    """With Wilson's interval."""
    if not len(hits):
        return None
    share, worth = hits.mean(), _worth(hits, unit)
    low, high = wilson(share * worth, np.asarray(worth))
    return Share(100 * float(share), 100 * float(low), 100 * float(high))


def mean_loss(truth: Truth, answers: Answers) -> Share:
    """The error, or a rating's MAE in its own units."""
    losses = truth.losses(answers, truth.metric_of(answers))
    if truth.is_class and (share := share_of(losses / 100, truth.unit)):
        return share
    mean = losses.mean()
    reach = 1.96 * np.sqrt((np.bincount(truth.unit, losses - mean) ** 2).sum()) / len(losses)
    return Share(mean, max(mean - reach, 0), mean + reach)


def by_class(truth: Truth, answers: Answers) -> list[ClassCounts]:
    """Or by tag. A rating has none."""
    true, said = truth.ticks_for(answers), answers.ticks
    counts = (own.sum(axis=0).tolist() for own in (true, said, true & said))
    return [] if truth.question.answer_type == "rating" else list(map(ClassCounts, answers.classes, *counts))


def with_test_figures(point: OperatingPoint, truth: Truth, answers: Answers) -> OperatingPoint:
    def tested(point: OperatingPoint, decided: Referrals) -> OperatingPoint:
        shares = decided.shares()
        intervals = {name: own and (own.low, own.high) for name, own in shares.items()}
        figures = {name: own and own.value for name, own in shares.items()}
        return point.model_copy(update={"test": figures, "test_intervals": intervals})

    decided = list(referrals(truth, answers).values())
    point = tested(point, decided[0])
    if point.by_group:
        point.by_group = tested(point.by_group, decided[-1])
        point.by_group.column = answers.decision.group_column
    return point


def count_abstentions(answers: Answers) -> AbstentionCounts:
    reasons = Counter(filter(None, answers.abstained.tolist()))
    return AbstentionCounts(images=len(answers.abstained), abstained=reasons.total(), reasons=reasons)


def floor_figures(truth: Truth, answers: Answers) -> Figures:
    """Under the names of promotion.floors."""
    if not len(truth.labels):
        return {}
    figures: Figures = {} if truth.metric_of(answers) == "mae" else {"accuracy": 100 - mean_loss(truth, answers).value}
    if decided := referrals(truth, answers).get(""):
        risk = answers.decision.risk(answers.probabilities)
        figures |= metrics.binary_metrics(np.eye(2)[truth.is_positive.astype(int)], np.column_stack([1 - risk, risk]))
        figures |= {name: own and own.value for name, own in decided.shares().items()}
    return figures


def unfit_to_serve(truth: Truth, answers: Answers, sensitivity: float) -> list[str]:
    """What keeps a model from being promoted, whatever it is compared with. `sensitivity` is the target."""
    if not len(truth.labels):
        return []
    found = _at_chance(truth, answers) if truth.is_class else _unrelated(truth, answers)
    if (abstaining := (answers.abstained != "").mean()) > 0.5:
        found.append(f"It abstains on {abstaining:.0%} of the test items, which are unlike its training items.")
    for which, decided in referrals(truth, answers).items():
        ill, well = decided.referred[decided.positive], decided.referred[~decided.positive]
        if not which and len(well) and well.mean() >= (ill.mean() if len(ill) else 1):
            found.append(
                f"Its referrals are no better than chance: it refers {well.sum():,} of {len(well):,} negative test "
                f"items, and {ill.sum():,} of {len(ill):,} positive ones."
            )
        if not truth.provisional and _clearly_below(decided, sensitivity):
            share = decided.shares()["sensitivity"]
            found.append(f"The target of {sensitivity:g}% is not met: test sensitivity{which} is {share}.")
    return found


def _clearly_below(decided: Referrals, sensitivity: float) -> bool:
    """By the exact 95% interval. Wilson's is too narrow so near to 100%, and one miss would refute 100% itself."""
    hits = decided.referred[decided.positive]
    if hits.all():
        return False
    worth = _worth(hits, decided.unit[decided.positive])
    return bool(betainc((1 - hits.mean()) * worth, hits.mean() * worth + 1, max(1 - sensitivity / 100, 0.001)) < 0.025)


def _at_chance(truth: Truth, answers: Answers) -> list[str]:
    """Where positives are rare, a useful model may never name their class. So its risks can clear it too."""
    labels, predicted = truth.ticks_for(answers).argmax(axis=1), answers.probabilities.argmax(axis=1)
    chance, p_value = _agreement_by_chance(labels, predicted, truth.unit)
    p_values = [p_value]
    if (decided := referrals(truth, answers).get("")) and 0 < (share := decided.positive.mean()) < 1:
        riskiest = decided.risk > np.quantile(decided.risk, 1 - max(share, 0.2))
        p_values.append(_agreement_by_chance(1 * decided.positive, 1 * riskiest, truth.unit)[1])
    if len(np.unique(labels)) == 1 or min(p_values) <= _CHANCE_LEVEL / len(p_values):
        return []
    return [
        f"It is not shown to be better than chance: it is right on {(predicted == labels).mean():.1%} of "
        f"{len(labels):,} test items, and the same answers in a random order on {chance:.1%}. {_CHANCE_CURE}"
    ]


def _unrelated(truth: Truth, answers: Answers) -> list[str]:
    """A test of the covariance between the true ratings or ticks and the predicted ones."""
    true = truth.labels.reshape(len(truth.labels), -1).astype(float)
    predicted = answers.probabilities[:, : true.shape[1]]
    totals = np.bincount(truth.unit, ((true - true.mean(axis=0)) * (predicted - predicted.mean(axis=0))).sum(axis=1))
    if not np.ptp(true, axis=0).any() or ndtr(-totals.sum() / np.sqrt(totals @ totals + 1e-24)) <= _CHANCE_LEVEL:
        return []
    return [f"It is not shown to be better than chance on {len(true):,} test items. {_CHANCE_CURE}"]


def _agreement_by_chance(labels: np.ndarray, predicted: np.ndarray, unit: np.ndarray) -> tuple[float, float]:
    """And the one-sided p-value of Cohen's kappa, for which always naming the commonest class is chance too."""
    count, classes = len(labels), max(labels.max(), predicted.max()) + 1
    true, said = (np.bincount(own, minlength=classes) / count for own in (labels, predicted))
    right, chance = predicted == labels, true @ said
    variance = max(float(chance + chance**2 - (true * said) @ (true + said)), 1e-12) / _worth(right, unit)
    return float(chance), float(ndtr((chance + 0.5 / count - right.mean()) / np.sqrt(variance)))


def problems(truth: Truth, answers: Answers, sensitivity: float) -> list[str]:
    """The bad news, the worst first."""
    found = unfit_to_serve(truth, answers, sensitivity)
    for which, decided in referrals(truth, answers).items():
        share = decided.shares()["sensitivity"]
        if share and share.value < sensitivity and (truth.provisional or not _clearly_below(decided, sensitivity)):
            doubt = "by the graders' consensus" if truth.provisional else "which may be the test set's chance"
            found.append(f"The target of {sensitivity:g}% is not met: test sensitivity{which} is {share}, {doubt}.")
    counts = by_class(truth, answers)
    if missed := [own for own in counts if own.items >= _FEWEST_OF_A_CLASS and own.right <= _HARDLY_FOUND * own.items]:
        named = ", ".join(f"{own.name} ({own.right:,} of {own.items:,} test items)" for own in missed[:10])
        more = f", and {len(missed) - 10:,} more" if len(missed) > 10 else ""
        how = "hardly ever" if any(own.right for own in missed) else "never"
        found.append(f"It {how} finds the {_NOUNS[truth.question.answer_type][len(missed) > 1]} {named}{more}.")
    return found


def describe_serving(results: Served | JointResults) -> list[str]:
    """For the terminal, the report and the model card."""
    if isinstance(results, JointResults):
        return [f"{name}: {text}" for name, own in results.questions.items() for text in describe_serving(own)]
    sentences = []
    if results.interval_of:
        sentences.append(
            f"Its {COVERAGE:.0%} intervals are for {results.interval_of}, and hold "
            f"{results.registered['test']['coverage']:.0f}% of the test labels."
        )
    if referral := results.referral:
        sentences.append(_describe_referral(referral, "an item"))
        if by_group := referral.by_group:
            sentences.append(_describe_referral(by_group, f"a whole {by_group.column}, by its worst item,"))
    if results.abstention and (test := results.abstention.test).images:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in test.reasons.items())
        sentence = f"It abstains on {test.abstained:,} of {test.images:,} test items"
        if reasons:
            sentence += f" ({reasons}), which count as referred" if referral else f" ({reasons})"
        sentences.append(f"{sentence}.")
    return sentences


def _describe_referral(point: OperatingPoint, whom: str) -> str:
    def figure(name: str, value: float | None) -> str:
        if value is None:
            return f"{name} undefined"
        return f"{name} {Share(value, *ends)}" if (ends := point.test_intervals.get(name)) else f"{name} {value:.1f}%"

    figures = " and ".join(figure(*own) for own in point.test.items())
    sentences = [f"It refers {whom} {point.scores or f'from a probability of {point.threshold:.3g}'}: test {figures}."]
    tested = point.test.get("sensitivity")
    if not point.adjudicated:
        seen = "are seen to err where the model does" if point.shared_mistakes else "may overlook what the model does"
        sentences.append(f"No confidence is stated for the target: validation has only grades, and graders {seen}.")
    elif (point.confidence_reached or 1) < (point.confidence or 0):
        sentences.append(f"Validation cannot assure the target of {point.target:g}% with the confidence asked for.")
    elif point.confidence_reached and (tested is None or tested >= point.target):
        sentences.append(f"The target of {point.target:g}% holds with {point.confidence_reached:.0%} confidence.")
    if point.specificity_cost:
        sentences.append(f"Caution costs {point.specificity_cost:.1f} points of specificity on validation.")
    return " ".join(sentences)
