import numpy as np
import pytest
from scipy.stats import bootstrap
from sklearn.metrics import roc_curve

from whosaid.config.operations import Promotion
from whosaid.evaluation.promotion import Answers, Truth, judge
from whosaid.evaluation.referral import choose_threshold, operating_point

CLASSES = ["a", "b", "c"]
LABELS = np.arange(600) % 3
TRUTH = Truth(LABELS, CLASSES, [2], [""] * 600)


def wrong_on(images):
    return Answers(np.eye(3)[(LABELS + np.isin(np.arange(600), images)) % 3], CLASSES, binary=False)


def verdict(challenger, champion, truth=TRUTH, figures=None, **settings):
    return judge(Promotion(**settings), truth, figures or {}, challenger, champion and (7, champion))


def test_the_bound_agrees_with_scipy():
    difference = 100.0 * ((np.arange(600) < 60).astype(int) - np.isin(np.arange(600), range(40, 110)))
    expected = bootstrap((difference,), np.mean, alternative="less", method="percentile", rng=0).confidence_interval
    found = verdict(wrong_on(range(60)), wrong_on(range(40, 110))).comparison
    assert found["upper_bound"] == pytest.approx(expected.high, abs=0.35)


@pytest.mark.parametrize(
    ("ours", "margin", "promoted"),
    [(range(20), 0, True), (range(45, 100), 0, False), (range(45, 100), 3, True), (range(150), 3, False)],
)
def test_a_small_lead_needs_a_margin(ours, margin, promoted):
    assert verdict(wrong_on(ours), wrong_on(range(60)), margin=margin).promoted == promoted


def test_a_lead_on_one_patient_is_no_evidence():
    patients = Truth(LABELS, CLASSES, [2], [f"p{index // 30}" for index in range(600)])
    ours, theirs = wrong_on(range(300, 305)), wrong_on(range(30))
    assert (verdict(ours, theirs).promoted, verdict(ours, theirs, patients).promoted) == (True, False)


@pytest.mark.parametrize("champion", [None, wrong_on(range(300))])
@pytest.mark.parametrize(("sensitivity", "promoted"), [(95.0, True), (94.9, False), (None, False)])
def test_floors_bind_the_first_model_too(champion, sensitivity, promoted):
    found = verdict(wrong_on([]), champion, figures={"sensitivity": sensitivity}, floors={"sensitivity": 95})
    assert (found.promoted, "its floor is 95" in found.reason) == (promoted, not promoted)


def test_the_champions_classes_are_matched_by_name():
    old = Answers(np.eye(3)[LABELS][:, [1, 0]], ["B", "a"], binary=False)  # it has never heard of c
    assert verdict(wrong_on([]), old).comparison["champion"] == pytest.approx(100 / 3)
    binary = Answers(np.eye(2)[(LABELS == 2).astype(int)], ["negative", "positive"], binary=True)
    found = verdict(wrong_on([0, 1]), binary).comparison
    assert (found["metric"], found["champion"], found["challenger"]) == ("binary_error", 0, pytest.approx(1 / 6))


@pytest.mark.parametrize("seed", range(10))
def test_the_referral_threshold_is_the_most_specific_that_is_sensitive_enough(seed):
    random = np.random.default_rng(seed)
    positive = random.integers(2, size=80)
    score = np.round(0.3 * positive + 0.7 * random.random(80), 1)
    false, true, _ = roc_curve(positive, score, drop_intermediate=False)
    first, target = np.argmax(true >= 0.9), np.eye(2)[positive]
    found = operating_point(target, score, choose_threshold(target, score, 90))
    assert found == pytest.approx({"sensitivity": 100 * true[first], "specificity": 100 * (1 - false[first])})
