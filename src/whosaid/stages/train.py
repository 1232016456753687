"""Train a family of methods for the given replicates."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from whosaid.config import Config
from whosaid.formats import write_manifest
from whosaid.methods.table import METHODS, Family
from whosaid.training.dataset import Dataset
from whosaid.training.head_outputs import HEAD_OUTPUTS, save_head_outputs
from whosaid.training.replicates import FitWriter, MethodFitter
from whosaid.training.strategy import choose_strategy
from whosaid.training.trunks import SharedLayer


def train(
    config: Config,
    family: Family,
    replicates: Sequence[int],
    records_dir: Path,
    features_dir: Path,
    models_dir: Path,
    predictions_dir: Path,
    head_outputs_dir: Path | None = None,
) -> None:
    strategy = choose_strategy()
    data = Dataset(records_dir, features_dir)
    views = {name: split.views for name, split in data.splits.items()}
    bases = {METHODS[name].base for name in config.method_names()}
    writer = FitWriter(models_dir, predictions_dir)
    for name in config.method_names(family):
        fitter = MethodFitter(name, config, data, partial(SharedLayer, data, config.training_for(name)), strategy)
        examples = views["train"][0].joined(fitter.network.method.supervision(data.train))
        for replicate in replicates:
            fit = fitter.fit(replicate, examples, views["val"][0])
            outputs = fitter.outputs(views, HEAD_OUTPUTS if name in bases else ())
            writer.add(fitter, replicate, fit, outputs)
            if head_outputs_dir and name in bases:
                save_head_outputs(head_outputs_dir, name, replicate, outputs)
        writer.finish_method(fitter)
    if family == "doctor_net" and data.n_heads == 1:
        writer.warn(
            "all graders share a single head, so Doctor Net has no graders to tell apart. Lower heads.min_images."
        )
    if head_outputs_dir:
        write_manifest(head_outputs_dir, "head-outputs", {"replicates": list(replicates)})
    writer.close()
