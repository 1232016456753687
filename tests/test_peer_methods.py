"""The losses of the peers and of the methods that the consensus teaches, against NumPy."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from fitting import NO_DROPOUT, close, linear, make_fitter, scramble, whole_batch
from scipy.special import log_softmax, softmax

from whosaid.consensus.posterior import class_posterior


@pytest.fixture
def opened(prepared, data):
    def opened(name):
        fitter = make_fitter(name, prepared.config(*NO_DROPOUT), data)
        scramble(fitter.network)
        batch, noise = whole_batch(fitter, data)
        method = fitter.network.method
        return method, {key: value.numpy() for key, value in batch.items()}, method.image_losses(batch, noise)

    return opened


def by_item(batch, term_losses):
    return np.bincount(batch["term_image"], batch["term_weight"] * term_losses)


def picked(batch, log_probabilities):
    return -log_probabilities[np.arange(len(log_probabilities)), batch["term_label"]]


def test_the_baselines_targets(opened, data):
    target, opinions = opened("majority")[1]["target"], data.train.target
    assert set(target.ravel()) == {0, 1}
    close((target * opinions).sum(axis=1), opinions.max(axis=1))
    close(opened("bn-dawid-skene")[1]["target"], class_posterior(data.train.votes(), "dawid-skene"))


def test_crowd_layer(opened):
    method, batch, losses = opened("crowd-layer")
    p = softmax(linear(method.head, batch["representation"]), axis=1)[batch["term_image"]]
    matrices = np.eye(4) + method.offsets.numpy()[batch["term_grader"]]
    close(losses, by_item(batch, picked(batch, log_softmax(np.einsum("tk,tky->ty", p, matrices), axis=1))))


def two_grades(method, p, labels, **more):
    """A batch of two images, with one grade each, to which the method's head gives the probabilities `p`."""
    width = method.head.kernel.shape[0]
    method.head.set_weights([np.eye(width, 4), np.zeros(4)])
    terms = {"term_image": [0, 1], "term_grader": [0, 1], "term_label": labels, "term_weight": [1.0, 1.0]}
    phi = np.pad(np.log(p), [(0, 0), (0, width - 4)]).astype(np.float32)
    return {key: tf.constant(own) for key, own in (terms | more | {"representation": phi, "share": [0.5, 0.5]}).items()}


P = np.array([[0.7, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7]])


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        # Unmixed, a grader repeats the true class 9 times in 10: 0.7 * 0.9 + 0.3 / 30, and 0.1 * 0.9 + 0.9 / 30.
        (1.0, -np.log([0.64, 0.12])),
        (0.0, -np.log([0.12, 0.64])),
        # Half of each: the image has p in proportion to (√7, 1, 1, √7), and the grade is half class 0 and half class 1.
        (
            0.5,
            [
                -np.log(
                    np.array([0.9 * 7**0.5 + (2 + 7**0.5) / 30, 0.9 + (1 + 2 * 7**0.5) / 30]) / (2 + 2 * 7**0.5)
                ).mean()
            ]
            * 2,
        ),
    ],
)
def test_annot_mix_by_hand(prepared, data, share, expected):
    method = make_fitter("annot-mix", prepared.config(), data).network.method
    noise = SimpleNamespace(uniform=lambda shape: tf.fill([2, 1], share))
    close(method.image_losses(two_grades(method, P, [0, 1]), noise), expected)


def test_geocrowdnet_and_coinnet_by_hand(prepared, data):
    """At first a grader repeats the true class with e / (e + 3), and names each other with 1 / (e + 3)."""
    answers = np.array([0.7 * np.e + 0.3, 0.1 * np.e + 0.9]) / (np.e + 3)
    method = make_fitter("geocrowdnet", prepared.config("training.volume_weight=0"), data).network.method
    close(method.image_losses(two_grades(method, P, [0, 1]), None), -np.log(answers))
    method = make_fitter("coinnet", prepared.config("training.volume_weight=0"), data).network.method
    offsets = np.zeros(method.outliers.shape)
    offsets[5] = np.array([0.05, 0.01, 0.01, 0.01]) / method.offset_scale  # 0.03 and three times -0.01, once centred
    method.outliers.assign(offsets)
    penalties = method.grades_per_image * 0.01 * np.array([0.0012, 1e-10]) ** 0.2
    losses = method.image_losses(two_grades(method, P, [0, 1], term_number=[5, 6]), None)
    close(losses, penalties - np.log(answers + np.array([0.03, 0])))


def test_the_volume_rewards_predictions_that_differ(prepared, data):
    method = make_fitter("geocrowdnet", prepared.config("training.volume_weight=1"), data).network.method
    apart, alike = (method.image_losses(two_grades(method, p, [1, 1]), None) for p in (P, P[[0, 0]]))
    assert np.all(apart < alike - 1)  # both give class 1 the same probability


def embedded(embed, batch):
    codes = embed.linear.kernel.numpy()[batch["term_privileged"]].sum(axis=1) + embed.linear.bias.numpy()
    return np.maximum(codes + linear(embed.from_random, batch["term_random"]), 0)


def test_pi_dual(opened):
    method, batch, losses = opened("pi-dual")
    e = embedded(method.embed, batch)
    noise, gate = (
        linear(last, np.maximum(linear(first, e), 0))
        for first, last in ((method.noise_hidden, method.noise), (method.gate_hidden, method.gate))
    )
    gate, f = 1 / (1 + np.exp(-gate)), linear(method.head, batch["representation"])[batch["term_image"]]
    close(losses, by_item(batch, picked(batch, log_softmax((1 - gate) * f + gate * noise, axis=1))))


def test_tram_plus_has_a_wide_tower_and_a_fixed_code_for_each_grade(opened):
    (method, batch, _), (_, again, _) = opened("tram-plus"), opened("tram-plus")
    np.testing.assert_equal(batch["term_random"], again["term_random"])
    assert len(np.unique(batch["term_random"], axis=0)) == len(batch["term_label"])
    assert embedded(method.q.embed, batch).shape[1] == 256
    close(method.q.embed.of_grades(batch), embedded(method.q.embed, batch))


def test_the_taught_methods_mix_the_grade_and_the_posterior(opened, data):
    def mixture(batch):
        return 0.2 * np.eye(4)[batch["term_label"]] + 0.8 * data.consensus.posterior[batch["term_image"]]

    method, batch, losses = opened("dn-em")
    logits = linear(method.heads, batch["representation"]).reshape(120, -1, 4)[batch["term_image"], batch["term_head"]]
    close(losses, by_item(batch, -(mixture(batch) * log_softmax(logits, axis=1)).sum(axis=1)))
    method, batch, _ = opened("tram-em")
    close(method.labels(batch), mixture(batch))
