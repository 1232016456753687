"""Kernel EM's fitted classifier, from embeddings to probabilities. Fitting and the served model share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from whosaid.core.outliers import drawn_in

CHUNK = 2048  # items at a time, which bounds memory


@dataclass(frozen=True)
class Scaling:
    """Centres and scales features, and draws far outliers in."""

    centre: np.ndarray
    scale: np.ndarray
    limit: np.ndarray  # about the centre; beyond it a feature grows only with its logarithm

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return drawn_in(embeddings - self.centre, self.limit) * self.scale


@dataclass(frozen=True)
class Kernel:
    """An item's likeness to each landmark: Gaussian, or with `sharpness` 0 their product."""

    scaling: Scaling
    landmarks: np.ndarray  # points in the scaled space; without any, the kernel gives the scaled features themselves
    sharpness: float

    def __call__(self, embeddings: np.ndarray, precision: type = np.float64) -> np.ndarray:
        scaled: np.ndarray = self.scaling(embeddings).astype(precision)
        return self._likeness(scaled) if len(self.landmarks) else scaled

    def among_landmarks(self) -> np.ndarray:
        return self._likeness(self.landmarks) if len(self.landmarks) else np.eye(self.landmarks.shape[1])

    def _likeness(self, scaled: np.ndarray) -> np.ndarray:
        products = scaled @ self.landmarks.T
        if not self.sharpness:
            return products
        distances = (scaled**2).sum(axis=1, keepdims=True) + (self.landmarks**2).sum(axis=1) - 2 * products
        return np.exp(-self.sharpness * np.maximum(distances, 0))


@dataclass(frozen=True)
class Expansion:
    """Scores that are linear in a kernel."""

    kernel: Kernel
    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return self.kernel(embeddings) @ self.weights + self.bias

    def then(self, matrix: np.ndarray, bias: np.ndarray | float = 0.0) -> "Expansion":
        return Expansion(self.kernel, self.weights @ matrix, self.bias @ matrix + bias)


def weighted_sum(expansions: Sequence[Expansion], weights: Sequence[float]) -> list[Expansion]:
    """With one term for each kernel."""
    terms: dict[int, Expansion] = {}
    for expansion, weight in zip(expansions, weights, strict=True):
        kernel = expansion.kernel
        so_far = terms.get(id(kernel), Expansion(kernel, np.zeros(()), np.zeros(())))
        terms[id(kernel)] = Expansion(
            kernel, so_far.weights + weight * expansion.weights, so_far.bias + weight * expansion.bias
        )
    return list(terms.values())


@dataclass(frozen=True)
class KernelModel:
    """The crowd's logits; then, where there were trusted labels, their correction."""

    crowd: list[Expansion]
    correction: list[Expansion]
    logit_weight: float = 1.0
    probability_weight: float = 0.0

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        parts = []
        for start in range(0, max(len(embeddings), 1), CHUNK):
            chunk = embeddings[start : start + CHUNK]
            crowd = np.sum([term(chunk) for term in self.crowd], axis=0)
            logits = self.logit_weight * crowd + self.probability_weight * softmax(crowd, axis=1)
            parts.append(softmax(logits + sum(term(chunk) for term in self.correction), axis=1))
        return np.concatenate(parts)

    def save(self, file: Path) -> None:
        counts, mixture = [len(self.crowd), len(self.correction)], [self.logit_weight, self.probability_weight]
        save_terms(file, [*self.crowd, *self.correction], terms=counts, mixture=mixture)

    @classmethod
    def load(cls, file: Path) -> "KernelModel":
        with np.load(file) as arrays:
            terms, crowd = stored_terms(arrays), arrays["terms"][0]
            return cls(terms[:crowd], terms[crowd:], *arrays["mixture"].tolist())


def save_terms(file: Path, expansions: Sequence[Expansion], **arrays: Any) -> None:
    for index, term in enumerate(expansions):
        kernel, scaling = term.kernel, term.kernel.scaling
        arrays[f"scaling_{index}"] = [scaling.centre, scaling.scale, scaling.limit]
        arrays[f"landmarks_{index}"] = kernel.landmarks
        arrays[f"sharpness_{index}"] = kernel.sharpness
        arrays[f"weights_{index}"] = term.weights
        arrays[f"bias_{index}"] = term.bias
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, **arrays)


def stored_terms(arrays: Mapping[str, np.ndarray]) -> list[Expansion]:
    terms = []
    for index in range(sum(name.startswith("bias_") for name in arrays)):
        scaling = Scaling(*arrays[f"scaling_{index}"])
        kernel = Kernel(scaling, arrays[f"landmarks_{index}"], float(arrays[f"sharpness_{index}"]))
        terms.append(Expansion(kernel, arrays[f"weights_{index}"], arrays[f"bias_{index}"]))
    return terms
