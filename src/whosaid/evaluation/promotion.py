"""Whether the challenger replaces the champion: floors, then a paired comparison on the adjudicated test set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from whosaid.config.operations import Promotion
from whosaid.core.classes import class_key
from whosaid.evaluation.bootstrap import resampled_means
from whosaid.evaluation.metrics import fold


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str
    champion: int | None  # the version that was compared
    comparison: dict[str, Any] | None = None
    floors: dict[str, dict[str, float | None]] = field(default_factory=dict)
    final: bool = True  # false where the comparison has to be made again


@dataclass(frozen=True)
class Answers:
    """A model's probabilities for the test images, over its own classes."""

    probabilities: np.ndarray
    classes: Sequence[str]
    binary: bool


@dataclass(frozen=True)
class Truth:
    labels: np.ndarray
    classes: Sequence[str]
    positive: Sequence[int]
    groups: Sequence[str]

    def losses(self, answers: Answers, metric: str) -> np.ndarray:
        """One an image. Classes are matched by name, and a picture without an answer is wrong."""
        labels, probabilities = self.labels, answers.probabilities
        if not answers.binary:
            own, today = (np.array([class_key(name) for name in names]) for names in (answers.classes, self.classes))
            probabilities = probabilities @ (own[:, None] == today)
        if metric == "binary_error":
            labels = np.isin(labels, self.positive).astype(int)
            probabilities = probabilities if answers.binary else fold(probabilities, self.positive)
        of_truth = probabilities[np.arange(len(labels)), labels]
        if metric == "nll":
            return -np.log(np.maximum(of_truth, 1e-12))
        return 100.0 * ((probabilities.argmax(axis=1) != labels) | (of_truth == 0))


def judge(
    settings: Promotion,
    truth: Truth,
    figures: Mapping[str, float | None],
    challenger: Answers,
    champion: tuple[int, Answers] | None,
) -> Verdict:
    """`figures` are the challenger's own on the test set, under the floors' names."""
    floors: dict[str, Any] = {
        name: {"floor": floor, "value": figures.get(name)} for name, floor in settings.floors.items()
    }
    missed = [
        f"{name} is {'undefined' if value is None else f'{value:.2f}'}, and its floor is {floor:g}"
        for name, floor in settings.floors.items()
        if (value := figures.get(name)) is None or value < floor - 1e-9
    ]
    number, comparison = champion and champion[0], None
    if champion is None:
        passed, reason = True, "There was no champion before it."
    elif champion[1].binary and not truth.positive:
        passed, reason = False, f"Version {number} is binary, and cannot be compared without positive_classes."
    else:
        comparison = _compare(settings, truth, challenger, champion[1])
        passed = comparison["upper_bound"] <= settings.margin + 1e-9
        reason = (
            "Test {metric} is {challenger:.3f} against version {number}'s {champion:.3f}. With {confidence:.0%} "
            "confidence the difference is at most {upper_bound:+.3f}, and the margin is {margin:+g}."
        ).format(**comparison, number=number)
    if missed:
        reason = f"Test {'; '.join(missed)}. {reason}"
    return Verdict(passed and not missed, reason, number, comparison, floors)


def _compare(settings: Promotion, truth: Truth, challenger: Answers, champion: Answers) -> dict[str, Any]:
    metric = "binary_error" if challenger.binary or champion.binary else settings.metric
    ours, theirs = truth.losses(challenger, metric), truth.losses(champion, metric)
    return {
        "metric": metric,
        "images": len(ours),
        "challenger": float(ours.mean()),
        "champion": float(theirs.mean()),
        "upper_bound": float(np.quantile(resampled_means(ours - theirs, truth.groups), settings.confidence)),
        "margin": settings.margin,
        "confidence": settings.confidence,
    }
