"""The fit key: one hash of all that decides a fit. Checkpoints, reuse, tuning and the check for news go by it."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from whosaid.config.learning import Learning
from whosaid.config.method_registry import METHODS
from whosaid.core import storage
from whosaid.core.code_version import PACKAGE_DIR
from whosaid.core.formats import digest
from whosaid.data.snapshot import SnapshotManifest
from whosaid.training.features.pretrained import weights_identity

# Between a snapshot and a fit. The code that reads the user's files counts by what it read.
TRAINING_CODE = (
    "config/backbone_table.py",
    "config/method_registry.py",
    "consensus/",
    "data/heads.py",
    "data/snapshot.py",
    "data/stored_consensus.py",
    "evaluation/metrics.py",
    "evaluation/scoring.py",
    "evaluation/selection.py",
    "inference/",
    "stages/fit_consensus.py",
    "stages/train.py",
    "training/",
)
# A key of `Learning` counts for every fit unless it stands here, so that a new one cannot be forgotten.
_NOT_SHARED: dict[str, Any] = {
    **dict.fromkeys(("preset", "methods", "replicates"), True),
    **dict.fromkeys(("training", "averaging", "per_method", "embedding_em"), True),  # each method adds its own
    "backbone": {"weights"},  # they count by their content
    "evaluation": {"calibrate"},
    "devices": {"checkpoint_seconds"},
}


@cache
def training_code() -> str:
    names = [name for name in storage.list_files(str(PACKAGE_DIR)) if name.startswith(TRAINING_CODE)]
    return storage.sha256(*(str(PACKAGE_DIR / name) for name in names if name.endswith(".py")))


@cache
def package_code(import_path: str) -> str:
    """A hash of the source of the user's package that holds `import_path`, which is not imported."""
    package = import_path.partition(":")[0].partition(".")[0]
    spec = find_spec(package) if package != "whosaid" else None
    if spec is None:
        return ""
    folders = spec.submodule_search_locations
    files = sorted(path for folder in folders for path in Path(folder).rglob("*.py")) if folders else [spec.origin]
    return storage.sha256(*map(str, files))


def shared_settings(settings: Learning) -> dict[str, Any]:
    shared = settings.model_dump(mode="json", include=set(Learning.model_fields), exclude=_NOT_SHARED)
    if settings.backbone.mode == "frozen":
        del shared["augmentation"], shared["devices"]
    return shared


def data_key(settings: Learning, snapshot: SnapshotManifest) -> str:
    """The training and validation data, and the weights that encode it. No test image counts."""
    return digest([snapshot.fingerprints["train"], snapshot.fingerprints["val"], weights_identity(settings.backbone)])


def fit_key(settings: Learning, data: str, method: str, replicate: int) -> str:
    """`data` is a `data_key`."""
    entry = METHODS[method]
    own = [
        method,
        replicate,
        entry.code,
        package_code(entry.code),
        settings.settings_for(method).model_dump(mode="json"),
    ]
    if entry.from_consensus:
        own.append(settings.embedding_em.model_dump())
    for other in (entry.base, entry.trained_as, entry.teacher):
        if other:
            own.append(fit_key(settings, data, other, replicate))
    return digest([training_code(), data, shared_settings(settings), own])
