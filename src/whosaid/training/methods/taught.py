"""Networks that learn from the run's consensus. These methods are whosaid's own."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Examples, Split
from whosaid.training.layers import Noise, dense
from whosaid.training.methods.base import Method
from whosaid.training.methods.doctor_nets import DoctorNet
from whosaid.training.methods.per_grade import for_each_grade
from whosaid.training.methods.tram import Tram


class TaughtLinear(Method):
    """A linear classifier of the consensus."""

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.posterior = data.consensus.posterior.astype(np.float32)
        self.head = dense(width, self.n_classes)

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), {"target": self.posterior})

    def image_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(batch["target"], tf.nn.log_softmax(self.head(batch["representation"])))

    def predict(self, batch: Tensors) -> Tensors:
        return {"probabilities": tf.nn.softmax(self.head(batch["representation"]))}


class TaughtDoctorNet(DoctorNet):
    """Doctor Net taught by the consensus: each head learns a mixture of its grader's opinion and the posterior."""

    settings: Training

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.posterior = data.consensus.posterior.astype(np.float32)

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), {"posterior": self.posterior}, split.opinions)

    def log_likelihoods(self, log_probabilities: tf.Tensor, batch: Tensors) -> tf.Tensor:
        taught = tf.reduce_sum(log_probabilities * for_each_grade(batch["posterior"], batch), axis=1)
        share = self.settings.consensus_weight
        return (1 - share) * super().log_likelihoods(log_probabilities, batch) + share * taught


class TaughtTram(Tram):
    """TRAM with the consensus as its teacher: both heads learn a mixture of the grade and the posterior."""

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.posterior = data.consensus.posterior.astype(np.float32)

    def supervision(self, split: Split) -> Examples:
        return replace(super().supervision(split), per_image={"posterior": self.posterior})

    def labels(self, batch: Tensors) -> tf.Tensor:
        share = self.settings.consensus_weight
        return (1 - share) * super().labels(batch) + share * for_each_grade(batch["posterior"], batch)
