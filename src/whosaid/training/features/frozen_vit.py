"""The class token of a ViT or of DINOv2, for inference alone. It equals keras-hub's up to rounding, in less time.

Pixel scaling, the norms' scales and the layer scales are folded into the matrices beside them. Tokens stay in one flat
matrix, so that TensorFlow fuses each product with its bias and activation. The last block computes one token.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from whosaid.training.features.frozen_layers import Linear, StoredWeights, attention, linear, normalised
from whosaid.training.features.published import PictureInput

# The two norms of a block and the two halves of its perceptron.
_NAMES = {
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
}


def can_fold(config: Mapping[str, Any]) -> bool:
    usual = config.get("hidden_act", "gelu") == "gelu" and config.get("qkv_bias", True)
    return config.get("model_type") in _NAMES and usual and not config.get("use_swiglu_ffn")


class FrozenVit:
    def __init__(self, stored: StoredWeights, config: Mapping[str, Any], picture: PictureInput) -> None:
        self._stored = stored
        self._heads = config["num_attention_heads"]
        self._epsilon = config.get("layer_norm_eps", 1e-6)
        patches = stored["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
        self._patch, self._width = patches.shape[0], patches.shape[3]
        self._side, excess = divmod(picture.size, self._patch)
        if excess:
            raise ValueError(f"its image_size must be a multiple of {self._patch}")
        mean, std = np.array(picture.mean), np.array(picture.std)
        # Pixels are centred on 128 first, which keeps the products small.
        offset = ((128 / 255 - mean) / std) @ patches.sum(axis=(0, 1))
        kernel = (patches / (255 * std[:, None])).reshape(-1, self._width)
        self._patches = stored.keep(kernel), stored.keep(stored["embeddings.patch_embeddings.projection.bias"] + offset)
        first, grid = np.split(stored["embeddings.position_embeddings"][0], [1])
        grid = grid.reshape(round(len(grid) ** 0.5), -1, self._width)
        self._class_token = stored.keep(stored["embeddings.cls_token"] + first)
        self._positions = stored.keep(_resized(grid, self._side).reshape(-1, self._width))
        names = _NAMES[config["model_type"]]
        self._blocks = [self._block(f"encoder.layer.{index}.", *names) for index in range(config["num_hidden_layers"])]
        self._last_norm = stored.keep(stored["layernorm.weight"]), stored.keep(stored["layernorm.bias"])

    def _block(self, prefix: str, first_norm: str, second_norm: str, expand: str, shrink: str) -> dict[str, Linear]:
        stored = self._stored

        def folded(name: str, norm: str | None, scale: np.ndarray | float = 1.0) -> Linear:
            kernel, bias = stored[f"{prefix}{name}.weight"].T, stored[f"{prefix}{name}.bias"]
            if norm:
                bias = bias + stored[f"{prefix}{norm}.bias"] @ kernel
                kernel = stored[f"{prefix}{norm}.weight"][:, None] * kernel
            return stored.keep(kernel * scale), stored.keep(bias * scale)

        return {
            "query": folded("attention.attention.query", first_norm, (self._width // self._heads) ** -0.5),
            "key": folded("attention.attention.key", first_norm),
            "value": folded("attention.attention.value", first_norm),
            "merge": folded("attention.output.dense", None, stored.get(f"{prefix}layer_scale1.lambda1", 1.0)),
            "expand": folded(expand, second_norm),
            "shrink": folded(shrink, None, stored.get(f"{prefix}layer_scale2.lambda1", 1.0)),
        }

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        side, patch, length = self._side, self._patch, self._side**2 + 1
        patches = tf.transpose(tf.reshape(pixels, [-1, side, patch, side, 3 * patch]), [0, 1, 3, 2, 4])
        patches = linear(self._patches, tf.cast(tf.reshape(patches, [-1, 3 * patch**2]), tf.float32) - 128)
        patches = tf.reshape(patches, [-1, side**2, self._width]) + self._positions
        first = tf.tile(self._class_token, [tf.shape(pixels)[0], 1, 1])
        tokens = tf.reshape(tf.concat([first, patches], axis=1), [-1, self._width])
        for block in self._blocks:
            normed = asking = normalised(tokens, self._epsilon)
            if block is self._blocks[-1]:
                tokens, asking = tokens[::length], normed[::length]
            tokens += attention(block, asking, normed, tf.shape(pixels)[0], self._heads)
            tokens += linear(block["shrink"], tf.nn.gelu(linear(block["expand"], normalised(tokens, self._epsilon))))
        return normalised(tokens, self._epsilon) * self._last_norm[0] + self._last_norm[1]


def _resized(grid: np.ndarray, side: int) -> np.ndarray:
    return grid if len(grid) == side else tf.image.resize(grid, (side, side), "bicubic").numpy()
