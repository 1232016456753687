"""Turn a snapshot's grades into sharded TFRecords, one example an image.

row, image_id      the image's place in the snapshot, and its id
target             the mean opinion, or the reference class of a validation image; zeros for a test image
opinion_*          head, label, weight: the opinions by head, sparse; the composite head sums its members'
grade_*            grader_id, grader (a number), head, label, weight, order, privileged_N: every single grade
"""

from collections.abc import Iterator
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa

from whosaid import messages
from whosaid.beam_runner import new_pipeline
from whosaid.config import Config
from whosaid.data.heads import assign_heads, default_min_images
from whosaid.data.records import list_column, shard_address, write_shard
from whosaid.data.snapshot import PRIVILEGED, Snapshot
from whosaid.data.splits import SPLITS
from whosaid.formats import write_manifest

IMAGES_PER_SHARD = 4096


def aggregate(config: Config, snapshot_dir: Path, records_dir: Path) -> None:
    snapshot = Snapshot.load(snapshot_dir)
    votes, grader_ids = snapshot.votes()
    training_rows = snapshot.rows("train")
    min_images = config.heads.min_images or default_min_images(len(training_rows), votes.n_classes)
    heads = assign_heads(votes, np.isin(votes.image, training_rows), min_images)
    grades = (
        snapshot.grades.append_column("grader", pa.array(heads.rank_of_grader[votes.grader]))
        .append_column("head", pa.array(heads.head_of_grader[votes.grader]))
        .append_column("weight", pa.array(votes.weight))
        .sort_by([(name, "ascending") for name in ("row", "grader", "label", "order")])
    )
    with new_pipeline() as pipeline:
        _ = (
            pipeline
            | beam.Create(list(_shards(snapshot, grades, records_dir)), reshuffle=False)
            | beam.MapTuple(_write)
        )

    graders = [
        {"id": grader_ids[j], "head": int(heads.head_of_grader[j]), "images": int(heads.images_of_grader[j])}
        for j in np.argsort(heads.rank_of_grader)
    ]
    manifest = {
        "heads": heads.own_heads + heads.has_composite,
        "own_heads": heads.own_heads,
        "min_images": min_images,
        "graders": graders,
        "repeat_grades": len(votes.weight) - round(votes.weight.sum()),
    }
    write_manifest(records_dir, "records", manifest)
    sharing = int((heads.head_of_grader == heads.own_heads).sum())
    messages.progress(
        f"{heads.own_heads:,} graders have their own head ({min_images:,} images or more), {sharing:,} share one; "
        f"{manifest['repeat_grades']:,} repeat grades collapsed"
    )


def _shards(snapshot: Snapshot, grades: pa.Table, folder: Path) -> Iterator[tuple]:
    targets = snapshot.targets()
    row_of_grade = grades["row"].to_numpy()
    for split in SPLITS:
        split_rows = snapshot.rows(split)
        for index, start in enumerate(range(0, len(split_rows), IMAGES_PER_SHARD)):
            rows = split_rows[start : start + IMAGES_PER_SHARD]
            # `take` copies; a slice would drag the whole table into each pickled element.
            own_grades = grades.take(np.arange(*np.searchsorted(row_of_grade, [rows[0], rows[-1] + 1])))
            image_ids = snapshot.images["image_id"].take(rows).combine_chunks()
            yield shard_address(str(folder), split, index), rows, image_ids, targets[rows], own_grades


def _write(address: str, rows: np.ndarray, image_ids: pa.Array, targets: np.ndarray, grades: pa.Table) -> None:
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
    write_shard(address, features)
