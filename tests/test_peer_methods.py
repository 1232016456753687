"""The losses of the peers and of the methods that embedding EM teaches, against NumPy."""

import numpy as np
import pytest
from fitting import NO_DROPOUT, close, linear, make_fitter, scramble, whole_batch
from scipy.special import log_softmax, softmax

from whosaid.consensus.posterior import class_posterior
from whosaid.training.noise import Noise


@pytest.fixture
def opened(prepared, data):
    def opened(name):
        fitter = make_fitter(name, prepared.config(*NO_DROPOUT), data)
        scramble(fitter.network)
        batch, noise = whole_batch(fitter, data)
        method = fitter.network.method
        return method, {key: value.numpy() for key, value in batch.items()}, method.image_losses(batch, noise)

    return opened


def by_image(batch, term_losses):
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
    close(losses, by_image(batch, picked(batch, log_softmax(np.einsum("tk,tky->ty", p, matrices), axis=1))))


def test_annot_mix(opened):
    method, batch, losses = opened("annot-mix")
    close(softmax(method.diagonal, axis=1).diagonal(), 0.9)
    share = Noise(batch, 120, 120).uniform([1]).numpy()[batch["term_image"]]
    own = (batch["representation"][batch["term_image"]], method.from_grader.kernel.numpy()[batch["term_grader"]])
    phi, grader, label = (
        share * x + (1 - share) * np.roll(x, len(x) // 2, 0) for x in (*own, np.eye(4)[batch["term_label"]])
    )
    confusion = linear(method.to_confusion, np.maximum(linear(method.from_image, phi) + grader, 0)).reshape(-1, 4, 4)
    answers = np.einsum(
        "tk,tky->ty", softmax(linear(method.head, phi), axis=1), softmax(confusion + method.diagonal, axis=2)
    )
    close(losses, by_image(batch, -(label * np.log(answers)).sum(axis=1)))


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
    close(losses, by_image(batch, picked(batch, log_softmax((1 - gate) * f + gate * noise, axis=1))))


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
    close(losses, by_image(batch, -(mixture(batch) * log_softmax(logits, axis=1)).sum(axis=1)))
    method, batch, _ = opened("tram-em")
    close(method.labels(batch), mixture(batch))


def test_embedding_em_starts_as_its_gaussian_classifier(prepared, data):
    network = make_fitter("embedding-em", prepared.config(), data).network
    network.reset(seed=3)
    embeddings = data.val.views[0].per_image["embedding"]
    expected = softmax(embeddings @ data.consensus.kernel + data.consensus.bias, axis=1)
    close(network.predict({"embedding": embeddings})["probabilities"], expected)
