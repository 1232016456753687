"""What privileged information costs when fine-tuning: a training step, and a served batch, against `no-pi`'s.

python benchmarks/privileged_cost.py pipelines/labelme-finetune.yaml --set 'privileged=[grader_id, experience]'
"""

import argparse
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from common import add_config_arguments, prepare, side_by_side, step_timer
from processes import print_table

from whosaid.config import load_config
from whosaid.inference.graphs import Graph
from whosaid.training.devices import choose_devices
from whosaid.training.feed import Feed
from whosaid.training.fitter import MethodFitter

METHODS = ("no-pi", "tram", "het-tram", "full-marginalization")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_config_arguments(parser)
    arguments = parser.parse_args()
    config = load_config(arguments.config, [*arguments.overrides, f"methods=[{','.join(METHODS)}]"])
    devices, size = choose_devices(config), config.backbone.image_size
    pixels = {"pixels": np.random.default_rng(0).integers(256, size=(16, size, size, 3), dtype=np.uint8)}
    training, serving = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        data = prepare(config, Path(scratch), arguments.cache)
        for name in METHODS:
            fitter = MethodFitter(name, config, data, devices)
            feed = Feed(fitter.examples(data.train.views[0], data.train), fitter.settings.batch_size, devices.strategy)
            training[name] = step_timer(fitter, iter(feed.shuffled(0, range(1000))), steps=6)
            fitter.served.network.export(Path(scratch, name))
            serving[name] = partial(timeit.timeit, partial(Graph(Path(scratch, name)), pixels), number=5)
        seconds = [side_by_side(timers, rounds=7) for timers in (training, serving)]
    rows = [[name, *(f"{own[name] / own['no-pi']:.2f}" for own in seconds)] for name in METHODS]
    print_table([["time against no-pi", "training", "serving"], *rows])


if __name__ == "__main__":
    main()
