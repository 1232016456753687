"""A trial's scores on validation. Trials share the prepared data, and any fit whose key they leave as it is."""

import shutil
from pathlib import Path

from whosaid.config import Config
from whosaid.config.method_registry import METHODS
from whosaid.data.prepared import Features, load_rows
from whosaid.data.snapshot import Snapshot, SnapshotManifest
from whosaid.evaluation.selection import ScoresByMethod
from whosaid.stages.evaluate import candidates_of
from whosaid.stages.in_process import InProcess
from whosaid.training.dataset import Dataset
from whosaid.training.devices import choose_devices
from whosaid.training.fits import MethodFits
from whosaid.training.kept_fits import KeptFits

_READ_BY_TRAINING_ALONE = {"training", "averaging", "per_method", "augmentation", "devices", "replicates", "methods"}


class Workspace:
    """The trials' fits are many, so they stay in `folder` and not in the cache."""

    def __init__(self, folder: Path, cache_uri: str) -> None:
        self._folder, self._cache_uri = folder, cache_uri
        self._prepared: tuple[dict, Dataset] | None = None

    def _stages(self, config: Config) -> InProcess:
        shutil.rmtree(self._folder / "work", ignore_errors=True)
        self._prepared = None
        return InProcess(config, self._folder / "work", self._cache_uri)

    def snapshot(self, config: Config) -> SnapshotManifest:
        stages = self._stages(config)
        stages.ingest()
        return SnapshotManifest.load(stages.folder / "snapshot")

    def _dataset(self, config: Config) -> Dataset:
        settings = config.model_dump(exclude=_READ_BY_TRAINING_ALONE)
        if not self._prepared or self._prepared[0] != settings:
            stages = self._stages(config)
            stages.prepare()
            shutil.rmtree(stages.folder / "test_labels")
            self._prepared = settings, stages.dataset()
        return self._prepared[1]

    def validate(self, config: Config, methods: list[str]) -> ScoresByMethod:
        """A method that the data rules out is absent from the result."""
        data, work = self._dataset(config), self._folder / "work"
        kept = KeptFits(config, Features.load(work / "features").identity, str(self._folder), run_key="tune")
        fits, fitted = MethodFits(config, data, choose_devices(config), kept), {}
        for name in methods:
            if data.n_heads > 1 or not METHODS[name].base:
                fitted[name] = [fits.fitted(name, replicate) for replicate in range(config.replicates)]
                fits.release(name)
        snapshot, rows = Snapshot.load(work / "snapshot"), load_rows(work / "features")
        scores = candidates_of(config, snapshot, rows, data.consensus, fitted).validation
        return {name: scores[name] for name in fitted}
