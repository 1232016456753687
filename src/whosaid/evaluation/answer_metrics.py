"""The metrics of ratings and tags. Those of ratings are in the scale's units or from -1 to 1; the others in percent."""

import numpy as np

from whosaid.core.question import Question


def item_losses(question: Question, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The absolute error, or the number of wrong ticks. The truth of tags may be shares of graders."""
    if question.answer_type == "rating":
        return np.abs(predicted[:, 0] - truth)
    return np.abs((predicted > 0.5) - truth.astype(float)).sum(axis=1)


def answer_metrics(question: Question, predicted: np.ndarray, truth: np.ndarray) -> dict[str, float | None]:
    """None where a figure is undefined."""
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
