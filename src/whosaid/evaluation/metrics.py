"""The metrics of classes, ratings and tags. A target may be shares of graders, who so stand in for a reference."""

from collections.abc import Sequence

import numpy as np

from whosaid.core.question import Question

BINARY_METRICS = ("binary_error", "binary_auc", "spec_at_97_sens")
SENSITIVITY = 0.97
_SMALLEST_PROBABILITY = 1e-12
_CONFIDENCE_BINS = 15


def error(target: np.ndarray, probabilities: np.ndarray) -> float:
    right = target[np.arange(len(target)), probabilities.argmax(axis=1)]
    return 100 * (1 - float(right.mean(dtype=np.float64)))


def nll(target: np.ndarray, probabilities: np.ndarray) -> float:
    log_probabilities = np.log(np.maximum(probabilities.astype(np.float64), _SMALLEST_PROBABILITY))
    return float(-(target * log_probabilities).sum(axis=1).mean())


def calibration_bins(target: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For equal ranges of the top probability: the number of images, and their summed confidence and rightness."""
    confidence, right = probabilities.max(axis=1), target[np.arange(len(target)), probabilities.argmax(axis=1)]
    bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    return np.stack([np.bincount(bins, amounts, _CONFIDENCE_BINS) for amounts in (None, confidence, right)])


def ece(target: np.ndarray, probabilities: np.ndarray) -> float:
    _, confidence, right = calibration_bins(target, probabilities)
    return 100 * float(np.abs(confidence - right).sum() / len(target))


def confusion(target: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """[true class, predicted class]"""
    predicted = probabilities.argmax(axis=1)
    return np.stack([np.bincount(predicted, column, target.shape[1]) for column in target.T])


def quadratic_kappa(target: np.ndarray, probabilities: np.ndarray) -> float | None:
    counts, grades = confusion(target, probabilities), np.arange(target.shape[1])
    cost = (grades - grades[:, None]) ** 2
    by_chance = counts.sum(axis=1) @ cost @ counts.sum(axis=0) / counts.sum()
    return 100 * float(1 - (cost * counts).sum() / by_chance) if by_chance else None


def fold(distributions: np.ndarray, positive: Sequence[int]) -> np.ndarray:
    """[images, 2]: the negative and the positive classes, each summed."""
    is_positive = np.isin(np.arange(distributions.shape[1]), positive)
    return np.stack([distributions[:, mask].sum(axis=1, dtype=np.float64) for mask in (~is_positive, is_positive)], 1)


def roc_curve(binary_target: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """False and true positive rates at each distinct score, from (0, 0). None where one side has no image."""
    if not binary_target.sum(axis=0).all():
        return None
    order = np.argsort(-score, kind="stable")
    last_of_tie = np.append(np.diff(score[order]) != 0, True)
    counts = np.vstack([[0, 0], binary_target[order].cumsum(axis=0)[last_of_tie]])
    rates = counts / counts[-1]
    return rates[:, 0], rates[:, 1]


def binary_metrics(binary_target: np.ndarray, binary_probabilities: np.ndarray) -> dict[str, float | None]:
    figures: dict[str, float | None] = dict.fromkeys(BINARY_METRICS)
    figures["binary_error"] = error(binary_target, binary_probabilities)
    if curve := roc_curve(binary_target, binary_probabilities[:, 1]):
        false_positive, true_positive = curve
        figures["binary_auc"] = 100 * float(np.trapezoid(true_positive, false_positive))
        figures["spec_at_97_sens"] = 100 * float(1 - false_positive[np.argmax(true_positive >= SENSITIVITY - 1e-9)])
    return figures


def score(
    target: np.ndarray, probabilities: np.ndarray, positive: Sequence[int], ordinal: bool = False
) -> dict[str, float | None]:
    """In percent, but NLL in nats. None is undefined; without positive classes there are no binary metrics."""
    binary = binary_metrics(fold(target, positive), fold(probabilities, positive)) if positive else {}
    figures = {"error": error(target, probabilities), **binary}
    figures |= {"nll": nll(target, probabilities), "ece": ece(target, probabilities)}
    return figures | ({"qwk": quadratic_kappa(target, probabilities)} if ordinal else {})


def answer_losses(question: Question, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each item: a rating's absolute error, or the percentage of ticks that are wrong."""
    if question.answer_type == "rating":
        return np.abs(predicted[:, 0] - truth)
    return 100 * np.abs((predicted > 0.5) - truth.astype(float)).mean(axis=1)


def loss_span(question: Question) -> float:
    """The loss of the worst answer."""
    return question.range[1] - question.range[0] if question.range else 100


def answer_metrics(question: Question, predicted: np.ndarray, truth: np.ndarray) -> dict[str, float | None]:
    """A rating's are in its scale's units or from -1 to 1, and the others in percent. None is undefined."""
    if question.answer_type == "rating":
        score, low, high = predicted.T
        return {
            "mae": float(np.abs(score - truth).mean()),
            "rounded_mae": float(np.abs(question.rounded(score) - truth).mean()),
            "rmse": float(np.sqrt(np.mean((score - truth) ** 2))),
            "correlation": _correlation(score, truth),
            "rank_correlation": _correlation(_ranks(score), _ranks(truth)),
            "coverage": 100 * float(np.mean((low <= truth) & (truth <= high))) if np.isfinite(low).all() else None,
        }
    ticked, truth = predicted > 0.5, truth.astype(float)
    hits, either = 2 * (ticked * truth).sum(axis=0), (ticked + truth).sum(axis=0)
    precisions = [_average_precision(own, true) for own, true in zip(predicted.T, truth.T, strict=True) if true.any()]
    return {
        "error": 100 * float(np.abs(ticked - truth).mean()),
        "micro_f1": 100 * float(hits.sum() / either.sum()) if either.any() else None,
        "macro_f1": 100 * float(np.mean(hits[either > 0] / either[either > 0])) if either.any() else None,
        "average_precision": 100 * float(np.mean(precisions)) if precisions else None,
    }


def _correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else None


def _ranks(values: np.ndarray) -> np.ndarray:
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (ties.cumsum() - ties / 2)[place]


def _average_precision(chances: np.ndarray, truth: np.ndarray) -> float:
    place = np.unique(-chances, return_inverse=True)[1]
    hits = np.bincount(place, truth)
    return float(hits @ (hits.cumsum() / np.bincount(place).cumsum()) / hits.sum())
