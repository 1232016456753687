"""Prepare each item once, embed it if the encoder is frozen, and write the inputs as TFRecords.

inputs/SPLIT-*.tfrecord   frozen: position (among the split's usable rows), and embedding (each view in turn)
picture_shards.json       fine-tuned: each split's shards in the cache, with their records' positions
privileged/train-*        each training grade's privileged columns, encoded
rows.npz                  each split's usable rows of the snapshot
moments.npz               frozen, for networks: the training embeddings' mean and variance
pretrained/               fine-tuned: the weights to start from

Beam, TensorFlow and tf.Transform take seconds to import, so each is imported where a run first needs it.
"""

from importlib.metadata import version
from pathlib import Path

import numpy as np

from whosaid.config import Config
from whosaid.core import messages
from whosaid.core.formats import digest
from whosaid.core.outliers import without_far_cells
from whosaid.data.by_embeddings import screen_embeddings
from whosaid.data.prepared import EncoderChoice, Features, save_rows
from whosaid.data.set_aside import SetAside, describe_unusable, load_set_aside, require_few_unusable, save_set_aside
from whosaid.data.snapshot import Snapshot, locations_of
from whosaid.data.splits import require_filled_splits
from whosaid.inference.encoder import joined
from whosaid.inference.prepare import FLIP_VIEWS
from whosaid.training.features.encoders import Encoded, Plan, plan_choice, plan_encoder, read_unchanged
from whosaid.training.features.records import write_embeddings
from whosaid.training.keys import data_key


def write_network_inputs(
    config: Config,
    cache_uri: str,
    choice: EncoderChoice | None,
    snapshot_dir: Path,
    records_dir: Path,
    features_dir: Path,
) -> None:
    snapshot = Snapshot.load(snapshot_dir)
    backbone, frozen, traits = config.backbone, config.backbone.mode == "frozen", snapshot.manifest.items
    plan = plan_choice(config, traits, choice.chosen) if choice else plan_encoder(backbone, config.normalize, traits)
    messages.progress(f"encoder: {plan.spec}")
    # The weights come first, so that a wrong file is found before hours of decoding.
    archive = plan.store(cache_uri) if frozen else None
    if not frozen:
        from whosaid.training.features.backbones import build_backbone

        plan.write(features_dir / "pretrained")
        width = build_backbone(backbone, features_dir / "pretrained").output_shape[1]
    flips = config.evaluation.flips and traits.kind == "image"
    views = {split: FLIP_VIEWS if flips and split in ("val", "test") else 1 for split in snapshot.splits}
    rows, embeddings, failures, decoded = (
        _own_vectors(snapshot, plan)
        if plan.spec.runtime == "vectors"
        else _through_cache(config, cache_uri, snapshot, plan, views, features_dir)
    )

    if embeddings:
        rows, embeddings, screened = screen_embeddings(snapshot, rows, embeddings)
        failures = failures + screened
    set_aside = load_set_aside(snapshot_dir) + failures
    require_few_unusable(set_aside, snapshot.manifest.pictures_sought, config.data.max_bad_picture_share, traits.noun)
    require_filled_splits({split: len(own) for split, own in rows.items()})
    save_set_aside(features_dir, set_aside)
    save_rows(features_dir, rows)
    for split, own in embeddings.items():
        write_embeddings(features_dir, split, own)
        width = own.shape[2]
    privileged = snapshot.manifest.privileged
    if frozen and config.trained_methods():
        from whosaid.training.features.transforms import embedding_moments

        train = embeddings["train"][:, 0]
        moments = embedding_moments(without_far_cells(train) if traits.kind == "features" else train)
        np.savez(features_dir / "moments.npz", allow_pickle=False, **moments)
    if privileged:
        from whosaid.training.features.transforms import encode_privileged

        kinds = [column.kind for column in privileged]
        encode_privileged(kinds, records_dir, rows["train"], features_dir / "privileged")
    identity = data_key(config, snapshot.manifest)
    if choice:
        identity = digest([identity, plan.cache_settings])
    elif backbone.source == "hub":  # only here is the hub asked which commit its name stands for
        identity = digest([identity, plan.spec.weights])
    Features(
        identity=_without(identity, [item for item in failures if item.split != "test"]),
        test_identity=_without(
            snapshot.manifest.fingerprints["test"], [item for item in failures if item.split == "test"]
        ),
        mode=backbone.mode,
        classes=snapshot.classes,
        positive_labels=snapshot.manifest.positive_labels,
        privileged=privileged,
        validation=snapshot.manifest.validation,
        encoder=plan.spec,
        encoder_archive=archive,
        choice=choice,
        views=views,
        width=width,
        pictures_decoded=decoded,
        tensorflow=version("tensorflow"),
        warnings=describe_unusable(failures, traits.noun) + (choice.warnings if choice else []),
    ).save(features_dir)


def _without(identity: str, failures: list[SetAside]) -> str:
    """Whether an item is set aside depends on more than its own bytes: on the decoders, and on the test items."""
    return digest([identity, [item.image_id for item in failures]]) if failures else identity


def _own_vectors(snapshot: Snapshot, plan: Plan) -> Encoded:
    """Ingestion has checked them, and they are read sooner from their table than from a cache."""
    locations = locations_of(snapshot.images)
    hashes = dict(zip(locations, snapshot.images["sha256"].to_pylist(), strict=True))
    vectors = {place: plan.spec.prepare(own) for place, own in read_unchanged(hashes, snapshot.manifest.items.form)}
    rows = {split: own for split in snapshot.splits if len(own := snapshot.rows(split))}
    embeddings = {split: np.stack([vectors[locations[row]] for row in own])[:, None] for split, own in rows.items()}
    return Encoded(rows, embeddings, [], 0)


def _through_cache(
    config: Config, cache_uri: str, snapshot: Snapshot, plan: Plan, views: dict[str, int], features_dir: Path
) -> Encoded:
    from whosaid.training.features.fill_cache import CachedItems

    rows = {split: snapshot.rows(split) for split in views}
    if config.backbone.mode == "finetune":
        return CachedItems(config, cache_uri, snapshot, plan).sharded(rows, features_dir)
    # The members of a pair each have their own entries in the cache, the sample's among them.
    found = [CachedItems(config, cache_uri, snapshot, own).embedded(rows, views) for own in plan.members or [plan]]
    if not plan.members:
        return found[0]
    scales = plan.spec.settings["scales"]
    return found[0]._replace(
        embeddings={split: joined([own.embeddings[split] for own in found], scales) for split in found[0].rows}
    )
