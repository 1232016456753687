"""Collier et al.'s methods against plain NumPy on one-hot vectors."""

import numpy as np
import pytest
import tensorflow as tf
from fitting import NO_DROPOUT, close, linear, make_fitter, scramble, whole_batch
from scipy.special import softmax

from whosaid.training.devices import Devices
from whosaid.training.fits import MethodFits
from whosaid.training.loop import Trainer
from whosaid.training.methods.tram import weighted_samples
from whosaid.training.network import assign


class Case:
    """A method with random weights, on all training grades."""

    def __init__(self, name, prepared, data, *overrides):
        fitter = make_fitter(name, prepared.config(*NO_DROPOUT, *overrides), data)
        self.network, self.method = fitter.network, fitter.network.method
        scramble(self.network)
        self.batch, self.noise = whole_batch(fitter, data)
        self.image, self.weight = self.batch["term_image"].numpy(), self.batch["term_weight"].numpy()
        self.teacher = np.random.default_rng(2).normal(size=(len(self.image), 4)).astype(np.float32)
        self.batch["term_teacher"] = tf.constant(self.teacher)
        self.phi, self.y = self.batch["representation"].numpy(), np.eye(4)[self.batch["term_label"]]
        self.a = np.eye(data.privileged_size)[data.train.grades.columns["privileged"]].sum(axis=1)

    def q(self, phi, a):
        head = self.method.q
        w2 = np.vstack([head.hidden_from_image.kernel, head.hidden_from_embedding.kernel])
        w3 = np.vstack([head.logits_from_image.kernel, head.logits_from_hidden.kernel])
        e = np.broadcast_to(np.maximum(linear(head.embed.linear, a), 0), (len(phi), w2.shape[1]))
        h = np.maximum(np.hstack([phi, e]) @ w2 + head.hidden_from_image.bias.numpy(), 0) + e
        return softmax(np.hstack([phi, h]) @ w3 + head.logits_from_image.bias.numpy(), axis=1)

    def served(self):
        return softmax(linear(self.method.head, self.phi), axis=1)

    def e(self):
        return np.maximum(linear(self.method.embed.linear, self.a), 0)

    def assert_losses(self, by_grade):
        close(self.method.image_losses(self.batch, self.noise), np.bincount(self.image, self.weight * by_grade))

    def predicted(self):
        return self.method.predict({"representation": self.batch["representation"]})["probabilities"]


class FixedNoise:
    def normal(self, shape):
        self.drawn = np.random.default_rng(3).normal(size=(120, *shape)).astype(np.float32)
        return tf.constant(self.drawn)


def cross_entropy(target, p):
    return -(target * np.log(p)).sum(axis=1)


@pytest.fixture
def case(prepared, data):
    return lambda name, *overrides: Case(name, prepared, data, *overrides)


def test_no_pi(case):
    c = case("no-pi")
    c.assert_losses(cross_entropy(c.y, c.served()[c.image]))
    close(c.predicted(), c.served())


def test_imputations(case):
    c = case("zero-imputation")
    c.assert_losses(cross_entropy(c.y, c.q(c.phi[c.image], c.a)))
    close(c.predicted(), c.q(c.phi, 0 * c.a[0]))
    c = case("mean-imputation")
    close(c.predicted(), c.q(c.phi, np.average(c.a, axis=0, weights=c.weight)))


def test_marginalisation_equals_the_exact_sum(case, monkeypatch):
    monkeypatch.setattr("whosaid.training.methods.tram._SAMPLES_AT_ONCE", 30)
    c = case("full-marginalization")
    close(c.predicted(), np.average([c.q(c.phi, a) for a in c.a], axis=0, weights=c.weight))


def test_too_many_distinct_values_are_sampled_in_proportion():
    codes = np.concatenate([np.zeros(3000, int), np.arange(1, 3001)])[:, None]
    samples, shares = weighted_samples(codes, np.ones(6000), most=1000)
    assert len(samples) <= 1000
    assert (samples[0, 0], shares[0], shares.sum()) == pytest.approx((0, 0.5, 1), abs=0.05)


def test_tram(case):
    c = case("tram", "training.tram_weight=0.7")
    c.assert_losses(cross_entropy(c.y, c.served()[c.image]) + 0.7 * cross_entropy(c.y, c.q(c.phi[c.image], c.a)))
    close(c.predicted(), c.served())


@pytest.mark.parametrize("name", ["tram", "het-tram", "distilled-tram"])
@pytest.mark.parametrize("beta", [0, 1])
def test_no_gradient_reaches_phi_from_the_served_head(case, name, beta):
    c = case(name, f"training.tram_weight={beta}", "training.shared_l2=0")
    with tf.GradientTape() as tape:
        loss = c.network.loss(c.batch, c.noise, devices=1)
    shared, served = tape.gradient(loss, [c.network.trunk.shared.kernel.value, c.method.head.kernel.value])
    assert np.any(shared) == bool(beta)
    assert np.any(served)


def test_the_heteroscedastic_head(case):
    c = case("het-tram", "training.tram_weight=0", "training.noise_rank=2")
    c.noise = FixedNoise()
    scales = linear(c.method.scales, c.phi).reshape(120, 3, 4)

    def expected(samples):
        samples = np.concatenate([samples, -samples], axis=1)
        u = linear(c.method.head, c.phi)[:, None] + samples[..., :2] @ scales[:, :2] + samples[..., 2:] * scales[:, 2:]
        return softmax(u / 1.3, axis=2).mean(axis=1)

    c.assert_losses(cross_entropy(c.y, expected(c.noise.normal([8, 6]).numpy())[c.image]))
    close(c.predicted(), expected(c.method.served_samples))
    assign(c.method.scales.variables, [np.zeros(variable.shape) for variable in c.method.scales.variables])
    close(c.predicted(), softmax(linear(c.method.head, c.phi) / 1.3, axis=1))


def test_het_dropout(case):
    c = case("het-dropout", "training.sigma_penalty=0.2")
    c.noise = FixedNoise()
    sigma = np.logaddexp(0, linear(c.method.sigma, c.e()))
    noisy = c.phi[c.image] * (1 + sigma * c.noise.normal([16]).numpy()[c.image])
    c.assert_losses(
        cross_entropy(c.y, softmax(linear(c.method.head, noisy), axis=1)) + 0.2 * np.linalg.norm(sigma, axis=1)
    )
    close(c.predicted(), c.served())


def test_miml_fcn(case):
    c = case("miml-fcn", "training.slack_weight=0.3")
    loss = cross_entropy(c.y, c.served()[c.image])
    c.assert_losses(loss + 0.3 * (loss - linear(c.method.slack, c.e())[:, 0]) ** 2)


@pytest.mark.parametrize("name", ["distillation", "distillation-pi", "distilled-tram"])
def test_distillation(case, name):
    c = case(name, "training.distillation_weight=0.3", "training.distillation_temperature=2")
    served = c.served()[c.image]
    taught = c.q(c.phi[c.image], c.a) if name == "distilled-tram" else served
    losses = 0.7 * cross_entropy(c.y, taught) + 0.3 * cross_entropy(softmax(c.teacher / 2, axis=1), taught)
    c.assert_losses(losses + (cross_entropy(c.y, served) if name == "distilled-tram" else 0))


def test_shared_networks_are_trained_once_and_teach_their_own_logits(prepared, data, monkeypatch):
    monkeypatch.setattr("whosaid.training.fits._GRADES_AT_ONCE", 100)
    trained, fit = {}, Trainer.fit

    def recording(trainer, examples, *arguments):
        trained.setdefault(trainer._name, []).append(examples)
        return fit(trainer, examples, *arguments)

    monkeypatch.setattr(Trainer, "fit", recording)
    fits = MethodFits(prepared.config("training.epochs=1"), data, Devices.single(), None)
    for name in (
        "distillation",
        "no-pi",
        "zero-imputation",
        "mean-imputation",
        "distillation-pi",
        "full-marginalization",
    ):
        fits.fit(name, 0)
        fits.release(name)
    assert {name: len(runs) for name, runs in trained.items()} == dict.fromkeys(
        ("no-pi", "distillation", "full-marginalization", "distillation-pi"), 1
    )
    c = Case("full-marginalization", prepared, data)
    assign(c.network.variables, fits.fit("full-marginalization", 0).weights)
    phi = c.network.trunk.represent(c.batch, None).numpy()
    close(softmax(trained["distillation-pi"][0].terms.columns["teacher"], axis=1), c.q(phi[c.image], c.a))
