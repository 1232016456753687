"""Baseline Net (Guan et al., section 3): one head, CE(t, p), where t is the graders' mean opinion."""

import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.base import Method
from whosaid.training.noise import Noise


class BaselineNet(Method):
    settings: Training

    def __init__(self, data: Dataset, settings: Training, width: int, outputs: int | None = None) -> None:
        super().__init__(data, settings, width)
        self.head = dense(width, outputs or self.n_classes)

    def image_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(batch["target"], tf.nn.log_softmax(self.head(batch["representation"])))

    def predict(self, batch: Tensors) -> Tensors:
        return {"probabilities": tf.nn.softmax(self.head(batch["representation"]))}
