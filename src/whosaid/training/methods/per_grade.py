"""What the methods of Collier et al.'s comparison share, a loss term a grade, and those that serve one plain head."""

import keras
import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Examples, Split
from whosaid.training.layers import Noise, dense
from whosaid.training.methods.base import Method, for_each_grade


class PerGradeMethod(Method):
    settings: Training
    per_grade = True
    random_code = False  # whether `a` also has a fixed random vector for each grade

    def supervision(self, split: Split) -> Examples:
        examples, shape = super().supervision(split), (split.grades.counts.sum(), self.settings.random_length)
        if self.random_code:
            return examples.with_columns(random=np.random.default_rng(0).standard_normal(shape, np.float32))
        return examples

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


class NoPrivileged(PerGradeMethod):
    """No privileged information (Collier et al.): one head, one loss term a grade."""

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.head = dense(width, self.n_classes)

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        return for_each_grade(self.head(batch["representation"]), batch)

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(self.labels(batch), tf.nn.log_softmax(self.grade_logits(batch)))

    def predict(self, batch: Tensors) -> Tensors:
        return {"probabilities": tf.nn.softmax(self.head(batch["representation"]))}


class Student(NoPrivileged):
    """Distillation (Lopez-Paz et al., 2015): a student with one head learns from the grade and from a teacher."""

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(self.taught_labels(batch), tf.nn.log_softmax(self.grade_logits(batch)))


class HeteroscedasticDropout(NoPrivileged):
    """Heteroscedastic dropout (Lambert et al., 2018): training multiplies φ by 1 + σ(a) ε, and penalises ‖σ‖."""

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.embed = PrivilegedEmbedding(data.privileged_size, settings.privileged_width)
        self.sigma = dense(settings.privileged_width, width, activation="softplus")

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        phi = batch["representation"]
        sigma = self.sigma(self.embed.of_grades(batch))
        noisy = for_each_grade(phi, batch) * (1 + sigma * for_each_grade(noise.normal(phi.shape[1:]), batch))
        norm = tf.sqrt(tf.reduce_sum(sigma**2, axis=1) + 1e-12)
        return (
            self.cross_entropy(self.labels(batch), tf.nn.log_softmax(self.head(noisy)))
            + self.settings.sigma_penalty * norm
        )


class MimlFcn(NoPrivileged):
    """MIML-FCN+ (Yang et al., 2017): a net s(a) predicts each grade's loss L, and L + c (L - s(a))² is minimised."""

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.embed = PrivilegedEmbedding(data.privileged_size, settings.privileged_width)
        self.slack = dense(settings.privileged_width, 1)

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        losses = super().grade_losses(batch, noise)
        expected = self.slack(self.embed.of_grades(batch))[:, 0]
        return losses + self.settings.slack_weight * (losses - expected) ** 2


class PiDual(NoPrivileged):
    """Pi-DUAL (Wang et al., 2023): logits = (1 - γ(a)) f(x) + γ(a) ε(a), where `a` has a random code. It serves f."""

    random_code = True

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        hidden = settings.privileged_width
        self.embed = PrivilegedEmbedding(data.privileged_size, hidden, settings.random_length)
        self.noise_hidden, self.gate_hidden = (dense(hidden, hidden, activation="relu") for _ in range(2))
        self.noise, self.gate = dense(hidden, self.n_classes), dense(hidden, 1, activation="sigmoid")

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        e = self.embed.of_grades(batch)
        gate = self.gate(self.gate_hidden(e))
        return (1 - gate) * super().grade_logits(batch) + gate * self.noise(self.noise_hidden(e))
