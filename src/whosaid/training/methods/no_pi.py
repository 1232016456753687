"""No privileged information (Collier et al.): one head, one loss term a grade."""

import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.per_grade import PerGradeMethod, for_each_grade
from whosaid.training.noise import Noise


class NoPrivileged(PerGradeMethod):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.head = dense(width, self.n_classes)

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        return for_each_grade(self.head(batch["representation"]), batch)

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(self.labels(batch), tf.nn.log_softmax(self.grade_logits(batch)))

    def predict(self, batch: Tensors) -> Tensors:
        return {"probabilities": tf.nn.softmax(self.head(batch["representation"]))}
