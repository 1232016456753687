"""What the frozen transformers share: their weights, and layers over a flat matrix of tokens."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from safetensors import safe_open

Linear = tuple[tf.Variable, tf.Variable]

_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class StoredWeights:
    """A folder's safetensors, by their names in the bare model, and the variables that were made of them."""

    def __init__(self, folder: Path) -> None:
        files = [safe_open(path, "numpy") for path in sorted(folder.glob("*.safetensors"))]
        places = {name: file for file in files for name in file.keys()}  # noqa: SIM118 - no mapping
        prefix = next(name for name in places if "embeddings." in name).partition("embeddings.")[0]  # of a task's model
        self._places = {_modern(name.removeprefix(prefix)): (file, name) for name, file in places.items()}
        self.variables: list[tf.Variable] = []

    def __getitem__(self, name: str) -> np.ndarray:
        file, stored_name = self._places[name]
        return file.get_tensor(stored_name).astype(np.float32, copy=False)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._places else default

    def keep(self, values: np.ndarray) -> tf.Variable:
        self.variables.append(tf.Variable(values.astype(np.float32, copy=False)))
        return self.variables[-1]


def _modern(name: str) -> str:
    for old, new in _OLD_NAMES.items():
        name = name.replace(old, new)
    return name


def linear(layer: Linear, values: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(tf.matmul(values, layer[0]), layer[1])


def normalised(values: tf.Tensor, epsilon: float) -> tf.Tensor:
    centred = values - tf.reduce_mean(values, axis=1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), axis=1, keepdims=True) + epsilon)


def attention(
    block: Mapping[str, Linear], asking: tf.Tensor, tokens: tf.Tensor, items: tf.Tensor, heads: int, bias: Any = None
) -> tf.Tensor:
    """`asking` and `tokens` are [items * their length, width]. The query's weights include the scale."""
    width = tokens.shape[1]

    def by_head(name: str, values: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(linear(block[name], values), [items, -1, heads, width // heads]), [0, 2, 1, 3])

    scores = tf.matmul(by_head("query", asking), by_head("key", tokens), transpose_b=True)
    attended = tf.nn.softmax(scores if bias is None else scores + bias) @ by_head("value", tokens)
    return linear(block["merge"], tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, width]))
