"""The baselines: one head, which learns from one target an item."""

import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.consensus.posterior import class_posterior, most_likely
from whosaid.evaluation.metrics import fold
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Examples, Split
from whosaid.training.layers import Noise, dense
from whosaid.training.methods.base import Method


class BaselineNet(Method):
    """Baseline Net (Guan et al., section 3): one head, CE(t, p), where t is the graders' mean opinion."""

    settings: Training

    def __init__(self, data: Dataset, settings: Training, width: int, outputs: int | None = None) -> None:
        super().__init__(data, settings, width)
        self.head = dense(width, outputs or self.n_classes)

    def image_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(batch["target"], tf.nn.log_softmax(self.head(batch["representation"])))

    def predict(self, batch: Tensors) -> Tensors:
        return {"probabilities": tf.nn.softmax(self.head(batch["representation"]))}


class BinaryNet(BaselineNet):
    """Baseline Net with a binary loss (Guan et al., Appendix J): t is folded into negative and positive."""

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width, outputs=2)
        self.positive = data.positive

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), {"target": fold(split.target, self.positive).astype(np.float32)})


class WelinderNet(BaselineNet):
    """Baseline Net on the posterior of EM: Welinder and Perona's (as in Guan et al.), or Dawid and Skene's."""

    consensus = "welinder"

    def supervision(self, split: Split) -> Examples:
        target = class_posterior(split.votes(), self.consensus)
        if self.settings.em_target == "most-likely":
            best = np.isclose(target, target.max(axis=1, keepdims=True))
            target = best / best.sum(axis=1, keepdims=True)  # a tie is shared, so that no class is favoured
        return Examples(len(split), {"target": target.astype(np.float32)})


class DawidSkeneNet(WelinderNet):
    consensus = "dawid-skene"


class MajorityNet(BaselineNet):
    """Baseline Net on the majority vote."""

    def supervision(self, split: Split) -> Examples:
        labels, _ = most_likely(split.votes().mean_opinions(), split.rows.tolist())
        return Examples(len(split), {"target": np.eye(self.n_classes, dtype=np.float32)[labels]})


class TaughtNet(BaselineNet):
    """Baseline Net on the run's consensus."""

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), {"target": self.posterior})
