"""A network's outputs for a whole split."""

from typing import Any

import numpy as np
import tensorflow as tf

from whosaid.graphs import Tensors
from whosaid.training.examples import Examples
from whosaid.training.feed import Feed
from whosaid.training.network import Network

_ROWS_PER_BATCH = 1024
_PIXELS_PER_BATCH = 32 * 224 * 224


class Predictor:
    def __init__(self, network: Network, strategy: tf.distribute.Strategy) -> None:
        self.network, self._strategy = network, strategy
        self._step = tf.function(self._predict, autograph=False, reduce_retracing=True)

    def batches(self, examples: Examples) -> Any:
        """What `__call__` takes. Arrays are sliced by hand, because starting tf.data takes longer than predicting."""
        if examples.pictures:
            device_batch = int(np.clip(_PIXELS_PER_BATCH // examples.pictures.image_size**2, 4, 64))
            return Feed(examples, min(device_batch, examples.count), self._strategy).in_order()
        starts = range(0, examples.count, _ROWS_PER_BATCH)
        columns = {**examples.per_image, "position": np.arange(examples.count), "share": np.ones(examples.count)}
        return [{name: column[start : start + _ROWS_PER_BATCH] for name, column in columns.items()} for start in starts]

    def __call__(self, batches: Any, count: int, names: tuple[str, ...] = ("probabilities",)) -> dict[str, np.ndarray]:
        outputs: dict[str, np.ndarray] = {}
        for batch in batches:
            parts = self._step(batch, names)
            found = {name: self._strategy.gather(parts[name], axis=0).numpy() for name in sorted(parts)}
            real = found["share"] > 0
            for name in names:
                if name not in outputs:
                    outputs[name] = np.empty((count, *found[name].shape[1:]), np.float32)
                outputs[name][found["position"][real]] = found[name][real]
        return outputs

    def _predict(self, batch: Tensors, names: tuple[str, ...]) -> Tensors:
        def on_device(part: Tensors) -> Tensors:
            outputs = part | self.network.predict(part)
            return {name: outputs[name] for name in ("position", "share", *names)}

        return self._strategy.run(on_device, (batch,))
