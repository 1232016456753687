"""What the weighted Doctor Nets share (Guan et al., section 3 and Appendix D).

With w = softmax(logits), they predict the sum of w_i p_i, and learn from the heads that did not grade an item:
CE(t, sum of w_i p_i over i not in I, divided by the sum of those w_i). The logits start equal, so step 0 is Doctor Net.
"""

from typing import Any

import tensorflow as tf

from whosaid.config.hyperparameters import Averaging
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Examples, Split
from whosaid.training.layers import Noise, dense
from whosaid.training.methods.base import Method

_EXCLUDED = -1e9


class AveragingMethod(Method):
    settings: Averaging

    def logits(self, representation: tf.Tensor) -> tf.Tensor:
        """[items, heads], or [1, heads] where they do not depend on the item."""
        raise NotImplementedError

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), {"target": split.target}, split.opinions)

    def _mixture(self, logits: tf.Tensor, batch: Tensors) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(logits)[:, :, None] * batch["head_probabilities"], axis=1)

    def image_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        cells = tf.stack([batch["term_image"], batch["term_head"]], axis=1)
        graded = tf.scatter_nd(cells, batch["term_weight"], tf.shape(batch["head_probabilities"], tf.int64)[:2]) > 0
        mixture = self._mixture(tf.where(graded, _EXCLUDED, self.logits(batch["representation"])), batch)
        return self.cross_entropy(batch["target"], tf.math.log(mixture + 1e-12))

    def predict(self, batch: Tensors) -> Tensors:
        return {"probabilities": self._mixture(self.logits(batch["representation"]), batch)}


class WeightedDoctorNet(AveragingMethod):
    """Weighted Doctor Net: one averaging logit a head."""

    def __init__(self, data: Dataset, settings: Averaging, width: int) -> None:
        super().__init__(data, settings, width)
        self.kernel = self.add_weight((1, self.n_heads), "zeros", name="kernel")

    def logits(self, representation: tf.Tensor) -> tf.Tensor:
        return tf.convert_to_tensor(self.kernel)

    def facts(self) -> dict[str, Any]:
        return {"head_weights": tf.nn.softmax(self.kernel).numpy()[0].tolist()}


class ImageWeightedDoctorNet(AveragingMethod):
    """Image-specific Weighted Doctor Net: the averaging logits are linear in the shared representation."""

    def __init__(self, data: Dataset, settings: Averaging, width: int) -> None:
        super().__init__(data, settings, width)
        self.to_logits = dense(width, self.n_heads, kernel_initializer="zeros")

    def logits(self, representation: tf.Tensor) -> tf.Tensor:
        return self.to_logits(representation)


class BottleneckedDoctorNet(ImageWeightedDoctorNet):
    """Bottlenecked image-specific Weighted Doctor Net: the averaging logits pass through a narrow linear layer."""

    def __init__(self, data: Dataset, settings: Averaging, width: int) -> None:
        super().__init__(data, settings, settings.bottleneck)
        self.bottleneck = dense(width, settings.bottleneck, use_bias=False)

    def logits(self, representation: tf.Tensor) -> tf.Tensor:
        return super().logits(self.bottleneck(representation))
