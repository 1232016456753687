"""What a served model says of the test items, beside what is true of them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from whosaid.core import storage
from whosaid.core.answer_model import answer_columns
from whosaid.core.classes import class_key
from whosaid.core.formats import VERSIONS, digest, packed
from whosaid.core.question import Question
from whosaid.core.store import read_sealed, write_sealed
from whosaid.evaluation.metrics import answer_losses, fold, loss_span
from whosaid.inference.decision import Decision, group_codes


@dataclass(frozen=True)
class Answers:
    decision: Decision
    probabilities: np.ndarray  # its `predicted_columns`; zeros for an item that it cannot use
    abstained: np.ndarray  # the reason, or empty

    @property
    def classes(self) -> Sequence[str]:
        return self.decision.classes

    @property
    def binary(self) -> bool:
        return self.decision.binary

    @property
    def failed(self) -> np.ndarray:
        return np.abs(self.probabilities).sum(axis=1) == 0

    @property
    def grades(self) -> np.ndarray:
        """As text."""
        grades = self.decision.answer_columns(self.probabilities)["grade"]
        return np.where(self.failed, "no answer", [own if isinstance(own, str) else f"{own:g}" for own in grades])

    @property
    def ticks(self) -> np.ndarray:
        """[items, classes]: each item's class, its tags or its score's bin."""
        if self.decision.question.answer_type == "tags":
            return self.probabilities > 0.5
        return np.equal.outer(self.decision.likeliest(self.probabilities), np.arange(len(self.classes)))

    @property
    def referred(self) -> np.ndarray:
        """Serving refers an unusable item too. Here that earns no sensitivity, or a broken model would have 100%."""
        return self.decision.refers(self.decision.risk(self.probabilities), self.abstained != "") & ~self.failed

    def referred_groups(self, unit: np.ndarray) -> np.ndarray:
        unsure = (self.abstained != "") | self.failed
        return self.decision.of_groups(self.decision.risk(self.probabilities), unsure, unit)[1]

    def where(self, kept: np.ndarray) -> Self:
        return replace(self, probabilities=self.probabilities[kept], abstained=self.abstained[kept])


@dataclass(frozen=True)
class Truth:
    labels: np.ndarray  # or ratings, or ticks
    question: Question
    groups: Sequence[str]
    provisional: bool = False  # the labels are the graders' own consensus

    @property
    def is_positive(self) -> np.ndarray:
        return self.question.referable(self.labels)

    @property
    def is_class(self) -> bool:
        return self.question.answer_type == "class"

    @property
    def texts(self) -> np.ndarray:
        if self.is_class:
            return np.array(self.question.classes)[self.labels]
        if self.question.answer_type == "rating" and self.question.is_numbered:
            return np.array([f"{rating:g}" for rating in self.labels])
        predicted = self.labels if self.labels.ndim > 1 else np.tile(self.labels[:, None], 3)
        return answer_columns(self.question, predicted.astype(float))["grade"]

    def ticks_for(self, answers: Answers) -> np.ndarray:
        """What its `ticks` should be."""
        if self.question.answer_type == "tags":
            return self.labels.astype(bool)
        labels = self.labels if self.is_class else self.question.binned(self.labels)
        return np.equal.outer(self.is_positive if answers.binary else labels, np.arange(len(answers.classes)))

    def metric_of(self, answers: Answers) -> str:
        return "binary_error" if answers.binary else "mae" if self.question.answer_type == "rating" else "error"

    @cached_property
    def unit(self) -> np.ndarray:
        return group_codes(self.groups)

    def where(self, kept: np.ndarray) -> Self:
        return replace(self, labels=self.labels[kept], groups=np.array(self.groups, str)[kept].tolist())

    def losses(self, answers: Answers, metric: str) -> np.ndarray:
        """One an item. Classes are matched by name, and an item without an answer is wrong."""
        labels, probabilities, question = self.labels, answers.probabilities, self.question
        if not answers.binary and question.answer_type != "rating":
            own, today = (list(map(class_key, names)) for names in (answers.classes, question.classes))
            probabilities = probabilities @ (np.array(own)[:, None] == np.array(today))
        if not self.is_class:
            return np.where(answers.failed, loss_span(question), answer_losses(question, probabilities, labels))
        if metric == "binary_error":
            labels = self.is_positive.astype(int)
            if not answers.binary:
                probabilities = fold(probabilities, np.flatnonzero(question.positive).tolist())
        of_truth = probabilities[np.arange(len(labels)), labels]
        if metric == "nll":
            return -np.log(np.maximum(of_truth, 1e-12))
        return 100.0 * ((probabilities.argmax(axis=1) != labels) | (of_truth == 0))


@dataclass(frozen=True)
class ItemScores:
    by_hash: dict[str, np.ndarray] = field(default_factory=dict)  # zeros for a picture that the model cannot use
    abstained: dict[str, str] = field(default_factory=dict)  # the reason, where there is one

    @staticmethod
    def address(cache_uri: str, model_key: str, question: str = "") -> str:
        model_key = digest([model_key, question]) if question else model_key
        return storage.join(cache_uri, f"test-scores-v{VERSIONS['test-scores']}", f"{model_key}.npz")

    @classmethod
    def load(cls, file: Path | io.BytesIO) -> "ItemScores":
        with np.load(file) as stored:
            by_hash = dict(zip(stored["hashes"].tolist(), stored["probabilities"], strict=True))
            return cls(by_hash, dict(stored["abstained"].tolist()) if "abstained" in stored else {})

    @classmethod
    def cached(cls, address: str) -> "ItemScores":
        """Empty where the cache has none, or damaged ones."""
        return cls.load(io.BytesIO(content)) if (content := read_sealed(address)) else cls()

    def save(self, address: str | Path) -> None:
        hashes, probabilities = list(self.by_hash), list(self.by_hash.values())
        content = packed(hashes=hashes, probabilities=probabilities, abstained=list(self.abstained.items()))
        write_sealed(str(address), content)

    def add(self, sha256: str, probabilities: np.ndarray, abstained: str | None = None) -> None:
        self.by_hash[sha256] = probabilities
        if abstained:
            self.abstained[sha256] = abstained

    def answers(self, decision: Decision, hashes: Sequence[str]) -> Answers:
        probabilities = np.reshape([self.by_hash[sha256] for sha256 in hashes], (-1, len(decision.predicted_columns)))
        return Answers(decision, probabilities, np.array([self.abstained.get(sha256, "") for sha256 in hashes], str))
