"""The fitted model of a rating or of tags, and its answers as columns. Fitting and the served model share it."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.special import expit

from whosaid.core.kernel_model import CHUNK, Expansion, save_terms, stored_terms
from whosaid.core.question import COVERAGE, NO_TAG, TAG_SEPARATOR, Question

FEWEST_TRUSTED = 40  # from so many, an interval is that of the true score
OF_GRADERS, OF_TRUTH = "another grader's rating", "the true score"
_ROWS_A_KNOT, _MOST_KNOTS = 150, 6


@dataclass(frozen=True)
class Band:
    """How far below and above a score the rating may lie, which differs along the scale."""

    knots: np.ndarray
    reach: np.ndarray  # [2, knots]

    @classmethod
    def of(cls, scores: np.ndarray, missed: np.ndarray) -> "Band":
        """From what held-out scores missed, by conformalised quantiles (Romano et al., 2019). NaN from too few."""
        if len(missed) * (1 - COVERAGE) < 0.85:
            return cls(np.zeros(1), np.full((2, 1), np.nan))
        parts = np.array_split(np.argsort(scores), np.clip(len(scores) // _ROWS_A_KNOT, 1, _MOST_KNOTS))
        tails = [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
        reach = np.array([np.quantile(missed[part], tails) for part in parts]).T
        band = cls(np.array([scores[part].mean() for part in parts]), reach)
        low, high = band.around(scores).T - scores
        level = min(COVERAGE * (1 + 2 * len(parts) / len(missed)), 1)  # each quantile was fitted on these rows
        margin = np.quantile(np.maximum(low - missed, missed - high), level) + 1e-9
        return cls(band.knots, reach + np.array([[-margin], [margin]]))

    def around(self, scores: np.ndarray, scale: np.ndarray | float = 1.0) -> np.ndarray:
        return np.column_stack([scores + scale * np.interp(scores, self.knots, own) for own in self.reach])


@dataclass(frozen=True)
class AnswerModel:
    """The terms add up to each tag's log-odds, or to one number that `curve` turns into a score and its interval."""

    terms: list[Expansion]
    curve: np.ndarray  # [points, 4]: that number, the score, low and high. Tags have no points
    interval_of: str = ""

    def predict(self, embeddings: np.ndarray) -> np.ndarray:
        """[items, tags], or [items, 3]."""
        chunks = (embeddings[start : start + CHUNK] for start in range(0, max(len(embeddings), 1), CHUNK))
        return self.answers(np.concatenate([np.sum([term(own) for term in self.terms], axis=0) for own in chunks]))

    probabilities = predict  # as a run's other models name it

    def answers(self, sums: np.ndarray) -> np.ndarray:
        if not len(self.curve):
            return expit(sums)
        return np.column_stack([np.interp(sums[:, 0], self.curve[:, 0], own) for own in self.curve.T[1:]])

    def save(self, file: Path) -> None:
        save_terms(file, self.terms, curve=self.curve, interval_of=self.interval_of)

    @classmethod
    def load(cls, file: Path) -> "AnswerModel":
        with np.load(file) as arrays:
            return cls(stored_terms(arrays), arrays["curve"], str(arrays["interval_of"]))


def answer_columns(question: Question, predicted: np.ndarray) -> dict[str, np.ndarray]:
    """The confidence of tags is that of the least certain one."""
    if question.answer_type == "rating":
        score, low, high = predicted.T
        words = np.array(question.classes, object)
        grade = question.rounded(score) if question.is_numbered else words[question.binned(score)]
        return {"grade": grade, "score": score, "low": low, "high": high}
    grades = [TAG_SEPARATOR.join(compress(question.classes, row)) or NO_TAG for row in (predicted > 0.5).tolist()]
    chances = {f"p_{tag}": column for tag, column in zip(question.classes, predicted.T, strict=True)}
    return {
        "grade": np.array(grades, object),
        "confidence": np.maximum(predicted, 1 - predicted).min(axis=1),
        **chances,
    }
