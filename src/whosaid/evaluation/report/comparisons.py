"""Which differences between models are real: paired bootstrap intervals of the test error."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from whosaid.config.method_registry import METHODS
from whosaid.evaluation.bootstrap import resampled_means
from whosaid.evaluation.contest import Contest
from whosaid.evaluation.promotion import incomparable
from whosaid.evaluation.report.standing import NOT_PROMOTED, PROMOTED

REGISTERED = "registered model"
_BASELINES = ("bn", "majority", "no-pi")


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    @property
    def outcome(self) -> str:
        """Of a difference in error."""
        return "better" if self.high < 0 else "worse" if self.low > 0 else "tie"


@dataclass(frozen=True)
class Comparisons:
    metric: str
    baseline: str
    errors: dict[str, Interval]
    against_baseline: dict[str, Interval]
    against_champion: dict[str, Interval]


def compare_models(contest: Contest, rightness: Mapping[str, np.ndarray]) -> Comparisons:
    """`rightness` has each method's, image by image. Only models that answer the same question are compared."""
    binary = contest.challenger.binary
    metric = "binary_error" if binary else "error"
    losses = {name: 100 * (1 - own) for name, own in rightness.items() if METHODS[name].binary == binary}
    baseline = next(name for name in (*_BASELINES, *losses) if name in losses)
    losses[REGISTERED] = contest.truth.losses(contest.challenger, metric)
    values = np.stack(list(losses.values()), axis=1)
    names, against_champion = list(losses), {}
    champion = contest.champion
    if champion and not incomparable(contest.truth, champion) and (binary or not champion.answers.binary):
        # On the images that the gate compares.
        differences = (values - contest.truth.losses(champion.answers, metric)[:, None])[champion.unseen]
        draws = resampled_means(differences, contest.truth.where(champion.unseen).groups)
        against_champion = _intervals(names, differences.mean(axis=0), draws)
    means, draws = values.mean(axis=0), resampled_means(values, contest.truth.groups)
    base = names.index(baseline)
    against_baseline = _intervals(names, means - means[base], draws - draws[:, [base]])
    return Comparisons(metric, baseline, _intervals(names, means, draws), against_baseline, against_champion)


def _intervals(names: list[str], means: np.ndarray, draws: np.ndarray) -> dict[str, Interval]:
    low, high = np.quantile(draws, [0.025, 0.975], axis=0).round(9)
    return {name: Interval(means[i], low[i], high[i]) for i, name in enumerate(names)}


def verdict_sentence(results: Mapping, found: Comparisons) -> str:
    def against(difference: Interval, whom: str) -> str:
        if difference.outcome == "tie":
            return f"ties with {whom}"
        return f"is {abs(difference.value):.1f} points {difference.outcome} than {whom}"

    promotion, version = results["promotion"], results["mlflow"]["model_version"]
    parts = []
    if results["selected"] != found.baseline:
        parts.append(against(found.against_baseline[REGISTERED], f"the baseline {found.baseline}"))
    if found.against_champion and promotion["champion"] != version:
        parts.append(against(found.against_champion[REGISTERED], f"version {promotion['champion']}"))
    role = PROMOTED if promotion["promoted"] else NOT_PROMOTED
    error = f"{found.errors[REGISTERED].value:.1f}% {found.metric.replace('_', ' ')}"
    return f"Version {version} ({results['selected']}) {role}: it has {error} on the test set" + (
        f", which {' and '.join(parts)}." if parts else "."
    )
