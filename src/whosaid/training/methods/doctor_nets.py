"""Doctor Net, and its variants with a noise model or the consensus as a teacher."""

import numpy as np
import scipy.sparse
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.consensus.opinions import Opinions
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Examples, Split
from whosaid.training.layers import Noise, dense
from whosaid.training.methods.base import Method, for_each_grade


class DoctorNet(Method):
    """Doctor Net (Guan et al., section 3): one head a grader, the sum of CE(l_i, p_i) over an item's graders.

    It predicts the mean of all heads' probabilities.
    """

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


def noise_matrix(votes: Opinions) -> np.ndarray:
    """θ[k, y]: each grader's row-normalised confusion against the mean opinion, averaged over those who met class k."""
    classes = votes.n_classes
    answers = scipy.sparse.csr_array(
        (votes.weight, (votes.grader * classes + votes.label, votes.item)),
        shape=(votes.n_graders * classes, votes.n_items),
    )
    confusion = (answers @ votes.mean_opinions()).reshape(-1, classes, classes).transpose(0, 2, 1)
    totals = confusion.sum(axis=2, keepdims=True)
    graders = (totals > 0).sum(axis=0)
    theta = (confusion / np.where(totals > 0, totals, 1)).sum(axis=0) / np.maximum(graders, 1)
    return np.where(graders > 0, theta, np.eye(classes))


class MnihDoctorNet(DoctorNet):
    """Doctor Net with Mnih and Hinton's noise model (Guan et al., section 3): the sum of CE(l_i, p_i θ).

    θ is fixed, and is left out of the prediction.
    """

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.log_theta_by_label = np.log(np.maximum(noise_matrix(data.train.votes()), 1e-12)).T.astype(np.float32)

    def log_likelihoods(self, log_probabilities: tf.Tensor, batch: Tensors) -> tf.Tensor:
        return tf.reduce_logsumexp(log_probabilities + tf.gather(self.log_theta_by_label, batch["term_label"]), axis=1)


class TaughtDoctorNet(DoctorNet):
    """Doctor Net taught by the consensus: each head learns a mixture of its grader's opinion and the posterior."""

    settings: Training

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), {"posterior": self.posterior}, split.opinions)

    def log_likelihoods(self, log_probabilities: tf.Tensor, batch: Tensors) -> tf.Tensor:
        taught = tf.reduce_sum(log_probabilities * for_each_grade(batch["posterior"], batch), axis=1)
        share = self.settings.consensus_weight
        return (1 - share) * super().log_likelihoods(log_probabilities, batch) + share * taught
