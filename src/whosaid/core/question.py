"""What graders are asked about an item, and the form of its answers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from whosaid.core.classes import class_key, number_in

AnswerType = Literal["class", "tags", "rating"]
Level = Literal["nominal", "ordinal", "interval", "tags"]
NO_TAG = "none"
TAG_SEPARATOR = "|"
COVERAGE = 0.9  # of a score's interval


@dataclass(frozen=True)
class Question:
    """A config declares it, and `data.labels.question_in` adds what the grades show.

    Answers are arrays with a row each. A class is a number, a rating a float, and tags are one boolean a tag. What is
    predicted has columns: a probability for each class or tag, or a rating's score with its interval's two ends.
    """

    name: str = ""  # empty where the grades name no question
    answer_type: AnswerType = "class"
    classes: tuple[str, ...] = ()  # or the tags; or a rating's ordered bins, each named by its middle
    ordinal: bool | None = None  # None until the classes are known
    range: tuple[float, float] | None = None  # of a rating
    positive_classes: tuple[str, ...] = ()  # the classes or tags that refer
    refer_above: float | None = None
    refer_below: float | None = None
    step: float = 0.0  # between the ratings that graders give; 0 where they give any number
    type_assumed: bool = False  # nobody has said that the answers are classes

    @property
    def is_numbered(self) -> bool:
        return all(np.isfinite(number_in(name)) for name in self.classes)

    @property
    def level(self) -> Level:
        """Of measurement."""
        if self.answer_type == "class":
            return "ordinal" if self.ordinal else "nominal"
        return "interval" if self.answer_type == "rating" else "tags"

    @property
    def levels(self) -> np.ndarray:
        """Where ordered classes lie: at their own numbers, or else at 0, 1, 2 and so on."""
        return np.array(list(map(number_in, self.classes)) if self.is_numbered else range(len(self.classes)), float)

    def rounded(self, scores: np.ndarray) -> np.ndarray:
        """To the nearest rating that a grader could give."""
        return (np.rint(scores / self.step) * self.step).round(6) + 0.0 if self.step else scores

    def scores(self, probabilities: np.ndarray) -> np.ndarray:
        """The expected level of ordered classes."""
        return probabilities @ self.levels

    def binned(self, ratings: np.ndarray) -> np.ndarray:
        """Each rating's nearest class, for the methods that learn classes."""
        return np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, ratings).astype(np.int32)

    @property
    def refers(self) -> bool:
        return bool(self.positive_classes) or self.refer_above is not None or self.refer_below is not None

    @property
    def positive(self) -> np.ndarray:
        """Which of the classes or tags refer."""
        keys = set(map(class_key, self.positive_classes))
        return np.array([class_key(name) in keys for name in self.classes], bool)

    def referable(self, answers: np.ndarray) -> np.ndarray:
        if self.answer_type == "rating":
            return self._beyond_cutoff(answers) >= 0
        return answers[:, self.positive].sum(axis=1) > 0 if self.answer_type == "tags" else self.positive[answers]

    def risk(self, predicted: np.ndarray) -> np.ndarray:
        """From 0 to 1, and higher where an item is more likely to be referable."""
        if self.answer_type == "rating":
            low, high = self.range or (0, 1)
            return np.clip(0.5 + self._beyond_cutoff(predicted[:, 0]) / (2 * (high - low)), 0, 1)
        chances = predicted[:, self.positive]
        return 1 - (1 - chances).prod(axis=1) if self.answer_type == "tags" else chances.sum(axis=1)

    def referred_scores(self, risk: float) -> str:
        """A rating's threshold on `risk`, in words."""
        low, high = self.range or (0, 1)
        shift = (risk - 0.5) * 2 * (high - low)
        sides = (("from a score of", self.refer_above, shift), ("up to a score of", self.refer_below, -shift))
        return " and ".join(f"{words} {cutoff + own:.3g}" for words, cutoff, own in sides if cutoff is not None)

    def _beyond_cutoff(self, scores: np.ndarray) -> np.ndarray:
        above = np.inf if self.refer_above is None else self.refer_above
        below = -np.inf if self.refer_below is None else self.refer_below
        return np.maximum(scores - above, below - scores)
