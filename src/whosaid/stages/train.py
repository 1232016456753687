"""Train a family of methods for the given replicates, unless the cache has their fits."""

import time
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from whosaid.config import Config
from whosaid.config.method_registry import METHODS, Family
from whosaid.core import messages
from whosaid.core.form import Form
from whosaid.core.formats import MANIFEST
from whosaid.data.prepared import Features, Records
from whosaid.stages.questions import each_question
from whosaid.stages.shared_network import share_out
from whosaid.training.estimator_fits import Embeddings, EstimatorFits
from whosaid.training.fit_writer import Fits, FitWriter, HeadOutputs
from whosaid.training.kept_fits import KeptFits


class Prepared(NamedTuple):
    records: Path
    features: Path
    consensus: Path


class FitFolders(NamedTuple):
    models: Path
    predictions: Path
    head_outputs: Path | None = None  # Doctor Net's task writes it, and the averaging methods' reads it


def train(
    config: Config,
    family: Family,
    replicates: Sequence[int],
    run_key: str,
    cache_uri: str,
    inputs: Prepared,
    folders: FitFolders,
) -> None:
    """Under TF_CONFIG every worker calls this with the same arguments, and the chief writes the artifacts."""
    form = Form.load(inputs.records)
    if not form.heads:
        each_question(_train)(config, family, replicates, run_key, cache_uri, inputs, folders)
        return
    joint = config.jointly(form)
    if trains := 0 in replicates and bool(joint.method_names(family)):
        _train(joint, family, [0], run_key, cache_uri, inputs, folders)
    trained = trains and (folders.predictions / MANIFEST).is_file()  # only the chief has it
    share_out(config, form, cache_uri, trained, inputs.records, inputs.features, folders.models, folders.predictions)


def _train(
    config: Config,
    family: Family,
    replicates: Sequence[int],
    run_key: str,
    cache_uri: str,
    inputs: Prepared,
    folders: FitFolders,
) -> None:
    features, names = Features.load(inputs.features), config.method_names(family)
    base_dir = folders.head_outputs if family == "averaging" else None
    kept = KeptFits(
        config, features.identity, cache_uri, run_key, HeadOutputs.load(base_dir).weights if base_dir else {}
    )
    bases = {METHODS[name].base for name in config.method_names()}
    writer = FitWriter(
        kept, features, bases, folders.models, folders.predictions, None if base_dir else folders.head_outputs
    )
    if Records.load(inputs.records).heads == 1:
        if base_dir:
            writer.skipped = dict.fromkeys(names, "there is a single head, and so nothing to weigh")
            messages.warning(f"there is a single head, and so nothing to weigh. Skipped: {', '.join(names)}")
            names = []
        elif any(entry.base in names for entry in METHODS.loaded()):
            writer.warnings.append(
                "all graders share a single head, so Doctor Net has no graders to tell apart. Lower heads.min_images."
            )
    missing = _missing(writer, names, replicates)
    if not missing or _train_networks(config, missing, inputs, base_dir, writer):
        writer.close()


@each_question
def train_estimators(
    config: Config,
    run_key: str,
    cache_uri: str,
    networks_predictions: Sequence[Path],
    snapshot_dir: Path,
    features_dir: Path,
    models_dir: Path,
    predictions_dir: Path,
) -> None:
    """They need no consensus and no replicates, so their task runs beside the others."""
    features, embeddings = Features.load(features_dir), Embeddings(config, features_dir, networks_predictions)
    kept = KeptFits(config, features.identity, cache_uri, run_key, embeddings.base_weights())
    writer = FitWriter(kept, features, (), models_dir, predictions_dir, None)
    fits = EstimatorFits(config, snapshot_dir, features_dir, embeddings, kept)
    for name, replicates in _missing(writer, config.method_names("estimator"), [0]).items():
        _write(writer, fits, name, replicates)
    writer.close()


def _missing(writer: FitWriter, names: Sequence[str], replicates: Sequence[int]) -> dict[str, list[int]]:
    """Restores the others from the cache."""
    missing = {name: [n for n in replicates if not writer.restore(name, n)] for name in names}
    whole = [name for name in names if not missing[name]]
    if whole and 0 in replicates:  # one group of replicates speaks for all
        messages.progress(f"reused from the cache: {', '.join(whole)}")
    return {name: own for name, own in missing.items() if own}


def _write(writer: FitWriter, fits: Fits, name: str, replicates: Sequence[int]) -> None:
    started = time.monotonic()
    for replicate in replicates:
        writer.add(fits, name, replicate)
    if trained := writer.trained(name):
        messages.progress(f"{name}: {trained} trained in {time.monotonic() - started:.0f} s")
    else:
        messages.progress(f"{name}: reused from the cache, and applied to today's items")


def _train_networks(
    config: Config, missing: dict[str, list[int]], inputs: Prepared, base_dir: Path | None, writer: FitWriter
) -> bool:
    """Returns whether this worker is the chief."""
    # Importing TensorFlow takes longer than a whole run that reuses its fits.
    from whosaid.training.devices import Devices, choose_devices, use_few_threads
    from whosaid.training.features.dataset_files import load_dataset
    from whosaid.training.fits import MethodFits

    if base_dir:
        use_few_threads()
    devices = Devices.single() if base_dir else choose_devices(config)
    data = load_dataset(*inputs)
    if not base_dir and (data.streams_pictures or devices.count > 1):
        messages.progress(f"training on {devices.count} device(s) in {devices.precision}")
    head_outputs = lru_cache(1)(partial(HeadOutputs.read, base_dir)) if base_dir else None
    fits = MethodFits(config, data, devices, writer.kept, head_outputs)
    for name, replicates in missing.items():
        if devices.is_chief:
            _write(writer, fits, name, replicates)
        else:
            for replicate in replicates:
                fits.fit(name, replicate)
        fits.release(name)
    devices.values_of_all(0)  # a worker that left before the chief is done would bring the cluster down
    return devices.is_chief
