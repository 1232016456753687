"""The peers that put a grader's confusion matrix on top of one classifier."""

import keras
import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Examples, Split
from whosaid.training.layers import Noise, dense
from whosaid.training.methods.base import for_each_grade
from whosaid.training.methods.per_grade import NoPrivileged

_FIRST_ACCURACY = 0.9
_OUTLIER_LEARNING_RATE = 1e-4
_MOST_WEIGHTS = 1_000_000  # beyond these, the graders with the least work share one matrix


class _MatrixNet(NoPrivileged):
    """Each grader has a matrix of classes by classes, which is the identity plus trained offsets."""

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.n_matrices = int(np.clip(_MOST_WEIGHTS // self.n_classes**2, 1, data.n_graders))
        self.offsets = self.add_weight((self.n_matrices, self.n_classes, self.n_classes), "zeros", name="offsets")

    def matrices(self, batch: Tensors) -> tf.Tensor:
        return tf.eye(self.n_classes) + tf.gather(self.offsets, tf.minimum(batch["term_grader"], self.n_matrices - 1))

    def through(self, matrices: tf.Tensor, batch: Tensors) -> tf.Tensor:
        """For each grade, the item's probabilities times its matrix."""
        p = for_each_grade(self.predict(batch)["probabilities"], batch)
        return tf.reduce_sum(p[:, :, None] * matrices, axis=1)


class CrowdLayer(_MatrixNet):
    """The crowd layer (Rodrigues and Pereira, 2018): grader j says softmax(p W_j), with W_j first the identity."""

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        return self.through(self.matrices(batch), batch)


class AnnotMix(NoPrivileged):
    """Annot-Mix (Herde et al., 2024): p(x) times a confusion matrix that depends on the item and the grader.

    It is trained on mixtures of two (item, grader, grade) triples, with a uniform share. Items are mixed at φ, so
    that the backbone runs once an item.
    """

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        hidden, classes = settings.privileged_width, self.n_classes
        self.from_image = dense(width, hidden)
        self.from_grader = dense(
            data.n_graders, hidden, use_bias=False, kernel_initializer=keras.initializers.RandomNormal(stddev=0.3)
        )
        self.to_confusion = dense(hidden, classes**2, kernel_initializer="zeros")
        self.diagonal = (
            np.eye(classes, dtype=np.float32) * np.log(_FIRST_ACCURACY * (classes - 1) / (1 - _FIRST_ACCURACY)).item()
        )

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        share = for_each_grade(noise.uniform([1]), batch)

        def mixed(values: tf.Tensor) -> tf.Tensor:
            # The batch is shuffled, so the grade half of it away is a random one.
            return share * values + (1 - share) * tf.roll(values, tf.shape(values)[0] // 2, axis=0)

        phi = mixed(for_each_grade(batch["representation"], batch))
        grader = mixed(tf.gather(self.from_grader.kernel, batch["term_grader"]))
        confusion = self.to_confusion(tf.nn.relu(self.from_image(tf.stop_gradient(phi)) + grader))
        confusion = tf.nn.softmax(tf.reshape(confusion, [-1, self.n_classes, self.n_classes]) + self.diagonal)
        answers = tf.reduce_sum(tf.nn.softmax(self.head(phi))[:, :, None] * confusion, axis=1)
        return self.cross_entropy(mixed(self.labels(batch)), tf.math.log(answers + 1e-12))


class GeoCrowdNet(_MatrixNet):
    """GeoCrowdNet-F (Ibrahim et al., 2023): CE(y, p A_j) - λ log det(FᵀF), where F holds the batch's predictions.

    A_j is grader j's confusion matrix, whose logits start as the identity. The volume keeps the classes apart.
    """

    volume_weight = 1e-3

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        # The papers average the cross entropy over grades, where ours is summed over each item's.
        self.grades_per_image = float(data.train.grades.columns["weight"].sum()) / len(data.train)

    def answers(self, batch: Tensors) -> tf.Tensor:
        """[grades, classes]: what the grader is expected to say."""
        return self.through(tf.nn.softmax(self.matrices(batch)), batch)

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(self.labels(batch), tf.math.log(self.answers(batch) + 1e-12))

    def image_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        p = tf.cast(tf.nn.softmax(self.head(batch["representation"])), tf.float64)
        # The floor keeps the volume finite for a batch with fewer items than classes.
        volume = tf.linalg.logdet(tf.matmul(p, p, transpose_a=True) + 1e-6 * tf.eye(self.n_classes, dtype=tf.float64))
        weight = self.volume_weight if self.settings.volume_weight is None else self.settings.volume_weight
        return super().image_losses(batch, noise) - self.grades_per_image * weight * tf.cast(volume, tf.float32)


class CoinNet(GeoCrowdNet):
    """COINNet (Nguyen et al., 2024): each grade's expected answer gets a free offset e, whose entries sum to zero.

    The penalty μ (Σ e²)^0.2 over each item's grades leaves offsets only to the few items that mislead their graders.
    """

    volume_weight = 1e-2

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        shape = (len(data.train.grades.columns["label"]), self.n_classes)
        self.outliers = self.add_weight(shape, "zeros", name="outliers")
        # At the network's own rate, which the search raises, the offsets would soon absorb every grade.
        self.offset_scale = _OUTLIER_LEARNING_RATE / settings.learning_rate

    def supervision(self, split: Split) -> Examples:
        return super().supervision(split).with_columns(number=np.arange(split.grades.counts.sum()))

    def _offsets(self, batch: Tensors) -> tf.Tensor:
        own = self.offset_scale * tf.gather(self.outliers, batch["term_number"])
        return own - tf.reduce_mean(own, axis=1, keepdims=True)

    def answers(self, batch: Tensors) -> tf.Tensor:
        answers = tf.clip_by_value(super().answers(batch) + self._offsets(batch), 1e-10, 1)
        return answers / tf.reduce_sum(answers, axis=1, keepdims=True)

    def image_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        squares = self.sum_terms(tf.reduce_sum(self._offsets(batch) ** 2, axis=1), batch)
        weight = self.grades_per_image * self.settings.outlier_weight
        return super().image_losses(batch, noise) + weight * (squares + 1e-10) ** 0.2
