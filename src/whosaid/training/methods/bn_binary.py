"""Baseline Net with a binary loss (Guan et al., Appendix J): t is folded into negative and positive."""

import numpy as np

from whosaid.config.hyperparameters import Training
from whosaid.evaluation.metrics import fold
from whosaid.training.dataset import Dataset, Split
from whosaid.training.examples import Examples
from whosaid.training.methods.bn import BaselineNet


class BinaryNet(BaselineNet):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width, outputs=2)
        self.positive = data.features["positive_labels"]

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), {"target": fold(split.target, self.positive).astype(np.float32)})
