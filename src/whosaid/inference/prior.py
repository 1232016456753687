"""Log prior correction (Guan et al., Appendix G.1)."""

import numpy as np


def _shares(counts: np.ndarray) -> np.ndarray:
    return (counts + 1) / (counts + 1).sum()


def log_prior_shifts(
    train_target: np.ndarray, val_target: np.ndarray, enabled: bool, balanced: bool = False
) -> dict[str, np.ndarray]:
    """What is added to the logits of each split. The test split's is the one served; no test label enters it.

    A network trained with class balancing has learned equal shares, whatever the training split's are.
    """
    train, val = (target.sum(axis=0, dtype=np.float64) for target in (train_target, val_target))
    learned = _shares(np.zeros_like(train) if balanced else train)
    return {
        split: enabled * np.log(_shares(counts) / learned) for split, counts in (("val", val), ("test", train + val))
    }


def shifted(probabilities: np.ndarray, log_shift: np.ndarray) -> np.ndarray:
    scaled = probabilities * np.exp(log_shift)
    return scaled / scaled.sum(axis=1, keepdims=True)
