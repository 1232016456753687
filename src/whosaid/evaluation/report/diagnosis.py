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
from whosaid.evaluation.served_figures import Referrals, referrals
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
        truth = self.holdout.truth
        return np.isin(truth.labels, truth.positive).astype(int) if self.holdout.challenger.binary else truth.labels

    @cached_property
    def _target(self) -> np.ndarray:
        return np.equal.outer(self.labels, np.arange(len(self.classes))).astype(float)

    @cached_property
    def confusion(self) -> np.ndarray:
        return metrics.confusion(self._target, self.probabilities).astype(int)

    @cached_property
    def roc(self) -> tuple[list[float], list[float], list[float]] | None:
        """False positive rates, true positive rates and thresholds, thinned to points that are evenly far apart."""
        positive = [1] if self.holdout.challenger.binary else self.holdout.truth.positive
        risk = metrics.fold(self.probabilities, positive)[:, 1]
        if not (curve := metrics.roc_curve(metrics.fold(self._target, positive), risk)):
            return None
        kept = np.unique(np.searchsorted(curve[0] + curve[1], np.linspace(0, 2, _ROC_POINTS)))
        return curve[0][kept].tolist(), curve[1][kept].tolist(), np.append(1, np.unique(risk)[::-1])[kept].tolist()

    def calibration(self) -> np.ndarray:
        """For each bin with images: the mean confidence, and the share right with its interval."""
        bins = metrics.calibration_bins(self._target, self.probabilities)
        count, confidence, right = bins[:, bins[0] > 0]
        return np.stack([confidence / count, right / count, *wilson(right, count)], axis=1)

    def worst_mistakes(self, count: int) -> np.ndarray:
        wrong = np.flatnonzero(self.probabilities.argmax(axis=1) != self.labels)
        return wrong[np.argsort(self.probabilities[wrong, self.labels[wrong]], kind="stable")[:count]]

    def by_columns(self, columns: Mapping[str, list[str]], named: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
        """The `named` columns, or without names each one that has a few values, none of them a single image's."""
        wrong, found = self.probabilities.argmax(axis=1) != self.labels, {}
        for name, texts in columns.items():
            if name in map(column_key, named) if named else 1 < len(set(texts)) <= min(_MOST_VALUES, len(texts) // 5):
                values, group = np.unique(_grouped(texts), return_inverse=True)
                images, errors = np.bincount(group), np.bincount(group, wrong)
                found[name] = [
                    {"value": value, "images": n, "error": own / n, "low": low, "high": high}
                    for value, n, own, low, high in zip(values, images, errors, *wilson(errors, images), strict=True)
                ]
                for index, row in enumerate(found[name]):
                    row |= self._served_on(group == index)
        return found

    def _served_on(self, images: np.ndarray) -> dict[str, Any]:
        truth, answers = self.holdout.truth, self.holdout.challenger
        figures: dict[str, Any] = {"abstained": int((answers.abstained[images] != "").sum())}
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
    metric = "binary_error" if binary else "error"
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
