"""Baseline Net on the majority vote."""

import numpy as np

from whosaid.consensus.posterior import most_likely
from whosaid.training.dataset import Split
from whosaid.training.examples import Examples
from whosaid.training.methods.bn import BaselineNet


class MajorityNet(BaselineNet):
    def supervision(self, split: Split) -> Examples:
        labels, _ = most_likely(split.votes().mean_opinions(), split.rows.tolist())
        return Examples(len(split), {"target": np.eye(self.n_classes, dtype=np.float32)[labels]})
