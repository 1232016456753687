"""A local output folder, and the locks on it, which end with their process however it ends.

The first model's latest report and results lie at the top, and any other's in models/NAME. runs/KEY has one run's log
and, in a subfolder that is the run's own, its tasks' artifacts.
"""

import fcntl
import filecmp
import os
import re
import shutil
import stat
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import yaml

from whosaid.config import Config
from whosaid.config.operations import Retention
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.form import FORM_FILE, Form
from whosaid.core.formats import MANIFEST, Manifest, read_json
from whosaid.core.mlflow_address import ARTIFACTS
from whosaid.core.relocation import MODELS, RESULTS, follow_results

_CACHE_LOCK = ".in-use"
_OF_QUESTION = (
    "set_aside.csv",
    "consensus.csv",
    "evidence.npz",
    "graders.csv",
    "grader_confusion.csv",
    "audit.json",
    "test_predictions.csv",
    "flips.csv",
)
# results.json comes last: where it is current, so are the others.
_OF_RUN = (FORM_FILE, "MODEL_CARD.md", "report.html", "verdict.json", RESULTS)
FILES = (*_OF_QUESTION, *_OF_RUN)
_DEMO = "demo"
_SMALLEST_SHARED = 1 << 18
_KEY = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_LOG = "run.log"
_REGISTERED = f"{ARTIFACTS}/models/*/artifacts"


@contextmanager
def _locked(path: Path, mode: int) -> Iterator[bool]:
    with ExitStack() as stack:
        held = False
        with suppress(OSError):  # another holds it, or this file system has no locks
            fcntl.flock(stack.enter_context(path.open("a+b")), mode)
            held = True
        yield held


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    with _locked(path, fcntl.LOCK_EX):
        yield


def is_held(path: Path) -> bool:
    """Also where that cannot be told."""
    if not path.is_file():
        return False
    with _locked(path, fcntl.LOCK_SH | fcntl.LOCK_NB) as held:
        return not held


@contextmanager
def using_cache(cache_uri: str) -> Iterator[None]:
    """Nothing is cleaned out of it meanwhile."""
    if storage.is_remote(cache_uri):
        yield
        return
    with suppress(OSError):  # the first stage says why
        Path(cache_uri).mkdir(parents=True, exist_ok=True)
    with _locked(Path(cache_uri, _CACHE_LOCK), fcntl.LOCK_SH):
        yield


@contextmanager
def unused_cache(cache: Path, dry_run: bool) -> Iterator[bool]:
    """Whether nobody uses it. If so, nobody starts to until the block ends."""
    if dry_run and not (cache / _CACHE_LOCK).exists():
        yield True
        return
    with _locked(cache / _CACHE_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB) as held:
        yield held


def model_shown(folder: Path) -> str | None:
    with suppress(ValueError, KeyError, TypeError):  # a damaged file shows none, and the next run replaces it
        if (folder / RESULTS).is_file():
            return read_json(folder / RESULTS)["mlflow"]["model_name"]
    return None


def folders_by_model(output: Path) -> dict[str, Path]:
    folders = [output, *sorted(output.glob(f"{MODELS}/*"))]
    return {name: folder for folder in folders if (name := model_shown(folder))}


def is_demo(output: Path, name: str) -> bool:
    return name == _DEMO and (output / _DEMO).is_dir()


def folder_of(output: Path, name: str) -> Path:
    """Where the model is shown, or would be."""
    own = output / MODELS / name
    return output if model_shown(output) in (name, None) and not (own / RESULTS).is_file() else own


def best_file(output: Path, name: str) -> Path:
    """Where `whosaid tune` puts its config: at the top, unless another model's lies there."""
    top, own = output / "best.yaml", output / MODELS / name / "best.yaml"
    with suppress(yaml.YAMLError, AttributeError):
        if own.is_file() or (top.is_file() and yaml.safe_load(top.read_bytes()).get("name", "whosaid") != name):
            return own
    return top


def shown_files(folder: Path) -> list[str]:
    """The names that a run's files have there. Several questions have a subfolder each."""
    form = Form.load(folder)
    return [*(str(form.part(Path(), name) / file) for name in form.names for file in _OF_QUESTION), *_OF_RUN]


def show(output: Path, name: str, source: Path) -> Path:
    """`source` has one run's files. Returns the folder that now shows them."""
    contents = {file: (source / file).read_bytes() for file in shown_files(source) if (source / file).is_file()}
    with exclusive(output / ".showing"):
        if name != _DEMO and is_demo(output, model_shown(output) or "") and name not in folders_by_model(output):
            _move(output, output / MODELS / _DEMO)  # a trial should not keep the best place for good
        folder = folder_of(output, name)
        for file in set(shown_files(folder) if model_shown(folder) else ()) - contents.keys():
            (folder / file).unlink(missing_ok=True)  # of a question that the last run had
        for file, content in contents.items():
            storage.write_bytes(str(folder / file), content)
        follow_results(output)
    return folder


def _move(source: Path, target: Path) -> None:
    for file in shown_files(source):
        if (source / file).is_file():
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            (source / file).replace(target / file)


class RunRecord(Manifest):
    FORMAT = "run"

    name: str
    retention: Retention
    started: float
    ended: float | None = None


def new_run_key() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"


def files_below(folder: Path) -> list[Path]:
    """A link counts as a file, and is not followed."""
    found = []
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += [Path(parent, name) for name in names + links]
    return found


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
                with suppress(InputError):  # a full disk, which the run has reported
                    record.model_copy(update={"ended": time.time()}).save(run.path)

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

    def artifacts(self, task_and_name: str) -> Iterator[Path]:
        return self.path.glob(f"whosaid*/{task_and_name}")

    def artifact(self, task_and_name: str) -> Path | None:
        return next(self.artifacts(task_and_name), None)

    @property
    def own_model(self) -> Path | None:
        return self.artifact("register/model")

    @property
    def model(self) -> Path | None:
        """The run's own copy, or else MLflow's in this output folder."""
        return self.own_model or self.registered_model

    @property
    def registered_model(self) -> Path | None:
        if manifest := self.artifact(f"register/registration/{MANIFEST}"):
            uri = read_json(manifest)["results"]["model_uri"]  # importing its class would import MLflow
            here = self.path.parents[1].joinpath(*Path(uri).parts[-4:])  # the output folder may have moved
            return here if here.match(_REGISTERED) and here.is_dir() else None
        return None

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
        """The record comes last, so that an interrupted removal can go on."""
        own = [path for folder in self.path.glob("whosaid*") if not folder.is_symlink() for path in files_below(folder)]
        return own + [path for path in (self.log, self.path / MANIFEST) if path.is_file()]

    def working_files(self) -> list[Path]:
        """What the tasks handed to one another: all but the log, the record, the results and the model."""
        lasting = [folder for folder in (self.results, self.own_model) if folder]
        return [
            path
            for path in self.own_files()
            if path.parent != self.path and not any(path.is_relative_to(folder) for folder in lasting)
        ]


def results_of(path: str, model: str | None) -> tuple[str, str]:
    """What to read in place of `path`, and the name of its model. The name is empty for anything but a run's."""
    is_local_folder = not storage.is_remote(path) and Path(path).is_dir()
    folders = folders_by_model(Path(path)) if is_local_folder else {}
    if model:
        if model not in folders:
            raise InputError(f"{path}: it has no results of {model!r}. Its models: {', '.join(folders) or 'none'}.")
        return str(folders[model]), model
    names = [name for name in folders if not is_demo(Path(path), name)] or list(folders)
    if len(names) > 1:
        raise InputError(f"{path}: it holds several models ({', '.join(names)}). Choose one with --model NAME.")
    if names:
        return str(folders[names[0]]), names[0]
    return path, (path.endswith(".npz") and model_shown(Path(path).parent)) or ""


def drop_spare_model(run: RunFolder) -> None:
    """The run's own copy goes if it was never registered, or if MLflow has its copy in this output folder."""
    if run.own_model and (run.registered_model or not run.artifact(f"register/registration/{MANIFEST}")):
        shutil.rmtree(run.own_model)


def share_equal_files(runs: Iterable[RunFolder]) -> None:
    """By hard links, so each model's folder stays whole by itself, and removing one takes nothing from another."""
    by_size: dict[int, dict[int, Path]] = defaultdict(dict)  # one path for each distinct file
    models = [run.model for run in runs if not run.is_running]
    for path in (path for model in models if model for path in files_below(model)):
        with suppress(OSError):  # no hard links here, or another process has just removed the file
            status = path.lstat()
            others = by_size[status.st_size]
            if not stat.S_ISREG(status.st_mode) or status.st_size < _SMALLEST_SHARED or status.st_ino in others:
                continue
            if twin := next((other for other in others.values() if filecmp.cmp(other, path, shallow=False)), None):
                link = path.with_name(f".{uuid.uuid4().hex}.partial")
                link.hardlink_to(twin)
                link.replace(path)
            else:
                others[status.st_ino] = path
