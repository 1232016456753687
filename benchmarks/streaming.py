"""Fine-tuning from TFRecords against the same steps on one batch in memory, and memory against the number of pictures.

python benchmarks/streaming.py pipelines/labelme-finetune.yaml
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import tensorflow as tf
from common import add_config_arguments, prepare, side_by_side, step_timer
from processes import print_table

from whosaid.config import Config, load_config
from whosaid.training.dataset import Dataset
from whosaid.training.devices import choose_devices
from whosaid.training.feed import Feed
from whosaid.training.fitter import MethodFitter

STEPS, ROUNDS = 12, 5


def rates(config: Config, data: Dataset) -> None:
    devices = choose_devices(config)
    fitter = MethodFitter("dn", config, data, devices)
    feed = Feed(fitter.examples(data.train.views[0], data.train), fitter.settings.batch_size, devices.strategy)
    stream = feed.shuffled(0, range(1000))
    held = tf.data.Dataset.range(1).flat_map(lambda _: stream.take(1)).cache().repeat()
    timers = {"TFRecords": step_timer(fitter, iter(stream), STEPS), "memory": step_timer(fitter, iter(held), STEPS)}
    if devices.precision != "float32":
        single = MethodFitter("dn", config, data, replace(devices, precision="float32"))
        timers["TFRecords, float32"] = step_timer(single, iter(stream), STEPS)
    seconds = side_by_side(timers, ROUNDS)
    rows = [
        [name, f"{STEPS * feed.global_batch / s:.1f}", f"{seconds['memory'] / s:.2f}"] for name, s in seconds.items()
    ]
    print_table([[f"input ({devices.precision})", "pictures a second", "against memory"], *rows])


def peak_megabytes(config: Config, folder: Path, copies: int) -> list[str]:
    """Of one epoch over the training shards listed `copies` times."""
    data, devices = Dataset(folder / "records", folder / "features"), choose_devices(config)
    fitter = MethodFitter("dn", config, data, devices)
    examples = fitter.examples(data.train.views[0], data.train)
    shards = examples.pictures.shards * copies
    examples = replace(examples, count=examples.count * copies, pictures=replace(examples.pictures, shards=shards))
    feed = Feed(examples, fitter.settings.batch_size, devices.strategy)
    step_timer(fitter, iter(feed.shuffled(0, range(2))), feed.steps)()
    on_disk = sum(Path(shard.address).stat().st_size for shard in shards) / 2**20
    status = Path("/proc/self/status").read_text()  # ru_maxrss would start at the parent's peak
    return [f"{examples.count:,}", f"{on_disk:.0f}", f"{int(status.split('VmHWM:')[1].split()[0]) / 1024:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_config_arguments(parser)
    arguments = parser.parse_args()
    config = load_config(arguments.config, arguments.overrides)
    # A tiny network, so that the input's memory is not lost beside the model's.
    light = load_config(arguments.config, [*arguments.overrides, "backbone.name=small-cnn"])
    with tempfile.TemporaryDirectory() as scratch:
        rates(config, prepare(config, Path(scratch), arguments.cache))
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
            rows = [fresh.submit(peak_megabytes, light, Path(scratch), copies).result() for copies in (2, 40)]
    print_table([["pictures", "MB streamed", "peak MB"], *rows])


if __name__ == "__main__":
    main()
