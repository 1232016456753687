"""Doctor Net (Guan et al., section 3): one head a grader, the sum of CE(l_i, p_i) over an image's graders.

It predicts the mean of all heads' probabilities.
"""

import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Split
from whosaid.training.examples import Examples
from whosaid.training.layers import dense
from whosaid.training.methods.base import Method
from whosaid.training.noise import Noise


class DoctorNet(Method):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.heads = dense(width, self.n_heads * self.n_classes)

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), terms=split.opinions)

    def _logits(self, batch: Tensors) -> tf.Tensor:
        return tf.reshape(self.heads(batch["representation"]), [-1, self.n_heads, self.n_classes])

    def log_likelihoods(self, log_probabilities: tf.Tensor, batch: Tensors) -> tf.Tensor:
        return tf.reduce_sum(log_probabilities * tf.one_hot(batch["term_label"], self.n_classes), axis=1)

    def image_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        logits = tf.gather_nd(self._logits(batch), tf.stack([batch["term_image"], batch["term_head"]], axis=1))
        log_probabilities = tf.nn.log_softmax(logits)
        losses = self.confidence_penalty(log_probabilities) - self.log_likelihoods(log_probabilities, batch)
        return self.sum_terms(losses, batch)

    def predict(self, batch: Tensors) -> Tensors:
        by_head = tf.nn.softmax(self._logits(batch))
        return {"probabilities": tf.reduce_mean(by_head, axis=1), "head_probabilities": by_head}
