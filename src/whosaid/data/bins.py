"""The classes that networks learn in place of a rating or of tags: ordered bins, or the commonest sets of tags."""

from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from whosaid.consensus.answers import means_by
from whosaid.core.question import NO_TAG, TAG_SEPARATOR, Question

_MOST_COMBINATIONS = 30  # of several tags


@dataclass(frozen=True)
class Bins:
    """Those of a class question are its classes."""

    question: Question
    names: tuple[str, ...]
    centres: np.ndarray  # each bin's typical answer

    @classmethod
    def of(cls, question: Question, answers: np.ndarray) -> Self:
        if question.answer_type != "tags":
            return cls(question, question.classes, question.levels)
        tags = len(question.classes)
        several, counts = np.unique(answers[answers.sum(axis=1) > 1], axis=0, return_counts=True)
        commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_COMBINATIONS])
        sets = np.vstack([np.eye(tags + 1, tags, -1, dtype=bool), several[commonest]])
        return cls(question, tuple(TAG_SEPARATOR.join(compress(question.classes, own)) or NO_TAG for own in sets), sets)

    def labels(self, answers: np.ndarray) -> np.ndarray:
        """Each answer's nearest bin."""
        if self.question.answer_type == "tags":
            return (answers @ self.centres.T.astype("f4") - self.centres.sum(axis=1) / 2).argmax(axis=1).astype("i4")
        return self.question.binned(answers) if self.question.answer_type == "rating" else answers

    def means(self, answers: np.ndarray) -> np.ndarray:
        """[bins, 1 or tags]: the mean of the answers in each, by which its probability becomes an answer again."""
        means = means_by(self.labels(answers), answers.astype(float), len(self.names))
        return np.where(np.isnan(means), self.centres, means).reshape(len(means), -1)
