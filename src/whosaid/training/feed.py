"""Batches for any number of devices.

Every worker draws the same order from the seed and the epoch, and keeps its own devices' part of each global batch.
The last batch is filled with repeats of weight zero, so no device ever gets an empty one.

Beside the examples' own arrays, a batch has:
pixels      the decoded pictures, where the examples stream them
position    each image's place in the examples
share       its weight in the loss: one over the real images of the global batch, or zero
term_image  for each loss term, its image's place in this batch; term_NAME holds the terms' columns
seed, slot  the step's random seed, and where this device's part begins in the global batch
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from whosaid.core.machine import usable_cores
from whosaid.inference.graphs import Tensors
from whosaid.training.examples import Examples
from whosaid.training.streaming import decoded, picture_records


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
