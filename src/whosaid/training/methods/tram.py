"""The methods of Collier et al. that train a head q which sees the privileged information `a`.

e = ReLU(W1 a), h = ReLU(W2 [φ; e]) + e, q(y|x, a) = softmax(W3 [φ; h])
"""

import keras
import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Examples, Split
from whosaid.training.layers import Noise, dense
from whosaid.training.methods.base import for_each_grade
from whosaid.training.methods.per_grade import PerGradeMethod, PrivilegedEmbedding

_SAMPLES_AT_ONCE = 100
_FEWEST_SERVED_DRAWS = 64


class ConditionalHead(keras.layers.Layer):
    """W2 and W3 are each held as two blocks, so that φ's part is computed once an item."""

    def __init__(self, data: Dataset, width: int, hidden: int, random_length: int) -> None:
        super().__init__(dtype="float32")
        self.embed = PrivilegedEmbedding(data.privileged_size, hidden, random_length)
        self.hidden_from_image = dense(width, hidden)
        self.hidden_from_embedding = dense(hidden, hidden, use_bias=False)
        self.logits_from_image = dense(width, data.n_classes)
        self.logits_from_hidden = dense(hidden, data.n_classes, use_bias=False)

    def _logits(self, image_hidden: tf.Tensor, image_logits: tf.Tensor, e: tf.Tensor) -> tf.Tensor:
        return image_logits + self.logits_from_hidden(tf.nn.relu(image_hidden + self.hidden_from_embedding(e)) + e)

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        phi = batch["representation"]
        hidden, logits = (
            for_each_grade(layer(phi), batch) for layer in (self.hidden_from_image, self.logits_from_image)
        )
        return self._logits(hidden, logits, self.embed.of_grades(batch))

    def pairwise_probabilities(self, phi: tf.Tensor, e: tf.Tensor) -> tf.Tensor:
        """[items, embeddings, classes]"""
        return tf.nn.softmax(
            self._logits(self.hidden_from_image(phi)[:, None], self.logits_from_image(phi)[:, None], e)
        )


class ConditionalNet(PerGradeMethod):
    """Trains q alone. Its subclasses differ only in how they predict without `a`, so one fit serves them all."""

    widening = 1

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.q = ConditionalHead(
            data, width, self.widening * settings.privileged_width, self.random_code * settings.random_length
        )

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        return self.q.grade_logits(batch)

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(self.labels(batch), tf.nn.log_softmax(self.grade_logits(batch)))


class ZeroImputation(ConditionalNet):
    """Imputation (Collier et al.): predict q(y|x, a) at one fixed `a`, zero or the training mean."""

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.imputed = np.zeros(data.privileged_size)

    def predict(self, batch: Tensors) -> Tensors:
        e = self.q.embed.of_vector(self.imputed)
        return {"probabilities": self.q.pairwise_probabilities(batch["representation"], e)[:, 0]}


class MeanImputation(ZeroImputation):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        codes, weights = data.train.grades.columns["privileged"], data.train.grades.columns["weight"]
        self.imputed = sum(np.bincount(column, weights, data.privileged_size) for column in codes.T) / weights.sum()


def weighted_samples(codes: np.ndarray, weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Distinct values of `a` and their shares: all where they are few enough, else those of `most` draws."""
    distinct, inverse = np.unique(codes, axis=0, return_inverse=True)
    shares = np.bincount(inverse.ravel(), weights) / weights.sum(dtype=np.float64)
    if len(distinct) > most:
        shares = np.random.default_rng(0).multinomial(most, shares / shares.sum()) / most
    return distinct[shares > 0], shares[shares > 0].astype(np.float32)


class FullMarginalization(ConditionalNet):
    """Full marginalisation (Collier et al.): the mean of q(y|x, a) over samples of `a` that all items share."""

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        grades = data.train.grades.columns
        self.samples, self.shares = weighted_samples(grades["privileged"], grades["weight"], settings.marginal_samples)

    def predict(self, batch: Tensors) -> Tensors:
        total = tf.zeros([1, self.n_classes])
        for start in range(0, len(self.samples), _SAMPLES_AT_ONCE):
            part = slice(start, start + _SAMPLES_AT_ONCE)
            with tf.control_dependencies([total]):  # one part at a time, to bound the memory
                each = self.q.pairwise_probabilities(batch["representation"], self.q.embed.of_codes(self.samples[part]))
            total += tf.reduce_sum(each * self.shares[part, None], axis=1)
        return {"probabilities": total}


class Tram(ConditionalNet):
    """TRAM, transfer and marginalise: CE(y, π) + β CE(y, q).

    Only q shapes φ. The served head π(y|x) reads φ through a stopped gradient.
    """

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


class TaughtTram(Tram):
    """TRAM with the consensus as its teacher: both heads learn a mixture of the grade and the posterior."""

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), {"posterior": self.posterior}, split.grades)

    def labels(self, batch: Tensors) -> tf.Tensor:
        share = self.settings.consensus_weight
        return (1 - share) * super().labels(batch) + share * for_each_grade(batch["posterior"], batch)


class TramPlus(Tram):
    """TRAM++ (Ortiz-Jimenez et al., 2023): a wide tower and a random code for each grade let q memorise the noise."""

    random_code = True
    widening = 4


class HeteroscedasticTram(Tram):
    """TRAM with a heteroscedastic served head: u = μ(φ) + V(φ) ε + d(φ) ε', and p is the mean of softmax(u / τ).

    V has low rank, and is absent with two classes. Prediction always uses the same samples, so it repeats.
    """

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.rank = settings.noise_rank if self.n_classes > 2 else 0
        self.draws = settings.noise_samples // 2  # each is also used with its sign turned, which centres the noise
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
