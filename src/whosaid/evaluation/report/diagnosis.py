"""Where the registered model is right and wrong on the test set, and which differences between models are real."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from whosaid.config.method_registry import METHODS
from whosaid.consensus.graders.reliability import wilson
from whosaid.data.readers.table import column_key
from whosaid.data.values import parse_numbers
from whosaid.evaluation import metrics
from whosaid.evaluation.holdout import Holdout
from whosaid.evaluation.promotion import incomparable
from whosaid.evaluation.results import Interval
from whosaid.evaluation.served_figures import Referrals, referrals, share_of
from whosaid.evaluation.uncertainty import resampled_means

_MOST_VALUES, _ROC_POINTS = 30, 200


@dataclass(frozen=True)
class Diagnosis:
    holdout: Holdout

    @property
    def classes(self) -> Sequence[str]:
        return self.holdout.challenger.classes

    @property
    def probabilities(self) -> np.ndarray:
        return self.holdout.challenger.probabilities

    @cached_property
    def labels(self) -> np.ndarray:
        """Each item's class, or its rating's bin."""
        truth = self.holdout.truth
        if truth.question.answer_type == "rating":
            return truth.question.binned(truth.labels)
        return truth.is_positive.astype(int) if self.holdout.challenger.binary else truth.labels

    @cached_property
    def losses(self) -> np.ndarray:
        """In hundredths, so that a wrong class is 1."""
        truth, answers = self.holdout.truth, self.holdout.challenger
        return truth.losses(answers, truth.metric_of(answers)) / 100

    @cached_property
    def _target(self) -> np.ndarray:
        is_tags = self.labels.ndim > 1
        return (self.labels if is_tags else np.equal.outer(self.labels, np.arange(len(self.classes)))).astype(float)

    @cached_property
    def _said(self) -> np.ndarray:
        if self.labels.ndim > 1:
            return self.probabilities > 0.5
        likeliest = self.holdout.challenger.decision.likeliest(self.probabilities)
        return np.equal.outer(likeliest, np.arange(len(self.classes)))

    @cached_property
    def confusion(self) -> np.ndarray:
        return (self._target.T @ self._said).astype(int)

    def by_class(self) -> list[tuple[str, int, int, int]]:
        """Each class or tag, and how many items have it, are said to, and both."""
        counts = (own.sum(axis=0).astype(int).tolist() for own in (self._target, self._said, self._target * self._said))
        return list(zip(self.classes, *counts, strict=True))

    def error_of(self, items: np.ndarray) -> tuple[float, float, float]:
        """The mean of `losses`, with its 95% interval."""
        losses, truth = self.losses[items], self.holdout.truth
        if truth.is_class and (share := share_of(losses, truth.unit[items])):
            return share.value / 100, share.low / 100, share.high / 100
        mean = losses.mean()
        reach = 1.96 * np.sqrt((np.bincount(truth.unit[items], losses - mean) ** 2).sum()) / len(losses)
        return mean, max(mean - reach, 0), mean + reach

    @cached_property
    def roc(self) -> tuple[list[float], list[float], list[float]] | None:
        """False positive rates, true positive rates and thresholds, thinned to points that are evenly far apart."""
        risk = self.holdout.challenger.decision.risk(self.probabilities)
        if not (curve := metrics.roc_curve(np.eye(2)[self.holdout.truth.is_positive.astype(int)], risk)):
            return None
        kept = np.unique(np.searchsorted(curve[0] + curve[1], np.linspace(0, 2, _ROC_POINTS)))
        return curve[0][kept].tolist(), curve[1][kept].tolist(), np.append(1, np.unique(risk)[::-1])[kept].tolist()

    def calibration(self) -> np.ndarray:
        """For each bin with images: the mean confidence, and the share right with its interval."""
        pair = self._target, self.probabilities
        if self.labels.ndim > 1:  # every tick is a class of two
            pair = tuple(np.column_stack([1 - own.ravel(), own.ravel()]) for own in pair)  # type: ignore[assignment]
        bins = metrics.calibration_bins(*pair)
        count, confidence, right = bins[:, bins[0] > 0]
        return np.stack([confidence / count, right / count, *wilson(right, count)], axis=1)

    def worst_mistakes(self, count: int) -> np.ndarray:
        wrong = np.flatnonzero(self.losses)
        is_class = self.holdout.truth.is_class
        merit = self.probabilities[wrong, self.labels[wrong]] if is_class else -self.losses[wrong]
        return wrong[np.argsort(merit, kind="stable")[:count]]

    def by_columns(self, columns: Mapping[str, list[str]], named: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
        """The `named` columns, or without names each one that has a few values, none of them a single image's."""
        found = {}
        for name, texts in columns.items():
            if name in map(column_key, named) if named else 1 < len(set(texts)) <= min(_MOST_VALUES, len(texts) // 5):
                groups = np.array(_grouped(texts))
                found[name] = [{"value": value, **self._served_on(groups == value)} for value in np.unique(groups)]
        return found

    def _served_on(self, images: np.ndarray) -> dict[str, Any]:
        truth, answers = self.holdout.truth, self.holdout.challenger
        figures: dict[str, Any] = dict(zip(("error", "low", "high"), self.error_of(images), strict=True))
        figures |= {"images": images.sum(), "abstained": int((answers.abstained[images] != "").sum())}
        if decided := referrals(truth, answers).get(""):
            figures |= Referrals(*(own[images] for own in decided)).shares()
        return figures


def _grouped(texts: list[str]) -> list[str]:
    """Many numbers become quartiles, and rare categories one group."""
    values, counts = np.unique(texts, return_counts=True)
    if len(values) <= _MOST_VALUES:
        return [text or "(empty)" for text in texts]
    if None not in (parsed := parse_numbers(texts)) and np.isfinite(numbers := np.array(parsed, float)).any():
        edges = np.quantile(numbers[np.isfinite(numbers)], [0, 0.25, 0.5, 0.75, 1])
        names = [f"quartile {n + 1}: {edges[n]:g} to {edges[n + 1]:g}" for n in range(4)]
        return [names[np.searchsorted(edges[1:-1], x)] if np.isfinite(x) else "(empty)" for x in numbers]
    common = set(values[np.argsort(-counts, kind="stable")[:_MOST_VALUES]])
    return [(text or "(empty)") if text in common else "(others)" for text in texts]


REGISTERED = "registered model"
_BASELINES = ("bn", "majority", "no-pi")


@dataclass(frozen=True)
class Comparisons:
    metric: str
    baseline: str
    errors: dict[str, Interval]
    against_baseline: dict[str, Interval]
    against_champion: dict[str, Interval]


def compare_models(holdout: Holdout, rightness: Mapping[str, np.ndarray]) -> Comparisons:
    """`rightness` has each method's, item by item. Only models that answer the same question are compared."""
    binary, truth, champion = holdout.challenger.binary, holdout.truth, holdout.champion
    metric = truth.metric_of(holdout.challenger)
    losses = {name: 100 * (1 - own) for name, own in rightness.items() if METHODS[name].binary == binary}
    baseline = next(name for name in (*_BASELINES, *losses) if name in losses)
    losses[REGISTERED] = truth.losses(holdout.challenger, metric)
    values = np.stack(list(losses.values()), axis=1)

    def intervals(values: np.ndarray, groups: Sequence[str]) -> dict[str, Interval]:
        ends = np.quantile(resampled_means(values, groups), [0.025, 0.975], axis=0).round(9)
        found = zip(losses, values.mean(axis=0), *ends, strict=True)
        return {name: Interval(value=value, low=low, high=high) for name, value, low, high in found}

    against_champion = {}
    if champion and not incomparable(truth, champion) and (binary or not champion.answers.binary):
        differences = values - truth.losses(champion.answers, metric)[:, None]
        against_champion = intervals(differences[champion.unseen], truth.where(champion.unseen).groups)  # as the gate
    against_baseline = intervals(values - losses[baseline][:, None], truth.groups)
    return Comparisons(metric, baseline, intervals(values, truth.groups), against_baseline, against_champion)
