"""From the stages' artifacts to a `Dataset` in memory."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from whosaid.data.prepared import Features, Records, load_rows
from whosaid.data.stored_consensus import RunConsensus
from whosaid.training.dataset import Dataset, Examples, PictureStream, Split, Terms
from whosaid.training.features.picture_shards import load_shard_list
from whosaid.training.features.records import read_embeddings, shard_files

_TERM_COLUMNS = {
    "opinion": {"head": tf.int64, "label": tf.int64, "weight": tf.float32},
    "grade": {"grader": tf.int64, "head": tf.int64, "label": tf.int64, "weight": tf.float32, "order": tf.int64},
}


def load_dataset(records_dir: Path, features_dir: Path, consensus_dir: Path) -> Dataset:
    features, records, rows = Features.load(features_dir), Records.load(records_dir), load_rows(features_dir)
    splits = {}
    for split in rows:
        views = _read_views(features, features_dir, split, len(rows[split]))
        splits[split] = _read_split(shard_files(records_dir, split), rows[split], len(features.classes), views)
    privileged_size, moments = 0, None
    if features.privileged:
        splits["train"], privileged_size = _with_privileged(splits["train"], features_dir, len(features.privileged))
    if features.mode == "frozen":
        with np.load(features_dir / "moments.npz") as stored:
            moments = stored["mean"], stored["variance"]
    return Dataset(
        splits,
        features.classes,
        features.positive_labels,
        adjudicated_validation=features.validation == "reference",
        consensus=RunConsensus.load(consensus_dir),
        n_heads=records.heads,
        n_graders=len(records.graders),
        width=features.width,
        privileged_size=privileged_size,
        moments=moments,
        mixed_units=features.encoder.runtime == "vectors",
        pretrained=features_dir / "pretrained" if features.mode == "finetune" else None,
    )


def _read_split(files: list[str], rows: np.ndarray, n_classes: int, views: list[Examples]) -> Split:
    spec = {"row": tf.io.FixedLenFeature([], tf.int64), "target": tf.io.FixedLenFeature([n_classes], tf.float32)}
    for prefix, columns in _TERM_COLUMNS.items():
        spec |= {f"{prefix}_{name}": tf.io.RaggedFeature(dtype) for name, dtype in columns.items()}
    records = _read_all(files, spec)
    usable = np.isin(records["row"], rows)
    terms = {
        prefix: Terms(
            records[f"{prefix}_label"].row_lengths().numpy(),
            {name: records[f"{prefix}_{name}"].values.numpy() for name in columns},
        ).of_items(usable)
        for prefix, columns in _TERM_COLUMNS.items()
    }
    return Split(rows, records["target"].numpy()[usable], terms["opinion"], terms["grade"], views)


def _with_privileged(train: Split, features_dir: Path, n_columns: int) -> tuple[Split, int]:
    """Adds `privileged` to the grades: for each column, the place of its one in `a`. Also returns the length of `a`."""
    names = [f"privileged_{index}" for index in range(n_columns)]
    spec = {name: tf.io.FixedLenFeature([], tf.int64) for name in ("order", *names)}
    encoded = _read_all(shard_files(features_dir / "privileged", "train"), spec)
    sorter = np.argsort(encoded["order"])
    of_grade = sorter[np.searchsorted(encoded["order"], train.grades.columns["order"], sorter=sorter)]
    places, size = [], 0
    for name in names:
        values, place = np.unique(encoded[name], return_inverse=True)
        places.append(size + place[of_grade])
        size += len(values)
    columns = {**train.grades.columns, "privileged": np.stack(places, axis=1)}
    return replace(train, grades=replace(train.grades, columns=columns)), size


def _read_views(features: Features, features_dir: Path, split: str, count: int) -> list[Examples]:
    views = range(features.views[split])
    if features.mode == "finetune":
        shards, size = load_shard_list(features_dir, split), features.encoder.image_size
        return [Examples(count, pictures=PictureStream(shards, size, view)) for view in views]
    embeddings = read_embeddings(features_dir, split)
    return [Examples(count, {"embedding": embeddings[:, view]}) for view in views]


def _read_all(files: list[str], spec: dict[str, Any]) -> dict[str, Any]:
    batches = [tf.io.parse_example(records, spec) for records in tf.data.TFRecordDataset(files).batch(4096)]
    return {name: tf.concat([batch[name] for batch in batches], axis=0) for name in spec}
