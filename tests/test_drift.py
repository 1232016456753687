"""The monitor's promise, by seeded simulation on real digits. benchmarks/drift.py has larger data."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import fisher_exact
from sklearn.datasets import load_digits

from whosaid.evaluation.drift.checks import compare
from whosaid.evaluation.drift.profile import Profile, Profiler, Profiles, appearance_of
from whosaid.evaluation.drift.two_samples import counts_differ, items_keep_together, share_is_higher
from whosaid.inference.classifier import ClassifierManifest
from whosaid.inference.encoder import EncoderSpec

DIGITS = load_digits()
PIXELS = np.uint8(DIGITS.images * 255 / 16)[..., None].repeat(3, axis=3)
LOOKS, DARK = appearance_of(PIXELS), appearance_of(PIXELS // 2)
MODEL = ClassifierManifest.model_construct(
    classes=list("0123456789"), referral_threshold=0.5, abstains=True, encoder=EncoderSpec("image", "pixels", "graph")
)


def profile(rows, dark=0, seen=DIGITS.target):
    """As by an encoder that does not see brightness. `seen` is the class that the model gives each digit."""
    looks = np.vstack([DARK[rows[:dark]], LOOKS[rows[dark:]]])
    return Profile(DIGITS.data[rows], looks, np.bincount(seen[rows], minlength=10), referred=(seen[rows] > 5).sum())


def reasons(new, **splits):
    return [name for name, finding in compare(new, splits, {"": MODEL}).items() if finding.drifted]


@pytest.mark.parametrize("known", [12, 300])
def test_few_false_alarms_on_held_out_batches(known):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        new, train, test = np.split(random.permutation(len(LOOKS))[: 100 + known], [100, 100 + known * 2 // 3])
        alarms += bool(reasons(profile(new), train=profile(train), test=profile(test)))
    assert alarms <= 5


def test_a_darker_fifth_and_a_fifth_from_an_unseen_class_are_found():
    random, darker, unseen = np.random.default_rng(0), 0, 0
    for digit in list(range(10)) * 2:
        is_unseen = DIGITS.target == digit
        seen = np.where(is_unseen, (digit + random.integers(1, 10, len(LOOKS))) % 10, DIGITS.target)
        usual, others = (random.permutation(np.flatnonzero(mask)) for mask in (~is_unseen, is_unseen))
        reference = profile(usual[100:600])
        darker += "appearance" in reasons(profile(usual[:100], dark=20), train=reference)
        unseen += "embeddings" in reasons(profile(np.r_[usual[:80], others[:20]], seen=seen), train=reference)
    assert min(darker, unseen) >= 18


def test_a_huge_batch_with_a_trifling_difference_has_not_drifted():
    rows = np.random.default_rng(0).permutation(len(LOOKS))
    usual = replace(profile(rows[:700]), classes=np.full(10, 10**4), referred=40_000, abstained=2000)
    new = replace(
        profile(rows[700:1700], dark=10), classes=np.arange(95, 105) * 1000, referred=420_000, abstained=30_000
    )
    findings = compare(replace(new, embeddings=new.embeddings + 0.1), {"train": usual}, {"": MODEL})
    assert findings["referral_rate"].p_value < 1e-6
    assert not any(finding.drifted for finding in findings.values())
    assert reasons(replace(new, referred=500_000, unreadable=10**5), train=usual) == [
        "referral_rate",
        "unreadable_rate",
    ]


def test_items_like_a_test_set_from_another_camera_have_not_drifted():
    train, test, new = np.split(np.random.default_rng(0).permutation(len(LOOKS))[:650], [500, 550])
    splits = {"train": profile(train), "test": profile(test)}
    other_camera = replace(profile(new), embeddings=DIGITS.data[new, ::-1])
    assert reasons(other_camera, **splits) == ["embeddings"]
    splits["test"] = replace(splits["test"], embeddings=DIGITS.data[test, ::-1])
    assert reasons(other_camera, **splits) == reasons(profile(new), **splits) == []


def test_both_eyes_of_each_patient_are_no_drift():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(20):
        eyes = random.normal(size=(200, 64)).repeat(2, axis=0) + 0.6 * random.normal(size=(400, 64))
        alarms += items_keep_together(eyes[:100], eyes[100:]) <= 0.016
    assert alarms <= 1


@pytest.mark.parametrize("width", [1, 3, 500])
def test_vectors_of_any_width_and_unit(width):
    random = np.random.default_rng(0)
    units = 10.0 ** random.integers(-6, 6, width)
    new, usual = np.split(random.normal(size=(300, width)) * units, [100])
    assert items_keep_together(new, usual, mixed_units=True) > 0.016
    assert items_keep_together(new + 1.5 * units, usual, mixed_units=True) == 0.001
    assert items_keep_together(0 * new, 0 * usual) == 1
    assert items_keep_together(new[:1], usual[:1]) == 1


def test_the_tests_of_counts_against_scipy():
    assert share_is_higher(9, 40, 11, 200) == pytest.approx(fisher_exact([[9, 31], [11, 189]], "greater").pvalue)
    exact = fisher_exact([[14, 26], [45, 155]]).pvalue
    assert counts_differ(np.array([14, 26]), np.array([45, 155])) == pytest.approx(exact, abs=0.03)


def test_the_sample_is_even_over_a_long_batch_and_is_stored_whole(tmp_path):
    profiler = Profiler(200)
    for part in np.arange(10_000.0).reshape(100, 100, 1):
        profiler(["text"] * 100, part)
    sample = profiler.with_sample(profile(np.arange(5)))
    assert np.histogram(sample.embeddings, 4, (0, 10_000))[0] == pytest.approx([50] * 4, abs=18)
    Profiles({"new": sample}).save(tmp_path)
    np.testing.assert_equal(vars(Profiles.load(tmp_path).parts["new"]), vars(sample))
