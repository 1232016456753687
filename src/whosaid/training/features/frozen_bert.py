"""BERT and its kin, for inference alone: the last layer's state of each token."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from whosaid.training.features.frozen_layers import Linear, StoredWeights, attention, linear, normalised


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
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert"), _Layout()),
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
ARCHITECTURES = tuple(_LAYOUTS)
_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")
_FARTHEST_TOLD_APART = 128  # of MPNet's relative positions


def can_run(config: Mapping[str, Any]) -> bool:
    usual = config.get("hidden_act", config.get("activation")) == "gelu" and not config.get("auto_map")
    return (
        config.get("model_type") in _LAYOUTS and usual and "relative" not in config.get("position_embedding_type", "")
    )


def first_position(config: Mapping[str, Any]) -> int:
    """Some models count their positions on from the padding token's id."""
    return config.get("pad_token_id", 1) + 1 if config.get("model_type") in _AFTER_PADDING else 0


class FrozenBert:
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
        layout = _LAYOUTS[config["model_type"]]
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
        return normalised(tokens, self._epsilon) * norm[0] + norm[1]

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
            attended = attention(block, tokens, tokens, texts, self._heads, bias)
            tokens = self._norm(block["first_norm"], tokens + attended)
            mixed = linear(block["shrink"], tf.nn.gelu(linear(block["expand"], tokens)))
            tokens = self._norm(block["second_norm"], tokens + mixed)
        return tf.reshape(tokens, [texts, length, self._width])


def _buckets(offsets: np.ndarray, count: int) -> np.ndarray:
    """Half of the buckets look ahead. Of each half, one half holds single distances and the other ever wider ranges."""
    half, exact, distances = count // 2, count // 4, np.abs(offsets)
    growth = np.log(distances.clip(min=1) / exact) / np.log(_FARTHEST_TOLD_APART / exact)
    ranged = (exact + (growth * (half - exact) + 1e-6).astype(int)).clip(max=half - 1)
    return np.where(distances < exact, distances, ranged) + half * (offsets > 0)
