"""From the stages' artifacts to a `Dataset` in memory."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from whosaid.data.prepared import Features, Records, load_rows
from whosaid.data.stored_consensus import RunConsensus
from whosaid.training.dataset import Dataset, Examples, PictureStream, Split, Terms
from whosaid.training.features.picture_shards import load_shard_list
from whosaid.training.features.records import read_embeddings, read_shard, shard_files

_TERM_COLUMNS = {"opinion": ("head", "label", "weight"), "grade": ("grader", "head", "label", "weight", "order")}


def load_dataset(records_dir: Path, features_dir: Path, consensus_dir: Path) -> Dataset:
    features, records, rows = Features.load(features_dir), Records.load(records_dir), load_rows(features_dir)
    splits = {}
    for split in rows:
        views = _read_views(features, features_dir, split, len(rows[split]))
        splits[split] = _read_split(shard_files(records_dir, split), rows[split], len(features.classes), views)
    privileged_size, moments = 0, None
    if features.privileged:
        splits["train"], privileged_size = _with_privileged(splits["train"], features_dir, len(features.privileged))
    if (features_dir / "moments.npz").exists():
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
    shards = list(map(read_shard, files))
    usable = np.isin(_values(shards, "row"), rows)
    terms = {
        prefix: Terms(
            np.concatenate([shard[f"{prefix}_label"].value_lengths() for shard in shards], dtype=np.int64),
            {name: _values(shards, f"{prefix}_{name}") for name in columns},
        ).of_items(usable)
        for prefix, columns in _TERM_COLUMNS.items()
    }
    return Split(
        rows, _values(shards, "target").reshape(-1, n_classes)[usable], terms["opinion"], terms["grade"], views
    )


def _values(shards: list[pa.RecordBatch], name: str) -> np.ndarray:
    return np.concatenate([shard[name].flatten().to_numpy() for shard in shards])


def _with_privileged(train: Split, features_dir: Path, n_columns: int) -> tuple[Split, int]:
    """Adds `privileged` to the grades: for each column, the place of its one in `a`. Also returns the length of `a`."""
    names = [f"privileged_{index}" for index in range(n_columns)]
    shards = list(map(read_shard, shard_files(features_dir / "privileged", "train")))
    encoded = {name: _values(shards, name) for name in ("order", *names)}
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
