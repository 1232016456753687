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
from whosaid.evaluation.served_figures import mean_loss, referrals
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
    def _target(self) -> np.ndarray:
        return self.holdout.truth.ticks_for(self.holdout.challenger).astype(float)

    @cached_property
    def confusion(self) -> np.ndarray:
        return (self._target.T @ self.holdout.challenger.ticks).astype(int)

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
        if not self.holdout.truth.is_class:  # every tick is a class of two
            pair = tuple(np.column_stack([1 - own.ravel(), own.ravel()]) for own in pair)  # type: ignore[assignment]
        bins = metrics.calibration_bins(*pair)
        count, confidence, right = bins[:, bins[0] > 0]
        return np.stack([confidence / count, right / count, *wilson(right, count)], axis=1)

    def worst_mistakes(self, count: int) -> np.ndarray:
        truth, answers = self.holdout.truth, self.holdout.challenger
        wrong = np.flatnonzero(losses := truth.losses(answers, truth.metric_of(answers)))
        merit = (self.probabilities * self._target)[wrong].sum(axis=1) if truth.is_class else -losses[wrong]
        return wrong[np.argsort(merit, kind="stable")[:count]]

    def by_columns(self, columns: Mapping[str, list[str]], named: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
        """The `named` columns, or without names each one that has a few values, none of them a single image's."""
        found = {}
        for name, texts in columns.items():
            if name in map(column_key, named) if named else 1 < len(set(texts)) <= min(_MOST_VALUES, len(texts) // 5):
                groups = np.array(_grouped(texts))
                found[name] = [{"value": value, **self._served_on(groups == value)} for value in np.unique(groups)]
        return found

    def _served_on(self, items: np.ndarray) -> dict[str, Any]:
        truth, answers = self.holdout.truth.where(items), self.holdout.challenger.where(items)
        figures = {"images": items.sum(), "error": mean_loss(truth, answers), "abstained": sum(answers.abstained != "")}
        return figures | (decided.shares() if (decided := referrals(truth, answers).get("")) else {})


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
    return Comparisons(metric, baseline, against_baseline, against_champion)
