"""P-values for "these two samples come from one population". Each is valid at any size."""

import numpy as np
from scipy.linalg import solve
from scipy.stats import hypergeom

_SHUFFLES = 999
_RIDGE = 8.0  # added to the correlation matrix: strong directions are evened out, and weak ones not blown up
_SIBLINGS = 3


def share_is_higher(count: int, total: int, usual_count: int, usual_total: int) -> float:
    """Fisher's exact test, one-sided."""
    if not total or not usual_total:
        return 1.0
    return float(hypergeom.sf(count - 1, total + usual_total, count + usual_count, total))


def counts_differ(counts: np.ndarray, usual: np.ndarray) -> float:
    """Pearson's statistic against its permutations, which holds for rare classes too."""
    if not counts.sum() or not usual.sum():
        return 1.0
    pooled = counts + usual
    shuffled = np.random.default_rng(0).multivariate_hypergeometric(pooled, counts.sum(), _SHUFFLES)
    expected = pooled * counts.sum() / pooled.sum()
    return _rank_of_first(((np.vstack([counts, shuffled]) - expected) ** 2 / np.maximum(expected, 0.5)).sum(axis=1))


def items_keep_together(new: np.ndarray, usual: np.ndarray) -> float:
    """A permutation test of whether some new embeddings resemble each other more than they resemble the usual ones.

    Summing each new item's excess would give the maximum mean discrepancy. Its cube lets a few items that are far off
    count, as when a fifth of a batch is of a new kind.
    """
    similarity = _similarity(np.vstack([new, usual]))
    is_new = np.zeros((1 + _SHUFFLES, len(similarity)), np.float32)
    is_new[:, : len(new)] = 1
    is_new[1:] = np.random.default_rng(0).permuted(is_new[1:], axis=1)
    excess = np.maximum(is_new @ similarity.T, 0) * is_new
    return _rank_of_first(np.einsum("ij,ij->i", excess * excess, excess))


def _similarity(embeddings: np.ndarray) -> np.ndarray:
    """Each row has mean 0 and length 1. Nothing here knows which items are new, so the permutations are exact."""
    centred = embeddings - embeddings.mean(axis=0, dtype=np.float64)
    spread = centred.std(axis=0)
    standard = (centred / np.where(spread > 0, spread, 1)).clip(-4, 4).astype(np.float32)
    products = _whitened_products(standard) + 0.25  # without it, few features would lose their distance from the mean
    lengths = np.sqrt(np.diag(products))
    similarity = np.maximum(products / lengths / lengths[:, None], 0) ** 2
    # Besides itself, an item's nearest are often its siblings, such as the other eye. They arrive with it in any batch.
    nearest = min(1 + _SIBLINGS, len(similarity) - 1)
    counts = similarity < np.partition(similarity, -nearest, axis=1)[:, [-nearest]]
    np.fill_diagonal(counts, False)
    similarity *= counts
    similarity -= similarity.sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True, dtype="f4"), 1)
    similarity *= counts
    return similarity / np.maximum(np.linalg.norm(similarity, axis=1, keepdims=True), 1e-6)


def _whitened_products(standard: np.ndarray) -> np.ndarray:
    items, width = standard.shape
    ridge = _RIDGE * np.eye(min(items, width), dtype=np.float32)
    if width > items:
        gram = standard @ standard.T
        return solve(gram / items + ridge, gram, assume_a="pos")
    return standard @ solve(standard.T @ standard / items + ridge, standard.T, assume_a="pos")


def _rank_of_first(statistics: np.ndarray) -> float:
    return float(np.mean(statistics >= statistics[0] * (1 - 1e-5)))  # a tie that rounding has broken is a tie
