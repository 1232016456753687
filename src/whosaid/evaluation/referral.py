"""The threshold on the positive classes' probability from which an item, or a group, is referred."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
from pydantic import BaseModel
from scipy.special import bdtrc, expit, logit

from whosaid.config.operations import Referral
from whosaid.data.snapshot import NO_LABEL, Snapshot
from whosaid.evaluation.latent_truth import UNKNOWN, BinaryGrades, positive_draws, shares_hard_images
from whosaid.inference.decision import Decision, group_codes, highest_of_group

_DRAWS = 1000


def choose_threshold(binary_target: np.ndarray, score: np.ndarray, sensitivity: float) -> float:
    """The bare quantile: it just reaches `sensitivity`, in percent, on these targets. One half without a positive."""
    order = np.argsort(-score, kind="stable")
    found = binary_target[order, 1].cumsum()
    if not found[-1]:
        return 0.5
    return _just_below(score[order][np.argmax(found >= found[-1] * sensitivity / 100 - 1e-9)], score)


def operating_point(binary_target: np.ndarray, score: np.ndarray, threshold: float) -> dict[str, float | None]:
    """In percent; None where that side has no image."""
    referred = score >= threshold
    sides = {"sensitivity": (binary_target[:, 1], referred), "specificity": (binary_target[:, 0], ~referred)}
    return {
        name: 100 * float(side @ right / side.sum()) if side.any() else None for name, (side, right) in sides.items()
    }


@dataclass(frozen=True)
class Threshold:
    """What validation says of a threshold. Sensitivities and specificities are of the true class, in percent."""

    value: float
    positives: float  # a group counts once; an estimate, where validation has only grades
    confidence_reached: float  # that the sensitivity on new data meets its target
    estimates: dict[str, float | None]  # of its sensitivity and specificity
    specificity_cost: float | None  # against the threshold that meets the target half the time
    shared_mistakes: bool = False  # the graders were seen to err where the model does


def positives_needed(sensitivity: float, confidence: float) -> float:
    """With fewer, even a threshold below all of them lacks that confidence."""
    return math.ceil(math.log(1 - confidence) / math.log(sensitivity / 100)) if sensitivity < 100 else math.inf


def cautious_threshold(
    score: np.ndarray,
    grades: BinaryGrades,
    sensitivity: float,
    confidence: float,
    groups: Sequence[str] | None = None,
    by_group: bool = False,
) -> Threshold:
    """The highest threshold whose true sensitivity on new data reaches `sensitivity` with that confidence.

    With too few positives for that it lies below all of them, and with none it is 0, which refers everything.
    `by_group` decides on whole groups: one is positive if any of its images is, and its score is their highest.
    """
    unit = group_codes(groups) if groups is not None else np.arange(len(score))

    def given(draws: np.ndarray) -> Threshold:
        return _threshold(score, draws, unit, sensitivity, confidence, by_group)

    if (grades.known != UNKNOWN).all() or not (grades.positive.any() or (grades.known == 1).any()):
        return given((grades.known == 1)[None])
    found = given(positive_draws(score, grades, _DRAWS, shared=False))
    if not shares_hard_images(score, grades):
        return found
    # Neither model is known to be right, so the promise has to hold under both.
    allowing = given(positive_draws(score, grades, _DRAWS, shared=True))
    return replace(allowing if allowing.value < found.value else found, shared_mistakes=True)


def _threshold(
    score: np.ndarray, draws: np.ndarray, unit: np.ndarray, sensitivity: float, confidence: float, by_group: bool
) -> Threshold:
    """`draws` is [draws, images]: which are positive. A single one is the truth."""
    if by_group:
        draws = np.array([highest_of_group(draw, unit) for draw in draws])
        score = highest_of_group(score, unit)
        unit = np.arange(len(score))
    positive = draws.mean(axis=0)
    positives = float(highest_of_group(positive, unit).sum())
    if positives < 0.5:
        return Threshold(0.0, positives, 0.0, {"sensitivity": None, "specificity": 0.0}, None)

    if len(draws) == 1 and positive.sum() == positives:
        # The k-th lowest of n positives' scores is low enough if k or more of them lie in the share that may be missed.
        candidates = np.sort(score[positive > 0])
        confidences = bdtrc(np.arange(len(candidates)), len(candidates), 1 - sensitivity / 100)
    else:
        candidates = np.sort(list(_sensitive_scores(score, draws, unit, sensitivity)))
        confidences = 1 - np.searchsorted(candidates, candidates) / len(candidates)
        # A bootstrap never looks below the lowest positive, so by itself it is too sure of a few.
        confidences = np.minimum(confidences, 1 - (sensitivity / 100) ** positives)

    def chosen(wanted: float) -> int:
        return max(int((confidences >= min(wanted, confidences[0])).sum()) - 1, 0)

    value, bold = (_just_below(candidates[chosen(wanted)], score) for wanted in (confidence, 0.5))
    target = np.column_stack([1 - positive, positive])
    estimates = operating_point(target, score, value)
    cost = (
        100 * float(np.average((score >= value) & (score < bold), weights=1 - positive)) if target[:, 0].any() else None
    )
    return Threshold(value, positives, float(confidences[chosen(confidence)]), estimates, cost)


def _sensitive_scores(score: np.ndarray, draws: np.ndarray, unit: np.ndarray, sensitivity: float) -> Iterator[float]:
    """A Bayesian bootstrap of whole groups, for the score that `sensitivity` percent of the positives reach."""
    random, order = np.random.default_rng(1), np.argsort(score, kind="stable")
    level, certainty = logit(score.clip(1e-300, 1 - 1e-15)), draws.mean(axis=0)
    for is_positive in islice(cycle(draws), _DRAWS):
        if not len(rising := order[is_positive[order]]):
            continue
        share = random.standard_exponential(unit.max() + 1)[unit[rising]].cumsum()
        missed = share[-1] * (1 - sensitivity / 100)
        crossing = rising[np.searchsorted(share, missed)]
        below = rising[max(np.searchsorted(score[rising], score[crossing]) - 1, 0)]
        if len(draws) == 1:
            yield score[below]  # as in the exact bound
        else:
            # The score lies in the gap under the crossing. Doubt about the gap's lower end already fills that gap.
            gap = level[crossing] - np.interp(missed, share, level[rising])
            yield min(expit(level[crossing] - certainty[below] * gap), score[crossing])


def _just_below(lowest_referred: float, score: np.ndarray) -> float:
    """Midway to the next score, so that the served model's rounding cannot tip an image over it."""
    return float(lowest_referred + score[score < lowest_referred].max(initial=0.0)) / 2


class OperatingPoint(BaseModel):
    """As results.json shows it. Shares are in percent, and `confidence_reached` is a probability."""

    threshold: float
    target: float
    confidence: float | None
    confidence_reached: float | None = None
    positives: float
    adjudicated: bool  # else the true classes were inferred from the grades
    shared_mistakes: bool = False  # those were seen to be wrong where the model is
    specificity_cost: float | None = None  # the points of validation's specificity that the confidence costs
    val: dict[str, float | None]
    by_group: "OperatingPoint | None" = None

    def warnings(self, what: str = "images") -> list[str]:
        cure = "Add positives to validation, by data.reference or data.validation_share"
        if self.positives < 0.5:
            effect = "is one half, at an unknown sensitivity" if self.confidence is None else "is 0: all are referred"
            return [f"validation has no positive {what}, so the referral threshold {effect}. {cure}."]
        if self.confidence is None or self.positives >= (needed := positives_needed(self.target, self.confidence)):
            return self.by_group.warnings("groups") if self.by_group else []
        cure = f"{cure}, until it has {needed:,}" if self.target < 100 else "No number is enough for 100%"
        return [
            f"validation has too few positive {what} ({self.positives:,.0f}) to promise a sensitivity of "
            f"{self.target:g}% with {self.confidence:.0%} confidence. The threshold is as low as they allow, which "
            f"gives {self.confidence_reached:.0%} confidence. {cure}."
        ]


def binary_grades(snapshot: Snapshot, rows: np.ndarray) -> BinaryGrades:
    votes, positive = snapshot.votes[0], snapshot.manifest.positive_labels
    said_positive, labels = np.isin(votes.label, positive), snapshot.images["label"].to_numpy()[rows]
    for_it, against = (
        np.bincount(votes.item, votes.weight * side, votes.n_items)[rows] for side in (said_positive, ~said_positive)
    )
    return BinaryGrades(for_it, against, np.where(labels == NO_LABEL, UNKNOWN, np.isin(labels, positive)))


def choose_operating_point(
    settings: Referral, risk: np.ndarray, grades: BinaryGrades, groups: Sequence[str]
) -> OperatingPoint:
    """`risk` comes from a model that has not learned from these images."""
    point = _point(settings, risk, grades, groups, by_group=False)
    if any(groups):
        point.by_group = _point(settings, risk, grades, groups, by_group=True)
    return point


def decision_of(snapshot: Snapshot, binary: bool, point: OperatingPoint | None, group_column: str | None) -> Decision:
    positive = [snapshot.classes[label] for label in snapshot.manifest.positive_labels]
    return Decision(
        classes=["negative", "positive"] if binary else list(snapshot.classes),
        positive_classes=["positive"] if binary else positive,
        binary=binary,
        binary_positive_classes=positive if binary else None,
        referral_threshold=point.threshold if point else None,
        group_column=group_column,
        group_threshold=point.by_group.threshold if point and point.by_group else None,
    )


def _point(
    settings: Referral, risk: np.ndarray, grades: BinaryGrades, groups: Sequence[str], by_group: bool
) -> OperatingPoint:
    asked = {"target": settings.sensitivity, "confidence": settings.confidence}
    asked["adjudicated"] = bool((grades.known != UNKNOWN).all())
    if settings.confidence is None:
        opinions = grades.positive / np.maximum(grades.positive + grades.negative, 1e-12)
        share = np.where(grades.known == UNKNOWN, opinions, grades.known)
        if by_group:
            share, risk = (highest_of_group(values, group_codes(groups)) for values in (share, risk))
        target = np.column_stack([1 - share, share])
        value = choose_threshold(target, risk, settings.sensitivity)
        return OperatingPoint(**asked, threshold=value, positives=share.sum(), val=operating_point(target, risk, value))
    found = cautious_threshold(risk, grades, settings.sensitivity, settings.confidence, groups, by_group)
    return OperatingPoint(
        **asked,
        threshold=found.value,
        confidence_reached=found.confidence_reached,
        positives=found.positives,
        specificity_cost=found.specificity_cost,
        shared_mistakes=found.shared_mistakes,
        val=found.estimates,
    )
