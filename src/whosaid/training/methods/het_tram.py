"""TRAM with a heteroscedastic served head: u = μ(φ) + V(φ) ε + d(φ) ε', and p is the mean of softmax(u / τ).

V has low rank, and is absent with two classes. Prediction always uses the same samples, so it repeats.
"""

import keras
import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.tram import Tram
from whosaid.training.noise import Noise

# Each sample is also used with its sign turned, which halves the draws and centres the noise exactly.
_TRAINING_SAMPLES, _SERVED_SAMPLES = 8, 64


class HeteroscedasticTram(Tram):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.rank = settings.noise_rank if self.n_classes > 2 else 0
        small = keras.initializers.RandomNormal(stddev=0.01)
        self.scales = dense(width, (self.rank + 1) * self.n_classes, kernel_initializer=small)  # V's columns, then d
        shape = (1, _SERVED_SAMPLES, self.rank + self.n_classes)
        self.served_samples = np.random.default_rng(0).standard_normal(shape).astype(np.float32)

    def served_log_probabilities(self, phi: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        samples = noise.normal([_TRAINING_SAMPLES, self.rank + self.n_classes]) if noise else self.served_samples
        scales = tf.reshape(self.scales(phi), [-1, self.rank + 1, self.n_classes])
        offsets = samples[:, :, self.rank :] * scales[:, self.rank :]
        if self.rank:
            offsets += tf.matmul(samples[:, :, : self.rank], scales[:, : self.rank])
        utilities = self.head(phi)[:, None] + tf.concat([offsets, -offsets], axis=1)
        probabilities = tf.reduce_mean(tf.nn.softmax(utilities / self.settings.noise_temperature), axis=1)
        return tf.math.log(probabilities + 1e-12)
