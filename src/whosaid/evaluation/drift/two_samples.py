"""P-values for "these two samples come from one population". Each is valid at any size."""

import numpy as np
from scipy.linalg import solve
from scipy.stats import hypergeom

_SHUFFLES = 999
_RIDGE = 8.0  # added to the correlation matrix: strong directions are evened out, and weak ones not blown up
_LARGEST_FAMILY = 6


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


def items_keep_together(new: np.ndarray, usual: np.ndarray, mixed_units: bool = False) -> float:
    """A permutation test of whether some new embeddings resemble each other more than they resemble the usual ones.

    Summing each new item's excess would give the maximum mean discrepancy. Its cube lets a few items that are far off
    count, as when a fifth of a batch is of a new kind.
    """
    random = np.random.default_rng(0)
    similarity = _similarity(np.vstack([new, usual]), mixed_units)
    kept = _one_of_each_family(similarity, random)
    weights = _centred(similarity[np.ix_(kept, kept)])
    is_new = np.tile(kept < len(new), (1 + _SHUFFLES, 1)).astype(np.float32)
    is_new[1:] = random.permuted(is_new[1:], axis=1)
    excess = np.maximum(is_new @ weights.T, 0) * is_new
    return _rank_of_first(np.einsum("ij,ij->i", excess * excess, excess))


def _similarity(embeddings: np.ndarray, mixed_units: bool) -> np.ndarray:
    """Neither this nor the next two know which items are new, so the permutations are exact."""
    mean = embeddings.mean(axis=0, dtype=np.float64)
    spread = (embeddings - mean).std(axis=0)
    # Where a dimension hardly varies, another machine's rounding would tell the samples apart.
    least = 1e-5 * np.abs(mean) if mixed_units or not spread.any() else 0.25 * np.median(spread[spread > 0])
    scale = np.maximum(spread, least)
    standard = ((embeddings - mean) / np.where(scale > 0, scale, 1)).clip(-4, 4).astype(np.float32)
    products = _whitened_products(standard) + 0.25  # without it, few features would lose their distance from the mean
    lengths = np.sqrt(np.diag(products))
    return np.maximum(products / lengths / lengths[:, None], 0) ** 2


def _one_of_each_family(similarity: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Siblings, such as a patient's two eyes, arrive together in any batch, and are one piece of evidence."""
    place = -min(1 + _LARGEST_FAMILY, len(similarity))
    stands_out = similarity > 2 * np.partition(similarity, place, axis=1)[:, [place]]
    rank = random.permutation(len(similarity))
    return np.flatnonzero(~(stands_out & stands_out.T & (rank < rank[:, None])).any(axis=1))


def _centred(similarity: np.ndarray) -> np.ndarray:
    """Over the other items, each row gets mean 0 and length 1."""
    np.fill_diagonal(similarity, 0)
    similarity -= similarity.sum(axis=1, keepdims=True) / max(len(similarity) - 1, 1)
    np.fill_diagonal(similarity, 0)
    lengths = np.linalg.norm(similarity, axis=1, keepdims=True)
    return similarity / np.where(lengths > 1e-3, lengths, np.inf)  # where all items are alike, only rounding is left


def _whitened_products(standard: np.ndarray) -> np.ndarray:
    items, width = standard.shape
    ridge = _RIDGE * np.eye(min(items, width), dtype=np.float32)
    if width > items:
        gram = standard @ standard.T
        return solve(gram / items + ridge, gram, assume_a="pos")
    return standard @ solve(standard.T @ standard / items + ridge, standard.T, assume_a="pos")


def _rank_of_first(statistics: np.ndarray) -> float:
    return float(np.mean(statistics >= statistics[0] * (1 - 1e-5)))  # a tie that rounding has broken is a tie
