"""DINOv2's class token, for inference alone. It equals keras-hub's up to rounding, in less time.

Pixel scaling, the norms' scales and the layer scales are folded into the matrices beside them. Tokens stay in one flat
matrix, so that TensorFlow fuses each product with its bias and activation. The last block computes one token.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file

from whosaid.config.backbone_table import IMAGENET_DEVIATION, IMAGENET_MEAN

_PATCH, _WIDTH, _HEADS, _BLOCKS = 14, 384, 6, 12
Linear = tuple[tf.Variable, tf.Variable]


class FrozenDinov2:
    def __init__(self, weights_dir: Path, image_size: int) -> None:
        stored = {
            name: values.astype(np.float32) for name, values in load_file(weights_dir / "model.safetensors").items()
        }
        if stored["layernorm.weight"].shape != (_WIDTH,) or any(
            f"layer.{_BLOCKS}." in name or "register" in name for name in stored
        ):
            raise ValueError("another size of DINOv2")
        self.variables: list[tf.Variable] = []
        self._side = image_size // _PATCH
        patches = stored["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
        # Pixels are centred on 128 first, which keeps the products small.
        offset = ((128 / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION) @ patches.sum(axis=(0, 1))
        kernel = (patches / (255 * IMAGENET_DEVIATION[:, None])).reshape(-1, _WIDTH)
        self._patches = self._kept(kernel, stored["embeddings.patch_embeddings.projection.bias"] + offset)
        first, grid = np.split(stored["embeddings.position_embeddings"][0], [1])
        grid = grid.reshape(round(len(grid) ** 0.5), -1, _WIDTH)
        grid = tf.image.resize(grid, (self._side, self._side), "bicubic").numpy().reshape(-1, _WIDTH)
        self._class_token, self._positions = self._kept(stored["embeddings.cls_token"] + first, grid)
        self._blocks = [self._block(stored, f"encoder.layer.{index}.") for index in range(_BLOCKS)]
        self._last_norm = self._kept(stored["layernorm.weight"], stored["layernorm.bias"])

    def _kept(self, first: np.ndarray, second: np.ndarray) -> Linear:
        pair = tf.Variable(first.astype(np.float32)), tf.Variable(second.astype(np.float32))
        self.variables += pair
        return pair

    def _block(self, stored: Mapping[str, np.ndarray], prefix: str) -> dict[str, Linear]:
        def folded(name: str, norm: str | None, scale: np.ndarray | float = 1.0) -> Linear:
            kernel, bias = stored[f"{prefix}{name}.weight"].T, stored[f"{prefix}{name}.bias"]
            if norm:
                kernel, bias = (
                    stored[f"{prefix}{norm}.weight"][:, None] * kernel,
                    bias + stored[f"{prefix}{norm}.bias"] @ kernel,
                )
            return self._kept(kernel * scale, bias * scale)

        return {
            "query": folded("attention.attention.query", "norm1", (_WIDTH // _HEADS) ** -0.5),
            "key": folded("attention.attention.key", "norm1"),
            "value": folded("attention.attention.value", "norm1"),
            "merge": folded("attention.output.dense", None, stored[f"{prefix}layer_scale1.lambda1"]),
            "expand": folded("mlp.fc1", "norm2"),
            "shrink": folded("mlp.fc2", None, stored[f"{prefix}layer_scale2.lambda1"]),
        }

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        side, length = self._side, self._side**2 + 1
        patches = tf.transpose(tf.reshape(pixels, [-1, side, _PATCH, side, 3 * _PATCH]), [0, 1, 3, 2, 4])
        patches = _apply(self._patches, tf.cast(tf.reshape(patches, [-1, 3 * _PATCH**2]), tf.float32) - 128)
        patches = tf.reshape(patches, [-1, side**2, _WIDTH]) + self._positions
        first = tf.tile(self._class_token, [tf.shape(pixels)[0], 1, 1])
        tokens = tf.reshape(tf.concat([first, patches], axis=1), [-1, _WIDTH])
        for block in self._blocks:
            normed = asking = _normalised(tokens)
            asked = length
            if block is self._blocks[-1]:
                tokens, asking, asked = tokens[::length], normed[::length], 1
            query = _by_head(_apply(block["query"], asking), asked)
            key, value = (_by_head(_apply(block[name], normed), length) for name in ("key", "value"))
            attended = tf.transpose(tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value, [0, 2, 1, 3])
            tokens += _apply(block["merge"], tf.reshape(attended, [-1, _WIDTH]))
            tokens += _apply(block["shrink"], tf.nn.gelu(_apply(block["expand"], _normalised(tokens))))
        return _normalised(tokens) * self._last_norm[0] + self._last_norm[1]


def _apply(layer: Linear, values: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(tf.matmul(values, layer[0]), layer[1])


def _by_head(values: tf.Tensor, length: int) -> tf.Tensor:
    return tf.transpose(tf.reshape(values, [-1, length, _HEADS, _WIDTH // _HEADS]), [0, 2, 1, 3])


def _normalised(values: tf.Tensor) -> tf.Tensor:
    centred = values - tf.reduce_mean(values, axis=1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), axis=1, keepdims=True) + 1e-6)
