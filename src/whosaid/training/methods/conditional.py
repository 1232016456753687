"""The head that sees `a`: e = ReLU(W1 a), h = ReLU(W2 [φ; e]) + e, q(y|x, a) = softmax(W3 [φ; h])."""

import keras
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.per_grade import PerGradeMethod, PrivilegedEmbedding, for_each_grade
from whosaid.training.noise import Noise


class ConditionalHead(keras.layers.Layer):
    """W2 and W3 are each held as two blocks, so that φ's part is computed once an image."""

    def __init__(self, data: Dataset, width: int, hidden: int, random_length: int) -> None:
        super().__init__(dtype="float32")
        self.embed = PrivilegedEmbedding(data.privileged_size, hidden, random_length)
        self.hidden_from_image = dense(width, hidden)
        self.hidden_from_embedding = dense(hidden, hidden, use_bias=False)
        self.logits_from_image = dense(width, data.n_classes)
        self.logits_from_hidden = dense(hidden, data.n_classes, use_bias=False)

    def _logits(self, image_hidden: tf.Tensor, image_logits: tf.Tensor, e: tf.Tensor) -> tf.Tensor:
        return image_logits + self.logits_from_hidden(tf.nn.relu(image_hidden + self.hidden_from_embedding(e)) + e)

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        phi = batch["representation"]
        hidden, logits = (
            for_each_grade(layer(phi), batch) for layer in (self.hidden_from_image, self.logits_from_image)
        )
        return self._logits(hidden, logits, self.embed.of_grades(batch))

    def pairwise_probabilities(self, phi: tf.Tensor, e: tf.Tensor) -> tf.Tensor:
        """[images, embeddings, classes]"""
        return tf.nn.softmax(
            self._logits(self.hidden_from_image(phi)[:, None], self.logits_from_image(phi)[:, None], e)
        )


class ConditionalNet(PerGradeMethod):
    """Trains q alone. Its subclasses differ only in how they predict without `a`, so one fit serves them all."""

    widening = 1

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.q = ConditionalHead(
            data, width, self.widening * settings.privileged_width, self.random_code * settings.random_length
        )

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        return self.q.grade_logits(batch)

    def grade_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(self.labels(batch), tf.nn.log_softmax(self.grade_logits(batch)))
