"""Turn a snapshot's grades into sharded TFRecords, one example an image.

row, image_id      the image's place in the snapshot, and its id
target             the mean opinion, or the reference class of a validation image; zeros for a test image
opinion_*          head, label, weight: the opinions by head, sparse; the composite head sums its members'
grade_*            grader_id, grader (a number), head, label, weight, order, privileged_N: every single grade
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from pyarrow import feather

from whosaid.config import Config
from whosaid.data.prepared import GraderHead, Records, assign_heads, default_min_images
from whosaid.data.snapshot import PRIVILEGED, USER_COLUMN, Snapshot
from whosaid.training.features.beam_runner import new_pipeline
from whosaid.training.features.records import list_column, shard_address, write_shard

IMAGES_PER_SHARD = 4096


def write_grade_records(config: Config, snapshot: Snapshot, records_dir: Path) -> None:
    votes, grader_ids = snapshot.votes
    training_rows = snapshot.rows("train")
    min_images = config.heads.min_images or default_min_images(len(training_rows), votes.n_classes)
    heads = assign_heads(votes, np.isin(votes.item, training_rows), min_images)
    grades = (
        snapshot.grades.drop_columns([name for name in snapshot.grades.column_names if name.startswith(USER_COLUMN)])
        .append_column("grader", pa.array(heads.rank_of_grader[votes.grader]))
        .append_column("head", pa.array(heads.head_of_grader[votes.grader]))
        .append_column("weight", pa.array(votes.weight))
        .sort_by([(name, "ascending") for name in ("row", "grader", "label", "order")])
    )
    images = pa.table({"image_id": snapshot.images["image_id"], "target": list_column(snapshot.targets())})
    # Beam's elements are ranges of two mapped files: tables among them would be pickled into the pipeline itself.
    with tempfile.TemporaryDirectory() as scratch:
        for name, table in (("images", images), ("grades", grades)):
            feather.write_feather(table, f"{scratch}/{name}", compression="uncompressed")
        shards = list(_shards(snapshot, grades["row"].to_numpy(), records_dir))
        with new_pipeline() as pipeline:
            _ = pipeline | beam.Create(shards, reshuffle=False) | beam.Map(_write, scratch)

    graders = [
        GraderHead(id=grader_ids[j], head=int(heads.head_of_grader[j]), images=int(heads.images_of_grader[j]))
        for j in np.argsort(heads.rank_of_grader)
    ]
    Records(
        heads=heads.own_heads + heads.has_composite,
        own_heads=heads.own_heads,
        min_images=min_images,
        graders=graders,
        repeat_grades=len(votes.weight) - round(votes.weight.sum()),
    ).save(records_dir)


class _Shard(NamedTuple):
    address: str
    rows: range
    grades: range


def _shards(snapshot: Snapshot, row_of_grade: np.ndarray, folder: Path) -> Iterator[_Shard]:
    for split in snapshot.splits:
        split_rows = snapshot.rows(split)
        for index, start in enumerate(range(0, len(split_rows), IMAGES_PER_SHARD)):
            bounds = (split_rows[start : start + IMAGES_PER_SHARD][[0, -1]] + [0, 1]).astype(row_of_grade.dtype)
            yield _Shard(
                shard_address(str(folder), split, index), range(*bounds), range(*np.searchsorted(row_of_grade, bounds))
            )


def _write(shard: _Shard, folder: str) -> None:
    images, grades = (
        feather.read_table(f"{folder}/{name}", memory_map=True).slice(part.start, len(part))
        for name, part in (("images", shard.rows), ("grades", shard.grades))
    )
    rows, image_ids = np.array(shard.rows), images["image_id"].combine_chunks()
    targets = images["target"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
    keys = ["row", "head", "label"]
    opinions = (
        grades.filter(grades["head"].to_numpy() >= 0).group_by(keys, use_threads=False).aggregate([("weight", "sum")])
    )
    opinions = opinions.rename_columns({"weight_sum": "weight"}).sort_by([(key, "ascending") for key in keys])
    features = {"row": list_column(rows), "image_id": list_column(image_ids), "target": list_column(targets)}
    privileged = [name for name in grades.column_names if name.startswith(PRIVILEGED)]
    for prefix, table, names in (
        ("opinion", opinions, ("head", "label", "weight")),
        ("grade", grades, ("grader_id", "grader", "head", "label", "weight", "order", *privileged)),
    ):
        lengths = np.bincount(table["row"].to_numpy() - rows[0], minlength=len(rows))
        for name in names:
            column = table[name].combine_chunks()
            values = column if pa.types.is_large_string(column.type) else column.to_numpy()
            features[f"{prefix}_{name}"] = list_column(values, lengths)
    write_shard(shard.address, features)
