"""Privileged columns as one small integer each: a category's place in a vocabulary, or a number's decile.

Missing values get -1, and so do categories too rare to learn from, such as a grader seen once or not at all.
Deciles make an absurdly long time no more than a long one.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam

from whosaid.training.features.records import list_column, read_shard, shard_address, shard_files, write_shard
from whosaid.training.features.transform import run_transform

MISSING = -1
_FEWEST_GRADES, _MOST_CATEGORIES = 2, 10_000


def _encode(kinds: Sequence[str], grades: dict[str, Any]) -> dict[str, Any]:
    encoded = {"shard": grades["shard"], "order": grades["order"]}
    for index, kind in enumerate(kinds):
        column = grades[f"privileged_{index}"]
        if kind == "number":
            missing, codes = tf.math.is_nan(column.values), tft.bucketize(column.values, 10, epsilon=0.001)
        else:
            missing = tf.equal(column.values, "")
            # Vocabulary files are lines of text, which a user's value could break.
            codes = tft.compute_and_apply_vocabulary(
                tf.io.encode_base64(column.values),
                default_value=MISSING,
                top_k=_MOST_CATEGORIES,
                frequency_threshold=_FEWEST_GRADES,
            )
        encoded[f"privileged_{index}"] = column.with_values(tf.where(missing, tf.constant(MISSING, tf.int64), codes))
    return encoded


def _read_grades(shard: int, address: str, columns: int, rows: np.ndarray) -> Iterator[dict[str, Any]]:
    """A whole shard is one instance, which spares tf.Transform a Python call for each grade."""
    records = read_shard(address)
    records = records.filter(np.isin(records["row"].flatten(), rows))
    if len(records):
        names = ["order", *(f"privileged_{index}" for index in range(columns))]
        yield {"shard": shard} | {
            name: records[f"grade_{name}"].flatten().to_numpy(zero_copy_only=False) for name in names
        }


def _write_codes(encoded: Any, folder: str) -> None:
    features = {name: list_column(np.asarray(values)) for name, values in encoded.items() if name != "shard"}
    write_shard(shard_address(folder, "train", encoded["shard"]), features)


def encode_privileged(kinds: Sequence[str], records_dir: Path, training_rows: np.ndarray, folder: Path) -> None:
    """Write one example a training grade: its `order`, and `privileged_N` for each column."""
    spec = {"shard": tf.io.FixedLenFeature([], tf.int64), "order": tf.io.VarLenFeature(tf.int64)}
    for index, kind in enumerate(kinds):
        spec[f"privileged_{index}"] = tf.io.VarLenFeature(tf.float32 if kind == "number" else tf.string)

    def build(pipeline: beam.Pipeline) -> None:
        shards = pipeline | beam.Create(list(enumerate(shard_files(records_dir, "train"))), reshuffle=False)
        grades = shards | beam.FlatMapTuple(partial(_read_grades, columns=len(kinds), rows=training_rows))
        with tft_beam.Context(desired_batch_size=1):
            dataset = (grades, tft.DatasetMetadata.from_feature_spec(spec))
            (encoded, _), _ = dataset | tft_beam.AnalyzeAndTransformDataset(partial(_encode, kinds))
        _ = encoded | beam.Map(_write_codes, str(folder))

    run_transform(build)
