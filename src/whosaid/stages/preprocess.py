"""Decode, prepare and embed each picture once, and write the networks' inputs as TFRecords.

inputs/SPLIT-*.tfrecord   position (among the split's usable rows) and embedding (each view in turn)
rows.npz                  each split's usable rows of the snapshot
moments.npz               the training embeddings' mean and variance
backbone/                 the graph from pixels to embedding
"""

import gc
import math
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import apache_beam as beam
import numpy as np
import tensorflow_transform.beam as tft_beam

from whosaid import messages, storage
from whosaid.beam_runner import new_pipeline
from whosaid.config import Config
from whosaid.data.pictures import Location
from whosaid.data.records import list_column, shard_address, write_shard
from whosaid.data.set_aside import (
    BAD_PICTURE,
    SetAside,
    describe_unusable,
    load_set_aside,
    require_few_unusable,
    save_set_aside,
)
from whosaid.data.snapshot import Snapshot
from whosaid.data.splits import SPLITS, require_filled_splits
from whosaid.formats import write_manifest
from whosaid.imaging.cache import FAILED, PictureCache
from whosaid.imaging.embedding import store_backbone, unpack_backbone
from whosaid.imaging.fill_cache import Work, embedding_kind, fill_cache
from whosaid.imaging.prepare import FLIP_VIEWS, Preparation
from whosaid.imaging.pretrained import weights_identity
from whosaid.imaging.statistics import analyse_embeddings, read_moments

EMBEDDINGS_PER_SHARD = 4096


@dataclass(frozen=True)
class _Shard:
    address: str
    split: str
    positions: np.ndarray
    hashes: list[str]
    kind: str


def preprocess(config: Config, cache_uri: str, snapshot_dir: Path, features_dir: Path) -> None:
    snapshot = Snapshot.load(snapshot_dir)
    backbone = config.backbone
    preparation = Preparation(backbone.image_size)
    settings = {"backbone": backbone.name, "weights": weights_identity(backbone), **asdict(preparation)}
    cache = PictureCache.for_settings(cache_uri, settings)
    if not storage.exists(cache.backbone_archive):
        store_backbone(backbone, cache.backbone_archive)
    views = {split: FLIP_VIEWS if config.evaluation.flips and split != "train" else 1 for split in SPLITS}

    work = _missing_work(snapshot, cache.entries(), views)
    decoded = sum(len(part.hashes) for part in work)
    messages.progress(f"{decoded:,} of {len(snapshot.images):,} pictures are new to the cache")
    if decoded:
        fill_cache(cache, preparation, work)

    rows, failures = _usable_rows(snapshot, cache)
    set_aside = load_set_aside(snapshot_dir) + failures
    require_few_unusable(set_aside, snapshot.manifest["pictures_sought"], config.data.max_bad_picture_share)
    require_filled_splits({split: len(rows[split]) for split in SPLITS})
    for warning in (warnings := describe_unusable(failures)):
        messages.warning(warning)

    save_set_aside(features_dir, set_aside)
    np.savez(features_dir / "rows.npz", allow_pickle=False, **rows)
    shards = list(_shards(snapshot, rows, views, features_dir))
    width = len(cache.get(shards[0].hashes[0], shards[0].kind)) // 4
    _write_inputs(shards, cache, width, features_dir)
    gc.collect()  # a tf.Transform pipeline that lives until exit crashes protobuf
    unpack_backbone(cache.backbone_archive, features_dir / "backbone")
    manifest = {
        "classes": snapshot.classes,
        "positive_labels": snapshot.manifest["positive_labels"],
        "preparation": asdict(preparation),
        "views": views,
        "width": width,
        "pictures_decoded": decoded,
        "warnings": warnings,
    }
    write_manifest(features_dir, "features", manifest)


def _missing_work(snapshot: Snapshot, entries: set[tuple[str, str]], views: dict[str, int]) -> list[Work]:
    """Splits are batched apart: an embedding's last bits depend on its batch, which test pictures must not sway."""
    work = []
    for split in SPLITS:
        images = snapshot.images.take(snapshot.rows(split))
        locations = {
            sha256: Location(source, position)
            for sha256, source, position in zip(
                *(images[n].to_pylist() for n in ("sha256", "source", "position")), strict=True
            )
            if (sha256, embedding_kind(views[split])) not in entries and (sha256, FAILED) not in entries
        }
        work.append(Work({location: sha256 for sha256, location in locations.items()}, views[split]))
    return work


def _usable_rows(snapshot: Snapshot, cache: PictureCache) -> tuple[dict[str, np.ndarray], list[SetAside]]:
    entries = cache.entries()
    failed = np.array([(sha256, FAILED) in entries for sha256 in snapshot.images["sha256"].to_pylist()])
    failures = [
        SetAside(
            image["image_id"],
            image["split"],
            BAD_PICTURE,
            f"{Location(image['source'], image['position'])}: {cache.get(image['sha256'], FAILED).decode()}",
        )
        for image in snapshot.images.filter(failed).to_pylist()
    ]
    return {split: np.setdiff1d(snapshot.rows(split), np.flatnonzero(failed)) for split in SPLITS}, failures


def _shards(snapshot: Snapshot, rows: dict[str, np.ndarray], views: dict[str, int], folder: Path) -> Iterator[_Shard]:
    for split in SPLITS:
        count = math.ceil(len(rows[split]) / EMBEDDINGS_PER_SHARD)
        for index in range(count):
            # Dealt out like cards: ids often begin with the class or the site, and a shard should hold a mixture.
            positions = np.arange(index, len(rows[split]), count)
            hashes = snapshot.images["sha256"].take(rows[split][positions]).to_pylist()
            address = shard_address(str(folder / "inputs"), split, index)
            yield _Shard(address, split, positions, hashes, embedding_kind(views[split]))


def _write_embeddings(shard: _Shard, cache: PictureCache) -> Iterator[np.ndarray]:
    """Write one shard, and pass its embeddings on if they are the training split's."""
    embeddings = np.stack([np.frombuffer(cache.get(sha256, shard.kind), "<f4") for sha256 in shard.hashes])
    write_shard(shard.address, {"position": list_column(shard.positions), "embedding": list_column(embeddings)})
    if shard.split == "train":
        yield from embeddings


def _write_inputs(shards: list[_Shard], cache: PictureCache, width: int, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        transform = Path(scratch, "embedding")
        with new_pipeline() as pipeline, tft_beam.Context(temp_dir=scratch):
            training_embeddings = pipeline | beam.Create(shards) | beam.FlatMap(_write_embeddings, cache)
            analyse_embeddings(training_embeddings, width, transform)
        np.savez(folder / "moments.npz", allow_pickle=False, **read_moments(transform, width))
