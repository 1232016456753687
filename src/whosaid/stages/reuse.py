"""A stage's artifact from the cache, where an earlier run has made it from the same inputs."""

from pathlib import Path

from whosaid.config import Config
from whosaid.core import storage
from whosaid.core.formats import digest
from whosaid.core.kept import Entry, Kept
from whosaid.data.snapshot import SnapshotManifest
from whosaid.training.keys import data_key, shared_settings, training_code


class StageCache:
    """KFP's own cache never hits, because the snapshot has a new address in every run."""

    def __init__(self, stage: str, config: Config, cache_uri: str, snapshot_dir: Path, *more: object) -> None:
        """`more` is whatever else decides the artifact, beyond the snapshot and the settings that all fits share."""
        files = [str(snapshot_dir / name) for name in storage.list_files(str(snapshot_dir))]
        data = [storage.sha256(*files), data_key(config, SnapshotManifest.load(snapshot_dir))]
        self._key = digest([stage, training_code(), data, shared_settings(config), more])
        self._kept, self._force = Kept(cache_uri), config.retrain.force

    def restore(self, folder: Path) -> bool:
        entry = None if self._force else self._kept.entry(self._key)
        return entry is not None and self._kept.restore({folder / name: sha for name, sha in entry.files.items()})

    def keep(self, folder: Path) -> None:
        self._kept.save(self._key, Entry(files=self._kept.put_folder(folder)))
