"""Networks and batches for tests that look inside training."""

import numpy as np
import tensorflow as tf

from whosaid.config.method_registry import METHODS
from whosaid.training.dataset import Examples
from whosaid.training.devices import Devices
from whosaid.training.feed import Feed
from whosaid.training.fitter import MethodFitter
from whosaid.training.layers import Noise
from whosaid.training.network import assign, read

NO_DROPOUT = ("training.head_dropout=0", "training.backbone_dropout=0")


def plain_step(self, gradient, variable, learning_rate):
    """In the place of Adam's, so that weights move in proportion to their gradients.

    Adam divides a gradient by its own size. That magnifies the rounding of one near zero, and hides a wrong factor.
    """
    tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=learning_rate, delta=gradient)


def make_fitter(name, config, data):
    return MethodFitter(name, config, data, Devices.single())


def fit_replicate(fitter, data, replicate=0):
    return fitter.fit(replicate, training_examples(fitter, data), fitter.validation(data.val.views[0]))


def training_examples(fitter, data):
    inputs = data.train.views[0]
    if METHODS[fitter.name].base:
        random, count = np.random.default_rng(0), inputs.count
        stored = {
            "head_probabilities": random.dirichlet(np.ones(data.n_classes), (count, data.n_heads)),
            "representation": random.random((count, fitter.network.trunk.width)),
        }
        inputs = Examples(count, {name: values.astype(np.float32) for name, values in stored.items()})
    return fitter.examples(inputs, data.train)


def whole_batch(fitter, data):
    """All training images in order, with the representation, and the batch's noise."""
    count = len(data.train)
    batch = next(iter(Feed(training_examples(fitter, data), count, tf.distribute.get_strategy()).in_order()))
    return batch | {"representation": fitter.network.trunk.represent(batch, None)}, Noise(batch, count, count)


def scramble(network):
    """Random weights everywhere, so that no zero hides a mistake."""
    random = np.random.default_rng(1)
    assign(network.trainable, [random.normal(0, 0.3, value.shape) for value in read(network.trainable)])


def linear(layer, inputs):
    return inputs @ layer.kernel.numpy() + (layer.bias.numpy() if layer.use_bias else 0)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-4, atol=1e-5)
