"""Which devices a training stage uses, and in what precision."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import tensorflow as tf

from whosaid.config import Config
from whosaid.core.errors import InputError
from whosaid.core.machine import usable_cores


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    precision: str = "float32"  # a Keras dtype policy, for the backbone
    is_chief: bool = True  # the one worker that writes
    synchronizes: bool = True  # batch normalisation takes the global batch's statistics, as on one device

    @classmethod
    def single(cls) -> "Devices":
        return cls(tf.distribute.get_strategy())

    @property
    def count(self) -> int:
        return self.strategy.num_replicas_in_sync

    def values_of_all(self, value: int) -> np.ndarray:
        """Each device's `value`. Every worker must call it, so it also makes them wait for each other."""
        own = self.strategy.experimental_distribute_values_from_function(lambda _: tf.constant([value], tf.int64))
        return self.strategy.gather(own, axis=0).numpy()


def choose_devices(config: Config) -> Devices:
    """For fine-tuning, all workers of TF_CONFIG, else all visible GPUs, else the CPU. Call it before TensorFlow works.

    Heads on embeddings use one device: more would only multiply the batch, which costs accuracy.
    """
    gpus = tf.config.list_physical_devices("GPU")
    for gpu in gpus:
        with suppress(RuntimeError):  # TensorFlow has started already
            tf.config.experimental.set_memory_growth(gpu, True)  # or the first of two tasks takes all
    if not gpus:
        tf.config.experimental.enable_op_determinism()
    worker = _worker()
    if config.backbone.mode == "frozen":
        if not gpus:
            use_few_threads()
        return Devices(tf.distribute.get_strategy(), is_chief=worker != "other")
    precision = _precision(config.devices.precision)
    return Devices(_strategy(worker), precision, worker != "other", config.devices.synchronize_batch_norm)


def _strategy(worker: str | None) -> tf.distribute.Strategy:
    if worker:
        return _multi_worker_strategy()
    local = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy(local) if len(local) > 1 else tf.distribute.get_strategy()


def use_few_threads() -> None:
    """A step on embeddings is too small to share out, so two tasks run side by side instead."""
    with suppress(RuntimeError):  # TensorFlow has started already
        tf.config.threading.set_intra_op_parallelism_threads(max(1, usable_cores() // 2))
        tf.config.threading.set_inter_op_parallelism_threads(1)


@cache
def _multi_worker_strategy() -> tf.distribute.Strategy:
    return tf.distribute.MultiWorkerMirroredStrategy()


def _worker() -> str | None:
    """`chief` or `other` in a cluster of several workers."""
    try:
        settings = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = settings.get("cluster", {})
        if len(cluster.get("chief", ())) + len(cluster.get("worker", ())) < 2:
            return None
        task = (settings["task"]["type"], int(settings["task"]["index"]))
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(
            f"TF_CONFIG must be JSON with `cluster` and `task` ({error!r}). Correct or unset it."
        ) from None
    return "chief" if task == ("chief" if "chief" in cluster else "worker", 0) else "other"


def _precision(wanted: str) -> str:
    if wanted != "auto":
        return wanted
    if gpus := tf.config.list_physical_devices("GPU"):
        capability = min(
            tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0)) for gpu in gpus
        )
        return "mixed_bfloat16" if capability >= (8, 0) else "mixed_float16" if capability >= (7, 0) else "float32"
    cpu = Path("/proc/cpuinfo")
    native = cpu.exists() and "avx512_bf16" in cpu.read_text() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    return "mixed_bfloat16" if native else "float32"
