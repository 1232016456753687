import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as oracle

from whosaid.evaluation import metrics
from whosaid.evaluation.selection import best_method, best_replicate
from whosaid.inference.recipe import log_prior_shifts, shifted


@pytest.mark.parametrize("seed", range(12))
def test_metrics_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(4, size=(200, 1 + seed % 3))  # more than one column makes a soft target
    target = np.eye(4)[labels].mean(axis=1)
    probabilities = softmax(np.round(2 * target + random.normal(size=target.shape)), axis=1)  # with ties
    truth, each = labels.ravel(), np.repeat(probabilities, labels.shape[1], axis=0)
    positive, score = truth >= 2, each[:, 2:].sum(axis=1)
    false_positive, true_positive, _ = oracle.roc_curve(positive, score, drop_intermediate=False)
    assert metrics.score(target, probabilities, [2, 3]) == pytest.approx(
        {
            "error": 100 * oracle.zero_one_loss(truth, each.argmax(axis=1)),
            "binary_error": 100 * oracle.zero_one_loss(positive, score > each[:, :2].sum(axis=1)),
            "binary_auc": 100 * oracle.roc_auc_score(positive, score),
            "spec_at_97_sens": 100 * (1 - false_positive[true_positive >= 0.97].min()),
            "nll": oracle.log_loss(truth, each),
            "ece": metrics.ece(np.eye(4)[truth], each),  # a soft target counts as its grades would
        }
    )


def test_undefined_metrics_are_none():
    found = metrics.score(np.eye(3)[[0, 1]], np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]]), [2])
    assert (found["binary_auc"], found["spec_at_97_sens"], found["binary_error"]) == (None, None, 50)


def test_prior_correction_adds_the_log_ratio_of_smoothed_shares():
    train, val = np.eye(3)[[0] * 5 + [1] * 2], np.eye(3)[[1, 2]]
    shifts = log_prior_shifts(train, val, enabled=True)
    np.testing.assert_allclose(np.exp(shifts["val"]), np.array([1, 2, 2]) / 5 / [0.6, 0.3, 0.1])
    np.testing.assert_allclose(np.exp(shifts["test"]), np.array([6, 4, 2]) / 12 / [0.6, 0.3, 0.1])
    logits = np.array([[1.0, -2, 0.5]])
    np.testing.assert_allclose(shifted(softmax(logits), shifts["val"]), softmax(logits + shifts["val"]))
    assert not log_prior_shifts(train, val, enabled=False)["test"].any()


def test_selection_goes_by_mean_error_and_then_nll():
    lucky = [{"error": 1, "nll": 1}, {"error": 9, "nll": 1}]
    steady = [{"error": 4, "nll": 2}, {"error": 4, "nll": 1}]
    assert best_method({"lucky": lucky, "steady": steady}) == "steady"
    assert best_replicate(steady) == 1


def test_after_class_balancing_the_correction_starts_from_equal_shares():
    shifts = log_prior_shifts(np.eye(2)[[0] * 7 + [1]], np.eye(2)[[0, 0]], enabled=True, balanced=True)
    np.testing.assert_allclose(np.exp(shifts["val"]), [1.5, 0.5])


def test_a_binary_method_is_selected_only_when_it_stands_alone():
    binary = {"binary": [{"binary_auc": 100, "binary_error": 0}]}
    assert best_method(binary | {"graded": [{"error": 50, "nll": 2}]}) == "graded"
    assert best_method(binary) == "binary"
