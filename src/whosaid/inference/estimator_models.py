"""The models of methods without a network, as training stores them and a served model loads them."""

import pickle
import pkgutil
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from whosaid.core.answer_model import AnswerModel
from whosaid.core.kernel_model import KernelModel


class Model(Protocol):
    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        """[items, classes]"""

    def save(self, file: Path) -> None: ...

    @classmethod
    def load(cls, file: Path) -> Self: ...


class ScikitModel:
    """A fitted scikit-learn classifier, which may not have seen every class."""

    def __init__(self, classifier: Any, n_classes: int) -> None:
        self.classifier, self._n_classes = classifier, n_classes

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        found = np.full((len(embeddings), self._n_classes), 1e-9)  # a tree's zero would make the likelihood infinite
        found[:, self.classifier.classes_] += self.classifier.predict_proba(embeddings)
        return found / found.sum(axis=1, keepdims=True)

    def save(self, file: Path) -> None:
        file.write_bytes(pickle.dumps((self.classifier, self._n_classes)))

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(*pickle.loads(file.read_bytes()))


KERNEL = "kernel"
_OWN: dict[str, type[Model]] = {KERNEL: KernelModel, "answers": AnswerModel, "scikit-learn": ScikitModel}


def loader_of(model: Model) -> str:
    """A user's class goes by its import path. Ours have another in each served model."""
    kind = type(model)
    return next((name for name, own in _OWN.items() if own is kind), f"{kind.__module__}:{kind.__qualname__}")


def load_model(loader: str, file: Path) -> Model:
    return (_OWN.get(loader) or pkgutil.resolve_name(loader)).load(file)
