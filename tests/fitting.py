"""Networks and batches for tests that look inside training."""

from functools import partial

import numpy as np
import tensorflow as tf

from whosaid.methods.table import METHODS
from whosaid.training.examples import Examples
from whosaid.training.feed import Feed
from whosaid.training.network import assign, read
from whosaid.training.noise import Noise
from whosaid.training.replicates import MethodFitter
from whosaid.training.trunks import SharedLayer, StoredOutputs

NO_DROPOUT = ("training.head_dropout=0", "training.backbone_dropout=0")


def make_fitter(name, config, data, strategy=None):
    settings = config.training_for(name)
    trunk = partial(StoredOutputs, data, settings.width) if METHODS[name].base else partial(SharedLayer, data, settings)
    return MethodFitter(name, config, data, trunk, strategy or tf.distribute.get_strategy())


def training_examples(fitter, data):
    inputs = data.train.views[0]
    if METHODS[fitter.name].base:
        random, count = np.random.default_rng(0), inputs.count
        stored = {
            "head_probabilities": random.dirichlet(np.ones(data.n_classes), (count, data.n_heads)),
            "representation": random.random((count, fitter.network.trunk.width)),
        }
        inputs = Examples(count, {name: values.astype(np.float32) for name, values in stored.items()})
    return inputs.joined(fitter.network.method.supervision(data.train))


def whole_batch(fitter, data):
    """All training images in order, with the representation, and the batch's noise."""
    count = len(data.train)
    batch = next(iter(Feed(training_examples(fitter, data), count, tf.distribute.get_strategy()).in_order()))
    return batch | {"representation": fitter.network.trunk.represent(batch, None)}, Noise(batch, count, count)


def scramble(network):
    """Random weights everywhere, so that no zero hides a mistake."""
    random = np.random.default_rng(1)
    assign(network.trainable, [random.normal(0, 0.3, value.shape) for value in read(network.trainable)])
