"""Stored computations: a SavedModel from named tensors to named tensors, which needs none of our classes to load.

Replicates of a method share one graph and differ in a weights file, because saving a graph takes longer than
training on embeddings.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Tensors = dict[str, Any]


def export_graph(
    folder: Path, function: Callable[[Tensors], Tensors], variables: Sequence[Any], inputs: Mapping[str, tf.TensorSpec]
) -> None:
    """`variables` are in the order of the weights files."""
    module = tf.Module()
    module.weights = list(variables)
    module.run = tf.function(function, input_signature=[dict(inputs)], autograph=False)
    tf.saved_model.save(module, str(folder), signatures={})


class Graph:
    def __init__(self, folder: Path, weights: Path | None = None) -> None:
        self._module = tf.saved_model.load(str(folder))
        self.inputs: dict[str, tf.TensorSpec] = dict(self._module.run.input_signature[0])
        if weights:
            with np.load(weights) as stored:
                for index, variable in enumerate(self._module.weights):
                    variable.assign(stored[f"arr_{index}"])

    def __call__(self, tensors: Tensors) -> Tensors:
        """Takes the inputs that it knows from `tensors`."""
        return self._module.run({name: tensors[name] for name in self.inputs})


def side_by_side(chains: Sequence[Sequence[Graph]]) -> Callable[[Any], Any]:
    """One call from the chains' common input, pixels or embeddings, to their probabilities [chains, items, classes].

    From pixels it also gives the first network's representation.
    """
    [(name, spec)] = chains[0][0].inputs.items()

    def run(values: tf.Tensor) -> Tensors:
        ends = [reduce(lambda tensors, graph: tensors | graph(tensors), chain, {name: values}) for chain in chains]
        outputs = {"probabilities": tf.stack([tensors["probabilities"] for tensors in ends])}
        return outputs | ({"representation": ends[0]["representation"]} if name == "pixels" else {})

    return tf.function(run, input_signature=[spec], autograph=False)
