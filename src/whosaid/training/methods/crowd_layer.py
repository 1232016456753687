"""The crowd layer (Rodrigues and Pereira, 2018): grader j says softmax(p W_j), where W_j starts as the identity."""

import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.methods.no_pi import NoPrivileged
from whosaid.training.methods.per_grade import for_each_grade

_MOST_WEIGHTS = 1_000_000  # beyond these, the graders with the least work share one matrix


class CrowdLayer(NoPrivileged):
    columns = ("label", "weight", "grader")

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.n_matrices = int(np.clip(_MOST_WEIGHTS // self.n_classes**2, 1, data.n_graders))
        self.offsets = self.add_weight((self.n_matrices, self.n_classes, self.n_classes), "zeros", name="offsets")

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        p = for_each_grade(tf.nn.softmax(self.head(batch["representation"])), batch)
        offsets = tf.gather(self.offsets, tf.minimum(batch["term_grader"], self.n_matrices - 1))
        return p + tf.reduce_sum(p[:, :, None] * offsets, axis=1)
