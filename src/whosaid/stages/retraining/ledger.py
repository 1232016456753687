"""A small record of everything that decides a run's models. Two ledgers tell what changed between their runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from whosaid.config import Config
from whosaid.config.method_registry import ENSEMBLE
from whosaid.core.code_version import code_version
from whosaid.core.formats import Manifest, digest
from whosaid.data.snapshot import NO_LABEL, HeldBackLabels, Snapshot, cell_hashes, fingerprint, row_hashes
from whosaid.training.features.pretrained import weights_identity
from whosaid.training.keys import data_key, fit_key

# Where things lie and how they are run. The data counts by its content, not its address.
_NO_NEWS: dict[str, Any] = {
    **dict.fromkeys(
        ("tracking_uri", "cache_uri", "cluster", "beam", "tune", "prediction", "retrain", "retention"), True
    ),
    "data": {"grades", "images", "reference", "trusted", "graders"},
    "devices": {"checkpoint_seconds"},
}
_AFTER_TRAINING = ("promotion", "report")


class LedgerManifest(Manifest):
    FORMAT = "ledger"

    code_version: str
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    reference: str
    graders: list[str]
    groups: str = ""  # they decide the thresholds, and which test images the gate compares
    ungradable: str = ""  # those answers, which abstention learns from
    data: str = ""  # the `data_key`
    fits: dict[str, str] = {}  # noqa: RUF012 - each method's first fit key


@dataclass(frozen=True)
class Ledger:
    grades: np.ndarray  # a hash of each grade's image, grader and class, and of each ungradable answer
    images: pa.Table  # id and picture, as hashes, and split
    manifest: LedgerManifest

    @classmethod
    def of(cls, config: Config, snapshot_dir: Path, test_labels_dir: Path) -> "Ledger":
        snapshot = Snapshot.load(snapshot_dir)
        images, grades = snapshot.images, snapshot.grades
        ids = cell_hashes(images["image_id"])
        parts = (
            cell_hashes(grades["grader_id"]),
            cell_hashes(pa.chunked_array([snapshot.classes]))[grades["label"].to_numpy()],
        )
        hashes = row_hashes([ids[grades["row"].to_numpy()], *parts])
        if passed := snapshot.manifest.passed:
            of_passes = row_hashes(cell_hashes(pa.chunked_array([column])) for column in zip(*passed, strict=True))
            hashes = np.concatenate([hashes, of_passes])
        adjudicated = images.select(["image_id", "label"]).filter(images["label"].to_numpy() != NO_LABEL)
        settings = config.model_dump(mode="json", exclude=_NO_NEWS)
        if config.backbone.name:
            settings["backbone"]["name"] = config.backbone.public_name
        settings["backbone"]["weights"] = weights_identity(config.backbone)
        data = data_key(config, snapshot.manifest)
        reference = [fingerprint(adjudicated), HeldBackLabels.load(test_labels_dir).fingerprint]
        if snapshot.manifest.provisional:  # a reference that confirms every label is still news
            reference.append("provisional")
        manifest = LedgerManifest(
            code_version=code_version(),
            settings=settings,
            fingerprints=snapshot.manifest.fingerprints,
            reference=digest(reference),
            graders=sorted(grades["grader_id"].unique().to_pylist()),
            groups=fingerprint(images.select(["image_id", "group"])),
            ungradable=digest(snapshot.manifest.passed),
            data=data,
            fits={name: fit_key(config, data, name, 0) for name in config.method_names() if name != ENSEMBLE},
        )
        table = pa.table({"id": ids, "picture": cell_hashes(images["sha256"]), "split": images["split"]})
        return cls(np.sort(hashes), table, manifest)

    @classmethod
    def load(cls, folder: Path) -> "Ledger":
        manifest = LedgerManifest.load(folder)
        return cls(np.load(folder / "grades.npy"), pq.read_table(folder / "images.parquet"), manifest)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "grades.npy", self.grades)
        pq.write_table(self.images, folder / "images.parquet")
        self.manifest.save(folder)

    @property
    def inputs_key(self) -> str:
        """Equal for two runs that train the same model."""
        own = self.manifest
        settings = {key: value for key, value in own.settings.items() if key not in _AFTER_TRAINING}
        return digest([settings, own.fits, own.fingerprints, own.reference, own.groups, own.ungradable])[:32]
