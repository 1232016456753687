"""Pictures streamed from TFRecord shards. Memory follows the shuffle buffer, and not the number of pictures."""

import tensorflow as tf

from whosaid.inference.graphs import Tensors
from whosaid.inference.prepare import flipped
from whosaid.training.examples import PictureStream

_SHARDS_READ_AT_ONCE = 8
_SHUFFLED_RECORDS = 512


def picture_records(pictures: PictureStream, seed: tf.Tensor | None) -> tf.data.Dataset:
    """Every record once, in an order that follows from the seed alone."""
    files = tf.constant(pictures.files)
    if seed is None:
        return tf.data.TFRecordDataset(files)
    shards = tf.data.Dataset.from_tensor_slices(tf.random.experimental.stateless_shuffle(files, seed))
    records = shards.interleave(tf.data.TFRecordDataset, cycle_length=_SHARDS_READ_AT_ONCE)
    # Dataset.shuffle takes no seed that is computed in the graph, so each window of records is shuffled here.
    windows = records.batch(_SHUFFLED_RECORDS).enumerate(start=1)
    return windows.map(lambda n, window: tf.random.experimental.stateless_shuffle(window, seed + n * 2**32)).unbatch()


def decoded(records: tf.Tensor, pictures: PictureStream) -> Tensors:
    spec = {"position": tf.io.FixedLenFeature([], tf.int64), "picture": tf.io.FixedLenFeature([], tf.string)}
    parsed = tf.io.parse_example(records, spec)
    shape = [pictures.image_size, pictures.image_size, 3]
    pixels = tf.map_fn(
        lambda png: tf.ensure_shape(tf.io.decode_png(png, channels=3), shape),
        parsed["picture"],
        fn_output_signature=tf.TensorSpec(shape, tf.uint8),
    )
    return {"position": parsed["position"], "pixels": flipped(pixels, pictures.view)}
