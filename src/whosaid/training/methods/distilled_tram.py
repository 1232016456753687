"""Distilled TRAM (Collier et al.): q learns from the grade and from a teacher that also saw `a`."""

import tensorflow as tf

from whosaid.inference.graphs import Tensors
from whosaid.training.methods.tram import Tram


class DistilledTram(Tram):
    def conditional_target(self, batch: Tensors) -> tf.Tensor:
        return self.taught_labels(batch)
