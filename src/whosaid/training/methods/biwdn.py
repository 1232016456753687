"""Bottlenecked image-specific Weighted Doctor Net: the averaging logits pass through a narrow linear layer."""

import tensorflow as tf

from whosaid.config.hyperparameters import Averaging
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.iwdn import ImageWeightedDoctorNet


class BottleneckedDoctorNet(ImageWeightedDoctorNet):
    def __init__(self, data: Dataset, settings: Averaging, width: int) -> None:
        super().__init__(data, settings, settings.bottleneck)
        self.bottleneck = dense(width, settings.bottleneck, use_bias=False)

    def logits(self, representation: tf.Tensor) -> tf.Tensor:
        return super().logits(self.bottleneck(representation))
