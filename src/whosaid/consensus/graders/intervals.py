"""95% intervals."""

import numpy as np

Z = 1.96


def wilson(successes: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a share. It runs from 0 to 1 where there is no trial."""
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    spread = np.maximum(successes * (trials - successes), 0) / np.maximum(trials, 1e-12)
    half = Z * np.sqrt(spread + Z**2 / 4) / (trials + Z**2)
    return (centre - half).clip(0, 1), (centre + half).clip(0, 1)
