"""The gate, on arrays."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from safety_draws import first_promotions, promotion_rate, worn_error
from scipy import stats

from whosaid.config.operations import Promotion, Referral
from whosaid.core.question import Question
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.learned import Learned
from whosaid.evaluation.promotion import Incumbent, judge
from whosaid.evaluation.served_figures import problems, share_of, unfit_to_serve
from whosaid.evaluation.uncertainty import sign_flip_p, upper_bound
from whosaid.inference.decision import Decision

CLASSES = ["a", "b", "c"]
IMAGES = np.arange(600)
LABELS = IMAGES % 3
QUESTION = Question(classes=CLASSES, positive_classes=["c"])
TRUTH = Truth(LABELS, QUESTION, [""] * 600)
PATIENTS = Truth(LABELS, QUESTION, [f"p{index // 30}" for index in IMAGES])


def wrong_on(images=(), abstained=(), **decision):
    """Its mistakes swap the two negative classes. The positives' scores rise from 0.5 to 1."""
    wrong = np.isin(IMAGES, IMAGES[LABELS < 2][list(images)])
    probabilities = np.eye(3)[np.where(wrong, 1 - LABELS, LABELS)]
    probabilities[LABELS == 2] = [[1 - risk, 0, risk] for risk in np.linspace(0.501, 1, 200)]
    decision = Decision(**{"classes": CLASSES, "positive_classes": ["c"], "referral_threshold": 0.5, **decision})
    return Answers(decision, probabilities, np.where(np.isin(IMAGES, abstained), "ungradable", ""))


def verdict(challenger, champion, truth=TRUTH, unseen=IMAGES >= 0, anchor=None, target=97, **settings):
    rivals = [
        answers and Incumbent(number, answers, unseen, target=Referral())
        for number, answers in ((7, champion), (3, anchor))
    ]
    return judge(Promotion(**settings), Referral(sensitivity=target), truth, challenger, *rivals)


@pytest.mark.parametrize(("wins", "losses"), [(1, 0), (5, 0), (30, 18), (7, 7), (0, 3), (600, 540)])
def test_without_groups_the_test_is_mcnemars(wins, losses):
    differences = np.repeat([-1, 1, 0], [wins, losses, 50])
    expected = stats.binomtest(losses, wins + losses, alternative="less").pvalue
    assert sign_flip_p(differences, np.arange(len(differences))) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("step", "tolerance"), [(1, 1e-12), (0.375, 0.02)])
def test_whole_groups_are_flipped(seed, step, tolerance):
    random = np.random.default_rng(seed)
    differences, unit = step * random.integers(-1, 2, 40), random.integers(9, size=40)
    totals = np.bincount(unit, differences)
    expected = np.mean([totals @ signs <= totals.sum() for signs in itertools.product((-1, 1), repeat=len(totals))])
    assert sign_flip_p(differences, unit) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("losses", [0, 3, 40])
def test_the_bound_of_a_share_is_clopper_and_pearsons(losses):
    expected = stats.binomtest(losses, 200, alternative="less").proportion_ci().high
    assert upper_bound(1.0 * (np.arange(200) < losses), np.arange(200), 1, 0.95) == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("metric", ["error", "nll"])
@pytest.mark.parametrize(("theirs", "passed"), [(0, False), (1, False), (4, False), (6, True)])
def test_a_tie_or_a_few_wins_are_no_evidence(metric, theirs, passed):
    assert verdict(wrong_on(), wrong_on(range(theirs)), metric=metric).passed == passed


@pytest.mark.parametrize(
    ("ours", "margin", "passed"),
    [
        (range(20), 0, True),
        (range(45, 100), 0, False),
        (range(45, 100), 3, True),
        (range(150), 3, False),
        (range(20), -6, False),
        (range(60), 0.1, False),
    ],
)
def test_a_small_lead_needs_a_margin(ours, margin, passed):
    assert verdict(wrong_on(ours), wrong_on(range(60)), margin=margin).passed == passed


def test_a_lead_on_one_patient_is_no_evidence():
    ours, theirs = wrong_on(range(300, 303)), wrong_on(range(20))
    assert (verdict(ours, theirs).passed, verdict(ours, theirs, PATIENTS).passed) == (True, False)


@pytest.mark.parametrize(
    ("images", "disagreement", "group_size"), [(100, 0.2, 1), (200, 0.01, 1), (1000, 0.0025, 1), (200, 0.1, 2)]
)
def test_an_equal_model_is_seldom_promoted(images, disagreement, group_size):
    assert promotion_rate(images, disagreement, 0.5, 4000, group_size) <= 5


def test_a_margin_is_not_passed_for_want_of_images():
    """Two points worse, which 100 images often do not show at all."""
    assert promotion_rate(100, 0.02, 0, 4000, margin=2) <= 5


def test_losses_within_the_margin_do_not_add_up():
    champion, anchor, outcomes = wrong_on(), None, []
    for errors in (4, 8, 12, 16, 20):
        found = verdict(wrong_on(range(errors)), champion, anchor=anchor, margin=2.5)
        outcomes.append(found.passed)
        if found.passed:
            assert found.anchor == (3 if anchor else 7)
            champion, anchor = wrong_on(range(errors)), anchor or champion
    assert outcomes == [True, True, False, False, False]


def test_only_beating_the_anchor_lifts_it():
    champion, anchor = wrong_on(range(30)), wrong_on(range(20))
    found = [verdict(wrong_on(range(errors)), champion, anchor=anchor) for errors in (22, 5)]
    assert [(own.passed, own.anchor) for own in found] == [(True, 3), (True, None)]


def test_no_margin_excuses_a_loss_of_sensitivity():
    found = verdict(wrong_on(referral_threshold=0.8), wrong_on(range(100)), margin=50)
    assert not found.passed
    assert "sensitivity is 40.0% against version 7's 100.0%" in found.reason


def test_a_loss_of_sensitivity_by_group_counts_too():
    eyes = Truth(LABELS, QUESTION, [f"p{index // 2}" for index in IMAGES])
    found = verdict(wrong_on(group_threshold=0.8), wrong_on(range(100)), eyes)
    assert [name for name, guard in found.comparison.guards.items() if guard.failed] == ["sensitivity by group"]


def test_abstentions_count_as_referrals():
    ours = wrong_on(referral_threshold=0.8, abstained=[*IMAGES[LABELS == 2], 0, 1])
    found = verdict(ours, wrong_on(range(100)))
    assert found.passed
    shares = {name: guard.challenger for name, guard in found.comparison.guards.items()}
    assert shares == pytest.approx({"sensitivity": 100, "specificity": 99.5})


@pytest.mark.parametrize("champion", [None, wrong_on(range(100))])
@pytest.mark.parametrize("ours", [wrong_on(abstained=range(400)), wrong_on(referral_threshold=0)])
def test_a_model_that_hardly_decides_is_refused(ours, champion):
    assert not verdict(ours, champion).passed


def test_referring_every_negative_is_refused_though_one_positive_is_let_through():
    answers = screening(1e-9)
    answers.probabilities[2] = [1, 0, 0]
    assert verdict(answers, None).reason.startswith("Its referrals are no better than chance")


@pytest.mark.parametrize("champion", [None, wrong_on(range(300), referral_threshold=0.8)])
@pytest.mark.parametrize(("threshold", "passed"), [(0.52, True), (0.55, False), (0.665, False)])
def test_a_target_that_is_clearly_missed_is_refused_first_or_not(champion, threshold, passed):
    found = verdict(wrong_on(referral_threshold=threshold), champion)
    assert (found.passed, found.reason.startswith("The target of 97% is not met")) == (passed, not passed)
    assert ("whosaid promote" in found.reason) != passed


def screening(threshold, wrong=0):
    """The negatives' risks rise evenly from 0 to 0.45. The positives' do from 0.5, but for two at 0.32 and 0.35."""
    answers = wrong_on(range(wrong), referral_threshold=threshold)
    risk = answers.probabilities[:, 2].copy()
    risk[LABELS < 2], risk[[2, 5]] = np.linspace(0.001, 0.45, 400), (0.32, 0.35)
    grades = np.eye(3)[np.where(LABELS < 2, answers.probabilities.argmax(axis=1), 0)]
    return Answers(answers.decision, (1 - risk[:, None]) * grades + risk[:, None] * [0, 0, 1], answers.abstained)


@pytest.mark.parametrize(
    ("ours", "theirs", "target", "passed"),
    [
        (0.01, 0.28, 97, False),
        (0.2, 0.28, 97, False),
        (0.31, 0.38, 97, True),
        (0.01, 0.38, 97, False),
        (0.2, 0.28, 99, True),
    ],
)
def test_lost_specificity_needs_found_positives_or_a_higher_target(ours, theirs, target, passed):
    found = verdict(screening(ours), screening(theirs, wrong=100), target=target)
    assert (found.comparison.better, found.passed, "served specificity" in found.reason) == (True, passed, not passed)


def test_a_worn_test_set_does_not_flatter_the_reported_error():
    tested, reported, true = np.mean([worn_error(300, 15, 0.7, 365, seed) for seed in range(6)], axis=0)
    standard_error = np.sqrt(15 * 85 / 300)
    assert true - tested > standard_error > abs(true - reported)


@pytest.mark.parametrize("answer_type", ["tags", "rating"])
def test_guessed_tags_and_ratings_are_refused_too(answer_type):
    assert first_promotions(answer_type, 100, 0, 100) <= 4
    assert first_promotions(answer_type, 100, 0.7, 20) == 100


def test_a_class_that_is_never_found_is_bad_news():
    answers = wrong_on(np.arange(0, 400, 2))
    assert problems(TRUTH, answers, 97) == ["It never finds the class a (0 of 200 test items)."]
    assert problems(TRUTH, wrong_on(range(40)), 97) == []


def test_a_model_that_ranks_rare_positives_well_is_not_at_chance():
    ill = IMAGES < 20
    risk = np.where(ill, 0.3, 0.01) + IMAGES % 7 / 100
    decision = Decision(classes=["well", "ill"], positive_classes=["ill"], referral_threshold=0.2)
    answers = Answers(decision, np.column_stack([1 - risk, risk]), np.full(600, ""))
    assert verdict(
        answers, None, Truth(1 * ill, Question(classes=decision.classes, positive_classes=["ill"]), [""] * 600)
    ).passed


@pytest.mark.parametrize("champion", [None, wrong_on(range(300))])
@pytest.mark.parametrize(("threshold", "passed"), [(0.525, True), (0.527, False)])
def test_floors_bind_the_first_model_too(champion, threshold, passed):
    champion = champion and wrong_on(range(300), referral_threshold=threshold)
    found = verdict(wrong_on(referral_threshold=threshold), champion, floors={"sensitivity": 95})
    assert (found.passed, "its floor is 95" in found.reason) == (passed, not passed)


def test_an_undefined_figure_misses_its_floor():
    healthy = Truth(LABELS % 2, QUESTION, [""] * 600)
    assert "sensitivity is undefined" in verdict(wrong_on(), None, healthy, floors={"sensitivity": 95}).reason


def binary(positive):
    decision = Decision(
        classes=["negative", "positive"],
        positive_classes=["positive"],
        binary=True,
        binary_positive_classes=positive,
        referral_threshold=0.5,
    )
    return Answers(decision, np.eye(2)[(LABELS == 2) * (IMAGES > 2) * 1], np.full(600, ""))


def test_the_champions_classes_are_matched_by_name():
    old = wrong_on(range(6), classes=["C", "B", "a"], positive_classes=["C"])
    old = Answers(old.decision, old.probabilities[:, ::-1], old.abstained)
    assert verdict(wrong_on(), old).comparison.champion == pytest.approx(1)
    found = verdict(wrong_on([0, 1]), binary(["c"])).comparison
    assert (found.metric, found.challenger, found.champion) == ("binary_error", 0, pytest.approx(1 / 6))


@pytest.mark.parametrize(
    ("champion", "cause"),
    [
        (wrong_on(classes=["x", "y", "z"], positive_classes=["z"]), "classes are x, y, z"),
        (wrong_on(range(300), positive_classes=["b", "c"]), "positive classes b, c"),
        (wrong_on(range(300), positive_classes=[], referral_threshold=None), "positive classes none"),
        (binary(["b"]), "positive classes b"),
        (binary(None), "not on record"),
        (Answers(wrong_on().decision, np.zeros((600, 3)), np.full(600, "")), "cannot read"),
    ],
)
def test_a_person_decides_between_models_that_cannot_be_compared(champion, cause):
    found = verdict(wrong_on(), champion, margin=100)
    assert (found.passed, found.comparable, found.comparison) == (False, False, None)
    assert cause in found.reason


def test_images_that_the_champion_learned_do_not_protect_it():
    ours, theirs = wrong_on(range(40)), wrong_on(range(300, 330))
    found = verdict(ours, theirs, unseen=IMAGES >= 300)
    assert (verdict(ours, theirs).passed, found.passed) == (False, True)
    assert (found.comparison.images, found.comparison.images_left_out) == (300, 300)
    assert not verdict(ours, theirs, unseen=IMAGES < 0).comparable


def test_an_image_is_known_by_its_id_its_content_or_its_group(tmp_path):
    def table(*rows):
        return pa.table(dict(zip(("image_id", "sha256", "group", "split"), zip(*rows, strict=True), strict=True)))

    then = table(("a", "1", "ann", "train"), ("b", "2", "", "val"), ("c", "3", "cy", "test"), ("d", "4", "", "train"))
    Learned.of(then).save(tmp_path / "learned.npz")
    today = {
        ("a", "re-encoded", "", "test"): True,
        ("renamed", "2", "", "test"): True,
        ("other eye", "5", "ann", "test"): True,
        ("d", "4", "newly named", "train"): True,
        ("its other eye", "6", "newly named", "test"): True,
        ("c", "3", "cy", "test"): False,
        ("new", "7", "", "test"): False,
    }
    assert Learned.load(tmp_path / "learned.npz").seen(table(*today)).tolist() == list(today.values())


def test_an_interval_is_wilsons_for_what_the_groups_are_worth():
    hits = np.arange(50) < 42
    expected = stats.binomtest(42, 50).proportion_ci(method="wilson")
    for copies in (1, 2):
        found = share_of(np.repeat(hits, copies), np.repeat(np.arange(50), copies))
        assert found == pytest.approx((84, 100 * expected.low, 100 * expected.high), abs=0.01)


@pytest.mark.parametrize("shares", [(1 / 3, 1 / 3, 1 / 3), (0.8, 0.15, 0.05)])
@pytest.mark.parametrize("count", [20, 60, 400])
def test_a_model_at_chance_is_refused_and_a_fair_one_is_not(count, shares):
    random = np.random.default_rng(0)

    def refused(share_known, guesses):
        labels = random.choice(3, count, p=shares)
        said = np.where(random.random(count) < share_known, labels, random.choice(3, count, p=guesses))
        answers = Answers(Decision(classes=CLASSES), np.eye(3)[said], np.full(count, ""))
        return (
            bool(unfit_to_serve(Truth(labels, Question(classes=CLASSES), [""] * count), answers, 97))
            or len(set(labels)) == 1
        )

    assert np.mean([refused(0, shares) for _ in range(500)]) > 0.975
    assert all(refused(0, (1, 0, 0)) for _ in range(20))
    assert np.mean([refused(0.8, shares) for _ in range(200)]) < (0.5 if count == 20 else 0.02)
