"""Distillation (Lopez-Paz et al., 2015): a student with one head learns from the grade and from a teacher."""

import tensorflow as tf

from whosaid.inference.graphs import Tensors
from whosaid.training.methods.no_pi import NoPrivileged
from whosaid.training.noise import Noise


class Student(NoPrivileged):
    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(self.taught_labels(batch), tf.nn.log_softmax(self.grade_logits(batch)))
