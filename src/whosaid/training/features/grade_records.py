"""Turn a snapshot's grades into sharded TFRecords, one example an image.

row, image_id      the image's place in the snapshot, and its id
target             the mean opinion, or the reference class of a validation image; zeros for a test image
opinion_*          head, label, weight: the opinions by head, sparse; the composite head sums its members'
grade_*            grader_id, grader (a number), head, label, weight, order, privileged_N: every single grade
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from whosaid.config import Config
from whosaid.data.prepared import ITEM_IDS, GraderHead, Records, assign_heads, default_min_images
from whosaid.data.snapshot import PRIVILEGED, Snapshot, cell_hashes
from whosaid.training.features.records import list_column, shard_address, write_shard

IMAGES_PER_SHARD = 4096


def write_grade_records(config: Config, snapshot: Snapshot, records_dir: Path) -> None:
    votes, grader_ids = snapshot.votes
    training_rows = snapshot.rows("train")
    min_images = config.heads.min_images or default_min_images(len(training_rows), votes.n_classes)
    heads = assign_heads(votes, np.isin(votes.item, training_rows), min_images)
    grades = (
        snapshot.grades.append_column("grader", pa.array(heads.rank_of_grader[votes.grader]))
        .append_column("head", pa.array(heads.head_of_grader[votes.grader]))
        .append_column("weight", pa.array(votes.weight))
        .sort_by([(name, "ascending") for name in ("row", "grader", "label", "order")])
    )
    image_ids, targets, row_of_grade = snapshot.images["image_id"], snapshot.targets(), grades["row"].to_numpy()
    for split in snapshot.splits:
        split_rows = snapshot.rows(split)
        for index, start in enumerate(range(0, len(split_rows), IMAGES_PER_SHARD)):
            rows = split_rows[start : start + IMAGES_PER_SHARD]
            first, end = np.searchsorted(row_of_grade, (rows[[0, -1]] + [0, 1]).astype(row_of_grade.dtype))
            items = {"row": rows, "image_id": image_ids.take(rows).combine_chunks(), "target": targets[rows]}
            features = {name: list_column(values) for name, values in items.items()}
            write_shard(
                shard_address(str(records_dir), split, index), features | _grade_features(grades[first:end], rows)
            )

    np.save(records_dir / ITEM_IDS, cell_hashes(image_ids))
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


def _grade_features(grades: pa.Table, rows: np.ndarray) -> dict[str, pa.Array]:
    keys = ["row", "head", "label"]
    opinions = (
        grades.filter(grades["head"].to_numpy() >= 0).group_by(keys, use_threads=False).aggregate([("weight", "sum")])
    )
    opinions = opinions.rename_columns({"weight_sum": "weight"}).sort_by([(key, "ascending") for key in keys])
    features = {}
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
    return features
