"""The referral threshold, on arrays. benchmarks/safety.py has the long simulations."""

import numpy as np
import pytest
from project import CLASSES, Project, ingested
from safety_draws import SCREENED, Screening, labelled
from scipy import special, stats

from whosaid.config.operations import Referral
from whosaid.consensus.answers import Answers as GradedAnswers
from whosaid.consensus.graders.answer_evidence import AnswerEvidence
from whosaid.core.question import Question
from whosaid.evaluation import referral
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.latent_truth import UNKNOWN, BinaryGrades, shares_hard_images
from whosaid.evaluation.referral import choose_operating_point, referral_warnings
from whosaid.evaluation.results import Served
from whosaid.evaluation.served_figures import describe_serving, with_test_figures
from whosaid.inference.decision import Decision


def point_of(score, grades, groups=None, **target):
    return choose_operating_point(Referral(**target), score, grades, [""] * len(score) if groups is None else groups)


def described(point, score, ill):
    decision = Decision(classes=["a", "b"], positive_classes=["b"], referral_threshold=point.threshold)
    answers = Answers(decision, np.column_stack([1 - score, score]), np.full(len(score), ""))
    tested = with_test_figures(point, Truth(1 * ill, SCREENED, [""] * len(score)), answers)
    return describe_serving(Served.model_construct(referral=tested))[0]


def adjudicated(positives, seed=0, gap=2):
    ill = np.arange(300 + positives) < positives
    return stats.norm.cdf(np.random.default_rng(seed).normal(gap * (ill - 0.5))), labelled(ill)


@pytest.mark.parametrize("positives", [76, 150, 176, 1000])
def test_with_a_reference_it_is_the_exact_bound_of_the_quantile(positives):
    score, grades = adjudicated(positives, gap=4)
    bound = stats.quantile_test(score[:positives], p=0.03, alternative="greater").confidence_interval(0.9).low
    found = point_of(score, grades)
    assert score[score >= found.threshold].min() == bound
    assert found.confidence_reached >= 0.9


@pytest.mark.parametrize(("accuracy", "draws", "least"), [(None, 120, 90), (0.78, 10, 80)])
def test_new_data_meets_the_target_at_a_bearable_cost(accuracy, draws, least):
    screening = Screening(auc=99.5, accuracy=accuracy)
    met, stated, specificity = screening.outcome(draws)
    assert met >= max(least, stated - 3)
    assert specificity >= screening.attainable - 15


@pytest.mark.parametrize("positives", [40, 56, 100, 150])
@pytest.mark.parametrize("group_size", [1, 2])
def test_one_wrong_label_does_not_decide_the_threshold(positives, group_size, monkeypatch):
    for seed in range(3):
        score, grades = adjudicated(positives, seed, gap=3)
        groups = (np.arange(len(score)) // group_size).astype(str).tolist()
        point = point_of(score, labelled((grades.known == 1) | (score == score.min())), groups)
        with monkeypatch.context() as trusting:
            trusting.setattr(referral, "affordable", lambda threshold, *_: threshold)
            clean = point_of(score, grades, groups)
        assert point.val["specificity"] > clean.val["specificity"] - 10.5
        assert point.threshold < np.sort(score[:positives])[1]


def test_the_label_that_was_overruled_is_named_and_the_confidence_is_the_next_ones():
    score, grades = adjudicated(100, gap=3)
    score[0] = 1e-9
    point = point_of(score, grades)
    assert point.confidence_reached == pytest.approx(stats.binom.sf(1, 100, 0.03))
    assert "'odd' scores far below" in referral_warnings(Referral(), point, "odd")[0]


def graded(seed, overlooked):
    """That share of the positives looks nearly well, to the model and to the graders alike."""
    random, ill = np.random.default_rng(seed), np.arange(750) < 150
    looks = random.normal(np.where(ill & (np.arange(750) >= 150 * overlooked), 3, np.where(ill, -2, -4)), 1.5)
    chance = special.expit(0.6 * looks - 0.5) if overlooked else np.where(ill, 0.78, 0.22)
    votes = random.binomial(3, chance)
    return special.expit(looks), BinaryGrades(votes, 3 - votes, np.full(750, UNKNOWN))


def test_independent_graders_are_not_taken_to_share_mistakes():
    assert sum(shares_hard_images(*graded(seed, 0)) for seed in range(12)) <= 1


def test_positives_that_graders_and_model_both_find_hard_are_allowed_for():
    points = [choose_operating_point(Referral(), *graded(seed, 0.25), [""] * 750) for seed in range(5)]
    cuts = special.logit([point.threshold for point in points])
    sensitivities = 0.75 * stats.norm.sf(cuts, 3, 1.5) + 0.25 * stats.norm.sf(cuts, -2, 1.5)
    assert (sensitivities >= 0.97).sum() >= 4  # none does if the graders are taken as independent
    assert stats.norm.cdf(cuts, -4, 1.5).mean() >= 0.3  # 0.56 is attainable


@pytest.mark.parametrize(("overlooked", "why"), [(0, "may overlook"), (0.25, "are seen to err")])
def test_grades_alone_state_no_confidence(overlooked, why):
    score, grades = graded(0, overlooked)
    point = point_of(score, grades)
    sentence = described(point, score, np.arange(750) < 150)
    assert (point.confidence_reached, "% confidence" in sentence, why in sentence) == (None, False, True)


@pytest.mark.parametrize(("overlooked", "stated"), [(0, True), (40, False)])
def test_a_confidence_that_the_test_set_contradicts_is_not_stated(overlooked, stated):
    score, grades = adjudicated(200)
    ill = (grades.known == 1) | (score.argsort().argsort() < overlooked)
    assert ("holds with 94% confidence" in described(point_of(score, grades), score, ill)) == stated


def test_copies_of_a_script_weigh_as_one_in_the_threshold(tmp_path):
    project, found = Project(tmp_path), []
    project.settings |= {"positive_classes": ["three"]}
    script = np.random.default_rng(0).choice(CLASSES, 120)
    for names in ("a", "bcd"):
        given = [
            (image_id, name, grade) for name in names for image_id, grade in zip(project.ids, script, strict=False)
        ]
        project.grades += [project.grades[0] | {"image_id": i, "grader_id": j, "grade": k} for i, j, k in given]
        snapshot = ingested(project.config(), tmp_path / names)
        found.append(referral.binary_grades(snapshot, snapshot.rows("train")))
    np.testing.assert_allclose(found[0].positive, found[1].positive)
    np.testing.assert_allclose(found[0].negative, found[1].negative)


@pytest.mark.parametrize("answer_type", ["rating", "tags"])
def test_validation_labels_are_wanted_for_ratings_and_tags_too(answer_type):
    item, grader = np.divmod(np.arange(300), 3)
    high = item < 25
    question, given = {
        "rating": (Question("", "rating", ("1", "5"), range=(1, 5), refer_above=4), np.where(high, 5.0, 1.0)),
        "tags": (Question("", "tags", ("a", "b"), positive_classes=("b",)), np.column_stack([~high, high])),
    }[answer_type]
    graded = GradedAnswers.collapsed(item, grader, given, 100)
    evidence = AnswerEvidence(question, graded, None, graded.no_trusted())
    wanted = referral.wanting_labels(evidence, question, Referral(), 26).backlog.validation_wanted
    assert wanted == pytest.approx(4 * (76 - 26), rel=0.05)


def test_copies_of_one_eye_add_no_confidence():
    score, grades = adjudicated(100, gap=4)
    copies = np.repeat(np.arange(len(score)), 5)
    given = score[copies], labelled(grades.known[copies])
    alone = point_of(score, grades).threshold
    assert point_of(*given, copies.astype(str).tolist()).threshold == alone < point_of(*given).threshold


def test_by_group_the_worse_eye_decides():
    score, grades = adjudicated(200)
    point = point_of(score, grades, (np.arange(len(score)) // 2).astype(str).tolist())
    worse = point_of(score.reshape(-1, 2).max(axis=1), labelled(grades.known[::2]))
    assert (point.by_group.threshold, point.by_group.positives) == (worse.threshold, 100)
    assert point.by_group.threshold > point.threshold


def test_too_few_positives_lower_the_threshold_and_the_stated_confidence():
    point = point_of(*adjudicated(20, gap=4))
    assert point.confidence_reached == pytest.approx(1 - 0.97**20)
    assert "has 20 positives" in (warning := referral_warnings(Referral(), point, "")[0]) and "takes 76" in warning
    score, grades = adjudicated(20, gap=4)
    assert "cannot assure the target" in described(point, score, grades.known == 1)
    assert Screening(20).outcome(100)[0] >= 75  # the lowest positive itself meets the target in 46%


@pytest.mark.parametrize("known", [0, UNKNOWN])
def test_no_positive_at_all_is_not_passed_over(known):
    point = point_of(np.linspace(0, 1, 50), BinaryGrades(np.zeros(50), np.ones(50), np.full(50, known)))
    assert point.threshold == 0
    assert "no positive item" in referral_warnings(Referral(), point, "")[0]


@pytest.mark.parametrize("score", [np.full(40, 0.3), np.arange(40) % 2 * 1.0, np.geomspace(1e-300, 1, 40)])
@pytest.mark.parametrize("sensitivity", [1, 97, 100])
@pytest.mark.parametrize("positive", [np.arange(40) % 2 * 3, np.full(40, 3)])
def test_odd_scores_and_grades_give_a_threshold(score, sensitivity, positive):
    grades = BinaryGrades(positive, 3 - positive, np.full(40, UNKNOWN))
    point = choose_operating_point(Referral(sensitivity=sensitivity), score, grades, [""] * 40)
    assert 0 <= point.threshold <= 1
    assert point.val["sensitivity"] >= min(sensitivity, 95)


def test_the_cost_of_caution_is_the_specificity_given_up():
    score, grades = adjudicated(200)
    cautious, bold = (point_of(score, grades, confidence=confidence) for confidence in (0.9, 0.5))
    lost = 100 * ((score[200:] < bold.threshold).mean() - (score[200:] < cautious.threshold).mean())
    assert cautious.specificity_cost == pytest.approx(lost)
    assert lost > 1
