"""Training on several machines. A KFP task is one pod, so workers run beside the pipeline and hand it their fits."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from whosaid.config import Config
from whosaid.config.method_registry import METHODS
from whosaid.training.dataset import Dataset
from whosaid.training.devices import choose_devices
from whosaid.training.family import FamilyFits


def train_ahead(config: Config, cache_uri: str) -> None:
    """Every worker calls this with the same arguments."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A process must join the workers before it runs anything in TensorFlow, which preprocessing does.
        with ProcessPoolExecutor(1, get_context("spawn")) as other:
            other.submit(_prepare, config, cache_uri, folder).result()
        devices = choose_devices(config)
        fits = FamilyFits(config, Dataset(folder / "records", folder / "features"), devices, cache_uri)
        for name in config.trained_methods():
            if not METHODS[name].base:
                for replicate in range(config.replicates):
                    fits.fit(name, replicate, hand_over=True)
                fits.release(name)
        devices.values_of_all(0)  # no worker leaves before the chief has written
        fits.remove_checkpoints(keep_shared=False)


def _prepare(config: Config, cache_uri: str, folder: Path) -> None:
    from whosaid.stages.aggregate import aggregate
    from whosaid.stages.ingest import ingest
    from whosaid.stages.preprocess import preprocess

    ingest(config, folder / "snapshot", folder / "test_labels", cache_uri=cache_uri)
    aggregate(config, folder / "snapshot", folder / "records")
    preprocess(config, cache_uri, folder / "snapshot", folder / "records", folder / "features")
