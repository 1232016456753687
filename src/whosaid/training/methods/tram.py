"""TRAM, transfer and marginalise (Collier et al.): CE(y, π) + β CE(y, q).

Only q, which sees the privileged information, shapes φ. The served head π(y|x) reads φ through a stopped gradient.
"""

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
