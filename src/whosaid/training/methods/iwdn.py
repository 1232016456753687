"""Image-specific Weighted Doctor Net: the averaging logits are linear in the shared representation."""

import tensorflow as tf

from whosaid.config.hyperparameters import Averaging
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.averaging import AveragingMethod


class ImageWeightedDoctorNet(AveragingMethod):
    def __init__(self, data: Dataset, settings: Averaging, width: int) -> None:
        super().__init__(data, settings, width)
        self.to_logits = dense(width, self.n_heads, kernel_initializer="zeros")

    def logits(self, representation: tf.Tensor) -> tf.Tensor:
        return self.to_logits(representation)
