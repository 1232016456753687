"""A run's consensus, calibration, the ensemble's weights and the choice among methods."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import cohen_kappa_score

from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import class_posterior
from whosaid.data.stored_consensus import RunConsensus
from whosaid.evaluation.calibration import fit_mixture, fit_temperature
from whosaid.evaluation.metrics import ece, quadratic_kappa
from whosaid.evaluation.selection import against_leader, clearly_better
from whosaid.training.methods.estimators import VoteRegression


def graded(truth, confusion, per_image, random):
    image = np.repeat(np.arange(len(truth)), per_image)
    label = (confusion[truth[image]].cumsum(axis=1) > random.random((len(image), 1))).argmax(axis=1)
    return Opinions.collapsed(image, np.arange(len(image)) % 11, label, len(truth), len(confusion))


def accuracy(scores, truth):
    return (scores.argmax(axis=1) == truth).mean()


def consensus(embeddings, votes):
    return RunConsensus.of_embeddings(LabelledItems.graded(embeddings, votes), embeddings[:1], seed=0)


def test_the_pictures_undo_a_mistake_that_all_graders_share():
    random = np.random.default_rng(0)
    truth, confusion = random.integers(4, size=800), 0.88 * np.eye(4) + 0.03
    confusion[0] = [0.54, 0.40, 0.03, 0.03]
    embeddings, votes = (
        random.normal(size=(4, 30))[truth] + random.normal(size=(800, 30)),
        graded(truth, confusion, 2, random),
    )
    assert accuracy(class_posterior(votes, "dawid-skene"), truth) < 0.88
    assert accuracy(consensus(embeddings, votes).posterior, truth) > 0.92


@pytest.mark.parametrize(("seed", "class_signal"), [(0, 0), (1, 0.15)])
def test_it_does_not_drift_toward_clusters_that_are_not_the_classes(seed, class_signal):
    random = np.random.default_rng(seed)
    truth = random.integers(4, size=3000)
    camera = np.where(random.random(3000) < 0.3, truth, random.integers(4, size=3000))
    embeddings = 2 * random.normal(size=(4, 30))[camera] + class_signal * random.normal(size=(4, 30))[truth]
    votes = graded(truth, 0.76 * np.eye(4) + 0.06, 1, random)
    found = consensus(embeddings + random.normal(size=(3000, 30)), votes)
    assert accuracy(found.posterior, truth) > accuracy(votes.mean_opinions(), truth) - 0.02


@pytest.mark.parametrize("right", [1, 0.7])
def test_the_true_temperature_is_found_from_noisy_grades_too(right):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(8000, 4))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    confusion = right * np.eye(4) + (1 - right) / 3 * (1 - np.eye(4))
    evidence = confusion.T[graded(truth, confusion, 1, random).label]
    assert fit_temperature(softmax(1.8 * logits, axis=1), evidence) == pytest.approx(1.8, rel=0.08)


def test_a_few_validation_images_move_little():
    assert 0.7 < fit_temperature(np.array([[0.7, 0.3]] * 5), np.array([[1, 0]] * 5)) < 1
    likelihoods = np.array([[1, 1, 1, 0], [0, 0, 0, 1]])
    assert fit_mixture(likelihoods, np.full(2, 10)) == pytest.approx([13 / 24, 11 / 24])
    assert fit_mixture(np.tile(likelihoods, 1000), np.full(2, 10)) == pytest.approx([0.75, 0.25], abs=0.002)


@pytest.mark.parametrize(
    ("images", "lead", "least", "most"), [(30, 0, 0, 0.05), (500, 0, 0, 0.07), (500, 0.12, 0.9, 1)]
)
def test_luck_among_many_methods_seldom_beats_the_ensemble(images, lead, least, most):
    random, wins = np.random.default_rng(0), []
    for _ in range(200):
        right = (random.random((21, images)) < 0.8 + lead * (np.arange(21) == 1)[:, None]).astype(float)
        wins.append(clearly_better(right[1 + right[1:].mean(axis=1).argmax()], right[0], rivals=20))
    assert least <= np.mean(wins) <= most


@pytest.mark.parametrize(
    ("wrong", "chosen"),
    [
        ({"bn": 95, "dn": 97, "wdn": 102}, "kernel-em"),
        ({"bn": 95, "dn": 97, "wdn": 99}, "bn"),
        ({"bn": 97, "dn": 98}, "kernel-em"),
        ({"bn": 95, "dn": 102, "wdn": 102, "vote-regression": 96}, "vote-regression"),
        ({"bn": 80, "dn": 102, "wdn": 102, "vote-regression": 96}, "bn"),
    ],
)
def test_the_leader_falls_if_it_is_last_or_clearly_beaten_and_soonest_to_the_vote(wrong, chosen):
    rightness = {name: 1.0 * (np.arange(500) >= count) for name, count in (wrong | {"kernel-em": 100}).items()}
    assert against_leader("kernel-em", rightness, {name: -own.mean() for name, own in rightness.items()}) == chosen


@pytest.mark.parametrize("classes", [4, 6])
def test_the_votes_regression_keeps_up_with_scikit_learns(classes):
    """Of six classes, nobody names two."""
    pixels, truth = load_digits(n_class=4, return_X_y=True)
    votes = graded(truth[:400], 0.1 + 0.6 * np.eye(4), 3, np.random.default_rng(0))
    items = LabelledItems.graded(pixels[:400], replace(votes, n_classes=classes))
    ours = VoteRegression(None, 0).fit(items).probabilities(pixels[400:])
    theirs = RidgeClassifierCV(np.logspace(0, 6)).fit(pixels[:400], votes.mean_opinions().argmax(axis=1))
    assert (ours.argmax(axis=1) == truth[400:]).mean() > theirs.score(pixels[400:], truth[400:]) - 0.02
    assert ours[:, 4:].sum(axis=1).max() < 0.3 < ours.max(axis=1).mean()


def test_kappa_and_calibration_error():
    random = np.random.default_rng(0)
    truth = random.integers(5, size=300)
    probabilities = softmax(2 * np.eye(5)[truth] + random.normal(size=(300, 5)), axis=1)
    expected = cohen_kappa_score(truth, probabilities.argmax(axis=1), weights="quadratic")
    assert quadratic_kappa(np.eye(5)[truth], probabilities) == pytest.approx(100 * expected)
    assert quadratic_kappa(np.eye(3)[[0, 0]], np.eye(3)[[0, 0]]) is None
    sure = np.array([[0.9, 0.1]] * 4 + [[0.4, 0.6]] * 2)
    assert ece(np.eye(2)[[0, 0, 0, 1, 1, 1]], sure) == pytest.approx(100 * (4 * 0.15 + 2 * 0.4) / 6)
