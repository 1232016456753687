"""Doctor Net with embedding EM as its teacher: each head learns a mixture of its grader's opinion and the posterior."""

import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Split
from whosaid.training.examples import Examples
from whosaid.training.methods.dn import DoctorNet
from whosaid.training.methods.per_grade import for_each_grade


class TaughtDoctorNet(DoctorNet):
    settings: Training

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.posterior = data.consensus["posterior"].astype(np.float32)

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), {"posterior": self.posterior}, split.opinions)

    def log_likelihoods(self, log_probabilities: tf.Tensor, batch: Tensors) -> tf.Tensor:
        taught = tf.reduce_sum(log_probabilities * for_each_grade(batch["posterior"], batch), axis=1)
        share = self.settings.consensus_weight
        return (1 - share) * super().log_likelihoods(log_probabilities, batch) + share * taught
