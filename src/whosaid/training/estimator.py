"""Kernel EM as a scikit-learn estimator. It needs no TensorFlow, MLflow or files."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from whosaid.consensus.em import anchored
from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.posterior import AUTO, contradicted_warnings
from whosaid.core.errors import bullet_list
from whosaid.core.near_copies import with_near_copies
from whosaid.core.outliers import wild_rows
from whosaid.training.grade_arrays import labels_of_rows


class CrowdClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that learns from several graders' (annotators') noisy labels, and tunes itself on them.

    `missing` is a value of `y`, or several, that are gaps beside None, NaN and "". By default that is -1, where `y`
    has no other gaps and is not a scale such as -2 to 2, or -1 and 1. `random_state` draws the folds and landmarks.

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

    def __init__(self, *, missing: Any = None, random_state: Any = 0) -> None:
        self.missing = missing
        self.random_state = random_state

    def fit(self, X: Any, y: Any, trusted: Any = None, groups: Any = None) -> Self:
        """`X` is [items, features], in any units.

        `y` is [items, graders] with gaps, one label an item, or a `whosaid.Grades`. With the last, the rows of `X`
        follow its `image_ids`, or `X` is a DataFrame whose index holds them.

        `trusted` has adjudicated (ground truth) classes: one or a gap for each row, or a mapping from some rows or ids.
        Near-copies, and items that share a value of `groups`, are held out together while the model is tuned.
        """
        if y is None:
            raise ValueError("CrowdClassifier requires y to be passed, but the target y is None.")
        features = self._features(X, reset=True)
        labels = labels_of_rows(row_index(X), features, y, trusted, self.missing)
        opinions = anchored(labels.votes.mean_opinions(), labels.known)
        kept, numbers = usable_rows(X, features, groups, opinions)
        items = LabelledItems(features, labels.votes, labels.known, numbers).subset(kept)
        _warn_of_contradictions(items, labels.classes)
        found = fit_kernel_em(items, check_random_state(self.random_state).randint(2**31))
        self.classes_ = labels.classes
        self.consensus_ = np.where(opinions.any(axis=1, keepdims=True), opinions, 1 / len(labels.classes))
        self.consensus_[kept] = found.posterior
        self.model_ = found.model
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[items, classes], in the order of `classes_`."""
        check_is_fitted(self)
        return self.model_.probabilities(self._features(X, reset=False))

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy; where `y` has several graders, the mean share of an item's graders who agree."""
        predicted = self.predict(X)
        as_in_fit = [] if "-1" in self.classes_.astype(str) else [-1, "-1"]
        missing = as_in_fit if self.missing is None else self.missing
        labels = labels_of_rows(row_index(X), self._features(X, reset=False), y, None, missing)
        opinions = labels.votes.mean_opinions()
        agreement = (opinions * (predicted.astype(str)[:, None] == labels.classes.astype(str))).sum(axis=1)
        weights = opinions.sum(axis=1) * (1 if sample_weight is None else np.asarray(sample_weight))
        return float(np.average(agreement, weights=weights))

    def _features(self, X: Any, reset: bool) -> np.ndarray:
        features = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])
        return features.toarray() if scipy.sparse.issparse(features) else features

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _warn_of_contradictions(items: LabelledItems, classes: np.ndarray) -> None:
    """Trusted labels overrule the graders, so miscoded ones would ruin the model without a word."""
    graded = items.votes.graders_per_item() > 0
    for text in contradicted_warnings(items.votes.of_items(graded), AUTO, items.known[graded], list(map(str, classes))):
        warnings.warn(text, stacklevel=3)


def usable_rows(
    X: Any, features: np.ndarray, groups: Any, opinions: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows to learn from, and for each row a number that it shares with its group and its near-copies."""
    count, index = len(features), row_index(X)
    if groups is not None and np.shape(groups) != (count,):
        raise ValueError(f"X has {count:,} rows, but groups has the shape {np.shape(groups)}. Give one for each row.")
    numbers = np.arange(count) if groups is None else pd.factorize(np.asarray(groups))[0]
    numbers = np.where(numbers < 0, count + np.arange(count), numbers)  # an item without a group stands alone
    if wild := wild_rows(features, opinions):
        named = [f"row {row if index is None else index[row]}: {reason}" for row, reason in wild.items()]
        warnings.warn(f"Some rows of X were set aside ({len(wild):,}):{bullet_list(named)}", stacklevel=3)
    return ~np.isin(np.arange(count), list(wild)), with_near_copies(numbers, features, opinions)


def row_index(X: Any) -> pd.Index | None:
    return X.index if isinstance(X, pd.DataFrame) else None
