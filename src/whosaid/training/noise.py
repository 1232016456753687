"""Random numbers that depend on the seed, the step and an image's place in the global batch, and on nothing else.

Training therefore gives the same weights on any number of devices, and after a restart.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from whosaid.inference.graphs import Tensors


class Noise:
    def __init__(self, batch: Tensors, device_batch: int, global_batch: int) -> None:
        self._seed, self._slot = batch["seed"], batch["slot"]
        self._device_batch, self._global_batch = device_batch, global_batch
        self._draws = 0

    def _draw(self, sampler: Callable[..., tf.Tensor], shape: Sequence[int]) -> tf.Tensor:
        self._draws += 1
        seed = self._seed + tf.constant([self._draws << 32, 0], tf.int64)
        values = sampler([self._global_batch, *shape], seed)
        if self._device_batch == self._global_batch:
            return values
        return tf.gather(values, self._slot + tf.range(self._device_batch, dtype=tf.int64))

    def uniform(self, shape: Sequence[int]) -> tf.Tensor:
        """[images, *shape], from 0 to 1."""
        return self._draw(tf.random.stateless_uniform, shape)

    def normal(self, shape: Sequence[int]) -> tf.Tensor:
        return self._draw(tf.random.stateless_normal, shape)


def dropout(values: tf.Tensor, rate: float, noise: Noise | None) -> tf.Tensor:
    """`noise` is None outside training."""
    if noise is None or not rate:
        return values
    return values * (tf.cast(noise.uniform(values.shape[1:]) >= rate, values.dtype) / (1 - rate))
