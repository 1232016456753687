"""What networks are built from: Keras layers that have their weights at once, and seeded noise."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from whosaid.inference.graphs import Tensors


def dense(inputs: int, outputs: int, **options: Any) -> keras.layers.Dense:
    """Built at once, so that its variables belong to the strategy in scope, and in single precision."""
    layer = keras.layers.Dense(outputs, dtype="float32", **options)
    layer.build((None, inputs))
    return layer


def kernels(layer: keras.layers.Layer) -> list[Any]:
    """The weight matrices, without biases, scales and position embeddings."""
    return [variable for variable in layer.trainable_variables if variable.name == "kernel"]


def unbuilt_layers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Those that would make their weights at the first call, too late to be trained and stored."""
    waiting = [part for part in layer._flatten_layers(include_self=False) if not part.built and not part.weights]
    return [part for part in waiting if any(name.endswith("_initializer") for name in vars(part))]


def redraw(layer: keras.layers.Layer, random: np.random.Generator) -> None:
    """Draw every random kernel anew. Replicates reuse one network, which spares them tracing it again."""
    for part in layer._flatten_layers():
        initializer = getattr(part, "kernel_initializer", None)
        if initializer is not None and "seed" in (settings := initializer.get_config()):
            seeded = type(initializer).from_config(settings | {"seed": int(random.integers(2**31))})
            part.kernel.assign(seeded(part.kernel.shape))


class Noise:
    """Depends on the seed, the step and an item's place in the global batch, and on nothing else.

    Training therefore gives the same weights on any number of devices, and after a restart.
    """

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
        """[items, *shape], from 0 to 1."""
        return self._draw(tf.random.stateless_uniform, shape)

    def normal(self, shape: Sequence[int]) -> tf.Tensor:
        return self._draw(tf.random.stateless_normal, shape)


def dropout(values: tf.Tensor, rate: float, noise: Noise | None) -> tf.Tensor:
    """`noise` is None outside training."""
    if noise is None or not rate:
        return values
    return values * (tf.cast(noise.uniform(values.shape[1:]) >= rate, values.dtype) / (1 - rate))
