"""Retention for an output folder. It removes only files that whosaid wrote, and none outside the folder."""

import json
import os
import re
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from whosaid.config.operations import Retention
from whosaid.core.formats import MANIFEST, VERSIONS, read_json
from whosaid.core.mlflow_address import ARTIFACTS, DATABASE, sqlite_uri
from whosaid.core.store import Entry, unsealed
from whosaid.data.prepared import SHARD_LIST, Features
from whosaid.registry.retention import RecordedRun, delete_runs, delete_versions, expired_runs, recorded_runs
from whosaid.registry.tracking.client import connect, reaching_mlflow
from whosaid.registry.versions import Registry
from whosaid.stages.output_folder import RunFolder, files_below, looks_like_ours, share_equal_files, unused_cache

_CLOCK_SLACK = 2.0  # seconds; some file systems round their times
_HASH = "[0-9a-f]{24,64}"
_OURS = re.compile(
    rf"(?P<pictures>pictures-v\d+/(?P<encoder>{_HASH})/(backbone\.zip|entries/[0-9a-f]{{2}}/(?P<item>{_HASH})"
    rf"\.(views\d+|png|failed)(\.sealed)?|shards/(?P<shard>{_HASH})\.(tfrecord|tfrecord\.sha256|json)))"
    rf"|(?P<fit>kept-v\d+/keys/{_HASH}\.json)"
    rf"|(?P<content>kept-v\d+/files/{_HASH})"
    rf"|(?P<thumbnail>thumbnails-v\d+/{_HASH}\.jpg)"
    rf"|(?P<scores>test-scores-v\d+/{_HASH}\.npz)"
    rf"|(?P<hashes>picture-hashes-v(?P<version>\d+)/{_HASH}\.parquet)"
    rf"|(?P<leftover>checkpoints-v\d+/{_HASH}\.npz|task-records/[^/]+@[\w-]+|(.*/)?in-transit/{_HASH}(-\d+)?"
    rf"|(.*/)?\.{_HASH}\.partial)"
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
            share_equal_files(run for run in RunFolder.all_in(self.output) if not run.is_running)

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
        with_model = [run for run in own if run.model and run.model.exists()]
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
        record = RunFolder(self.output / "runs" / run.key).record
        written = {Path(name).name for name in record.files or ()} if record else set()
        files = (path.relative_to(folder) for folder in self._folders_of(run) for path in files_below(folder))
        return all(path.name in written or looks_like_ours(path) for path in files)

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


@dataclass
class _InUse:
    items: set[str] = field(default_factory=set)
    encoders: set[str] = field(default_factory=set)
    shards: set[str] = field(default_factory=set)
    any_encoder: bool = False  # a run has not said which it uses

    def add(self, run: RunFolder) -> None:
        if images := run.artifact("ingest/snapshot/images.parquet"):
            self.items.update(pq.ParquetFile(images).read(["sha256"])["sha256"].to_pylist())
        manifest = run.artifact(f"preprocess/features/{MANIFEST}")
        if manifest and (features := Features.load(manifest.parent)).encoder_archive:
            archives = [features.encoder_archive, *(features.choice.archives if features.choice else ())]
            self.encoders.update(Path(archive).parent.name for archive in archives)
        elif listed := run.artifact(f"preprocess/features/{SHARD_LIST}"):
            shards = [Path(shard["address"]) for own in read_json(listed).values() for shard in own]
            self.shards.update(shard.stem for shard in shards)
            self.encoders.update(shard.parents[1].name for shard in shards)
        elif run.artifact("aggregate"):
            self.any_encoder = True

    def needs_picture_file(self, found: re.Match[str], path: Path) -> bool:
        if not self.any_encoder and found["encoder"] not in self.encoders:
            return False
        if found["shard"] and path.suffix == ".json":
            return not self.shards.isdisjoint(json.loads(unsealed(path.read_bytes()) or b"{}"))
        if found["shard"]:
            return found["shard"] in self.shards
        return not found["item"] or found["item"] in self.items


def unused_files(cache: Path, latest: Sequence[RunFolder], weights: Collection[str] | None) -> list[Path]:
    """`latest` are the runs whose work is kept. `weights` names the models that stay, if all are known."""
    in_use = _InUse()
    for run in latest:
        in_use.add(run)
    if not in_use.items:
        return []
    # What is newer than every run was left for the next by `whosaid train` or `whosaid tune`.
    periods = [run.period for run in latest if run.record]
    periods.append((max((start for start, _ in periods), default=float("inf")), float("inf")))

    def is_recent(path: Path) -> bool:
        changed = path.lstat().st_mtime
        return any(start - _CLOCK_SLACK <= changed <= end + _CLOCK_SLACK for start, end in periods)

    def is_needed(found: re.Match[str], path: Path) -> bool:
        if found["pictures"]:
            return in_use.needs_picture_file(found, path)
        if found["thumbnail"]:
            return path.stem in in_use.items
        if found["scores"]:
            return weights is None or path.stem in weights
        return bool(found["hashes"]) and int(found["version"]) >= VERSIONS["picture-hashes"]

    ours = {path: found for path in files_below(cache) if (found := _OURS.fullmatch(str(path.relative_to(cache))))}
    kept = {path for path, found in ours.items() if is_needed(found, path) or is_recent(path)}
    entries = filter(None, (unsealed(path.read_bytes()) for path in kept if ours[path]["fit"]))
    contents = {sha256 for entry in entries for sha256 in Entry.model_validate_json(entry).files.values()}
    return [
        path for path, found in ours.items() if path not in kept and not (found["content"] and path.name in contents)
    ]
