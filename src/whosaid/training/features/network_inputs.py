"""Prepare each item once, embed it if the encoder is frozen, and write the inputs as TFRecords.

inputs/SPLIT-*.tfrecord   frozen: position (among the split's usable rows), and embedding (each view in turn)
picture_shards.json       fine-tuned: each split's shards in the cache, with their records' positions
privileged/train-*        each training grade's privileged columns, encoded
rows.npz                  each split's usable rows of the snapshot
moments.npz               frozen: the training embeddings' mean and variance
pretrained/               fine-tuned: the weights to start from
"""

from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from whosaid.config import Config
from whosaid.core import messages
from whosaid.core.formats import digest
from whosaid.core.store import read_archive
from whosaid.data.items import Location
from whosaid.data.prepared import Features, save_rows, store_encoder
from whosaid.data.set_aside import (
    BAD_PICTURE,
    SetAside,
    describe_unusable,
    load_set_aside,
    require_few_unusable,
    save_set_aside,
)
from whosaid.data.snapshot import Snapshot, locations_of
from whosaid.data.splits import require_filled_splits
from whosaid.inference.dicom import LACKS_DECODER
from whosaid.inference.prepare import FLIP_VIEWS
from whosaid.training.features.backbones import build_backbone
from whosaid.training.features.beam_runner import picture_options
from whosaid.training.features.cache import FAILED, PictureCache
from whosaid.training.features.encoders import Plan, plan_encoder
from whosaid.training.features.fill_cache import Work, entry_kind, fill_cache
from whosaid.training.features.input_shards import training_moments, write_embedding_shards
from whosaid.training.features.picture_shards import save_shard_list, store_picture_shards
from whosaid.training.features.privileged_codes import encode_privileged
from whosaid.training.keys import data_key


def write_network_inputs(
    config: Config, cache_uri: str, snapshot_dir: Path, records_dir: Path, features_dir: Path
) -> None:
    snapshot = Snapshot.load(snapshot_dir)
    plan = plan_encoder(config.backbone, config.normalize, snapshot.manifest.items)
    messages.progress(f"encoder: {plan.spec}")
    write = partial(_write, config, cache_uri, snapshot, plan, snapshot_dir, records_dir, features_dir)
    try:
        write()
    except Exception:  # an entry is checked as it is read, perhaps on a worker whose error comes back in any form
        cache = PictureCache.for_settings(cache_uri, plan.cache_settings)
        if not (damaged := cache.remove_damaged()):
            raise
        messages.warning(f"{damaged:,} of the entries in {cache.address} are damaged, so that work is done again")
        write()


def _write(
    config: Config,
    cache_uri: str,
    snapshot: Snapshot,
    plan: Plan,
    snapshot_dir: Path,
    records_dir: Path,
    features_dir: Path,
) -> None:
    backbone, frozen, traits = config.backbone, config.backbone.mode == "frozen", snapshot.manifest.items
    encoder, cache = plan.spec, PictureCache.for_settings(cache_uri, plan.cache_settings)
    # The weights come first, so that a wrong file is found before hours of decoding.
    if not frozen:
        plan.write(features_dir / "pretrained")
        width = build_backbone(backbone, features_dir / "pretrained").output_shape[1]
    elif read_archive(cache.backbone_archive) is None:
        store_encoder(plan.write, cache.backbone_archive)
    flips = config.evaluation.flips and encoder.kind == "image"
    views = {split: FLIP_VIEWS if flips and split in ("val", "test") else 1 for split in snapshot.splits}
    embedded_views = {split: views[split] if frozen else None for split in views}

    work = _missing_work(snapshot, _settled(cache, snapshot), embedded_views)
    decoded = sum(len(part.hashes) for part in work)
    messages.progress(f"{decoded:,} of {len(snapshot.images):,} {traits.noun} are new to the cache")
    options = picture_options(config, cache_uri, snapshot.images["source"][0].as_py())
    if decoded:
        fill_cache(cache, encoder, traits.form, work, options)

    rows, failures = _usable_rows(snapshot, cache, embedded_views)
    set_aside = load_set_aside(snapshot_dir) + failures
    require_few_unusable(set_aside, snapshot.manifest.pictures_sought, config.data.max_bad_picture_share, traits.noun)
    require_filled_splits({split: len(own) for split, own in rows.items()})
    save_set_aside(features_dir, set_aside)
    save_rows(features_dir, rows)

    hashes = {split: snapshot.images["sha256"].take(rows[split]).to_pylist() for split in rows}
    kinds = {split: entry_kind(embedded_views[split]) for split in rows}
    if frozen:
        write_embedding_shards(features_dir, cache, hashes, kinds, options)
        width = len(cache.get(hashes["train"][0], kinds["train"])) // 4
        np.savez(features_dir / "moments.npz", allow_pickle=False, **training_moments(features_dir, width))
    else:
        shards = store_picture_shards(cache, kinds["train"], hashes, encoder.image_size, options)
        save_shard_list(features_dir, shards)
    if privileged := snapshot.manifest.privileged:
        column_kinds = [column.kind for column in privileged]
        encode_privileged(column_kinds, records_dir, rows["train"], features_dir / "privileged")
    identity = data_key(config, snapshot.manifest)
    if backbone.source == "hub":  # only here is the hub asked which commit its name stands for
        identity = digest([identity, encoder.weights])
    Features(
        identity=_without_undecoded(identity, [item for item in failures if item.split != "test"]),
        test_identity=_without_undecoded(
            snapshot.manifest.fingerprints["test"], [item for item in failures if item.split == "test"]
        ),
        mode=backbone.mode,
        classes=snapshot.classes,
        positive_labels=snapshot.manifest.positive_labels,
        privileged=privileged,
        validation=snapshot.manifest.validation,
        encoder=encoder,
        encoder_archive=cache.backbone_archive if frozen else None,
        views=views,
        width=width,
        pictures_decoded=decoded,
        tensorflow=tf.__version__,
        warnings=describe_unusable(failures, traits.noun),
    ).save(features_dir)


def _without_undecoded(identity: str, failures: list[SetAside]) -> str:
    """Any other failure follows from an item's bytes, which `identity` covers."""
    undecoded = [item.image_id for item in failures if LACKS_DECODER in item.detail]
    return digest([identity, undecoded]) if undecoded else identity


def _settled(cache: PictureCache, snapshot: Snapshot) -> set[tuple[str, str]]:
    """The cache's entries, but for failures that a package, installed since, may have cured."""
    entries = cache.entries()
    if not snapshot.manifest.items.dicom:
        return entries
    return {entry for entry in entries if entry[1] != FAILED or LACKS_DECODER not in cache.get(*entry).decode()}


def _missing_work(snapshot: Snapshot, entries: set[tuple[str, str]], views: dict[str, int | None]) -> list[Work]:
    """Splits are batched apart: an embedding's last bits depend on its batch, which test pictures must not sway."""
    work = []
    for split in snapshot.splits:
        images = snapshot.images.take(snapshot.rows(split))
        locations = {
            sha256: location
            for sha256, location in zip(images["sha256"].to_pylist(), locations_of(images), strict=True)
            if (sha256, entry_kind(views[split])) not in entries and (sha256, FAILED) not in entries
        }
        work.append(Work({location: sha256 for sha256, location in locations.items()}, views[split]))
    return work


def _usable_rows(
    snapshot: Snapshot, cache: PictureCache, views: dict[str, int | None]
) -> tuple[dict[str, np.ndarray], list[SetAside]]:
    entries = cache.entries()
    items = zip(snapshot.images["sha256"].to_pylist(), snapshot.images["split"].to_pylist(), strict=True)
    failed = np.array(
        [(sha, FAILED) in entries and (sha, entry_kind(views[split])) not in entries for sha, split in items]
    )
    failures = [
        SetAside(
            image["image_id"],
            image["split"],
            BAD_PICTURE,
            f"{Location(image['source'], image['position'])}: {cache.get(image['sha256'], FAILED).decode()}",
        )
        for image in snapshot.images.filter(failed).to_pylist()
    ]
    rows = {split: np.setdiff1d(snapshot.rows(split), np.flatnonzero(failed)) for split in snapshot.splits}
    return {split: own for split, own in rows.items() if len(own)}, failures
