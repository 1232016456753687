"""Prepared pictures as TFRecord shards. They lie in the cache, and a run's artifact only says where.

A shard is named by its pictures' hashes and never changes. A run takes up the shards of earlier runs and writes new
ones for the pictures that those lack, so a night stores only its new pictures.

shards/KEY.tfrecord   a picture a record; its checksum lies beside it
shards/KEY.json       the shards that one run added, each with its pictures' hashes; written after them
"""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from whosaid.core import storage
from whosaid.core.formats import digest, read_json
from whosaid.core.store import matches_checksum, read_sealed, write_sealed, write_with_checksum
from whosaid.data.prepared import SHARD_LIST
from whosaid.training.dataset import UNUSED, PictureShard
from whosaid.training.features.cache import ItemCache
from whosaid.training.features.records import list_column, read_shard, shard_content, shard_files

_PIXELS_PER_SHARD = 32_000_000
_LEAST_SHARE_USED = 0.5  # an emptier shard is not worth fetching

_Contents = dict[str, list[str]]  # the pictures' hashes, by shard key


def store_picture_shards(
    cache: ItemCache, kind: str, hashes: Mapping[str, Sequence[str]], image_size: int, options: Sequence[str]
) -> dict[str, list[PictureShard]]:
    """Each split's shards, given its pictures' hashes in order. `options` say where Beam writes the new ones."""
    folder = storage.join(cache.address, "shards")
    files = set(storage.list_files(folder))
    known: _Contents = {}
    lists = [storage.join(folder, name) for name in sorted(files) if name.endswith(".json")]
    for content in filter(None, storage.each(read_sealed, lists, near=folder)):
        known |= {key: own for key, own in json.loads(content).items() if f"{key}.tfrecord" in files}
    per_shard = int(np.clip(_PIXELS_PER_SHARD // image_size**2, 1, 512))
    chosen = {split: _choose(own, known, per_shard) for split, own in hashes.items()}
    added = {key: own for contents in chosen.values() for key, own in contents.items() if key not in known}
    needed = {_address(folder, key): own for contents in chosen.values() for key, own in contents.items()}
    whole = storage.each(matches_checksum, needed, near=folder)
    if unwritten := [shard for shard, is_whole in zip(needed.items(), whole, strict=True) if not is_whole]:
        from whosaid.training.features.beam_runner import run_each  # Beam takes seconds to import

        run_each(partial(_write, cache, kind), unwritten, options)
    if added:
        address = storage.join(folder, f"{digest(sorted(added))[:32]}.json")
        write_sealed(address, json.dumps(added).encode())
    return {split: _located(folder, chosen[split], own) for split, own in hashes.items()}


def _address(folder: str, key: str) -> str:
    return storage.join(folder, f"{key}.tfrecord")


def _write(cache: ItemCache, kind: str, shard: tuple[str, list[str]]) -> None:
    address, hashes = shard
    pictures = pa.array(cache.get_all(hashes, kind), pa.large_binary())
    write_with_checksum(address, shard_content({"picture": list_column(pictures)}))


def _choose(hashes: Sequence[str], known: _Contents, per_shard: int) -> _Contents:
    """Known shards, the fullest first, and then new ones. Once those are known too, the choice stays the same."""
    missing = set(hashes)
    chosen = {}

    def share_used(key: str) -> float:
        return len(missing.intersection(known[key])) / len(known[key])

    for key in sorted(known, key=lambda key: (-share_used(key), key)):
        if share_used(key) >= _LEAST_SHARE_USED:
            chosen[key] = known[key]
            missing.difference_update(known[key])
    # Ids often begin with the class or the site, and training shuffles only within a buffer. Hashes are mixed.
    ordered = sorted(missing)
    count = math.ceil(len(ordered) / per_shard)
    return chosen | {digest(ordered[first::count])[:32]: ordered[first::count] for first in range(count)}


def _located(folder: str, contents: _Contents, hashes: Sequence[str]) -> list[PictureShard]:
    waiting = defaultdict(list)
    for position, sha256 in enumerate(hashes):
        waiting[sha256].append(position)
    shards = []
    for key in sorted(contents):
        # Where several images have the same bytes, the shard is read again for them.
        while any(waiting[sha256] for sha256 in contents[key]):
            positions = [waiting[sha256].pop() if waiting[sha256] else UNUSED for sha256 in contents[key]]
            shards.append(PictureShard(_address(folder, key), positions))
    return shards


def save_shard_list(features_dir: Path, shards: Mapping[str, Sequence[PictureShard]]) -> None:
    listed = {split: [asdict(shard) for shard in own] for split, own in shards.items()}
    storage.write_bytes(str(features_dir / SHARD_LIST), json.dumps(listed).encode())


def load_shard_list(features_dir: Path, split: str) -> tuple[PictureShard, ...]:
    if (features_dir / SHARD_LIST).is_file():
        return tuple(PictureShard(**shard) for shard in read_json(features_dir / SHARD_LIST)[split])
    files = shard_files(features_dir / "inputs", split)  # format 1 held the shards themselves
    return tuple(PictureShard(file, read_shard(file)["position"].flatten().to_pylist()) for file in files)
