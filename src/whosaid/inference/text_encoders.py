"""From texts to vectors: a pretrained sentence encoder, or hashed words, which need no download."""

import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

TOKENIZER_FILE = "tokenizer.json"
_TOKENS_PER_BATCH = 1024
# Chinese, Japanese and Thai put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0dff"  # vowel signs and the like, which \w leaves out
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S")


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


class HashedWords:
    """Each word adds its damped count to a place that its hash picks."""

    def __init__(self, width: int) -> None:
        self._width = width

    def encode(self, items: Sequence[str]) -> np.ndarray:
        vectors = np.zeros((len(items), self._width), np.float32)
        for vector, text in zip(vectors, items, strict=True):
            words = Counter(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))
            places = [zlib.crc32(word.encode()) % self._width for word in words]
            vector += np.bincount(places, [1 + math.log(n) for n in words.values()], self._width)
        return _unit(vectors)


class Sentences:
    """A text that is longer than `max_tokens` is cut into equal chunks, whose vectors are averaged."""

    def __init__(
        self,
        folder: Path,
        max_tokens: int,
        pooling: str,
        unit_length: bool,
        lower_case: bool,
        prompt: str,
        onnx_file: str | None,
        output: str | None,
    ) -> None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(folder / TOKENIZER_FILE)
        tokenizer.truncation = None
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        self._network = _onnx_network(folder / onnx_file, output) if onnx_file else _stored_network(folder)
        self._pooling = pooling
        self._unit_length = unit_length
        self._lower_case = lower_case
        self._prompt = prompt
        self._prompt_ids = self._ids([prompt.rstrip()])[0]
        word, wrapped = self._ids(["a"])[0], self._tokenizer.encode("a").ids
        start = wrapped.index(word[0])
        self._before = wrapped[:start] + self._prompt_ids
        self._after = wrapped[start + len(word) :]
        self._room = max(1, max_tokens - len(self._before) - len(self._after))

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        texts = [text.lower() for text in texts] if self._lower_case else texts
        return [encoding.ids for encoding in self._tokenizer.encode_batch(texts, add_special_tokens=False)]

    def _chunks(self, ids: list[int]) -> Iterator[list[int]]:
        count = max(1, math.ceil(len(ids) / self._room))
        for start, end in pairwise(len(ids) * index // count for index in range(count + 1)):
            yield self._before + ids[start:end] + self._after

    def encode(self, items: Sequence[str]) -> np.ndarray:
        tokens = self._ids([self._prompt + text for text in items])
        by_text = [list(self._chunks(ids[len(self._prompt_ids) :])) for ids in tokens]
        chunks = [chunk for own in by_text for chunk in own]
        order = sorted(range(len(chunks)), key=lambda index: -len(chunks[index]))  # like lengths need little padding
        parts, done = [], 0
        while done < len(order):
            batch = order[done : done + max(1, _TOKENS_PER_BATCH // len(chunks[order[done]]))]
            parts.append(self._pooled([chunks[index] for index in batch]))
            done += len(batch)
        counts = np.array([len(own) for own in by_text])
        sums = np.add.reduceat(np.concatenate(parts)[np.argsort(order)], np.cumsum(counts) - counts)
        return _unit(sums) if self._unit_length else sums / counts[:, None]

    def _pooled(self, chunks: Sequence[list[int]]) -> np.ndarray:
        lengths = np.array([len(chunk) for chunk in chunks])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int32)
        ids[mask] = np.concatenate(chunks)
        states = np.asarray(self._network(ids, mask), np.float32)
        if states.ndim == 2:  # an exported model that pools by itself
            return states
        if self._pooling == "first":
            return states[:, 0]
        if self._pooling == "max":
            return np.where(mask[..., None], states, -np.inf).max(axis=1)
        return np.einsum("ct,ctw->cw", (mask / lengths[:, None]).astype(np.float32), states)


def _stored_network(folder: Path) -> Callable[[np.ndarray, np.ndarray], Any]:
    from whosaid.inference.graphs import Graph

    graph = Graph(folder)
    return lambda ids, mask: graph({"ids": ids, "mask": mask})["states"]


def _onnx_network(path: Path, output: str | None) -> Callable[[np.ndarray, np.ndarray], Any]:
    from whosaid.inference.onnx_encoders import OnnxNetwork

    network = OnnxNetwork(path, output)
    if not {"input_ids", "attention_mask"} <= set(network.inputs):
        raise network.unfit(f"a text encoder takes input_ids and attention_mask, and this {', '.join(network.inputs)}")
    return lambda ids, mask: network({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
