"""Imputation (Collier et al.): predict q(y|x, a) at one fixed `a`, zero or the training mean."""

import numpy as np

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.methods.conditional import ConditionalNet


class ZeroImputation(ConditionalNet):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.imputed = np.zeros(data.privileged_size)

    def predict(self, batch: Tensors) -> Tensors:
        e = self.q.embed.of_vector(self.imputed)
        return {"probabilities": self.q.pairwise_probabilities(batch["representation"], e)[:, 0]}


class MeanImputation(ZeroImputation):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        codes, weights = data.train.grades.columns["privileged"], data.train.grades.columns["weight"]
        self.imputed = sum(np.bincount(column, weights, data.privileged_size) for column in codes.T) / weights.sum()
