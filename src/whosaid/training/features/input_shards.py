"""Cached embeddings as the TFRecord shards that training reads, and their mean and variance by tf.Transform."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import apache_beam as beam
import numpy as np

from whosaid.core import storage
from whosaid.training.features.beam_runner import spread
from whosaid.training.features.cache import PictureCache
from whosaid.training.features.moments import analyse_embeddings, read_moments
from whosaid.training.features.records import list_column, read_shard, shard_address, shard_content, shard_files
from whosaid.training.features.transform import run_transform

_EMBEDDINGS_PER_SHARD = 4096


@dataclass(frozen=True)
class _Shard:
    address: str
    positions: np.ndarray
    hashes: list[str]
    kind: str


def _plan(folder: Path, split: str, hashes: Sequence[str], kind: str) -> Iterator[_Shard]:
    order = np.random.default_rng(0).permutation(len(hashes))
    for index, positions in enumerate(np.array_split(order, math.ceil(len(hashes) / _EMBEDDINGS_PER_SHARD))):
        address = shard_address(str(folder / "inputs"), split, index)
        yield _Shard(address, positions, [hashes[position] for position in positions], kind)


def _content(cache: PictureCache, shard: _Shard) -> bytes:
    embeddings = np.stack([np.frombuffer(entry, "<f4") for entry in cache.get_all(shard.hashes, shard.kind)])
    return shard_content({"position": list_column(shard.positions), "embedding": list_column(embeddings)})


def write_embedding_shards(
    features_dir: Path,
    cache: PictureCache,
    hashes: Mapping[str, Sequence[str]],
    kinds: Mapping[str, str],
    options: Sequence[str],
) -> None:
    """`hashes` has each split's items in order, and `kinds` their kind of entry in the cache."""
    shards = [shard for split, own in hashes.items() if own for shard in _plan(features_dir, split, own, kinds[split])]
    for shard, content in zip(shards, spread(partial(_content, cache), shards, options, cache.address), strict=True):
        storage.write_bytes(shard.address, content)


def _embeddings_in(address: str) -> Iterator[np.ndarray]:
    column = read_shard(address)["embedding"]
    yield from column.flatten().to_numpy().reshape(len(column), -1)


def training_moments(features_dir: Path, width: int) -> dict[str, np.ndarray]:
    files = shard_files(features_dir / "inputs", "train")
    with tempfile.TemporaryDirectory() as scratch:

        def build(pipeline: beam.Pipeline) -> None:
            embeddings = pipeline | beam.Create(files) | beam.FlatMap(_embeddings_in)
            analyse_embeddings(embeddings, width, Path(scratch, "embedding"))

        run_transform(build)
        return read_moments(Path(scratch, "embedding"), width)
