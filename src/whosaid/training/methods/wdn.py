"""Weighted Doctor Net: one averaging logit a head."""

from typing import Any

import tensorflow as tf

from whosaid.config.hyperparameters import Averaging
from whosaid.training.dataset import Dataset
from whosaid.training.methods.averaging import AveragingMethod


class WeightedDoctorNet(AveragingMethod):
    def __init__(self, data: Dataset, settings: Averaging, width: int) -> None:
        super().__init__(data, settings, width)
        self.kernel = self.add_weight((1, self.n_heads), "zeros", name="kernel")

    def logits(self, representation: tf.Tensor) -> tf.Tensor:
        return tf.convert_to_tensor(self.kernel)

    def facts(self) -> dict[str, Any]:
        return {"head_weights": tf.nn.softmax(self.kernel).numpy()[0].tolist()}
