"""Baseline Net on the posterior of EM: Welinder and Perona's (as in Guan et al.), or Dawid and Skene's."""

import numpy as np

from whosaid.consensus.posterior import class_posterior
from whosaid.training.dataset import Split
from whosaid.training.examples import Examples
from whosaid.training.methods.bn import BaselineNet


class WelinderNet(BaselineNet):
    consensus = "welinder"

    def supervision(self, split: Split) -> Examples:
        target = class_posterior(split.votes(), self.consensus)
        if self.settings.em_target == "most-likely":
            best = np.isclose(target, target.max(axis=1, keepdims=True))
            target = best / best.sum(axis=1, keepdims=True)  # a tie is shared, so that no class is favoured
        return Examples(len(split), {"target": target.astype(np.float32)})


class DawidSkeneNet(WelinderNet):
    consensus = "dawid-skene"
