from dataclasses import replace

import numpy as np
import pytest
from leaks import vectors_found_in
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.kernel_em.fit import cross_fitted, fit_kernel_em
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.kernel_em.ridge import Ridge
from whosaid.consensus.opinions import Opinions
from whosaid.core.kernel_model import Kernel, KernelModel, Scaling


def crowd(seed=0, n=240, classes=3, apart=2.5, right=(0.8, 0.7, 0.6), shares=None, width=8):
    """Simulated items that every grader graded; and new items with their classes."""
    random = np.random.default_rng(seed)
    truth = random.choice(classes, n + 1000, p=shares)
    embeddings = apart * np.eye(max(width, classes))[truth] + random.normal(size=(len(truth), max(width, classes)))
    item, grader = np.divmod(np.arange(n * len(right)), len(right))
    wrong = (truth[item] + random.integers(1, classes, len(item))) % classes
    label = np.where(random.random(len(item)) < np.array(right)[grader], truth[item], wrong)
    votes = Opinions.collapsed(item, grader, label, n, classes)
    return LabelledItems(embeddings[:n], votes, np.full(n, UNKNOWN), np.arange(n)), truth[:n], embeddings[n:], truth[n:]


def accuracy(probabilities, truth):
    return (probabilities.argmax(axis=1) == truth).mean()


@pytest.mark.parametrize("sharpness, group_size", [(0.3, 1), (0.3, 4), (0.0, 12)])
def test_held_out_scores_equal_refitting_without_the_group(sharpness, group_size):
    random = np.random.default_rng(0)
    points, targets = random.normal(size=(36, 3)).astype(np.float32), random.normal(size=(36, 2))
    groups = random.permutation(36) // group_size
    kernel = Kernel(Scaling(np.zeros(3), np.ones(3), np.full(3, 1e6)), points, sharpness)
    gram = kernel.among_landmarks().astype(float)
    penalty = 0.5 * (np.diag(gram).mean() - gram.mean())
    gram += 1e6  # an intercept that is all but unpenalised
    found = Ridge(kernel, points, groups).held_out(targets, 0.5)
    for group in np.unique(groups):
        own = groups == group
        oracle = KernelRidge(alpha=penalty, kernel="precomputed").fit(gram[~own][:, ~own], targets[~own])
        assert found[own] == pytest.approx(oracle.predict(gram[own][:, ~own]) - targets[~own].mean(axis=0), abs=2e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"right": (0.7,)},
        {"right": (0.85, 0.8, 0.33, 0.33, 0.33)},
        {"classes": 2, "shares": (0.9, 0.1), "right": (0.9, 0.8, 0.8)},
        {"classes": 20, "apart": 4.0},
        {"n": 30},
    ],
    ids=["one grade", "spammers", "imbalanced", "many classes", "tiny"],
)
def test_it_is_no_worse_than_a_regression_on_the_vote(options):
    items, _, new, truth = crowd(**options)
    vote = LogisticRegression(C=0.3).fit(items.embeddings, items.votes.mean_opinions().argmax(axis=1))
    assert accuracy(fit_kernel_em(items).model.probabilities(new), truth) > vote.score(new, truth) - 0.02


def test_units_and_constant_features_do_not_matter():
    items, _, new, truth = crowd()

    def disguised(embeddings):
        return np.column_stack([embeddings * np.logspace(-6, 6, 8) + 1e3, np.full(len(embeddings), 0.1)])

    model = fit_kernel_em(replace(items, embeddings=disguised(items.embeddings))).model
    plain = fit_kernel_em(items).model
    assert accuracy(model.probabilities(disguised(new)), truth) > accuracy(plain.probabilities(new), truth) - 0.02


def test_no_item_sees_its_own_label_nor_its_groups():
    """The features say nothing, and each item stands twice."""
    items, truth, _, _ = crowd(n=200, apart=0.0, right=(1.0,), width=30)
    copies = np.repeat(np.arange(200), 2)
    votes = Opinions.collapsed(np.arange(400), np.zeros(400), truth[copies], 400, 3)
    grouped = LabelledItems(items.embeddings[copies], votes, np.full(400, UNKNOWN), copies)
    assert accuracy(fit_kernel_em(grouped).log_votes, truth[copies]) < 0.45
    assert accuracy(fit_kernel_em(replace(grouped, groups=np.arange(400))).log_votes, truth[copies]) > 0.8


def test_trusted_labels_undo_a_mistake_that_all_graders_share():
    items, own_truth, new, truth = crowd(n=400, apart=3.0)
    mistaken = (own_truth == 0) & (items.embeddings[:, 7] > 0)
    items = replace(items, votes=replace(items.votes, label=np.where(mistaken[items.votes.item], 1, items.votes.label)))
    known = np.where(np.arange(400) < 80, own_truth, UNKNOWN)
    found = fit_kernel_em(replace(items, known=known))
    assert (found.posterior[:80, :].argmax(axis=1) == known[:80]).all()
    without = accuracy(fit_kernel_em(items).model.probabilities(new), truth)
    assert accuracy(found.model.probabilities(new), truth) > max(without + 0.02, 0.93)


def test_cross_fitted_error_is_not_optimistic():
    gaps = []
    for seed in range(4):
        items, own_truth, new, truth = crowd(seed, n=160, apart=1.5, width=40)
        scored = np.arange(160) < 100
        items = replace(items, known=np.where(scored, own_truth, UNKNOWN))
        tested = accuracy(fit_kernel_em(items).model.probabilities(new), truth)
        gaps.append(accuracy(cross_fitted(items, scored), own_truth[scored]) - tested)
    assert np.mean(gaps) < np.sqrt(0.7 * 0.3 / 400)


@pytest.mark.parametrize("labels", [[1, 1, 1], [0, 3], [3, 0, 0, 3, 0]])
@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_degenerate_sets_give_probabilities_of_the_named_classes(labels, spread):
    n = len(labels) + 1  # the last item has no grade
    votes = Opinions.collapsed(np.arange(n - 1), np.zeros(n - 1), np.array(labels), n, 4)
    embeddings = spread * np.random.default_rng(0).normal(size=(n, 2))
    found = fit_kernel_em(LabelledItems(embeddings, votes, np.full(n, UNKNOWN), np.zeros(n, int)))
    for probabilities in (found.model.probabilities(embeddings + 1), found.posterior, np.exp(found.log_votes)):
        assert probabilities[:, np.unique(labels)].sum(axis=1) == pytest.approx(1)


def test_a_stored_model_answers_as_before(tmp_path):
    items, truth, new, _ = crowd(n=90)
    model = fit_kernel_em(replace(items, known=np.where(np.arange(90) < 60, truth, UNKNOWN))).model
    model.save(tmp_path / "model.npz")
    assert model.correction
    assert np.array_equal(KernelModel.load(tmp_path / "model.npz").probabilities(new), model.probabilities(new))


def test_a_few_relevant_features_are_found_among_many():
    embeddings = np.random.default_rng(0).normal(size=(900, 60))
    truth = np.digitize(embeddings[:, 0] + embeddings[:, 1], [-0.7, 0.7])
    votes = Opinions.collapsed(np.arange(400), np.zeros(400), truth[:400], 400, 3)
    model = fit_kernel_em(LabelledItems(embeddings[:400], votes, np.full(400, UNKNOWN), np.arange(400))).model
    assert accuracy(model.probabilities(embeddings[400:]), truth[400:]) > 0.93


def test_features_that_say_nothing_give_no_confidence():
    items, truth, new, _ = crowd(n=400, apart=0.0, right=(0.8,), width=30)
    found = fit_kernel_em(items)
    assert found.model.probabilities(new).max(axis=1).mean() < 0.45
    assert accuracy(found.posterior, truth) > accuracy(items.votes.mean_opinions(), truth) - 0.01


def test_labels_adjudicated_where_the_model_is_wrong_do_no_harm():
    items, own_truth, new, truth = crowd(n=400, classes=2, apart=0.8, right=(0.9,) * 5)
    alone = fit_kernel_em(items)
    disputed = np.argsort(alone.log_votes[np.arange(400), items.votes.mean_opinions().argmax(axis=1)])[:80]
    known = np.where(np.isin(np.arange(400), disputed), own_truth, UNKNOWN)
    model = fit_kernel_em(replace(items, known=known)).model
    assert accuracy(model.probabilities(new), truth) > accuracy(alone.model.probabilities(new), truth) - 0.015


@pytest.mark.parametrize("choice", ["one class", "the consensus's errors", "the model's errors"])
def test_correct_labels_do_no_harm_however_they_were_chosen(choice):
    items, own_truth, new, truth = crowd(3, n=600, classes=2, apart=1.6, right=(0.75,) * 3)
    alone = fit_kernel_em(items)
    chosen = {
        "one class": own_truth == 1,
        "the consensus's errors": alone.posterior.argmax(axis=1) != own_truth,
        "the model's errors": alone.log_votes.argmax(axis=1) != own_truth,
    }[choice]
    model = fit_kernel_em(replace(items, known=np.where(chosen & (chosen.cumsum() <= 150), own_truth, UNKNOWN))).model
    assert accuracy(model.probabilities(new), truth) > accuracy(alone.model.probabilities(new), truth) - 0.02


def leaning_crowd(shares, spammers=0, n=900, each=4):
    """Features that say little. Twelve graders each favour a class; the first `spammers` always name the first."""
    random, classes = np.random.default_rng(0), len(shares)
    truth = random.choice(classes, n + 3000, p=shares)
    embeddings = 0.4 * np.eye(8)[truth] + random.normal(size=(len(truth), 8))
    item, grader = np.repeat(np.arange(n), each), random.random((n, 12)).argsort(axis=1)[:, :each].ravel()
    label = np.where(random.random(len(item)) < 0.55, truth[item], grader % classes)
    votes = Opinions.collapsed(item, grader, np.where(grader < spammers, 0, label), n, classes)
    return LabelledItems.graded(embeddings[:n], votes), embeddings[n:], truth[n:]


@pytest.mark.parametrize("shares", [(0.68, 0.32), (0.12, 0.46, 0.3, 0.12)])
def test_with_weak_features_it_is_no_worse_than_naming_the_commonest_class(shares):
    items, new, truth = leaning_crowd(shares)
    assert accuracy(fit_kernel_em(items).model.probabilities(new), truth) > np.bincount(truth).max() / len(truth) - 0.02


@pytest.mark.parametrize("shares, spammers", [((0.5, 0.5), 4), ((0.95, 0.05), 0)], ids=["spammers", "rare class"])
def test_a_class_that_is_named_too_often_does_not_become_common(shares, spammers):
    items, new, _ = leaning_crowd(shares, spammers)
    named, predicted = items.votes.mean_opinions().mean(axis=0), fit_kernel_em(items).model.probabilities(new)
    assert abs(predicted[:, 0].mean() - shares[0]) < abs(named[0] - shares[0]) / 2


def test_spammers_whom_no_second_grade_exposes_do_not_set_the_shares():
    items, new, _ = leaning_crowd((0.4, 0.6), spammers=8, each=1)
    assert items.votes.mean_opinions()[:, 0].mean() > 0.8
    assert fit_kernel_em(items).model.probabilities(new)[:, 0].mean() < 0.6  # the others alone name it half the time


def test_a_group_with_nearly_every_item_does_not_starve_the_tuning():
    items, _, new, truth = crowd(apart=1.5)
    lopsided = replace(items, groups=(np.arange(len(items)) < 2).astype(int))
    plain, found = (log_loss(truth, fit_kernel_em(own).model.probabilities(new)) for own in (items, lopsided))
    assert found < plain + 0.03


@pytest.mark.parametrize("width, copies", [(24, 1), (300, 1), (24, 6)], ids=["narrow", "wide", "copies"])
def test_the_stored_model_holds_no_item(width, copies, tmp_path):
    items, truth, _, _ = crowd(n=120, width=width)
    rows = np.arange(120) // copies * copies
    embeddings = items.embeddings[rows]
    model = fit_kernel_em(replace(items, embeddings=embeddings, known=truth[rows], groups=rows)).model
    assert model.correction
    model.save(tmp_path / "model.npz")
    assert not vectors_found_in(tmp_path, embeddings)
    landmarks = model.crowd[-1].kernel.scaling(embeddings)
    np.savez(tmp_path / "leaking.npz", landmarks=landmarks.astype(np.float16))
    assert vectors_found_in(tmp_path, embeddings) == ["leaking.npz"]
