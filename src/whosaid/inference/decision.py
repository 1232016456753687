"""From a model's probabilities to the referral of an item or a group. Serving, the gate and the report share this."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from whosaid.core.answer_model import answer_columns
from whosaid.core.question import Question


class Decision(BaseModel):
    model_config = ConfigDict(frozen=True)

    classes: list[str]  # or the tags, or a rating's bins
    positive_classes: list[str] = []
    binary: bool = False  # its classes are then `negative` and `positive`
    binary_positive_classes: list[str] | None = None  # the user's classes that `positive` stands for
    referral_threshold: float | None = None
    group_column: str | None = None
    group_threshold: float | None = None
    question: Question = Question()
    interval_of: str = ""  # what a rating's interval holds

    @property
    def predicted_columns(self) -> list[str]:
        """Those of `answer_columns` that hold the prediction itself."""
        is_rating = self.question.answer_type == "rating"
        return ["score", "low", "high"] if is_rating else [f"p_{name}" for name in self.classes]

    def likeliest(self, predicted: np.ndarray) -> np.ndarray:
        """Each item's place in `classes`: its class, its score's bin, or its most probable tag."""
        is_rating = self.question.answer_type == "rating"
        return self.question.binned(predicted[:, 0]) if is_rating else predicted.argmax(axis=1)

    def answer_columns(self, predicted: np.ndarray) -> dict[str, np.ndarray]:
        if self.question.answer_type != "class":
            return answer_columns(self.question, predicted)
        columns = {
            "grade": np.array(self.classes, object)[predicted.argmax(axis=1)],
            "confidence": predicted.max(axis=1),
            **dict(zip(self.predicted_columns, predicted.T, strict=True)),
        }
        if self.question.ordinal and not self.binary:
            columns["score"] = self.question.scores(predicted)
        return columns

    def risk(self, probabilities: np.ndarray) -> np.ndarray:
        if self.question.answer_type != "class":
            return self.question.risk(probabilities)
        return probabilities[:, np.isin(self.classes, self.positive_classes)].sum(axis=1)

    def refers(self, risk: np.ndarray, abstained: np.ndarray) -> np.ndarray:
        assert self.referral_threshold is not None
        return (risk >= self.referral_threshold) | abstained

    def of_groups(self, risk: np.ndarray, unsure: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's highest risk, and whether it is referred. One item that the model cannot tell refers it."""
        threshold = self.referral_threshold if self.group_threshold is None else self.group_threshold
        highest = highest_of_group(risk, unit)
        return highest, (highest >= threshold) | highest_of_group(unsure, unit)


def group_codes(groups: Sequence[str]) -> np.ndarray:
    """Numbers from 0 on. An image without a group is one of its own."""
    names = np.array(groups, dtype=str)
    codes = np.where(names == "", -1 - np.arange(len(names)), np.unique(names, return_inverse=True)[1])
    return np.unique(codes, return_inverse=True)[1]


def highest_of_group(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Of values that are not negative. For truth values, whether any is true."""
    highest = np.zeros(codes.max(initial=-1) + 1, values.dtype)
    np.maximum.at(highest, codes, values)
    return highest
