"""Batches for any number of devices.

Every worker draws the same order from the seed and the epoch, and keeps its own devices' part of each global batch.
The last batch is filled with repeats of weight zero, so no device ever gets an empty one.

Beside the examples' own arrays, a batch has:
pixels      the decoded pictures, where the examples stream them
position    each item's place in the examples
share       its weight in the loss: one over the real items of the global batch, or zero
term_image  for each loss term, its item's place in this batch; term_NAME holds the terms' columns
seed, slot  the step's random seed, and where this device's part begins in the global batch
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from whosaid.core import storage
from whosaid.core.machine import usable_cores
from whosaid.core.storage.scratch import ScratchCopies
from whosaid.inference.graphs import Tensors
from whosaid.inference.prepare import flipped
from whosaid.training.dataset import UNUSED, Examples, PictureStream

_SHARDS_READ_AT_ONCE = 8
_SHUFFLED_RECORDS = 512
_COPIES = ScratchCopies()  # one for all of a task's methods and replicates


@dataclass(frozen=True)
class Feed:
    examples: Examples
    device_batch: int
    strategy: tf.distribute.Strategy

    @property
    def global_batch(self) -> int:
        return self.device_batch * self.strategy.num_replicas_in_sync

    @property
    def steps(self) -> int:
        """In one epoch."""
        return math.ceil(self.examples.count / self.global_batch)

    def shuffled(self, seed: int, epochs: range) -> Any:
        """Each call ends the use of the last one's batches."""
        self._plan.assign([seed, epochs.start, epochs.stop])
        return self._planned

    @cached_property
    def _plan(self) -> tf.Variable:
        """In a variable, because tracing the dataset for each replicate takes as long as ten epochs on embeddings."""
        with tf.device("CPU:0"):
            return tf.Variable(np.zeros(3, np.int64), trainable=False)

    @cached_property
    def _planned(self) -> Any:
        plan = self._plan

        def build(context: tf.distribute.InputContext) -> tf.data.Dataset:
            per_epoch = self.steps * context.num_replicas_in_sync
            epochs = tf.data.Dataset.range(1).flat_map(lambda _: tf.data.Dataset.range(plan[1], plan[2]))
            parts = epochs.flat_map(lambda n: self._parts(tf.stack([plan[0], -1 - n])).enumerate(n * per_epoch))
            return self._batches(parts, context)

        return self.strategy.distribute_datasets_from_function(build)

    def in_order(self) -> Any:
        return self.strategy.distribute_datasets_from_function(
            lambda c: self._batches(self._parts(None).enumerate(), c)
        )

    def _parts(self, seed: tf.Tensor | None) -> tf.data.Dataset:
        """One epoch, a device's part of a batch at a time."""
        count, total = self.examples.count, self.steps * self.global_batch
        if self.examples.pictures:
            records = picture_records(self.examples.pictures, seed)
            return records.repeat().take(total).batch(self.device_batch)
        order = tf.range(count, dtype=tf.int64)
        if seed is not None:
            order = tf.random.experimental.stateless_shuffle(order, seed)
        filled = tf.gather(order, tf.range(total) % count)
        return tf.data.Dataset.from_tensor_slices({"position": tf.reshape(filled, [-1, self.device_batch])})

    def _batches(self, numbered: tf.data.Dataset, context: tf.distribute.InputContext) -> tf.data.Dataset:
        devices = context.num_replicas_in_sync
        if context.num_input_pipelines > 1:
            per_worker = devices // context.num_input_pipelines
            numbered = numbered.filter(lambda index, _: index % devices // per_worker == context.input_pipeline_id)
        options = tf.data.Options()
        options.experimental_optimization.apply_default_optimizations = False  # they take longer than a small fit
        options.autotune.enabled = False
        decoders = usable_cores() if self.examples.pictures else None
        batches = numbered.map(self._assembler(devices), decoders, deterministic=decoders and True)
        return batches.prefetch(2 * devices).with_options(options)

    def _assembler(self, devices: int) -> Callable[[tf.Tensor, Tensors], Tensors]:
        examples, terms, plan = self.examples, self.examples.terms, self._plan
        with tf.device("CPU:0"):
            per_image = {name: tf.constant(column) for name, column in examples.per_image.items()}
            if terms:
                per_term = {f"term_{name}": tf.constant(column) for name, column in terms.columns.items()}
                offsets = tf.constant(np.concatenate([[0], np.cumsum(terms.counts)]))

        @tf.autograph.experimental.do_not_convert
        def assemble(index: tf.Tensor, part: Tensors) -> Tensors:
            batch = decoded(part, examples.pictures) if examples.pictures else part
            # A loose shape lets one traced function serve batches of any size.
            position = tf.compat.v1.placeholder_with_default(batch["position"], [None])
            step, slot = index // devices, index % devices * self.device_batch
            real = tf.minimum(examples.count - step % self.steps * self.global_batch, self.global_batch)
            is_real = slot + tf.range(tf.size(position, tf.int64)) < real
            batch = batch | {
                "position": position,
                "share": tf.cast(is_real, tf.float32) / tf.cast(real, tf.float32),
                "seed": tf.stack([plan[0], step]),
                "slot": slot,
            }
            batch |= {name: tf.gather(column, position) for name, column in per_image.items()}
            if terms:
                first, end = tf.gather(offsets, position), tf.gather(offsets, position + 1)
                own = tf.raw_ops.RaggedRange(starts=first, limits=end, deltas=tf.constant(1, tf.int64))
                places = tf.range(tf.size(own.rt_dense_values, tf.int64))
                batch["term_image"] = tf.searchsorted(own.rt_nested_splits[1:], places, "right", tf.int64)
                batch |= {name: tf.gather(column, own.rt_dense_values) for name, column in per_term.items()}
            return batch

        return assemble


def picture_records(pictures: PictureStream, seed: tf.Tensor | None) -> tf.data.Dataset:
    """Every `position` and its `record` once, in an order that follows from the seed and the shards alone.

    Memory follows the shuffle buffer, and not the number of pictures.
    """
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
