"""Train a family of methods for the given replicates."""

from collections.abc import Sequence
from pathlib import Path

from whosaid.config import Config
from whosaid.config.method_registry import METHODS, Family
from whosaid.core import messages
from whosaid.core.formats import write_manifest
from whosaid.training.dataset import Dataset
from whosaid.training.devices import choose_devices
from whosaid.training.family import FamilyFits
from whosaid.training.fit_writer import FitWriter
from whosaid.training.head_outputs import HEAD_OUTPUTS, save_head_outputs


def train(
    config: Config,
    family: Family,
    replicates: Sequence[int],
    cache_uri: str,
    records_dir: Path,
    features_dir: Path,
    models_dir: Path,
    predictions_dir: Path,
    head_outputs_dir: Path | None = None,
    *,
    keep_teachers: bool = False,
) -> None:
    """Under TF_CONFIG every worker calls this with the same arguments, and the chief writes the artifacts.

    With `keep_teachers`, teachers' checkpoints stay, and a later call with other students need not train them again.
    """
    devices = choose_devices(config)
    data = Dataset(records_dir, features_dir)
    if data.streams_pictures or devices.count > 1:
        messages.progress(f"training on {devices.count} device(s) in {devices.precision}")
    views = {name: split.views for name, split in data.splits.items()}
    bases = {METHODS[name].base for name in config.method_names()}
    writer = FitWriter(models_dir, predictions_dir)
    fits = FamilyFits(config, data, devices, cache_uri)
    for name in config.method_names(family):
        fitter = fits.fitter(name)
        for replicate in replicates:
            fit = fits.fit(name, replicate)
            if devices.is_chief:
                outputs = fitter.outputs(fit, views, HEAD_OUTPUTS if name in bases else ())
                writer.add(fitter, replicate, fit, outputs)
                if head_outputs_dir and name in bases:
                    save_head_outputs(head_outputs_dir, name, replicate, outputs)
        if devices.is_chief:
            writer.finish_method(fitter)
        fits.release(name)
    devices.values_of_all(0)  # a worker that left before the chief is done would bring the cluster down
    if not devices.is_chief:
        return
    if "dn" in config.method_names(family) and data.n_heads == 1:
        writer.warn(
            "all graders share a single head, so Doctor Net has no graders to tell apart. Lower heads.min_images."
        )
    if head_outputs_dir:
        write_manifest(head_outputs_dir, "head-outputs", {"replicates": list(replicates)})
    writer.close()
    fits.remove_checkpoints(keep_teachers)
