"""A run's referral thresholds, by image and by group, with what validation says of them."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from whosaid.config.operations import Referral
from whosaid.data.snapshot import NO_LABEL, Snapshot
from whosaid.evaluation.latent_truth import UNKNOWN, BinaryGrades
from whosaid.evaluation.referral import cautious_threshold, choose_threshold, operating_point, positives_needed
from whosaid.inference.decision import Decision
from whosaid.inference.groups import group_codes, highest_of_group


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
