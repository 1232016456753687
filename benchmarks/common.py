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
from whosaid.config.method_registry import METHODS
from whosaid.core.formats import read_manifest
from whosaid.stages.aggregate import aggregate
from whosaid.stages.evaluate import evaluate
from whosaid.stages.ingest import ingest
from whosaid.stages.preprocess import preprocess
from whosaid.stages.train import train
from whosaid.training.dataset import Dataset
from whosaid.training.fitter import MethodFitter


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--cache", type=Path, default=Path("whosaid-output/cache"))


def prepare(config: Config, folder: Path, cache: Path) -> Dataset:
    """Run the stages before training in this process. The result holds no test label."""
    ingest(config, folder / "snapshot", folder / "test_labels")
    aggregate(config, folder / "snapshot", folder / "records")
    preprocess(config, str(cache.absolute()), folder / "snapshot", folder / "records", folder / "features")
    return Dataset(folder / "records", folder / "features")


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
        prepare(config, folder, cache)
        inputs = (folder / "records", folder / "features")
        families = {METHODS[name].family for name in config.trained_methods()}
        for family in families:
            outputs = (folder / family / "models", folder / family / "predictions")
            train(config, family, range(config.replicates), str(cache.absolute()), *inputs, *outputs)
        predictions = [folder / family / "predictions" for family in families]
        evaluate(config, predictions, folder / "snapshot", folder / "test_labels", *inputs, folder / "evaluation")
        return read_manifest(folder / "evaluation", "evaluation")["results"]["methods"]
