"""ViT, DINOv2, and BERT and its kin, for inference alone. They equal their publishers' up to rounding, in less time.

Tokens stay in one flat matrix, so that TensorFlow fuses each product with its bias and activation.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from safetensors import safe_open

from whosaid.inference.graphs import export_graph
from whosaid.training.features.published import PictureInput, first_position

Linear = tuple[tf.Variable, tf.Variable]

_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
# The two norms of a block and the two halves of its perceptron.
_VIT_NAMES = {
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
}
_FARTHEST_TOLD_APART = 128  # of MPNet's relative positions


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


def _linear(layer: Linear, values: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(tf.matmul(values, layer[0]), layer[1])


def _normalised(values: tf.Tensor, epsilon: float) -> tf.Tensor:
    centred = values - tf.reduce_mean(values, axis=1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), axis=1, keepdims=True) + epsilon)


def _attention(
    block: Mapping[str, Linear], asking: tf.Tensor, tokens: tf.Tensor, items: tf.Tensor, heads: int, bias: Any = None
) -> tf.Tensor:
    """`asking` and `tokens` are [items * their length, width]. The query's weights include the scale."""
    width = tokens.shape[1]

    def by_head(name: str, values: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(_linear(block[name], values), [items, -1, heads, width // heads]), [0, 2, 1, 3])

    scores = tf.matmul(by_head("query", asking), by_head("key", tokens), transpose_b=True)
    attended = tf.nn.softmax(scores if bias is None else scores + bias) @ by_head("value", tokens)
    return _linear(block["merge"], tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, width]))


def can_fold(config: Mapping[str, Any]) -> bool:
    usual = config.get("hidden_act", "gelu") == "gelu" and config.get("qkv_bias", True)
    return config.get("model_type") in _VIT_NAMES and usual and not config.get("use_swiglu_ffn")


class FrozenVit:
    """The class token. Scales of pixels, norms and layers are folded into the matrices beside them."""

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
        names = _VIT_NAMES[config["model_type"]]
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
        patches = _linear(self._patches, tf.cast(tf.reshape(patches, [-1, 3 * patch**2]), tf.float32) - 128)
        patches = tf.reshape(patches, [-1, side**2, self._width]) + self._positions
        first = tf.tile(self._class_token, [tf.shape(pixels)[0], 1, 1])
        tokens = tf.reshape(tf.concat([first, patches], axis=1), [-1, self._width])
        for block in self._blocks:
            normed = asking = _normalised(tokens, self._epsilon)
            if block is self._blocks[-1]:  # only the class token is wanted of it
                tokens, asking = tokens[::length], normed[::length]
            tokens += _attention(block, asking, normed, tf.shape(pixels)[0], self._heads)
            tokens += _linear(block["shrink"], tf.nn.gelu(_linear(block["expand"], _normalised(tokens, self._epsilon))))
        return _normalised(tokens, self._epsilon) * self._last_norm[0] + self._last_norm[1]


def _resized(grid: np.ndarray, side: int) -> np.ndarray:
    return grid if len(grid) == side else tf.image.resize(grid, (side, side), "bicubic").numpy()


class _Layout(NamedTuple):
    """The stored names of a block's parts."""

    block: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    merge: str = "attention.output.dense"
    first_norm: str = "attention.output.LayerNorm"
    expand: str = "intermediate.dense"
    shrink: str = "output.dense"
    second_norm: str = "output.LayerNorm"


_LAYOUTS = {
    "mpnet": _Layout(
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        merge="attention.attn.o",
        first_norm="attention.LayerNorm",
    ),
    "distilbert": _Layout(
        block="transformer.layer",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        merge="attention.out_lin",
        first_norm="sa_layer_norm",
        expand="ffn.lin1",
        shrink="ffn.lin2",
        second_norm="output_layer_norm",
    ),
}


class FrozenBert:
    """The last layer's state of each token."""

    def __init__(self, stored: StoredWeights, config: Mapping[str, Any]) -> None:
        self._stored = stored
        self._heads = config.get("num_attention_heads") or config["n_heads"]
        self._epsilon = config.get("layer_norm_eps", 1e-12)
        self._words = stored.keep(stored["embeddings.word_embeddings.weight"])
        self._width = self._words.shape[1]
        positions = stored["embeddings.position_embeddings.weight"][first_position(config) :]
        self._positions = stored.keep(positions + stored.get("embeddings.token_type_embeddings.weight", [0.0])[0])
        self._first_norm = self._pair("embeddings.LayerNorm")
        self._by_offset = None
        if (by_bucket := stored.get("encoder.relative_attention_bias.weight")) is not None:
            offsets = np.arange(1 - len(positions), len(positions))
            self._by_offset = stored.keep(by_bucket[_buckets(offsets, len(by_bucket))].T)
        layout = _LAYOUTS.get(config["model_type"], _Layout())
        count = config["n_layers" if "n_layers" in config else "num_hidden_layers"]
        self._blocks = [self._block(f"{layout.block}.{index}.", layout) for index in range(count)]

    def _pair(self, name: str, scale: float = 1.0) -> Linear:
        stored = self._stored
        return stored.keep(stored[f"{name}.weight"].T * scale), stored.keep(stored[f"{name}.bias"] * scale)

    def _block(self, prefix: str, layout: _Layout) -> dict[str, Linear]:
        scales = {"query": (self._width // self._heads) ** -0.5}
        parts = {part: name for part, name in layout._asdict().items() if part != "block"}
        return {part: self._pair(prefix + name, scales.get(part, 1.0)) for part, name in parts.items()}

    def _norm(self, norm: Linear, tokens: tf.Tensor) -> tf.Tensor:
        return _normalised(tokens, self._epsilon) * norm[0] + norm[1]

    def __call__(self, ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """`ids` and `mask` are [texts, tokens], padded at the end."""
        texts, length = tf.shape(ids)[0], tf.shape(ids)[1]
        tokens = tf.gather(self._words, ids) + self._positions[:length]
        tokens = self._norm(self._first_norm, tf.reshape(tokens, [-1, self._width]))
        bias = tf.where(mask, 0.0, -1e9)[:, None, None, :]
        if self._by_offset is not None:
            offsets = tf.range(length) - tf.range(length)[:, None]
            bias += tf.gather(self._by_offset, offsets + self._positions.shape[0] - 1, axis=1)
        for block in self._blocks:
            attended = _attention(block, tokens, tokens, texts, self._heads, bias)
            tokens = self._norm(block["first_norm"], tokens + attended)
            mixed = _linear(block["shrink"], tf.nn.gelu(_linear(block["expand"], tokens)))
            tokens = self._norm(block["second_norm"], tokens + mixed)
        return tf.reshape(tokens, [texts, length, self._width])


def _buckets(offsets: np.ndarray, count: int) -> np.ndarray:
    """Half of the buckets look ahead. Of each half, one half holds single distances and the other ever wider ranges."""
    half, exact, distances = count // 2, count // 4, np.abs(offsets)
    growth = np.log(distances.clip(min=1) / exact) / np.log(_FARTHEST_TOLD_APART / exact)
    ranged = (exact + (growth * (half - exact) + 1e-6).astype(int)).clip(max=half - 1)
    return np.where(distances < exact, distances, ranged) + half * (offsets > 0)


def store_bert(weights: Path, config: Mapping[str, Any], folder: Path) -> None:
    stored = StoredWeights(weights)
    network = FrozenBert(stored, config)
    inputs = {"ids": tf.TensorSpec([None, None], tf.int32), "mask": tf.TensorSpec([None, None], tf.bool)}
    export_graph(folder, lambda given: {"states": network(given["ids"], given["mask"])}, stored.variables, inputs)
