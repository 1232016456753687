"""Table 1's metrics and others. A target is a distribution, so graders' opinions can stand in for a reference."""

from collections.abc import Sequence

import numpy as np

BINARY_METRICS = ("binary_error", "binary_auc", "spec_at_97_sens")
METRICS = ("error", *BINARY_METRICS, "nll", "ece", "qwk")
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
    figures = {"error": error(target, probabilities), **binary, "nll": nll(target, probabilities)}
    return (
        figures
        | {"ece": ece(target, probabilities)}
        | ({"qwk": quadratic_kappa(target, probabilities)} if ordinal else {})
    )
