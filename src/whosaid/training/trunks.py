"""The part of a network below the heads: from a batch's inputs to the shared representation."""

import keras
import numpy as np
import tensorflow as tf

from whosaid.config.training import Training
from whosaid.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense, kernels, redraw
from whosaid.training.noise import Noise, dropout


class Trunk(keras.layers.Layer):
    width: int
    inputs: dict[str, tf.TensorSpec]

    def represent(self, batch: Tensors, noise: Noise | None) -> tf.Tensor:
        raise NotImplementedError

    def penalty(self) -> tf.Tensor | float:
        return 0.0

    def redraw(self, random: np.random.Generator) -> None:
        redraw(self, random)


class SharedLayer(Trunk):
    """A trainable layer over a frozen backbone's standardised embedding."""

    def __init__(self, data: Dataset, settings: Training) -> None:
        super().__init__()
        self.settings = settings
        self.width = settings.width
        self.inputs = {"embedding": tf.TensorSpec([None, data.features["width"]], tf.float32)}
        with np.load(data.features_dir / "moments.npz") as moments:
            variance = moments["variance"]
            # The floor keeps a nearly constant input, such as a corner pixel, from being blown up.
            self.mean, self.scale = moments["mean"], 1 / np.sqrt(variance + 0.01 * variance.mean() + 1e-12)
        self.shared = dense(data.features["width"], self.width, activation="relu")

    def represent(self, batch: Tensors, noise: Noise | None) -> tf.Tensor:
        embedding = dropout((batch["embedding"] - self.mean) * self.scale, self.settings.backbone_dropout, noise)
        return dropout(self.shared(embedding), self.settings.head_dropout, noise)

    def penalty(self) -> tf.Tensor | float:
        weight = self.settings.shared_l2
        return weight * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels(self)]) if weight else 0.0


class StoredOutputs(Trunk):
    """A trained Doctor Net, present only through what it computed."""

    def __init__(self, data: Dataset, width: int) -> None:
        super().__init__()
        self.width = width
        self.inputs = {
            "representation": tf.TensorSpec([None, width], tf.float32),
            "head_probabilities": tf.TensorSpec([None, data.n_heads, data.n_classes], tf.float32),
        }

    def represent(self, batch: Tensors, noise: Noise | None) -> tf.Tensor:
        return batch["representation"]
