"""A network's outputs for a whole split."""

from typing import Any

import numpy as np
import tensorflow as tf

from whosaid.graphs import Tensors
from whosaid.training.examples import Examples
from whosaid.training.feed import Feed
from whosaid.training.network import Network

_ROWS_PER_BATCH = 1024


class Predictor:
    def __init__(self, network: Network, strategy: tf.distribute.Strategy) -> None:
        self._network, self._strategy = network, strategy
        self._step = tf.function(self._predict, autograph=False)

    def batches(self, examples: Examples) -> Any:
        """What `__call__` takes. Making it costs more than a small prediction, so callers keep it."""
        return Feed(examples, min(_ROWS_PER_BATCH, examples.count), self._strategy).in_order()

    def __call__(self, batches: Any, count: int, names: tuple[str, ...] = ("probabilities",)) -> dict[str, np.ndarray]:
        outputs: dict[str, np.ndarray] = {}
        for batch in batches:
            found = {name: values.numpy() for name, values in self._step(batch, names).items()}
            real = found["share"] > 0
            for name in names:
                if name not in outputs:
                    outputs[name] = np.empty((count, *found[name].shape[1:]), np.float32)
                outputs[name][found["position"][real]] = found[name][real]
        return outputs

    def _predict(self, batch: Tensors, names: tuple[str, ...]) -> Tensors:
        def on_device(part: Tensors) -> Tensors:
            outputs = part | self._network.predict(part)
            return {name: outputs[name] for name in ("position", "share", *names)}

        return self._strategy.gather(self._strategy.run(on_device, (batch,)), axis=0)
