"""The default models as scikit-learn estimators. They need no TensorFlow, MLflow or files."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from whosaid.consensus.answer_fit import FEWEST_ITEMS, fit_answers
from whosaid.consensus.answers import has_label
from whosaid.consensus.em import anchored
from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.posterior import AUTO, class_posterior, contradicted_warnings
from whosaid.core.answer_model import AnswerModel
from whosaid.core.errors import bullet_list
from whosaid.core.near_copies import with_near_copies
from whosaid.core.outliers import wild_rows
from whosaid.data.grades import Grades
from whosaid.data.labels import joined_answers
from whosaid.training.grade_arrays import OpenAnswers, Rows, labels_of_rows, ratings_of_rows, tags_of_rows


class _CrowdEstimator(BaseEstimator):
    random_state: Any
    model_: Any

    def _rows(self, X: Any, reset: bool = False) -> Rows:
        if not reset:
            check_is_fitted(self)
        features = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])
        index = X.index if isinstance(X, pd.DataFrame) else None
        return Rows(features.toarray() if scipy.sparse.issparse(features) else features, index)

    def _training_rows(self, X: Any, y: Any) -> Rows:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return self._rows(X, reset=True)

    def _seed(self) -> int:
        return check_random_state(self.random_state).randint(2**31)

    def _fit_answers(self, rows: Rows, y: Any, given: OpenAnswers, groups: Any) -> np.ndarray:
        """Returns each row's consensus, or what the model says of a row without one."""
        kept, numbers = _usable(rows, groups)
        features, skill = rows.features, y.skill if isinstance(y, Grades) else None
        answers, trusted = given.answers.of_items(kept), given.trusted[kept]
        if (count := ((answers.graders_per_item() > 0) | has_label(trusted)).sum()) < FEWEST_ITEMS:
            raise ValueError(f"y has grades for {count} samples. A model needs at least {FEWEST_ITEMS}.")
        found = fit_answers(given.question, features[kept], answers, trusted, numbers[kept], self._seed(), skill)
        self.model_, consensus = found.model, found.model.predict(features)
        labelled = has_label(found.consensus.targets)
        consensus[np.flatnonzero(kept)[labelled]] = found.consensus.predicted[labelled]
        return consensus

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class CrowdClassifier(ClassifierMixin, _CrowdEstimator):
    """A classifier that learns from several graders' (annotators') noisy labels, and tunes itself on them.

    `missing` is a value of `y`, or several, that are gaps beside None, NaN and "". By default that is -1, where `y`
    has no other gaps and is not a scale such as -2 to 2, or -1 and 1. `random_state` draws the folds and landmarks.

    With `answer_type="tags"` it is multi-label, and `y` is an indicator matrix [items, tags]. A `y` of [items,
    graders, tags], or a `Grades` of tags, needs no such word.

    After `fit` there are `classes_`, and `consensus_`: each training item's class probabilities, given both its
    grades and its features.

    >>> import numpy as np, whosaid
    >>> random = np.random.default_rng(0)
    >>> truth = np.arange(300) % 3
    >>> X = 5 * np.eye(3)[truth] + random.normal(size=(300, 3))
    >>> y = np.where(random.random((300, 4)) < 0.6, truth[:, None], random.integers(3, size=(300, 4)))
    >>> y = np.where(random.random((300, 4)) < 0.5, y, np.nan)  # each of four graders saw half the items
    >>> model = whosaid.CrowdClassifier().fit(X, y, trusted={0: 0, 1: 1})
    >>> model.predict([[5, 0, 0], [0, 0, 5]])
    array([0, 2])
    """

    def __init__(self, *, missing: Any = None, random_state: Any = 0, answer_type: str | None = None) -> None:
        self.answer_type = answer_type
        self.missing = missing
        self.random_state = random_state

    def fit(self, X: Any, y: Any, trusted: Any = None, groups: Any = None) -> Self:
        """`X` is [items, features], in any units.

        `y` is [items, graders] with gaps, one label an item, or a `whosaid.Grades`. With the last, the rows of `X`
        follow its `image_ids`, or `X` is a DataFrame whose index holds them.

        `trusted` has adjudicated (ground truth) classes: one or a gap for each row, or a mapping from some rows or ids.
        Near-copies, and items that share a value of `groups`, are held out together while the model is tuned.
        """
        rows = self._training_rows(X, y)
        if self.answer_type not in (None, "class", "tags"):
            raise ValueError(
                f"answer_type is 'class' or 'tags', not {self.answer_type!r}. Ratings need CrowdRegressor."
            )
        if self.answer_type == "tags" or (self.answer_type is None and _holds_tags(y)):
            tags = tags_of_rows(rows, y, trusted)
            self.consensus_ = self._fit_answers(rows, y, tags, groups)
            named = isinstance(y, Grades | pd.DataFrame)
            self.classes_ = np.array(tags.question.classes) if named else np.arange(len(tags.question.classes))
            return self
        labels = labels_of_rows(rows, y, trusted, self.missing)
        if not (self.answer_type or isinstance(y, Grades)) and (joined := joined_answers([*map(str, labels.classes)])):
            raise ValueError(
                f"{joined[0]!r} joins several answers. Pass whosaid.read_grades(..., answer_type='tags') as y, or set "
                "answer_type='class' if each such answer is one class."
            )
        opinions = anchored(labels.votes.mean_opinions(), labels.known)
        kept, numbers = _usable(rows, groups, opinions)
        items = LabelledItems(rows.features, labels.votes, labels.known, numbers)
        original = _originals(items, numbers, opinions)
        kept &= original == np.arange(len(rows))
        items = items.subset(kept)
        _warn_of_contradictions(items, labels.classes)
        found = fit_kernel_em(items, self._seed())
        self.classes_ = labels.classes
        self.consensus_ = np.where(opinions.any(axis=1, keepdims=True), opinions, 1 / len(labels.classes))
        self.consensus_[kept] = found.posterior
        self.consensus_, self.model_ = self.consensus_[original], found.model
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[items, classes], in the order of `classes_`."""
        features = self._rows(X).features
        return self.model_.predict(features) if self._is_multilabel() else self.model_.probabilities(features)

    def _is_multilabel(self) -> bool:
        return isinstance(self.model_, AnswerModel)

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        if self._is_multilabel():
            return (probabilities > 0.5).astype(int)
        return self.classes_[probabilities.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy; where `y` has several graders, the mean share of an item's graders who agree."""
        predicted, weights = self.predict(X), np.asarray(1 if sample_weight is None else sample_weight)
        if self._is_multilabel():
            tags = tags_of_rows(self._rows(X), y, None)
            answers = tags.answers
            if tags.question.classes != tuple(map(str, self.classes_)):
                raise ValueError("y has other tags than the model. Give the same, in the order of classes_.")
            agreeing = ((answers.value > 0.5) == predicted[answers.item]).all(axis=1)
            return float(np.average(agreeing, weights=(weights / answers.graders_per_item().clip(1))[answers.item]))
        as_in_fit = [] if "-1" in self.classes_.astype(str) else [-1, "-1"]
        missing = as_in_fit if self.missing is None else self.missing
        labels = labels_of_rows(self._rows(X), y, None, missing)
        opinions = labels.votes.mean_opinions()
        agreement = (opinions * (predicted.astype(str)[:, None] == labels.classes.astype(str))).sum(axis=1)
        return float(np.average(agreement, weights=weights * opinions.sum(axis=1)))


class CrowdRegressor(RegressorMixin, _CrowdEstimator):
    """A regression that learns from several graders' ratings, each with their own harshness, scale and precision.

    `missing` is a value of `y`, or several, that are gaps beside None, NaN and "". Without it, a value off the
    others' scale is refused. After `fit`, `consensus_` has each training item's score, and `interval_of_` says what the
    intervals hold.

    >>> import numpy as np, whosaid
    >>> random = np.random.default_rng(0)
    >>> X = random.uniform(0, 10, (200, 1))
    >>> y = X + [-1, 0, 1] + random.normal(0, 0.5, (200, 3))  # a harsh, a fair and a lenient grader
    >>> whosaid.CrowdRegressor().fit(X, y).predict([[3], [7]]).round()
    array([3., 7.])
    """

    def __init__(self, *, missing: Any = None, random_state: Any = 0) -> None:
        self.missing = missing
        self.random_state = random_state

    def fit(self, X: Any, y: Any, trusted: Any = None, groups: Any = None) -> Self:
        """The arguments are those of `CrowdClassifier.fit`, with numbers in place of classes."""
        rows = self._training_rows(X, y)
        consensus = self._fit_answers(rows, y, ratings_of_rows(rows, y, trusted, self.missing), groups)
        self.consensus_, self.interval_of_ = consensus[:, 0], self.model_.interval_of
        return self

    def predict(self, X: Any) -> np.ndarray:
        features = self._rows(X).features
        return self.model_.predict(features)[:, 0]

    def predict_interval(self, X: Any) -> np.ndarray:
        """[items, 2]: the ends of a 90% interval."""
        features = self._rows(X).features
        return self.model_.predict(features)[:, 1:]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², against each item's mean rating."""
        predicted = self.predict(X)
        missing = [] if self.missing is None else self.missing  # a few test rows do not show the scale
        means = ratings_of_rows(self._rows(X), y, None, missing).answers.means()
        weights = has_label(means) * (1 if sample_weight is None else np.asarray(sample_weight))
        return float(r2_score(np.nan_to_num(means), predicted, sample_weight=weights))


def _holds_tags(y: Any) -> bool:
    return y.question.answer_type == "tags" if isinstance(y, Grades) else getattr(y, "ndim", 0) == 3


def _warn_of_contradictions(items: LabelledItems, classes: np.ndarray) -> None:
    """Trusted labels overrule the graders, so miscoded ones would ruin the model without a word."""
    if not items.trusted.any():
        return
    graded = items.subset(items.votes.graders_per_item() > 0)
    for text in contradicted_warnings(class_posterior(graded.votes, AUTO), graded.known, list(map(str, classes))):
        warnings.warn(text, stacklevel=3)


def _originals(items: LabelledItems, units: np.ndarray, opinions: np.ndarray) -> np.ndarray:
    """The first row with each row's features and grades. A copy is no further evidence."""
    votes, vectors = items.votes, [hash(vector.tobytes()) for vector in items.embeddings]
    graders = np.bincount(votes.item, np.random.default_rng(0).random(votes.n_graders)[votes.grader], len(units))
    seen = np.column_stack([units, pd.factorize(np.array(vectors))[0], graders.round(9), items.known])
    _, first, place = np.unique(np.hstack([seen, opinions]), axis=0, return_index=True, return_inverse=True)
    is_a_row_a_grade = votes.n_graders == 1 and len(np.unique(seen, axis=0)) < len(first)  # copies disagree
    return np.arange(len(units)) if is_a_row_a_grade else first[place.ravel()]


def _usable(rows: Rows, groups: Any, opinions: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Which rows to learn from, and for each row a number that it shares with its group and its near-copies."""
    count, features = len(rows), rows.features
    if groups is not None and np.shape(groups) != (count,):
        raise ValueError(f"X has {count:,} rows, but groups has the shape {np.shape(groups)}. Give one for each row.")
    numbers = np.arange(count) if groups is None else pd.factorize(np.asarray(groups))[0]
    numbers = np.where(numbers < 0, count + np.arange(count), numbers)  # an item without a group stands alone
    if wild := wild_rows(features, opinions):
        named = [f"row {rows.ids[row]}: {reason}" for row, reason in wild.items()]
        warnings.warn(f"Some rows of X were set aside ({len(wild):,}):{bullet_list(named)}", stacklevel=3)
    return ~np.isin(np.arange(count), list(wild)), with_near_copies(numbers, features, opinions)
