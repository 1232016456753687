"""The referral threshold, on arrays. benchmarks/safety.py has the long simulations."""

import numpy as np
import pytest
from safety_draws import Screening
from scipy import special, stats
from sklearn.metrics import roc_curve

from whosaid.config.operations import Referral
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.latent_truth import UNKNOWN, BinaryGrades, shares_hard_images
from whosaid.evaluation.referral import cautious_threshold, choose_operating_point, choose_threshold, operating_point
from whosaid.evaluation.served_figures import describe_serving, missed_target_warnings, with_test_figures
from whosaid.inference.decision import Decision


def adjudicated(positives, seed=0):
    ill = np.arange(300 + positives) < positives
    return stats.norm.cdf(np.random.default_rng(seed).normal(2 * ill - 1)), BinaryGrades.adjudicated(ill)


@pytest.mark.parametrize("seed", range(10))
def test_the_bare_quantile_is_the_most_specific_that_is_sensitive_enough(seed):
    random = np.random.default_rng(seed)
    positive = random.integers(2, size=80)
    score = np.round(0.3 * positive + 0.7 * random.random(80), 1)
    false, true, _ = roc_curve(positive, score, drop_intermediate=False)
    first, target = np.argmax(true >= 0.9), np.eye(2)[positive]
    found = operating_point(target, score, choose_threshold(target, score, 90))
    assert found == pytest.approx({"sensitivity": 100 * true[first], "specificity": 100 * (1 - false[first])})


@pytest.mark.parametrize("positives", [76, 150, 176, 1000])
def test_with_a_reference_it_is_the_exact_bound_of_the_quantile(positives):
    score, grades = adjudicated(positives)
    bound = stats.quantile_test(score[:positives], p=0.03, alternative="greater").confidence_interval(0.9).low
    found = cautious_threshold(score, grades, 97, 0.9)
    assert score[score >= found.value].min() == bound
    assert found.confidence_reached >= 0.9


@pytest.mark.parametrize(("accuracy", "draws", "least"), [(None, 120, 90), (0.78, 30, 80)])
def test_new_data_meets_the_target_at_a_bearable_cost(accuracy, draws, least):
    screening = Screening(auc=99.5, accuracy=accuracy)
    met, specificity = screening.outcome(draws)
    assert met >= least
    assert specificity >= screening.attainable - 15


def test_covering_the_graders_mistakes_refers_nearly_everyone():
    assert Screening(auc=99.5, accuracy=0.78).outcome(10, confidence=None)[1] < 10


def graded(seed, overlooked):
    """That share of the positives looks nearly well, to the model and to the graders alike."""
    random, ill = np.random.default_rng(seed), np.arange(750) < 150
    looks = random.normal(np.where(ill & (np.arange(750) >= 150 * overlooked), 3, np.where(ill, -2, -4)), 1.5)
    chance = special.expit(0.6 * looks - 0.5) if overlooked else np.where(ill, 0.78, 0.22)
    votes = random.binomial(3, chance)
    return special.expit(looks), BinaryGrades(votes, 3 - votes, np.full(750, UNKNOWN))


def test_independent_graders_are_not_taken_to_share_mistakes():
    assert sum(shares_hard_images(*graded(seed, 0)) for seed in range(20)) <= 1


def test_positives_that_graders_and_model_both_find_hard_are_allowed_for():
    points = [choose_operating_point(Referral(), *graded(seed, 0.25), [""] * 750) for seed in range(5)]
    cuts = special.logit([point.threshold for point in points])
    sensitivities = 0.75 * stats.norm.sf(cuts, 3, 1.5) + 0.25 * stats.norm.sf(cuts, -2, 1.5)
    assert (sensitivities >= 0.97).sum() >= 4  # none does if the graders are taken as independent
    assert stats.norm.cdf(cuts, -4, 1.5).mean() >= 0.3  # 0.56 is attainable


def test_the_summary_says_that_graders_and_model_share_mistakes():
    score, grades = graded(0, 0.25)
    point = choose_operating_point(Referral(), score, grades, [""] * 750)
    decision = Decision(classes=["well", "ill"], positive_classes=["ill"], referral_threshold=point.threshold)
    truth = Truth(1 * (np.arange(750) < 150), decision.classes, [1], [""] * 750)
    answers = Answers(decision, np.column_stack([1 - score, score]), np.full(750, ""))
    results = {"referral": with_test_figures(point.model_dump(), truth, answers), "abstention": None}
    assert "the graders err on the same images as the model" in describe_serving(results)[0]


def test_copies_of_one_eye_add_no_confidence():
    score, grades = adjudicated(100)
    copies = np.repeat(np.arange(len(score)), 5)
    given = score[copies], BinaryGrades.adjudicated(grades.known[copies]), 97, 0.9
    alone = cautious_threshold(score, grades, 97, 0.9).value
    assert cautious_threshold(*given, copies.astype(str)).value == alone < cautious_threshold(*given).value


def test_by_group_the_worse_eye_decides():
    score, grades = adjudicated(200)
    patients = (np.arange(len(score)) // 2).astype(str).tolist()
    point = choose_operating_point(Referral(), score, grades, patients)
    worse = cautious_threshold(score.reshape(-1, 2).max(axis=1), BinaryGrades.adjudicated(grades.known[::2]), 97, 0.9)
    assert (point.by_group.threshold, point.by_group.positives) == (worse.value, 100)
    assert point.by_group.threshold > point.threshold


def test_too_few_positives_are_said_to_be_so():
    score, grades = adjudicated(20)
    point = choose_operating_point(Referral(), score, grades, [""] * len(score))
    assert point.val["sensitivity"] == 100
    assert point.confidence_reached == pytest.approx(1 - 0.97**20)
    assert "too few positive images (20)" in point.warnings()[0]
    assert "76" in point.warnings()[0]


@pytest.mark.parametrize(("confidence", "threshold"), [(0.9, 0), (None, 0.5)])
@pytest.mark.parametrize("known", [0, UNKNOWN])
def test_no_positive_at_all_is_not_passed_over(confidence, threshold, known):
    grades = BinaryGrades(np.zeros(50), np.ones(50), np.full(50, known))
    point = choose_operating_point(Referral(confidence=confidence), np.linspace(0, 1, 50), grades, [""] * 50)
    assert point.threshold == threshold
    assert "no positive images" in point.warnings()[0]


@pytest.mark.parametrize("score", [np.full(40, 0.3), np.arange(40) % 2 * 1.0, np.geomspace(1e-300, 1, 40)])
@pytest.mark.parametrize("sensitivity", [1, 97, 100])
@pytest.mark.parametrize("positive", [np.arange(40) % 2 * 3, np.full(40, 3)])
def test_odd_scores_and_grades_give_a_threshold(score, sensitivity, positive):
    grades = BinaryGrades(positive, 3 - positive, np.full(40, UNKNOWN))
    point = choose_operating_point(Referral(sensitivity=sensitivity), score, grades, [""] * 40)
    assert 0 <= point.threshold <= 1
    assert point.val["sensitivity"] >= min(sensitivity, 95)


@pytest.mark.parametrize(("overlooked", "warns"), [(0, False), (40, True)])
def test_the_test_set_exposes_mistakes_that_graders_and_model_share(overlooked, warns):
    score, seen = adjudicated(200)
    grades = BinaryGrades(3 * seen.known, 3 - 3 * seen.known, np.full(500, UNKNOWN))
    point = choose_operating_point(Referral(), score, grades, [""] * 500)
    truth = Truth(seen.known | (score.argsort().argsort() < overlooked), ["well", "ill"], [1], [""] * 500)
    decision = Decision(classes=truth.classes, positive_classes=["ill"], referral_threshold=point.threshold)
    answers = Answers(decision, np.column_stack([1 - score, score]), np.full(500, ""))
    warnings = missed_target_warnings(with_test_figures(point.model_dump(), truth, answers))
    assert ["share their mistakes" in warning for warning in warnings] == [True] * warns


def test_the_cost_of_caution_is_the_specificity_given_up():
    score, grades = adjudicated(200)
    cautious, bold = (cautious_threshold(score, grades, 97, confidence) for confidence in (0.9, 0.5))
    lost = 100 * ((score[200:] < bold.value).mean() - (score[200:] < cautious.value).mean())
    assert cautious.specificity_cost == pytest.approx(lost)
    assert lost > 1
