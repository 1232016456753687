"""Kernel EM as a scikit-learn estimator. It needs no TensorFlow, MLflow or files."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.posterior import AUTO, contradicted_warnings
from whosaid.training.grade_arrays import labels_of_rows


class CrowdClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that learns from several graders' (annotators') noisy labels, and tunes itself on them.

    `missing` lists the values of `y` that are gaps, beside None, NaN and "". By default that is -1, where `y` has no
    other gaps and is not a scale such as -2 to 2, or -1 and 1. `random_state` draws the folds and landmarks.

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

    def __init__(self, *, missing: Sequence[object] | None = None, random_state: Any = 0) -> None:
        self.missing = missing
        self.random_state = random_state

    def fit(self, X: Any, y: Any, trusted: Any = None, groups: Any = None) -> Self:
        """`X` is [items, features], in any units.

        `y` is [items, graders] with gaps, one label an item, or a `whosaid.Grades`. With the last, the rows of `X`
        follow its `image_ids`, or `X` is a DataFrame whose index holds them.

        `trusted` has adjudicated (ground truth) classes: one or a gap for each row, or a mapping from some rows or ids.
        Items that share a value of `groups`, such as one patient's, are held out together while the model is tuned.
        """
        if y is None:
            raise ValueError("CrowdClassifier requires y to be passed, but the target y is None.")
        features = self._features(X, reset=True)
        labels = labels_of_rows(_index(X, len(features)), y, trusted, self.missing)
        items = LabelledItems(features, labels.votes, labels.known, _group_numbers(groups, len(features)))
        _warn_of_contradictions(items, labels.classes)
        found = fit_kernel_em(items, check_random_state(self.random_state).randint(2**31))
        self.classes_ = labels.classes
        self.consensus_ = found.posterior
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
        labels = labels_of_rows(_index(X, len(predicted)), y, None, self.missing)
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


def _index(features: Any, count: int) -> pd.Index:
    return features.index if isinstance(features, pd.DataFrame) else pd.RangeIndex(count)


def _group_numbers(groups: Any, count: int) -> np.ndarray:
    if groups is None:
        return np.arange(count)
    if np.shape(groups) != (count,):
        raise ValueError(f"X has {count:,} rows, but groups has the shape {np.shape(groups)}. Give one for each row.")
    numbers = pd.factorize(np.asarray(groups))[0]
    return np.where(numbers < 0, count + np.arange(count), numbers)  # an item without a group stands alone
