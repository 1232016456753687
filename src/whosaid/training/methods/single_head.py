"""The methods of Collier et al.'s comparison that serve one plain head."""

import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.per_grade import PerGradeMethod, PrivilegedEmbedding, for_each_grade
from whosaid.training.noise import Noise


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
