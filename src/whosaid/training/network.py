"""A trunk and a method's heads as one thing to train, export and predict with."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from whosaid.inference.graphs import Tensors, export_graph
from whosaid.training.dataset import Examples
from whosaid.training.feed import Feed
from whosaid.training.layers import Noise, redraw
from whosaid.training.methods.base import Method
from whosaid.training.trunks import Trunk

_ROWS_PER_BATCH = 1024
_PIXELS_PER_BATCH = 32 * 224 * 224


def read(variables: Sequence) -> list[np.ndarray]:
    return [np.array(variable.numpy()) for variable in variables]


def assign(variables: Sequence, values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


class Network:
    def __init__(self, trunk: Trunk, method: Method) -> None:
        self.trunk, self.method = trunk, method
        self.variables = [*trunk.variables, *method.variables]
        self.trainable = [*trunk.trainable_variables, *method.trainable_variables]
        self._initial = read(self.variables)

    def reset(self, seed: int) -> None:
        assign(self.variables, self._initial)
        random = np.random.default_rng(seed)
        if not self.trunk.pretrained:
            redraw(self.trunk, random)
        redraw(self.method, random)

    def loss(self, batch: Tensors, noise: Noise, devices: int) -> tf.Tensor:
        """This device's part of the global batch's loss; the devices' gradients are summed."""
        batch = {**batch, "representation": self.trunk.represent(batch, noise)}
        penalty = self.trunk.penalty() + self.method.penalty()
        return tf.reduce_sum(batch["share"] * self.method.image_losses(batch, noise)) + penalty / devices

    def predict(self, batch: Tensors) -> Tensors:
        shared = {"representation": self.trunk.represent(batch, None)}
        return shared | self.method.predict(batch | shared)

    def export(self, folder: Path) -> None:
        export_graph(folder, self.predict, [variable.value for variable in self.variables], self.trunk.inputs)


class Predictor:
    def __init__(self, network: Network, strategy: tf.distribute.Strategy) -> None:
        self.network, self._strategy = network, strategy
        self._on_stream = tf.function(self._predict_part, autograph=False, reduce_retracing=True)
        self._on_arrays: dict[tuple[str, ...], Callable[..., list[tf.Tensor]]] = {}

    def batches(self, examples: Examples) -> Any:
        """What `__call__` takes. Arrays are sliced by hand, because starting tf.data takes longer than predicting."""
        if examples.pictures:
            device_batch = int(np.clip(_PIXELS_PER_BATCH // examples.pictures.image_size**2, 4, 64))
            return Feed(examples, min(device_batch, examples.count), self._strategy).in_order()
        columns = [examples.per_image[name] for name in self.network.trunk.inputs]
        starts = range(0, examples.count, _ROWS_PER_BATCH)
        return [[tf.constant(column[start : start + _ROWS_PER_BATCH]) for column in columns] for start in starts]

    def __call__(self, batches: Any, count: int, names: tuple[str, ...] = ("probabilities",)) -> dict[str, np.ndarray]:
        if isinstance(batches, list):
            parts = [self._for_arrays(names)(*batch) for batch in batches]
            return {name: np.concatenate([part[i].numpy() for part in parts]) for i, name in enumerate(names)}
        outputs: dict[str, np.ndarray] = {}
        for batch in batches:
            on_devices = self._on_stream(batch, names)
            found = {name: self._strategy.gather(on_devices[name], axis=0).numpy() for name in sorted(on_devices)}
            real = found["share"] > 0
            for name in names:
                if name not in outputs:
                    outputs[name] = np.empty((count, *found[name].shape[1:]), np.float32)
                outputs[name][found["position"][real]] = found[name][real]
        return outputs

    def _for_arrays(self, names: tuple[str, ...]) -> Callable[..., list[tf.Tensor]]:
        """On one device: heads are too small to share out."""
        inputs = self.network.trunk.inputs

        def predict(*columns: tf.Tensor) -> list[tf.Tensor]:
            outputs = self.network.predict(dict(zip(inputs, columns, strict=True)))
            return [outputs[name] for name in names]

        if names not in self._on_arrays:
            self._on_arrays[names] = tf.function(predict, autograph=False).get_concrete_function(*inputs.values())
        return self._on_arrays[names]

    def _predict_part(self, batch: Tensors, names: tuple[str, ...]) -> Tensors:
        def on_device(part: Tensors) -> Tensors:
            outputs = part | self.network.predict(part)
            return {name: outputs[name] for name in ("position", "share", *names)}

        return self._strategy.run(on_device, (batch,))
