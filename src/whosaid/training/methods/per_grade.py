"""What the methods of Collier et al. share: one loss term a grade, with its privileged information `a`."""

import keras
import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Split
from whosaid.training.examples import Examples, Terms
from whosaid.training.layers import dense
from whosaid.training.methods.base import Method
from whosaid.training.noise import Noise


class PerGradeMethod(Method):
    settings: Training
    columns: tuple[str, ...] = ("label", "weight", "privileged")  # of the grades, where they exist
    random_code = False  # whether `a` also has a fixed random vector for each grade

    def supervision(self, split: Split) -> Examples:
        columns = {name: values for name, values in split.grades.columns.items() if name in self.columns}
        if self.random_code:
            shape = (len(columns["label"]), self.settings.random_length)
            columns["random"] = np.random.default_rng(0).standard_normal(shape, np.float32)
        return Examples(len(split), terms=Terms(split.grades.counts, columns))

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        raise NotImplementedError

    def image_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.sum_terms(self.grade_losses(batch, noise), batch)

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        """What this method teaches a student about each grade."""
        raise NotImplementedError

    def labels(self, batch: Tensors) -> tf.Tensor:
        return tf.one_hot(batch["term_label"], self.n_classes)

    def taught_labels(self, batch: Tensors) -> tf.Tensor:
        """The cross entropy with this is (1 - λ) CE(y, p) + λ CE(softmax(teacher / T), p)."""
        share, temperature = self.settings.distillation_weight, self.settings.distillation_temperature
        return (1 - share) * self.labels(batch) + share * tf.nn.softmax(batch["term_teacher"] / temperature)


def for_each_grade(per_image: tf.Tensor, batch: Tensors) -> tf.Tensor:
    return tf.gather(per_image, batch["term_image"])


class PrivilegedEmbedding(keras.layers.Layer):
    """e = ReLU(W a), where `a` is the columns' one-hot codes side by side."""

    def __init__(self, size: int, width: int, random_length: int = 0) -> None:
        super().__init__(dtype="float32")
        self.from_random = dense(random_length, width, use_bias=False) if random_length else None
        self.linear = dense(size, width, kernel_initializer=keras.initializers.RandomNormal(stddev=0.3))

    def of_grades(self, batch: Tensors) -> tf.Tensor:
        return self.of_codes(
            batch["term_privileged"], self.from_random(batch["term_random"]) if self.from_random else 0.0
        )

    def of_codes(self, codes: tf.Tensor, offset: tf.Tensor | float = 0.0) -> tf.Tensor:
        """`codes` is [grades, columns]: the places of the ones in `a`."""
        return tf.nn.relu(tf.reduce_sum(tf.gather(self.linear.kernel, codes), axis=1) + self.linear.bias + offset)

    def of_vector(self, a: np.ndarray) -> tf.Tensor:
        return tf.nn.relu(self.linear(tf.constant(a[None], tf.float32)))
