"""Train a family of methods for the given replicates, unless the cache has their fits."""

import time
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

from whosaid.config.method_registry import METHODS, Family
from whosaid.core import messages
from whosaid.core.formats import MANIFEST
from whosaid.data.prepared import Records
from whosaid.stages.job import Job, each_question
from whosaid.stages.shared_network import share_out
from whosaid.training.estimator_fits import Embeddings, EstimatorFits
from whosaid.training.fit_writer import Fits, FitWriter, HeadOutputs
from whosaid.training.kept_fits import KeptFits


def train(job: Job, family: Family, replicates: Sequence[int]) -> None:
    """Under TF_CONFIG every worker calls this with the same arguments, and the chief writes the artifacts."""
    if not job.form.heads:
        job.each(_train, family, replicates)
        return
    if trains := 0 in replicates and bool(job.jointly.config.method_names(family)):
        _train(job.jointly, family, [0])
    share_out(job, trains and (job["predictions"] / MANIFEST).is_file())  # only the chief has it


def _train(job: Job, family: Family, replicates: Sequence[int]) -> None:
    config, names = job.config, job.config.method_names(family)
    # Doctor Net's task writes the heads' outputs, and the averaging methods' reads them.
    outputs_dir = job["head_outputs"] if family == "doctor_net" else None
    base_dir = job["head_outputs"] if family == "averaging" else None
    base_weights = HeadOutputs.load(base_dir).weights if base_dir else {}
    kept = KeptFits(config, job.features.identity, job.cache_uri, job.run_key, base_weights)
    bases = {METHODS[name].base for name in config.method_names()}
    writer = FitWriter(kept, job.features, bases, job["models"], job["predictions"], outputs_dir)
    if Records.load(job["records"]).heads == 1:
        if base_dir:
            writer.skipped = dict.fromkeys(names, "there is a single head, and so nothing to weigh")
            messages.warning(f"there is a single head, and so nothing to weigh. Skipped: {', '.join(names)}")
            names = []
        elif any(entry.base in names for entry in METHODS.loaded()):
            writer.warnings.append(
                "all graders share a single head, so Doctor Net has no graders to tell apart. Lower heads.min_images."
            )
    missing = _missing(writer, names, replicates)
    if not missing or _train_networks(job, missing, base_dir, writer):
        writer.close()


@each_question
def train_estimators(job: Job) -> None:
    """They need no consensus and no replicates, so their task runs beside the others."""
    config, embeddings = job.config, Embeddings(job.config, job["features"], job.trained)
    kept = KeptFits(config, job.features.identity, job.cache_uri, job.run_key, embeddings.base_weights())
    writer = FitWriter(kept, job.features, (), job["models"], job["predictions"], None)
    fits = EstimatorFits(config, job["snapshot"], job["features"], embeddings, kept)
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


def _train_networks(job: Job, missing: dict[str, list[int]], base_dir: Path | None, writer: FitWriter) -> bool:
    """Returns whether this worker is the chief."""
    # Importing TensorFlow takes longer than a whole run that reuses its fits.
    from whosaid.training.devices import Devices, choose_devices, use_few_threads
    from whosaid.training.features.dataset_files import load_dataset
    from whosaid.training.fits import MethodFits

    if base_dir:
        use_few_threads()
    devices = Devices.single() if base_dir else choose_devices(job.config)
    data = load_dataset(job["records"], job["features"], job["consensus"])
    if not base_dir and (data.streams_pictures or devices.count > 1):
        messages.progress(f"training on {devices.count} device(s) in {devices.precision}")
    head_outputs = lru_cache(1)(partial(HeadOutputs.read, base_dir)) if base_dir else None
    fits = MethodFits(job.config, data, devices, writer.kept, head_outputs)
    for name, replicates in missing.items():
        if devices.is_chief:
            _write(writer, fits, name, replicates)
        else:
            for replicate in replicates:
                fits.fit(name, replicate)
        fits.release(name)
    devices.values_of_all(0)  # a worker that left before the chief is done would bring the cluster down
    return devices.is_chief
