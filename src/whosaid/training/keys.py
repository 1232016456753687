"""The fit key: one hash of all that decides a fit. Checkpoints, reuse, tuning and the check for news go by it."""

from functools import cache
from pathlib import Path
from typing import Any

from whosaid.config import Config
from whosaid.config.learning import Learning
from whosaid.config.method_registry import METHODS
from whosaid.config.section import package_code
from whosaid.core import storage
from whosaid.core.code_version import imported_sources
from whosaid.core.formats import digest
from whosaid.core.store import Entry, Kept
from whosaid.data.snapshot import SnapshotManifest
from whosaid.training.features.model_files import weights_identity

# Between a snapshot and a fit. The code that reads the user's files counts by what it read.
_STAGES = ("whosaid.stages.prepare", "whosaid.stages.train")
# A key of `Learning` counts for every fit unless it stands here, so that a new one cannot be forgotten.
_NOT_SHARED: dict[str, Any] = {
    **dict.fromkeys(("preset", "methods", "replicates"), True),
    **dict.fromkeys(("training", "averaging", "per_method"), True),  # each method adds its own
    "backbone": {"weights"},  # they count by their content
    "evaluation": {"calibrate", "learn_from_validation"},
    "devices": {"checkpoint_seconds"},
}


@cache
def training_code() -> str:
    """A hash of all that those stages and our methods import."""
    return digest(imported_sources(*_STAGES, *METHODS.own_modules()))


training_code()  # now, so that the tasks that are forked from one server need not each read the source


def shared_settings(settings: Learning) -> dict[str, Any]:
    shared = settings.model_dump(mode="json", include=set(Learning.model_fields), exclude=_NOT_SHARED)
    shared["backbone"]["name"] = settings.backbone.public_name
    if settings.backbone.mode == "frozen":
        del shared["augmentation"], shared["devices"]
    return shared


def data_key(settings: Learning, snapshot: SnapshotManifest) -> str:
    """The training and validation data, and the weights that encode it. No test item counts."""
    learned = [fingerprint for split, fingerprint in snapshot.fingerprints.items() if split != "test"]
    return digest([*learned, snapshot.validation, weights_identity(settings.backbone)])


def fit_key(settings: Learning, data: str, method: str, replicate: int) -> str:
    """`data` is a `data_key`."""
    entry = METHODS[method]
    own = [
        method,
        replicate,
        entry.code,
        entry.linear,
        package_code(entry.code),
        package_code(entry.settings.__module__),
        settings.settings_for(method).model_dump(mode="json"),
    ]
    if entry.is_estimator:
        own += [settings.evaluation.learn_from_validation, entry.libraries]
    for other in (entry.base, entry.trained_as, entry.teacher, entry.is_estimator and settings.embedding_network()):
        if other:
            own.append(fit_key(settings, data, other, replicate))
    return digest([training_code(), data, shared_settings(settings), own])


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
