"""Fit the averaging methods on Doctor Net's stored outputs, replicate for replicate."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from whosaid.config import Config
from whosaid.config.method_registry import METHODS
from whosaid.core.formats import read_manifest
from whosaid.training.dataset import Dataset, Split
from whosaid.training.devices import Devices, use_few_threads
from whosaid.training.fit_writer import FitWriter
from whosaid.training.fitter import MethodFitter
from whosaid.training.head_outputs import load_head_outputs

MIN_USABLE_SHARE = 0.1


def fit_averaging(
    config: Config,
    records_dir: Path,
    features_dir: Path,
    head_outputs_dir: Path,
    models_dir: Path,
    predictions_dir: Path,
) -> None:
    use_few_threads()
    data = Dataset(records_dir, features_dir)
    writer = FitWriter(models_dir, predictions_dir)
    if data.n_heads == 1:
        for name in config.method_names("averaging"):
            writer.skip(name, "there is a single head, and so nothing to weigh")
    else:
        _fit_all(config, data, head_outputs_dir, writer)
    writer.close()


def _fit_all(config: Config, data: Dataset, head_outputs_dir: Path, writer: FitWriter) -> None:
    replicates = read_manifest(head_outputs_dir, "head-outputs")["replicates"]
    split_name, split, usable = _images_to_fit_on(data, writer)
    for name in config.method_names("averaging"):
        fitter = MethodFitter(name, config, data, Devices.single())
        for replicate in replicates:
            views = load_head_outputs(head_outputs_dir, str(METHODS[name].base), replicate)
            examples = fitter.examples(views[split_name][0], split).of_images(usable)
            fit = fitter.fit(replicate, examples, fitter.validation(views["val"][0]))
            writer.add(fitter, replicate, fit, fitter.outputs(fit, views))
        writer.finish_method(fitter)


def _images_to_fit_on(data: Dataset, writer: FitWriter) -> tuple[str, Split, np.ndarray]:
    """An image that every head graded leaves no head to predict it."""
    opinions = data.train.opinions
    graded = np.unique(opinions.image * data.n_heads + opinions.columns["head"]) // data.n_heads
    usable = np.bincount(graded, minlength=len(data.train)) < data.n_heads
    if usable.mean() >= MIN_USABLE_SHARE:
        return "train", data.train, usable
    writer.warn(
        f"every head graded {(~usable).sum():,} of {len(usable):,} training images, so the averaging weights are "
        "fitted on the validation split, and these methods' validation figures are too good."
    )
    # No head was trained on a validation image, so none has to be left out.
    nobody = opinions.of_images(np.zeros(len(usable), dtype=bool))
    split = replace(data.val, opinions=replace(nobody, counts=np.zeros(len(data.val), dtype=np.int64)))
    return "val", split, np.ones(len(split), dtype=bool)
