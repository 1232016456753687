"""TRAM, transfer and marginalise (Collier et al.): CE(y, π) + β CE(y, q).

Only q, which sees the privileged information, shapes φ. The served head π(y|x) reads φ through a stopped gradient.
"""

import keras
import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.conditional import ConditionalNet
from whosaid.training.methods.per_grade import for_each_grade
from whosaid.training.noise import Noise


class Tram(ConditionalNet):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.head = dense(width, self.n_classes)

    def served_log_probabilities(self, phi: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        return tf.nn.log_softmax(self.head(phi))

    def conditional_target(self, batch: Tensors) -> tf.Tensor:
        return self.labels(batch)

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        served = self.served_log_probabilities(tf.stop_gradient(batch["representation"]), noise)
        conditional = self.cross_entropy(self.conditional_target(batch), tf.nn.log_softmax(self.grade_logits(batch)))
        return (
            self.cross_entropy(self.labels(batch), for_each_grade(served, batch))
            + self.settings.tram_weight * conditional
        )

    def predict(self, batch: Tensors) -> Tensors:
        return {"probabilities": tf.exp(self.served_log_probabilities(batch["representation"], None))}


class DistilledTram(Tram):
    """Distilled TRAM (Collier et al.): q learns from the grade and from a teacher that also saw `a`."""

    def conditional_target(self, batch: Tensors) -> tf.Tensor:
        return self.taught_labels(batch)


class TramPlus(Tram):
    """TRAM++ (Ortiz-Jimenez et al., 2023): a wide tower and a random code for each grade let q memorise the noise."""

    random_code = True
    widening = 4


# Each sample is also used with its sign turned, which halves the draws and centres the noise exactly.
_FEWEST_SERVED_DRAWS = 64


class HeteroscedasticTram(Tram):
    """TRAM with a heteroscedastic served head: u = μ(φ) + V(φ) ε + d(φ) ε', and p is the mean of softmax(u / τ).

    V has low rank, and is absent with two classes. Prediction always uses the same samples, so it repeats.
    """

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.rank = settings.noise_rank if self.n_classes > 2 else 0
        self.draws = settings.noise_samples // 2
        small = keras.initializers.RandomNormal(stddev=0.01)
        self.scales = dense(width, (self.rank + 1) * self.n_classes, kernel_initializer=small)  # V's columns, then d
        shape = (1, max(self.draws, _FEWEST_SERVED_DRAWS), self.rank + self.n_classes)
        self.served_samples = np.random.default_rng(0).standard_normal(shape).astype(np.float32)

    def served_log_probabilities(self, phi: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        samples = noise.normal([self.draws, self.rank + self.n_classes]) if noise else self.served_samples
        scales = tf.reshape(self.scales(phi), [-1, self.rank + 1, self.n_classes])
        offsets = samples[:, :, self.rank :] * scales[:, self.rank :]
        if self.rank:
            offsets += tf.matmul(samples[:, :, : self.rank], scales[:, : self.rank])
        utilities = self.head(phi)[:, None] + tf.concat([offsets, -offsets], axis=1)
        probabilities = tf.reduce_mean(tf.nn.softmax(utilities / self.settings.noise_temperature), axis=1)
        return tf.math.log(probabilities + 1e-12)
