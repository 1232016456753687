"""A trunk and a method's heads as one thing to train, store and export."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from whosaid.inference.graphs import Tensors, export_graph
from whosaid.training.layers import redraw
from whosaid.training.methods.base import Method
from whosaid.training.noise import Noise
from whosaid.training.trunks import Trunk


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
