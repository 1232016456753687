"""runs/KEY: one run's log and its tasks' artifacts, and the record of which files there are the run's own."""

import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from whosaid.config import Config
from whosaid.config.operations import Retention
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.formats import MANIFEST, Manifest
from whosaid.core.relocation import RESULTS
from whosaid.stages.output.locks import exclusive, is_held
from whosaid.stages.output.shown import FILES, model_shown

_KEY = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_LOG = "run.log"
# For runs without a list of their files: the first release's, and those that were killed.
_USUAL_NAMES = {
    *FILES,
    *(MANIFEST, "executor_output.json", "set_aside.json", "picture_shards.json", "graders.json", "table.txt", "report"),
    *("MLmodel", "conda.yaml", "python_env.yaml", "requirements.txt", "config.yaml", "replicates.json"),
    *(f"{name}.parquet" for name in ("images", "grades", "labels")),
    *(f"{name}.npz" for name in ("rows", "moments", "consensus", "served", "rightness", "scores", "learned")),
    *("abstention.npz", "profiles.npz", "graded.npz", "grades.npy", "version.txt"),
}
_USUAL_PATHS = re.compile(
    r"/(backbone|pretrained|graph|transform\w*|code/whosaid\w*)/|/\d+(-scores|-learned)?\.npz$|-\d{5}\.tfrecord$"
)
# What Python and MLflow leave beside a model that they load, and what a killed writer leaves.
_LEFTOVERS = re.compile(
    r"/__pycache__/[^/]+\.pyc$|/registered_model_meta$|/\.[0-9a-f]{32}\.partial$|/\.artifact\.uploading\."
)


class RunRecord(Manifest):
    FORMAT = "run"

    name: str
    retention: Retention
    started: float
    ended: float | None = None
    files: list[str] | None = None


def new_run_key() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"


def files_below(folder: Path) -> list[Path]:
    """A link counts as a file, and is not followed."""
    found = []
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += [Path(parent, name) for name in names + links]
    return found


def looks_like_ours(relative: Path) -> bool:
    text = f"/{relative}"
    return relative.name in _USUAL_NAMES or bool(_USUAL_PATHS.search(text) or _LEFTOVERS.search(text))


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def all_in(cls, output: Path) -> list[Self]:
        """Oldest first."""
        paths = sorted(output.glob("runs/*"))
        return [cls(path) for path in paths if _KEY.fullmatch(path.name) and path.is_dir() and not path.is_symlink()]

    @classmethod
    @contextmanager
    def start(cls, output: Path, config: Config) -> Iterator[Self]:
        run = cls(output / "runs" / new_run_key())
        record = RunRecord(name=config.name, retention=config.retention, started=time.time())
        storage.write_bytes(str(run.log), b"")
        with exclusive(run.log):
            record.save(run.path)
            try:
                yield run
            finally:
                # The list has the model's own files too, where a link has taken their place.
                files = {str(path.relative_to(run.path)) for path in files_below(run.path)}
                files |= {str(path.relative_to(run.path)) for path in files_below(run.model)} if run.model else set()
                own = sorted(name for name in files if name.startswith("whosaid") and "/" in name)
                with suppress(InputError):  # a full disk, which the run has reported
                    record.model_copy(update={"ended": time.time(), "files": own}).save(run.path)

    @property
    def key(self) -> str:
        return self.path.name

    @property
    def log(self) -> Path:
        return self.path / _LOG

    @cached_property
    def record(self) -> RunRecord | None:
        with suppress(InputError, ValueError):
            return RunRecord.load(self.path)
        return None

    @cached_property
    def is_running(self) -> bool:
        if self.record:
            return is_held(self.log)
        # The first release took no lock, and its last task leaves this file.
        age = time.time() - self.log.stat().st_mtime if self.log.is_file() else float("inf")
        return age < 86_400 and not self.artifact("close-run/executor_output.json")

    def artifact(self, task_and_name: str) -> Path | None:
        return next(self.path.glob(f"whosaid*/{task_and_name}"), None)

    @property
    def model(self) -> Path | None:
        return self.artifact("register/[m]odel")  # as a pattern, it also finds a link that leads nowhere

    @property
    def results(self) -> Path | None:
        """None where the run did not train to the end. The first release wrote them as it registered."""
        file = self.artifact(f"report/results/{RESULTS}") or self.artifact(f"register/results/{RESULTS}")
        return file.parent if file else None

    @cached_property
    def name(self) -> str | None:
        if self.record:
            return self.record.name
        return model_shown(self.results) if self.results else None

    @property
    def period(self) -> tuple[float, float]:
        """Empty for a run without a record."""
        if not self.record:
            return 0.0, 0.0
        if self.record.ended:
            return self.record.started, self.record.ended
        return self.record.started, float("inf")

    def own_files(self) -> list[Path]:
        """All that whosaid wrote here. The record comes last, so that an interrupted removal can go on."""
        listed = set(self.record.files) if self.record and self.record.files is not None else None
        own = []
        for path in (
            path for folder in self.path.glob("whosaid*") if not folder.is_symlink() for path in files_below(folder)
        ):
            relative = path.relative_to(self.path)
            if listed is None:
                is_own = looks_like_ours(relative) or path == self.model
            else:
                is_own = str(relative) in listed or bool(_LEFTOVERS.search(f"/{relative}"))
            if is_own:
                own.append(path)
        return own + [path for path in (self.log, self.path / MANIFEST) if path.is_file()]

    def working_files(self) -> list[Path]:
        """What the tasks handed to one another: all but the log, the record, the results and the model."""
        lasting = [folder for folder in (self.results, self.model) if folder]
        return [
            path
            for path in self.own_files()
            if path.parent != self.path and not any(path.is_relative_to(folder) for folder in lasting)
        ]
