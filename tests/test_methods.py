"""Each loss and prediction against plain NumPy that starts from the rows of the grades file."""

from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf
from fitting import NO_DROPOUT, close, linear, make_fitter, scramble, whole_batch
from project import CLASSES
from scipy.special import softmax

from whosaid.consensus.posterior import class_posterior
from whosaid.data.prepared import Records
from whosaid.training.methods.doctor_nets import noise_matrix


@pytest.fixture(scope="module")
def opinions(prepared):
    """For each training image, each grader's distribution."""
    answers = defaultdict(lambda: defaultdict(list))
    for row in prepared.grades:
        answers[row["image_id"]][row["grader_id"]].append(np.eye(4)[CLASSES.index(row["grade"])])
    return [{grader: np.mean(own, axis=0) for grader, own in answers[image].items()} for image in sorted(answers)]


@pytest.fixture(scope="module")
def head_of(prepared, data):
    heads = {grader.id: grader.head for grader in Records.load(*prepared.at("records")).graders}
    assert 2 < data.n_heads < len(heads), "the fixture needs own heads and a composite one"
    return heads


def mean_opinion(image):
    return np.mean(list(image.values()), axis=0)


def evaluated(name, prepared, data, *overrides):
    fitter = make_fitter(name, prepared.config(*NO_DROPOUT, *overrides), data)
    scramble(fitter.network)
    batch, noise = whole_batch(fitter, data)
    method = fitter.network.method
    losses, probabilities = method.image_losses(batch, noise), method.predict(batch)["probabilities"]
    return method, {name: value.numpy() for name, value in batch.items()}, losses.numpy(), probabilities.numpy()


def plain_theta(opinions):
    by_grader = defaultdict(lambda: np.zeros((4, 4)))
    for image in opinions:
        for grader, opinion in image.items():
            by_grader[grader] += np.outer(mean_opinion(image), opinion)
    return np.array([np.mean([m[k] / m[k].sum() for m in by_grader.values() if m[k].sum()], axis=0) for k in range(4)])


@pytest.mark.parametrize("penalty", [0, 0.3])
def test_bn(prepared, data, opinions, penalty):
    method, batch, losses, probabilities = evaluated("bn", prepared, data, f"training.confidence_penalty={penalty}")
    p = softmax(linear(method.head, batch["representation"]), axis=1)
    close(probabilities, p)
    close(
        losses,
        [-mean_opinion(image) @ np.log(p[i]) + penalty * p[i] @ np.log(p[i]) for i, image in enumerate(opinions)],
    )


@pytest.mark.parametrize("target", ["posterior", "most-likely"])
def test_bn_welinder(prepared, data, target):
    _, _, losses, p = evaluated("bn-welinder", prepared, data, f"training.em_target={target}")
    posterior = class_posterior(data.train.votes(), "welinder")
    expected = posterior if target == "posterior" else np.eye(4)[posterior.argmax(axis=1)]
    close(losses, -(expected * np.log(p)).sum(axis=1))


@pytest.mark.parametrize("name", ["dn", "dn-mnih"])
def test_doctor_nets(prepared, data, opinions, head_of, name):
    method, batch, losses, probabilities = evaluated(name, prepared, data, "training.confidence_penalty=0")
    p = softmax(linear(method.heads, batch["representation"]).reshape(120, -1, 4), axis=2)
    observed = p @ plain_theta(opinions) if name == "dn-mnih" else p
    close(probabilities, p.mean(axis=1))
    expected = [
        sum(-opinion @ np.log(observed[i, head_of[grader]]) for grader, opinion in image.items())
        for i, image in enumerate(opinions)
    ]
    close(losses, expected)


def test_mnih_gradient_is_prediction_minus_posterior(prepared, data):
    method = make_fitter("dn-mnih", prepared.config(), data).network.method
    logits = tf.Variable([[0.3, -1.0, 2.0, 0.1]])
    with tf.GradientTape() as tape:
        loss = -method.log_likelihoods(tf.nn.log_softmax(logits), {"term_label": tf.constant([1])})
    p = softmax(logits.numpy()[0])
    joint = p * noise_matrix(data.train.votes())[:, 1]
    close(tape.gradient(loss, logits)[0], p - joint / joint.sum())


@pytest.mark.parametrize(
    ("name", "logits"),
    [
        ("wdn", lambda method, phi: np.tile(method.kernel.numpy(), (len(phi), 1))),
        ("iwdn", lambda method, phi: linear(method.to_logits, phi)),
        ("biwdn", lambda method, phi: linear(method.to_logits, linear(method.bottleneck, phi))),
    ],
)
def test_averaging_leaves_out_the_heads_that_graded(prepared, data, opinions, head_of, name, logits):
    method, batch, losses, probabilities = evaluated(name, prepared, data)
    w, p = softmax(logits(method, batch["representation"]), axis=1), batch["head_probabilities"]
    close(probabilities, np.einsum("ih,ihk->ik", w, p))
    for i, image in enumerate(opinions):
        others = sorted(set(range(data.n_heads)) - {head_of[grader] for grader in image})
        close(losses[i], -mean_opinion(image) @ np.log(w[i, others] @ p[i, others] / w[i, others].sum()))


@pytest.mark.parametrize("name", ["wdn", "iwdn", "biwdn"])
def test_averaging_starts_as_doctor_net(prepared, data, name):
    fitter = make_fitter(name, prepared.config(), data)
    scramble(fitter.network)
    fitter.network.reset(seed=3)
    batch, _ = whole_batch(fitter, data)
    close(fitter.network.predict(batch)["probabilities"], batch["head_probabilities"].numpy().mean(axis=1))


def test_the_whole_loss_adds_the_penalties_to_the_mean(prepared, data):
    penalties = ("training.head_l1=0.1", "training.head_l2=0.2", "training.shared_l2=0.3")
    fitter = make_fitter("bn", prepared.config(*NO_DROPOUT, *penalties), data)
    network = fitter.network
    scramble(network)
    batch, noise = whole_batch(fitter, data)
    head, shared = network.method.head.kernel.numpy(), network.trunk.shared.kernel.numpy()
    expected = 0.1 * np.abs(head).sum() + 0.1 * (head**2).sum() + 0.15 * (shared**2).sum()
    close(network.loss(batch, noise, devices=1), np.mean(network.method.image_losses(batch, noise)) + expected)


def test_bn_binary_folds_the_mean_opinion(prepared, data, opinions):
    _, _, losses, p = evaluated("bn-binary", prepared, data)
    close(losses, [-mean_opinion(image).reshape(2, 2).sum(axis=1) @ np.log(p[i]) for i, image in enumerate(opinions)])


def test_class_balancing_weighs_each_class_by_its_inverse_share(prepared, data, opinions, head_of):
    _, _, losses, p = evaluated("bn", prepared, data, "training.class_balancing=true")
    targets = np.array([mean_opinion(image) for image in opinions])
    close(losses, -(targets / (4 * targets.mean(axis=0)) * np.log(p)).sum(axis=1))
    _, batch, _, _ = evaluated("dn", prepared, data, "training.class_balancing=true")
    totals = np.bincount(batch["term_label"], batch["term_weight"])
    close(totals, [sum(map(len, opinions)) / 4] * 4)
