"""Full marginalisation (Collier et al.): the mean of q(y|x, a) over training samples of `a`, shared by all images."""

import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.methods.conditional import ConditionalNet

_SAMPLES_AT_ONCE = 100


def weighted_samples(codes: np.ndarray, weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Distinct values of `a` and their shares: all where they are few enough, else those of `most` draws."""
    distinct, inverse = np.unique(codes, axis=0, return_inverse=True)
    shares = np.bincount(inverse.ravel(), weights) / weights.sum(dtype=np.float64)
    if len(distinct) > most:
        shares = np.random.default_rng(0).multinomial(most, shares / shares.sum()) / most
    return distinct[shares > 0], shares[shares > 0].astype(np.float32)


class FullMarginalization(ConditionalNet):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        grades = data.train.grades.columns
        self.samples, self.shares = weighted_samples(grades["privileged"], grades["weight"], settings.marginal_samples)

    def predict(self, batch: Tensors) -> Tensors:
        total = tf.zeros([1, self.n_classes])
        for start in range(0, len(self.samples), _SAMPLES_AT_ONCE):
            part = slice(start, start + _SAMPLES_AT_ONCE)
            with tf.control_dependencies([total]):  # one part at a time, to bound the memory
                each = self.q.pairwise_probabilities(batch["representation"], self.q.embed.of_codes(self.samples[part]))
            total += tf.reduce_sum(each * self.shares[part, None], axis=1)
        return {"probabilities": total}
