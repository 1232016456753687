"""Retention for an output folder. It removes only from the folders that whosaid made there."""

import json
import os
import re
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from whosaid.config.operations import Retention
from whosaid.core.formats import MANIFEST, VERSIONS
from whosaid.core.mlflow_address import ARTIFACTS, DATABASE, sqlite_uri
from whosaid.core.store import unsealed
from whosaid.data.prepared import SHARD_LIST
from whosaid.inference.classifier import REGISTRY_NOTE
from whosaid.registry.retention import RecordedRun, delete_runs, delete_versions, expired_runs, recorded_runs
from whosaid.registry.tracking.client import connect, reaching_mlflow
from whosaid.registry.versions import Registry
from whosaid.stages.output_folder import FILES, RunFolder, files_below, share_equal_files, unused_cache

_CLOCK_SLACK = 2.0  # seconds; some file systems round their times
_HASH = re.compile("[0-9a-f]{24,64}")
_CACHE_FOLDERS = ("*-v[0-9]*", "task-records", "in-transit")
# What a run puts at the top of its MLflow runs and its model. Anything else was added by a person.
_LOGGED = (
    *FILES,
    *("config.yaml", "graders.json", "replicates.json", "table.txt", "ledger", "training_data", "question-*"),
    *("MLmodel", "conda.yaml", "python_env.yaml", "requirements.txt", "code", "data", REGISTRY_NOTE, ".*"),
)


@dataclass
class Cleaning:
    """What was removed, or under `dry_run` would be."""

    output: Path
    dry_run: bool = False
    freed: int = 0  # bytes
    files: int = 0
    lines: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._links_counted: Counter[tuple[int, int]] = Counter()
        self._gone: set[Path] = set()

    def clean(self, retention_of: Callable[[list[RunFolder]], Retention | None], tracking_uri: str | None) -> None:
        """`retention_of` is given one model's runs, and returns None to leave them alone."""
        runs = RunFolder.all_in(self.output)
        by_model = {name: [run for run in runs if run.name == name] for name in dict.fromkeys(r.name for r in runs)}
        chosen = {name: retention for name, own in by_model.items() if (retention := retention_of(own))}
        latest = [run for own in by_model.values() for run in _latest(own)]
        # This needs no database, and so makes room for one on a full disk.
        older = [run for run in runs if run.name in chosen and run not in latest and not run.is_running]
        self._remove("the working files of earlier runs", [path for run in older for path in run.working_files()])
        try:
            for name, retention in chosen.items():
                self._expire(name, by_model[name], retention, tracking_uri)
        finally:
            self._clean_cache(latest, any(run.is_running for run in runs), by_model, tracking_uri)
        if not self.dry_run:
            share_equal_files(RunFolder.all_in(self.output))

    def _registry(self, name: str | None, tracking_uri: str | None) -> Registry | None:
        """None where it is not known which MLflow has the model."""
        if not name:
            return None
        if not tracking_uri and (self.output / DATABASE).is_file():
            tracking_uri = sqlite_uri(self.output)
        return Registry(connect(tracking_uri), name) if tracking_uri else None

    @reaching_mlflow()
    def _expire(self, name: str | None, own: list[RunFolder], retention: Retention, uri: str | None) -> None:
        registry = self._registry(name, uri)
        recorded, expired = self._take_out_of(registry, own, retention) if registry else ([], [])
        known, expired_keys = {run.key for run in recorded}, {run.key for run in expired}
        with_model = [run for run in own if run.model]
        if unknown := sum(run.key not in known for run in with_model):
            self.lines.append(
                f"{name or 'unnamed'}: {unknown:,} models are kept, because another MLflow knows whether they are "
                "needed. Name it with --tracking-uri."
            )
        others = [run for run in own if run not in with_model]
        spared = [*_latest(own), *others[::-1][: retention.runs]]
        folders = [run for run in own if run.key in expired_keys or (run in others and run not in spared)]
        folders = [run for run in folders if not run.is_running and run not in _latest(own)]
        files = [path for run in expired for folder in self._folders_of(run) for path in files_below(folder)]
        files += [path for run in folders for path in run.own_files()]
        self._remove(_described(name, len(expired_keys | {run.key for run in folders}), expired), files)
        if registry and not self.dry_run:
            delete_runs(registry, expired)
        self._remove("models whose upload broke off", self._broken_uploads(recorded, own))

    def _broken_uploads(self, recorded: list[RecordedRun], own: list[RunFolder]) -> list[Path]:
        """They are large, and the failed run itself stays until as many others have failed."""
        ended = {run.key for run in own if not run.is_running}
        failed = [run for run in recorded if run.key in ended and not run.has_model and not run.versions]
        folders = [folder for run in failed if self._holds_only_our_files(run) for folder in self._folders_of(run)]
        return [path for folder in folders if folder.parent.name == "models" for path in files_below(folder)]

    def _take_out_of(
        self, registry: Registry, own: list[RunFolder], retention: Retention
    ) -> tuple[list[RecordedRun], list[RecordedRun]]:
        """All of the model's runs, and the expired ones, whose versions nobody can promote from now on."""
        running = {run.key for run in own if run.is_running}
        ended = {run.key for run in own} - running

        def survey() -> tuple[list[RecordedRun], list[RecordedRun]]:
            recorded = recorded_runs(registry, ended)
            expired = expired_runs(registry, recorded, retention, ended)
            return recorded, [run for run in expired if run.key not in running and self._holds_only_our_files(run)]

        recorded, expired = survey()
        if any(run.versions for run in expired) and not self.dry_run:
            with registry.locked(f"clean-{uuid.uuid4().hex}", create=False):
                recorded, expired = survey()
                delete_versions(registry, expired)
        return recorded, expired

    def _folders_of(self, run: RecordedRun) -> list[Path]:
        """By the folder's layout. A path in the database might lead elsewhere."""
        names = [*run.run_ids, *(f"models/{model_id}" for model_id in run.model_ids)]
        return [self.output / ARTIFACTS / name for name in names if not (self.output / ARTIFACTS / name).is_symlink()]

    def _holds_only_our_files(self, run: RecordedRun) -> bool:
        """A run to which someone has added a file matters to them."""
        logged = (path for folder in self._folders_of(run) for path in folder.glob("artifacts/*"))
        return all(any(map(path.match, _LOGGED)) for path in logged)

    @reaching_mlflow()
    def _clean_cache(
        self, latest: list[RunFolder], is_busy: bool, by_model: dict[str | None, list[RunFolder]], uri: str | None
    ) -> None:
        if not (cache := self.output / "cache").is_dir():
            return
        weights: set[str] | None = set()
        for name, own in by_model.items():
            registry = self._registry(name, uri)
            versions = [version for run in recorded_runs(registry) for version in run.versions] if registry else []
            if weights is not None and versions:
                weights.update(version.tags.get("weights", "") for version in versions)
            elif any(run.results for run in own):
                weights = None
        with unused_cache(cache, self.dry_run) as is_free:
            if is_free and not is_busy:
                self._remove("what the cache holds for earlier data", unused_files(cache, latest, weights))
            else:
                self.lines.append("The cache is left as it is, because a run is using it.")

    def _remove(self, what: str, paths: Iterable[Path]) -> None:
        freed, removed = 0, []
        for path in dict.fromkeys(paths):
            if path in self._gone:
                continue
            with suppress(FileNotFoundError):
                freed += self._space_freed_by(path)
                if not self.dry_run:
                    path.unlink()
                removed.append(path)
        self._gone.update(removed)
        if not self.dry_run:
            self._remove_empty_folders({path.parent for path in removed})
        if removed:
            self.freed += freed
            self.files += len(removed)
            verb = "Would remove" if self.dry_run else "Removed"
            self.lines.append(f"{verb} {what}: {len(removed):,} files, {freed / 1e6:,.1f} MB")

    def _space_freed_by(self, path: Path) -> int:
        """A file that several models share goes with the last of them."""
        status = path.lstat()
        file = status.st_dev, status.st_ino
        self._links_counted[file] = self._links_counted[file] + 1 if self.dry_run else 1
        return status.st_size if self._links_counted[file] == status.st_nlink else 0

    def _remove_empty_folders(self, folders: set[Path]) -> None:
        """And those that were empty all along, below runs/KEY/PIPELINE and artifacts/models/MODEL."""
        below = {folder.relative_to(self.output).parts[:3] for folder in folders}
        for parts in (parts for parts in below if len(parts) == 3 and parts[0] != "cache"):
            folders |= {Path(parent) for parent, _, _ in os.walk(self.output.joinpath(*parts))}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # it is not empty
                while folder.parent != self.output and folder != self.output:
                    folder.rmdir()
                    folder = folder.parent


def _latest(runs: list[RunFolder]) -> list[RunFolder]:
    """Those whose work the model's next run takes up: the last that trained, and the last that tried to since."""
    trained = [run for run in runs if run.results][-1:]
    since = runs[runs.index(trained[0]) + 1 :] if trained else runs
    return list(dict.fromkeys([*trained, *[run for run in since if run.artifact("aggregate")][-1:], *runs[-1:]]))


def _described(name: str | None, runs: int, expired: list[RecordedRun]) -> str:
    text = "1 run" if runs == 1 else f"{runs:,} runs"
    if name:
        text += f" of {name}"
    if numbers := sorted(int(version.version) for run in expired for version in run.versions):
        text += f", with {'version' if len(numbers) == 1 else 'versions'} {', '.join(map(str, numbers))}"
    return text


def _encoders_and_shards(run: RunFolder, cache: Path) -> str:
    """Their addresses. A run that stopped before it said which encoder it uses may use any."""
    folders = [rows.parent for rows in run.artifacts("preprocess/features/**/rows.npz")]
    if not folders and run.artifact("aggregate"):
        return " ".join(folder.name for folder in cache.glob("pictures-*/*"))
    files = [folder / name for folder in folders for name in (MANIFEST, SHARD_LIST)]
    return " ".join(file.read_text() for file in files if file.is_file())


def unused_files(cache: Path, latest: Sequence[RunFolder], weights: Collection[str] | None) -> list[Path]:
    """`latest` are the runs whose work is kept. `weights` names the models that stay, if all are known.

    A file stays if those runs wrote or read it, or if every hash in its path names something that they use.
    """
    snapshots = [file for run in latest for file in run.artifacts("ingest/snapshot/**/images.parquet")]
    in_use = {sha256 for file in snapshots for sha256 in pq.ParquetFile(file).read(["sha256"])["sha256"].to_pylist()}
    if not in_use:
        return []
    # What is newer than every run was left for the next by `whosaid train` or `whosaid tune`.
    periods = [run.period for run in latest if run.record]
    periods.append((max((start for start, _ in periods), default=float("inf")), float("inf")))

    def is_recent(path: Path) -> bool:
        changed = path.lstat().st_mtime
        return any(start - _CLOCK_SLACK <= changed <= end + _CLOCK_SLACK for start, end in periods)

    def stored(pattern: str) -> Iterator[tuple[Path, Any]]:
        return ((path, json.loads(unsealed(path.read_bytes()) or b"{}")) for path in cache.glob(pattern))

    in_use.update(*(_HASH.findall(_encoders_and_shards(run, cache)) for run in latest))
    in_use.update([path.stem for path, shards in stored("pictures-*/*/shards/*.json") if in_use & shards.keys()])
    in_use.update(*(own.get("files", {}).values() for path, own in stored("kept-*/keys/*.json") if is_recent(path)))
    in_use.update((path.stem for path in cache.glob("test-scores-*/*")) if weights is None else weights)
    for small in (f"picture-hashes-v{VERSIONS['picture-hashes']}", f"appearances-v{VERSIONS['profiles']}"):
        in_use.update(path.stem for path in cache.glob(f"{small}/*"))

    def is_used(path: Path) -> bool:
        hashes = _HASH.findall(str(path.relative_to(cache)))
        return is_recent(path) or (bool(hashes) and in_use.issuperset(hashes))

    folders = [folder for pattern in _CACHE_FOLDERS for folder in cache.glob(pattern) if not folder.is_symlink()]
    return [path for folder in folders for path in files_below(folder) if not is_used(path)]
