"""The aggregated records and preprocessed inputs, as a training stage reads them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from whosaid.consensus.votes import Votes
from whosaid.core.formats import digest, read_manifest
from whosaid.data.splits import SPLITS
from whosaid.data.stored_consensus import load_consensus
from whosaid.training.examples import Examples, PictureStream, Terms
from whosaid.training.features.records import shard_files

_TERM_COLUMNS = {
    "opinion": {"head": tf.int64, "label": tf.int64, "weight": tf.float32},
    "grade": {"grader": tf.int64, "head": tf.int64, "label": tf.int64, "weight": tf.float32, "order": tf.int64},
}


@dataclass(frozen=True)
class Split:
    rows: np.ndarray
    target: np.ndarray
    opinions: Terms
    grades: Terms
    views: list[Examples]  # the network's inputs: as they are, then flipped if that is asked for

    def __len__(self) -> int:
        return len(self.rows)

    def votes(self) -> Votes:
        grades = self.grades.columns
        return Votes.collapsed(self.grades.image, grades["grader"], grades["label"], *self.target.shape)


class Dataset:
    """Holds no test label: a test image's target is zero."""

    def __init__(self, records_dir: Path, features_dir: Path) -> None:
        self.features_dir = features_dir
        self.features = read_manifest(features_dir, "features")
        self.records = read_manifest(records_dir, "records")
        self.n_classes: int = len(self.features["classes"])
        self.n_heads: int = self.records["heads"]
        self.n_graders = len(self.records["graders"])
        self.consensus = load_consensus(features_dir)
        self.streams_pictures: bool = self.features["mode"] == "finetune"
        self.identity = digest([self.features["identity"], self.features["positive_labels"], self.records])
        with np.load(features_dir / "rows.npz") as rows:
            self.splits = {split: self._read_split(records_dir, split, rows[split]) for split in SPLITS}
        self.privileged_size = 0  # the length of the one-hot vector `a`
        if self.features["privileged"]:
            self.splits["train"] = self._with_privileged(self.splits["train"])
        self.train, self.val = self.splits["train"], self.splits["val"]

    @cached_property
    def standardisation(self) -> tuple[np.ndarray, np.ndarray]:
        """The embeddings' mean, and the factor that gives them unit variance."""
        with np.load(self.features_dir / "moments.npz") as moments:
            variance = moments["variance"]
            # The floor keeps a nearly constant input, such as a corner pixel, from being blown up.
            return moments["mean"], 1 / np.sqrt(variance + 0.01 * variance.mean() + 1e-12)

    def _read_split(self, records_dir: Path, split: str, rows: np.ndarray) -> Split:
        spec = {
            "row": tf.io.FixedLenFeature([], tf.int64),
            "target": tf.io.FixedLenFeature([self.n_classes], tf.float32),
        }
        for prefix, columns in _TERM_COLUMNS.items():
            spec |= {f"{prefix}_{name}": tf.io.RaggedFeature(dtype) for name, dtype in columns.items()}
        records = _read_all(shard_files(records_dir, split), spec)
        usable = np.isin(records["row"], rows)
        terms = {
            prefix: Terms(
                records[f"{prefix}_label"].row_lengths().numpy(),
                {name: records[f"{prefix}_{name}"].values.numpy() for name in columns},
            ).of_images(usable)
            for prefix, columns in _TERM_COLUMNS.items()
        }
        views = self._read_views(split, len(rows))
        return Split(rows, records["target"].numpy()[usable], terms["opinion"], terms["grade"], views)

    def _with_privileged(self, train: Split) -> Split:
        """Adds `privileged` to the grades: for each column, the place of its one in `a`."""
        names = [f"privileged_{index}" for index in range(len(self.features["privileged"]))]
        spec = {name: tf.io.FixedLenFeature([], tf.int64) for name in ("order", *names)}
        encoded = _read_all(shard_files(self.features_dir / "privileged", "train"), spec)
        sorter = np.argsort(encoded["order"])
        of_grade = sorter[np.searchsorted(encoded["order"], train.grades.columns["order"], sorter=sorter)]
        places = []
        for name in names:
            values, place = np.unique(encoded[name], return_inverse=True)
            places.append(self.privileged_size + place[of_grade])
            self.privileged_size += len(values)
        columns = {**train.grades.columns, "privileged": np.stack(places, axis=1)}
        return replace(train, grades=replace(train.grades, columns=columns))

    def _read_views(self, split: str, count: int) -> list[Examples]:
        views, width = self.features["views"][split], self.features["width"]
        files = shard_files(self.features_dir / "inputs", split)
        if self.streams_pictures:
            size = self.features["preparation"]["image_size"]
            return [Examples(count, pictures=PictureStream(tuple(files), size, view)) for view in range(views)]
        spec = {
            "position": tf.io.FixedLenFeature([], tf.int64),
            "embedding": tf.io.FixedLenFeature([views, width], tf.float32),
        }
        embeddings = np.empty((count, views, width), np.float32)
        for batch in _parsed(files, spec):
            embeddings[batch["position"].numpy()] = batch["embedding"].numpy()
        return [Examples(count, {"embedding": embeddings[:, view]}) for view in range(views)]


def _parsed(files: list[str], spec: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for records in tf.data.TFRecordDataset(files).batch(4096):
        yield tf.io.parse_example(records, spec)


def _read_all(files: list[str], spec: dict[str, Any]) -> dict[str, Any]:
    batches = list(_parsed(files, spec))
    return {name: tf.concat([batch[name] for batch in batches], axis=0) for name in spec}
