"""The embeddings' mean and variance over the training split, by tf.Transform."""

from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam


def _moments(features: dict[str, Any]) -> dict[str, Any]:
    # Summed in double precision, the rounded result does not depend on the order in which shards arrive.
    embedding = tf.cast(features["embedding"], tf.float64)
    each_row = tf.zeros_like(embedding)
    return {
        "mean": tf.cast(each_row + tft.mean(embedding, reduce_instance_dims=False), tf.float32),
        "variance": tf.cast(each_row + tft.var(embedding, reduce_instance_dims=False), tf.float32),
    }


def analyse_embeddings(embeddings: beam.PCollection, width: int, folder: Path) -> None:
    """Add the analysis to a pipeline that runs inside a `tft_beam.Context`."""
    schema = tft.DatasetMetadata.from_feature_spec({"embedding": tf.io.FixedLenFeature([width], tf.float32)})
    instances = embeddings | "AsInstances" >> beam.Map(lambda embedding: {"embedding": embedding})
    transform = (instances, schema) | "AnalyseEmbeddings" >> tft_beam.AnalyzeDataset(_moments)
    _ = transform | "WriteEmbeddingTransform" >> tft_beam.WriteTransformFn(str(folder))


def read_moments(folder: Path, width: int) -> dict[str, np.ndarray]:
    moments = tft.TFTransformOutput(str(folder)).transform_raw_features({"embedding": tf.zeros([1, width])})
    return {name: values.numpy()[0] for name, values in moments.items()}
