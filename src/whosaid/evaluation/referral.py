"""The threshold on the positive classes' probability from which a picture is referred."""

import numpy as np


def choose_threshold(binary_target: np.ndarray, score: np.ndarray, sensitivity: float) -> float:
    """The most specific one that reaches `sensitivity`, in percent; one half where no image is positive.

    It lies midway between two scores, so that the served model's rounding cannot tip an image over it.
    """
    order = np.argsort(-score, kind="stable")
    found = binary_target[order, 1].cumsum()
    if not found[-1]:
        return 0.5
    lowest_referred = score[order][np.argmax(found >= found[-1] * sensitivity / 100 - 1e-9)]
    return float(lowest_referred + score[score < lowest_referred].max(initial=0.0)) / 2


def operating_point(binary_target: np.ndarray, score: np.ndarray, threshold: float) -> dict[str, float | None]:
    """In percent; None where that side has no image."""
    referred = score >= threshold
    sides = {"sensitivity": (binary_target[:, 1], referred), "specificity": (binary_target[:, 0], ~referred)}
    return {
        name: 100 * float(side @ right / side.sum()) if side.any() else None for name, (side, right) in sides.items()
    }
