"""What the served model's decisions come to on the test set, abstentions included, and how that is told."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from whosaid.consensus.graders.reliability import wilson
from whosaid.evaluation import metrics
from whosaid.evaluation.answers import Answers, Truth
from whosaid.inference.decision import highest_of_group

_ONE_SIDED_95 = 1.645


class Share(NamedTuple):
    """In percent, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f}% ({self.low:.1f} to {self.high:.1f})"


def share_of(hits: np.ndarray, unit: np.ndarray) -> Share | None:
    """Wilson's interval, for as many independent images as the groups are worth."""
    if not len(hits):
        return None
    share, groups = hits.mean(), len(np.unique(unit))
    variance = (np.bincount(unit, hits - share) ** 2).sum() / len(hits) ** 2
    worth = np.clip(share * (1 - share) / variance, 1, len(hits)) if variance else groups
    low, high = wilson(share * worth, np.asarray(worth))
    return Share(100 * float(share), 100 * float(low), 100 * float(high))


def referral_shares(positive: np.ndarray, referred: np.ndarray, unit: np.ndarray) -> dict[str, Share | None]:
    return {
        "sensitivity": share_of(referred[positive], unit[positive]),
        "specificity": share_of(~referred[~positive], unit[~positive]),
    }


def _as_results(shares: Mapping[str, Share | None]) -> dict[str, Any]:
    return {
        "test": {name: own and own.value for name, own in shares.items()},
        "test_intervals": {name: own and [own.low, own.high] for name, own in shares.items()},
    }


def with_test_figures(referral: Mapping[str, Any] | None, truth: Truth, answers: Answers) -> dict[str, Any] | None:
    """`referral` is an OperatingPoint as results.json shows it."""
    if referral is None:
        return None
    figures = {**referral, **_as_results(referral_shares(truth.is_positive, answers.referred, truth.unit))}
    if referral["by_group"]:
        positive = highest_of_group(truth.is_positive, truth.unit)
        shares = referral_shares(positive, answers.referred_groups(truth.unit), np.arange(len(positive)))
        figures["by_group"] = referral["by_group"] | _as_results(shares) | {"column": answers.decision.group_column}
    return figures


def missed_target_warnings(referral: Mapping[str, Any] | None) -> list[str]:
    """Where the test set contradicts what validation promised."""
    points = {"": referral, " by group": referral["by_group"]} if referral else {}
    warnings = []
    for name, point in points.items():
        if point and (interval := point["test_intervals"]["sensitivity"]) and interval[1] < point["target"] < 100:
            cause = "Validation is too small, or unlike the test set"
            if not point["adjudicated"]:
                cause = "The graders may share their mistakes, which only adjudicated validation images can show"
            warnings.append(
                f"the test sensitivity{name} is {Share(point['test']['sensitivity'], *interval)}, clearly below the "
                f"target of {point['target']:g}%. {cause}. promotion.floors can keep such a model from being promoted."
            )
    return warnings


def chance_warnings(truth: Truth, answers: Answers) -> list[str]:
    """A one-sided test of Cohen's kappa, so that always naming the commonest class counts as chance too."""
    labels = truth.is_positive.astype(int) if answers.binary else truth.labels
    predicted, count = answers.probabilities.argmax(axis=1), len(labels)
    true, said = (np.bincount(own, minlength=answers.probabilities.shape[1]) / count for own in (labels, predicted))
    accuracy, chance = (predicted == labels).mean(), true @ said
    variance = np.maximum(chance + chance**2 - (true * said) @ (true + said), 0) / count
    if true.max() == 1 or accuracy - chance > _ONE_SIDED_95 * np.sqrt(variance) + 0.5 / count:
        return []
    return [
        f"the model is not shown to be better than chance: it is right on {accuracy:.1%} of {count:,} test images, and "
        f"the same answers in a random order on {chance:.1%}. Check that the ids match the items, try another "
        "backbone, or test on more. promotion.floors can keep such a model from being promoted."
    ]


def count_abstentions(answers: Answers) -> dict[str, Any]:
    reasons = Counter(filter(None, answers.abstained.tolist()))
    return {"images": len(answers.abstained), "abstained": reasons.total(), "reasons": dict(reasons)}


def floor_figures(truth: Truth, answers: Answers) -> dict[str, float | None]:
    """Under the names of promotion.floors."""
    if not len(truth.labels):
        return {}
    errors = truth.losses(answers, "binary_error" if answers.binary else "error")
    figures: dict[str, float | None] = {"accuracy": 100 - float(errors.mean())}
    if truth.positive:
        risk = answers.decision.risk(answers.probabilities)
        figures |= metrics.binary_metrics(np.eye(2)[truth.is_positive.astype(int)], np.column_stack([1 - risk, risk]))
        figures |= _as_results(referral_shares(truth.is_positive, answers.referred, truth.unit))["test"]
    return figures


def describe_serving(results: Mapping[str, Any]) -> list[str]:
    """For the terminal, the report and the model card."""
    sentences = []
    if referral := results["referral"]:
        sentences += _describe_referral(referral, "an image")
        if by_group := referral["by_group"]:
            sentences += _describe_referral(by_group, f"a whole {by_group['column']}, by its worst image,")
    if (abstention := results["abstention"]) and abstention["test"]["images"]:
        test = abstention["test"]
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in test["reasons"].items())
        sentence = f"It abstains on {test['abstained']:,} of {test['images']:,} test images"
        if reasons:
            sentence += f" ({reasons}), which count as referred" if referral else f" ({reasons})"
        sentences.append(f"{sentence}.")
    return sentences


def _describe_referral(point: Mapping[str, Any], whom: str) -> list[str]:
    shares = [
        f"{name} {'undefined' if value is None else Share(value, *point['test_intervals'][name])}"
        for name, value in point["test"].items()
    ]
    sentence = f"It refers {whom} from a probability of {point['threshold']:.3g}: test {' and '.join(shares)}."
    if point["confidence"] is None:
        return [sentence]
    reached, cost = point["confidence_reached"], point["specificity_cost"]
    promise = f"The target of {point['target']:g}% holds with {reached:.0%} confidence"
    if reached < point["confidence"]:
        promise += ", which is all that so few positives allow"
    if point["shared_mistakes"]:
        promise += (
            ", by a rough allowance: the graders err on the same images as the model, so only adjudicated validation "
            "images can show what both overlook"
        )
    elif not point["adjudicated"]:
        promise += ", unless the graders overlook the same positives as the model"
    caution = f" Caution costs {cost:.1f} points of specificity on validation." if cost is not None else ""
    return [f"{sentence} {promise}.{caution}"]
