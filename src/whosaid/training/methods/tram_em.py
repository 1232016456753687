"""TRAM with embedding EM as its teacher: both heads learn a mixture of the grade and the posterior."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Split
from whosaid.training.examples import Examples
from whosaid.training.methods.per_grade import for_each_grade
from whosaid.training.methods.tram import Tram


class TaughtTram(Tram):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.posterior = data.consensus["posterior"].astype(np.float32)

    def supervision(self, split: Split) -> Examples:
        return replace(super().supervision(split), per_image={"posterior": self.posterior})

    def labels(self, batch: Tensors) -> tf.Tensor:
        share = self.settings.consensus_weight
        return (1 - share) * super().labels(batch) + share * for_each_grade(batch["posterior"], batch)
