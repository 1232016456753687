"""Large files that runs and models have in common, such as the backbone, take their space once.

The cache is left out: it may be damaged or deleted without harm to a model.
"""

import filecmp
import os
import shutil
import stat
import uuid
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from whosaid.core.formats import MANIFEST, read_json
from whosaid.core.mlflow_address import ARTIFACTS
from whosaid.stages.output.run_folder import RunFolder, files_below, looks_like_ours

_SMALLEST_SHARED = 1 << 18


def drop_spare_model(run: RunFolder, output: Path) -> None:
    """The run's own copy goes if it was never registered, and becomes a link if MLflow has its copy in this folder."""
    if not (model := run.model):
        return
    if not (manifest := run.artifact(f"register/registration/{MANIFEST}")):
        shutil.rmtree(model)
        return
    registered = Path(read_json(manifest)["results"]["model_uri"])  # importing its class would import MLflow
    if registered.is_relative_to(output / ARTIFACTS) and registered.is_dir():
        shutil.rmtree(model)
        with suppress(OSError):  # no links here; the results name the registered copy anyway
            model.symlink_to(os.path.relpath(registered.resolve(), model.parent.resolve()))


def share_equal_files(runs: Iterable[RunFolder]) -> None:
    """By hard links, so each model's folder stays whole by itself, and removing one takes nothing from another."""
    by_size: dict[int, dict[int, Path]] = defaultdict(dict)  # one path for each distinct file
    for path in (path for run in runs for path in _files(run)):
        with suppress(OSError):  # no hard links here, or another process has just removed the file
            status = path.lstat()
            if not stat.S_ISREG(status.st_mode) or status.st_size < _SMALLEST_SHARED:
                continue
            others = by_size[status.st_size]
            if status.st_ino in others:
                continue
            if twin := next((other for other in others.values() if filecmp.cmp(other, path, shallow=False)), None):
                _replace_by_link(path, twin)
            else:
                others[status.st_ino] = path


def _files(run: RunFolder) -> list[Path]:
    model = run.model
    registered = files_below(model) if model and model.is_symlink() else []
    return run.own_files() + [path for path in registered if looks_like_ours(path.relative_to(run.path))]


def _replace_by_link(path: Path, twin: Path) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.hardlink_to(twin)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
