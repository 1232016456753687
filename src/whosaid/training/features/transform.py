"""Running a Beam pipeline that uses tf.Transform."""

import gc
import tempfile
from collections.abc import Callable

import apache_beam as beam
import tensorflow_transform.beam as tft_beam

from whosaid.training.features.beam_runner import new_pipeline


def run_transform(build: Callable[[beam.Pipeline], None]) -> None:
    with tempfile.TemporaryDirectory() as scratch, new_pipeline() as pipeline, tft_beam.Context(temp_dir=scratch):
        build(pipeline)
    del pipeline
    gc.collect()  # a tf.Transform pipeline that lives until exit crashes protobuf
