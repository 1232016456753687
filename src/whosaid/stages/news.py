"""Whether a run has anything new to learn from. A ledger records all that decides its models, and two are compared."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from whosaid.config.method_registry import ENSEMBLE
from whosaid.core.code_version import code_version
from whosaid.core.formats import Manifest, digest
from whosaid.data.snapshot import ANSWER, NO_LABEL, HeldBackLabels, answer_column, cell_hashes, fingerprint, row_hashes
from whosaid.stages.job import Job
from whosaid.training.features.model_files import weights_identity
from whosaid.training.keys import data_key, fit_key

# Where things lie and how they are run. The data counts by its content, not its address.
_NO_NEWS: dict[str, Any] = {
    **dict.fromkeys(
        ("tracking_uri", "cache_uri", "cluster", "beam", "tune", "prediction", "retrain", "retention"), True
    ),
    "data": {"grades", "items", "reference", "trusted", "graders"},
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
    def of(cls, job: Job) -> "Ledger":
        config, questions = job.config, list(map(job.about, job.form.names))
        settings = config.model_dump(mode="json", exclude=_NO_NEWS)
        if config.backbone.name:
            settings["backbone"]["name"] = config.backbone.public_name
        settings["backbone"]["weights"] = weights_identity(config.backbone)
        fingerprints: dict[str, str] = {}
        fits: dict[str, str] = {}
        for own in questions:
            prefix, data = job.form.prefix(own.question), data_key(config, own.snapshot.manifest)
            fingerprints |= {prefix + split: found for split, found in own.snapshot.manifest.fingerprints.items()}
            methods = [name for name in own.config.method_names() if name != ENSEMBLE]
            fits |= {prefix + name: fit_key(own.config, data, name, 0) for name in methods}
        snapshots = [own.snapshot for own in questions]
        images = pa.concat_tables([own.images for own in snapshots], promote_options="default")
        manifest = LedgerManifest(
            code_version=code_version(),
            settings=settings,
            fingerprints=fingerprints,
            reference=digest([found for own in questions for found in _reference(own)]),
            graders=sorted({grader for own in snapshots for grader in own.grades["grader_id"].unique().to_pylist()}),
            groups=fingerprint(images.select(["image_id", "group"])),
            ungradable=digest([passed for own in snapshots for passed in own.manifest.passed]),
            data=data,
            fits=fits,
        )
        ids = cell_hashes(images["image_id"])
        table = pa.table({"id": ids, "picture": cell_hashes(images["sha256"]), "split": images["split"]})
        once = np.sort(np.unique(ids, return_index=True)[1])
        return cls(np.sort(np.concatenate(list(map(_grade_hashes, questions)))), table.take(once), manifest)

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


def _grade_hashes(job: Job) -> np.ndarray:
    snapshot, grades = job.snapshot, job.snapshot.grades
    items = cell_hashes(snapshot.images["image_id"])[grades["row"].to_numpy()]
    classes = cell_hashes(pa.chunked_array([snapshot.classes]))[grades["label"].to_numpy()]
    answers = cell_hashes(grades[ANSWER]) if ANSWER in grades.column_names else classes
    hashes = row_hashes([items, cell_hashes(grades["grader_id"]), answers])
    if passed := snapshot.manifest.passed:
        of_passes = row_hashes(cell_hashes(pa.chunked_array([column])) for column in zip(*passed, strict=True))
        hashes = np.concatenate([hashes, of_passes])
    return row_hashes([hashes, cell_hashes(pa.chunked_array([[job.question]]))]) if job.form.several else hashes


def _reference(job: Job) -> list[str]:
    images = job.snapshot.images
    adjudicated = images.select(["image_id", answer_column(images)]).filter(images["label"].to_numpy() != NO_LABEL)
    found = [fingerprint(adjudicated), HeldBackLabels.load(job["test_labels"]).fingerprint]
    # A reference that confirms every provisional label is still news.
    return [*found, "provisional"] if job.snapshot.manifest.provisional else found


@dataclass(frozen=True)
class Changes:
    grades_added: int
    grades_removed: int
    images_added: int
    images_removed: int
    pictures_replaced: int
    images_moved: int  # to another split
    new_graders: list[str]
    settings: list[str]
    reference: bool
    privileged: bool
    code: bool
    groups: bool = False

    def reasons_to_train(self, min_new_grades: int) -> list[str]:
        """A corrected grade is one added and one removed, and counts once."""
        reasons = {
            self.describe_grades(): max(self.grades_added, self.grades_removed) >= min_new_grades,
            f"items were replaced ({self.pictures_replaced:,})": self.pictures_replaced,
            f"items changed split ({self.images_moved:,})": self.images_moved,
            "the reference changed": self.reference,
            "items changed group": self.groups,
            "privileged columns changed, or graders' kinds, families or probabilities": self.privileged,
            f"the config changed ({', '.join(self.settings)})": self.settings,
            "the code changed": self.code,
        }
        return [reason for reason, holds in reasons.items() if holds]

    def warnings(self, grades_now: int) -> list[str]:
        before = grades_now - self.grades_added + self.grades_removed
        if self.grades_removed <= before / 2:
            return []
        return [
            f"most grades have vanished or changed since the last training: {self.grades_removed:,} of its {before:,} "
            f"are gone, and there are {grades_now:,} now. Check that data.grades is whole, and that the items are there"
        ]

    def describe_grades(self) -> str:
        return (
            f"new grades: {self.grades_added:,}, removed grades: {self.grades_removed:,}, "
            f"new items: {self.images_added:,}, new graders: {len(self.new_graders):,}"
        )


class News(Manifest):
    FORMAT = "news"

    train: bool
    summary: str
    since_run: str | None
    champion: int | None = None
    changes: Changes | None
    warnings: list[str] = []  # noqa: RUF012
    cached: list[str] = []  # noqa: RUF012 - the methods whose fits the cache should have


def compare(before: Ledger, now: Ledger) -> Changes:
    _, old, new = np.intersect1d(before.images["id"], now.images["id"], assume_unique=True, return_indices=True)

    def differing(column: str) -> int:
        return int((before.images[column].to_numpy()[old] != now.images[column].to_numpy()[new]).sum())

    then, own = before.manifest, now.manifest
    added, removed = _surplus(now.grades, before.grades), _surplus(before.grades, now.grades)
    settings = sorted(_differing_keys(then.settings, own.settings))
    explained = added or removed or settings or then.reference != own.reference or not before.images.equals(now.images)
    groups = then.groups not in ("", own.groups) and not explained
    privileged = then.fingerprints != own.fingerprints and not (explained or groups)
    plug_in_changed = then.fits != own.fits and not (explained or groups or privileged)
    return Changes(
        grades_added=added,
        grades_removed=removed,
        images_added=len(now.images) - len(new),
        images_removed=len(before.images) - len(old),
        pictures_replaced=differing("picture"),
        images_moved=differing("split"),
        new_graders=sorted(set(own.graders) - set(then.graders)),
        settings=settings,
        reference=then.reference != own.reference,
        privileged=privileged,
        groups=groups,
        code=then.code_version != own.code_version or plug_in_changed,
    )


def _surplus(hashes: np.ndarray, others: np.ndarray) -> int:
    """How many of `hashes` have no partner among `others`. Both are sorted, and a regrade may repeat a hash."""
    distinct, counts = np.unique(hashes, return_counts=True)
    partners = np.searchsorted(others, distinct, "right") - np.searchsorted(others, distinct)
    return int(np.maximum(counts - partners, 0).sum())


def _differing_keys(before: dict[str, Any], now: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in before.keys() | now.keys():
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differing_keys(old, new, f"{prefix}{key}.")
        elif old != new:
            yield prefix + key
