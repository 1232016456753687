"""What the benchmarks share."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from whosaid.cli.options import add_config
from whosaid.config import Config
from whosaid.core.formats import read_manifest
from whosaid.stages.in_process import InProcess
from whosaid.training.dataset import Dataset
from whosaid.training.fitter import MethodFitter


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--cache", type=Path, default=Path("whosaid-output/cache"))


def prepare(config: Config, folder: Path, cache: Path) -> Dataset:
    """Run the stages before training in this process. The result holds no test label."""
    stages = InProcess(config, folder, str(cache.absolute()))
    stages.prepare()
    return stages.dataset()


def step_timer(fitter: MethodFitter, batches: Any, steps: int) -> Callable[[], float]:
    """A function that takes `steps` training steps and returns their seconds. Tracing is paid for here."""

    def timed(count: int = steps) -> float:
        started = time.perf_counter()
        float(fitter.trainer.run_steps(batches, tf.constant(count)))
        return time.perf_counter() - started

    fitter.trainer.set_learning_rate(1e-5)
    timed(2)
    return timed


def side_by_side(timers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each timer's median. They take turns, so that a busy machine slows all alike."""
    seconds = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in seconds) for name in timers}


def scores_of(config: Config, cache: Path) -> dict[str, Any]:
    """Train and evaluate the config's methods in this process, without KFP or MLflow."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        InProcess(config, folder, str(cache.absolute())).run()
        return read_manifest(folder / "evaluation", "evaluation")["results"]["methods"]
