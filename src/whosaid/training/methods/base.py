"""What a method supplies: its heads, what they learn from, their loss and their prediction."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Optimisation
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Examples, Split
from whosaid.training.layers import Noise, kernels


class Method(keras.layers.Layer):
    """A `batch` has the trunk's `representation` and what `supervision` returned; see `training.feed`."""

    per_grade = False  # whether the loss reads the single grades, and not their mean

    def __init__(self, data: Dataset, settings: Optimisation, width: int) -> None:
        super().__init__(dtype="float32")
        self.settings = settings
        self.n_classes, self.n_heads, self.n_graders = data.n_classes, data.n_heads, data.n_graders
        self.posterior = data.consensus.posterior.astype(np.float32)  # the run's consensus on the training items

    def supervision(self, split: Split) -> Examples:
        if self.per_grade:
            return Examples(len(split), terms=split.grades)
        return Examples(len(split), {"target": split.target})

    def image_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        """One loss an item."""
        raise NotImplementedError

    def predict(self, batch: Tensors) -> Tensors:
        """`probabilities`, and anything that other methods build on."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """What the report shows of the trained weights."""
        return {}

    def penalty(self) -> tf.Tensor | float:
        return self.decay(kernels(self))

    def decay(self, tensors: list[tf.Tensor]) -> tf.Tensor | float:
        l1, l2 = self.settings.head_l1, self.settings.head_l2
        terms = [l1 * tf.reduce_sum(tf.abs(tensor)) for tensor in tensors if l1]
        terms += [l2 * tf.nn.l2_loss(tensor) for tensor in tensors if l2]
        return tf.add_n(terms) if terms else 0.0

    def confidence_penalty(self, log_probabilities: tf.Tensor) -> tf.Tensor | float:
        """Minus the weighted entropy (Pereyra et al., 2017)."""
        weight = self.settings.confidence_penalty
        return weight * tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=-1) if weight else 0.0

    def cross_entropy(self, target: tf.Tensor, log_probabilities: tf.Tensor) -> tf.Tensor:
        """With the confidence penalty."""
        return -tf.reduce_sum(target * log_probabilities, axis=-1) + self.confidence_penalty(log_probabilities)

    def sum_terms(self, term_losses: tf.Tensor, batch: Tensors) -> tf.Tensor:
        """Each item's weighted sum of its terms' losses."""
        return tf.math.unsorted_segment_sum(
            batch["term_weight"] * term_losses, batch["term_image"], tf.size(batch["share"])
        )


def for_each_grade(per_item: tf.Tensor, batch: Tensors) -> tf.Tensor:
    return tf.gather(per_item, batch["term_image"])
