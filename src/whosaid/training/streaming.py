"""Pictures streamed from TFRecord shards. Memory follows the shuffle buffer, and not the number of pictures."""

import numpy as np
import tensorflow as tf

from whosaid.core import storage
from whosaid.core.storage.scratch import ScratchCopies
from whosaid.inference.graphs import Tensors
from whosaid.inference.prepare import flipped
from whosaid.training.examples import UNUSED, PictureStream

_SHARDS_READ_AT_ONCE = 8
_SHUFFLED_RECORDS = 512
_COPIES = ScratchCopies()  # one for all of a task's methods and replicates


def picture_records(pictures: PictureStream, seed: tf.Tensor | None) -> tf.data.Dataset:
    """Every `position` and its `record` once, in an order that follows from the seed and the shards alone."""
    addresses = tf.constant([shard.address for shard in pictures.shards])
    positions = tf.constant(np.concatenate([shard.positions for shard in pictures.shards]), tf.int64)
    starts = tf.constant(np.cumsum([0, *(len(shard.positions) for shard in pictures.shards)]))
    in_bucket = storage.is_bucket(pictures.shards[0].address)

    @tf.autograph.experimental.do_not_convert
    def read(number: tf.Tensor) -> tf.data.Dataset:
        records = _fetched(addresses[number]) if in_bucket else tf.data.TFRecordDataset(addresses[number])
        own = tf.data.Dataset.from_tensor_slices(positions[starts[number] : starts[number + 1]])
        return tf.data.Dataset.zip({"position": own, "record": records}).filter(lambda one: one["position"] != UNUSED)

    numbers = tf.range(len(pictures.shards))
    if seed is None:
        return tf.data.Dataset.from_tensor_slices(numbers).flat_map(read)
    shards = tf.data.Dataset.from_tensor_slices(tf.random.experimental.stateless_shuffle(numbers, seed))
    at_once = _SHARDS_READ_AT_ONCE if in_bucket else None  # the next shards are then fetched ahead
    records = shards.interleave(read, _SHARDS_READ_AT_ONCE, num_parallel_calls=at_once, deterministic=at_once and True)

    # Dataset.shuffle takes no seed that is computed in the graph, so each window of records is shuffled here.
    @tf.autograph.experimental.do_not_convert
    def shuffle(number: tf.Tensor, window: Tensors) -> Tensors:
        order = tf.random.experimental.stateless_shuffle(tf.range(tf.size(window["position"])), seed + number * 2**32)
        return {name: tf.gather(column, order) for name, column in window.items()}

    return records.batch(_SHUFFLED_RECORDS).enumerate(start=1).map(shuffle).unbatch()


def _fetched(address: tf.Tensor) -> tf.data.Dataset:
    """Through the storage layer, and only once the first record is asked for."""
    from whosaid.training.features.records import records_in  # it imports Beam

    def fetch(address: bytes) -> np.ndarray:
        return np.array(records_in(_COPIES.read(address.decode()), address.decode()), object)

    @tf.autograph.experimental.do_not_convert
    def records(address: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.numpy_function(fetch, [address], tf.string, stateful=False), [None])

    return tf.data.Dataset.from_tensors(address).map(records).unbatch()


def decoded(part: Tensors, pictures: PictureStream) -> Tensors:
    parsed = tf.io.parse_example(part["record"], {"picture": tf.io.FixedLenFeature([], tf.string)})
    shape = [pictures.image_size, pictures.image_size, 3]
    pixels = tf.map_fn(
        lambda png: tf.ensure_shape(tf.io.decode_png(png, channels=3), shape),
        parsed["picture"],
        fn_output_signature=tf.TensorSpec(shape, tf.uint8),
    )
    return {"position": part["position"], "pixels": flipped(pixels, pictures.view)}
