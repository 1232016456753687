"""The Beam pipelines that copy cached work into the TFRecord shards that training reads."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa

from whosaid.training.features.beam_runner import new_pipeline
from whosaid.training.features.cache import PictureCache
from whosaid.training.features.moments import analyse_embeddings, read_moments
from whosaid.training.features.records import list_column, shard_address, write_shard
from whosaid.training.features.transform import run_transform

_EMBEDDINGS_PER_SHARD = 4096
_PIXELS_PER_SHARD = 32_000_000


@dataclass(frozen=True)
class Shard:
    address: str
    split: str
    positions: np.ndarray
    hashes: list[str]
    kind: str


def plan_shards(
    folder: Path, split: str, hashes: Sequence[str], kind: str, picture_size: int | None
) -> Iterator[Shard]:
    """`picture_size` is None for embeddings."""
    per_shard = int(np.clip(_PIXELS_PER_SHARD // picture_size**2, 1, 512)) if picture_size else _EMBEDDINGS_PER_SHARD
    # Ids often begin with the class or the site, so they are mixed first; training shuffles only within a buffer.
    order = np.random.default_rng(0).permutation(len(hashes))
    for index, positions in enumerate(np.array_split(order, math.ceil(len(hashes) / per_shard))):
        address = shard_address(str(folder / "inputs"), split, index)
        yield Shard(address, split, positions, [hashes[position] for position in positions], kind)


def _write_pictures(shard: Shard, cache: PictureCache) -> None:
    pictures = pa.array(cache.get_all(shard.hashes, shard.kind), pa.large_binary())
    write_shard(shard.address, {"position": list_column(shard.positions), "picture": list_column(pictures)})


def write_picture_shards(shards: list[Shard], cache: PictureCache) -> None:
    with new_pipeline() as pipeline:
        _ = pipeline | beam.Create(shards) | beam.Map(_write_pictures, cache)


def _write_embeddings(shard: Shard, cache: PictureCache) -> Iterator[np.ndarray]:
    """Write one shard, and pass its embeddings on if they are the training split's."""
    embeddings = np.stack([np.frombuffer(entry, "<f4") for entry in cache.get_all(shard.hashes, shard.kind)])
    write_shard(shard.address, {"position": list_column(shard.positions), "embedding": list_column(embeddings)})
    if shard.split == "train":
        yield from embeddings


def write_embedding_shards(shards: list[Shard], cache: PictureCache, width: int) -> dict[str, np.ndarray]:
    """Returns the training embeddings' mean and variance."""

    with tempfile.TemporaryDirectory() as scratch:

        def build(pipeline: beam.Pipeline) -> None:
            training_embeddings = pipeline | beam.Create(shards) | beam.FlatMap(_write_embeddings, cache)
            analyse_embeddings(training_embeddings, width, Path(scratch, "embedding"))

        run_transform(build)
        return read_moments(Path(scratch, "embedding"), width)
