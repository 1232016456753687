"""Heteroscedastic dropout (Lambert et al., 2018): in training, φ is multiplied by 1 + σ(a) ε, and ‖σ‖ is penalised."""

import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.no_pi import NoPrivileged
from whosaid.training.methods.per_grade import PrivilegedEmbedding, for_each_grade
from whosaid.training.noise import Noise


class HeteroscedasticDropout(NoPrivileged):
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
