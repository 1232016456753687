"""What tf.Transform fits on the training split: the embeddings' moments, and the codes of privileged columns."""

import gc
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam

from whosaid.training.features.beam_runner import new_pipeline
from whosaid.training.features.records import list_column, read_shard, shard_address, shard_files, write_shard

MISSING = -1
_FEWEST_GRADES, _MOST_CATEGORIES = 2, 10_000


def _run(build: Callable[[beam.Pipeline], None]) -> None:
    with tempfile.TemporaryDirectory() as scratch, new_pipeline() as pipeline, tft_beam.Context(temp_dir=scratch):
        build(pipeline)
    del pipeline
    gc.collect()  # a tf.Transform pipeline that lives until exit crashes protobuf


def _moments(features: dict[str, Any]) -> dict[str, Any]:
    # Summed in double precision, the rounded result does not depend on the order in which shards arrive.
    embedding = tf.cast(features["embedding"], tf.float64)
    each_row = tf.zeros_like(embedding)
    return {
        "mean": tf.cast(each_row + tft.mean(embedding, reduce_instance_dims=False), tf.float32),
        "variance": tf.cast(each_row + tft.var(embedding, reduce_instance_dims=False), tf.float32),
    }


def embedding_moments(embeddings: np.ndarray) -> dict[str, np.ndarray]:
    """Their mean and variance."""
    width = embeddings.shape[1]
    schema = tft.DatasetMetadata.from_feature_spec({"embedding": tf.io.FixedLenFeature([width], tf.float32)})
    with tempfile.TemporaryDirectory() as folder:

        def build(pipeline: beam.Pipeline) -> None:
            # By way of a file, or the array would be pickled into the pipeline.
            np.save(stored := Path(folder, "embeddings.npy"), embeddings)
            instances = pipeline | beam.Create([stored], reshuffle=False) | beam.FlatMap(_instances)
            _ = (instances, schema) | tft_beam.AnalyzeDataset(_moments) | tft_beam.WriteTransformFn(folder)

        _run(build)
        moments = tft.TFTransformOutput(folder).transform_raw_features({"embedding": tf.zeros([1, width])})
    return {name: values.numpy()[0] for name, values in moments.items()}


def _instances(path: Path) -> Iterator[dict[str, np.ndarray]]:
    return ({"embedding": row} for row in np.load(path, mmap_mode="r"))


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
    """Write one example a training grade: its `order`, and `privileged_N` for each column.

    A code is a category's place in a vocabulary, or a number's decile, which makes an absurdly long time no more than a
    long one. Missing values get -1, and so do categories too rare to learn from, such as a grader seen once.
    """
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

    _run(build)
