"""Small helpers over Keras layers."""

from typing import Any

import keras
import numpy as np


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
