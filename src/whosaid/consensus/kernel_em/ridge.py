"""Kernel ridge regression for any targets and strength, with exact leave-one-group-out scores."""

from dataclasses import replace

import numpy as np

from whosaid.core.kernel_model import CHUNK, Expansion, Kernel

STRENGTHS = tuple(np.logspace(-2, 3, 11).tolist())  # in units of an item's mean squared length


def _spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors that stand above single precision's rounding."""
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    kept = values > max(1e-6 * values[-1], 1e-12)
    return values[kept], vectors[:, kept]


class Ridge:
    """What does not depend on the targets is computed once. Time and memory grow in step with the items."""

    def __init__(self, kernel: Kernel, embeddings: np.ndarray, groups: np.ndarray) -> None:
        # Nyström's approximation, which is exact where every item is a landmark.
        values, vectors = _spectrum(kernel.among_landmarks())
        whitening = (vectors / np.sqrt(values)).astype(np.float32)
        chunks = [slice(start, start + CHUNK) for start in range(0, len(embeddings), CHUNK)]
        features = np.empty((len(embeddings), len(values)), np.float32)
        for chunk in chunks:
            features[chunk] = kernel(embeddings[chunk], np.float32) @ whitening
        mean = features.mean(axis=0, dtype=np.float64)
        features -= mean.astype(np.float32)
        values, vectors = _spectrum(features.T @ features) if features.size else (np.zeros(0), np.zeros((0, 0)))
        rotation = (vectors / np.sqrt(values)).astype(np.float32)
        self._basis = features[:, : len(values)]  # orthonormal columns, written over the features
        for chunk in chunks:
            self._basis[chunk] = features[chunk] @ rotation
        self._to_kernel = whitening.astype(np.float64) @ rotation
        if len(kernel.landmarks) and not kernel.sharpness:  # a linear kernel's landmarks fold into its weights
            self._to_kernel = kernel.landmarks.T @ self._to_kernel
            kernel = replace(kernel, landmarks=kernel.landmarks[:0].copy())
        self.kernel = kernel
        self._offset = -mean @ rotation
        self._spread = values * len(embeddings) / max(values.sum(), 1e-12)
        self._blocks = _rows_by_group(groups)

    def _shrinkage(self, strength: float) -> np.ndarray:
        return (self._spread / (self._spread + strength)).astype(np.float32)

    def _coefficients(self, centred: np.ndarray, strength: float) -> np.ndarray:
        return self._shrinkage(strength)[:, None] * (centred.T @ self._basis).T

    def held_out(self, targets: np.ndarray, strength: float) -> np.ndarray:
        """Each item's fitted targets, less their mean, from a regression that has not seen its group."""
        centred = (targets - targets.mean(axis=0)).astype(np.float32)
        residuals = centred - self._basis @ self._coefficients(centred, strength)
        root = np.sqrt(self._shrinkage(strength))
        scores = np.empty(centred.shape)
        for rows in self._blocks:
            size = rows.shape[1]
            intercept = np.full((*rows.shape, 1), len(centred) ** -0.5, np.float32)
            own = np.concatenate([self._basis[rows] * root, intercept], axis=2)  # [groups, items, basis]
            others_mean = -centred[rows].sum(axis=1, keepdims=True) / (len(centred) - size)
            scores[rows] = centred[rows] - _without_own(own, residuals[rows]) - others_mean
        return scores

    def fitted(self, targets: np.ndarray, strength: float) -> Expansion:
        """The same scores for new items, from the regression on all."""
        coefficients = self._coefficients((targets - targets.mean(axis=0)).astype(np.float32), strength)
        return Expansion(self.kernel, self._to_kernel @ coefficients, self._offset @ coefficients)


def _without_own(own: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """What each group's residuals would be, had the regression not seen that group."""
    _, size, width = own.shape
    across = own.transpose(0, 2, 1)
    if size == 1:
        return residuals / (1 - own @ across)
    if size <= width:
        return np.linalg.solve(np.eye(size) - own @ across, residuals)
    return residuals + own @ np.linalg.solve(np.eye(width) - across @ own, across @ residuals)  # Woodbury's identity


def _rows_by_group(groups: np.ndarray) -> list[np.ndarray]:
    """Blocks of [groups, their items], each of groups of one size."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    blocks = []
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        step = max(CHUNK // size, 1)
        blocks += [rows[start : start + step] for start in range(0, len(rows), step)]
    return blocks
