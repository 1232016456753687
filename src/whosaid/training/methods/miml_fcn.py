"""MIML-FCN+ (Yang et al., 2017): a net s(a) predicts each grade's loss L, and L + c (L - s(a))² is minimised."""

import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.no_pi import NoPrivileged
from whosaid.training.methods.per_grade import PrivilegedEmbedding
from whosaid.training.noise import Noise


class MimlFcn(NoPrivileged):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.embed = PrivilegedEmbedding(data.privileged_size, settings.privileged_width)
        self.slack = dense(settings.privileged_width, 1)

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        losses = super().grade_losses(batch, noise)
        expected = self.slack(self.embed.of_grades(batch))[:, 0]
        return losses + self.settings.slack_weight * (losses - expected) ** 2
