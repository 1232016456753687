"""Weights for several sets of held-out logits, by the likelihood of what is known of each item's class."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from whosaid.consensus.em import normalised


def stack(logits: Sequence[np.ndarray], evidence: np.ndarray) -> tuple[np.ndarray, float]:
    """Positive weights for the sum of `logits`, and their log-likelihood. With one member, this fits a temperature.

    `evidence` is [items, classes], the likelihood of each item's grades, scaled to sum to 1.
    """
    members = np.array([own - own.mean(axis=1, keepdims=True) for own in logits], np.float32)
    count, n_items, n_classes = members.shape
    spread = members.std(axis=(1, 2)) + 1e-6
    members = members.reshape(count, -1) / spread[:, None]
    # One item's worth of doubt keeps the weights finite where every item is predicted rightly.
    evidence = (evidence + 1 / (n_items * n_classes)).astype(np.float32)

    def loss(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.exp(log_weights)
        predicted = normalised((weights.astype(np.float32) @ members).reshape(n_items, n_classes))
        joint = predicted * evidence
        likelihood = np.einsum("ij->i", joint)
        slope = members @ (joint / likelihood[:, None] - predicted).ravel()
        shares = weights / weights.sum()  # their flat prior keeps a few items from silencing a member
        value = np.log(likelihood).sum(dtype=np.float64) + np.log(shares).sum()
        return -value / n_items, -(weights * slope + 1 - count * shares) / n_items

    start = np.full(count, -np.log(count))
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-8, 3)] * count, options={"ftol": 1e-6})
    return np.exp(found.x) / spread, -found.fun * n_items
