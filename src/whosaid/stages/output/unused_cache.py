"""The cache's files that the next run of no model would read. Removing one by mistake would cost only time."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from whosaid.core.formats import MANIFEST, VERSIONS, read_json
from whosaid.core.integrity import unsealed
from whosaid.core.kept import Entry
from whosaid.data.prepared import SHARD_LIST, Features
from whosaid.stages.output.run_folder import RunFolder, files_below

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
class _InUse:
    items: set[str] = field(default_factory=set)
    encoders: set[str] = field(default_factory=set)
    shards: set[str] = field(default_factory=set)
    any_encoder: bool = False  # a run has not said which it uses

    def add(self, run: RunFolder) -> None:
        if images := run.artifact("ingest/snapshot/images.parquet"):
            self.items.update(pq.ParquetFile(images).read(["sha256"])["sha256"].to_pylist())
        manifest = run.artifact(f"preprocess/features/{MANIFEST}")
        if manifest and (archive := Features.load(manifest.parent).encoder_archive):
            self.encoders.add(Path(archive).parent.name)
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
