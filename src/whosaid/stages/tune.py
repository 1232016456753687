"""The search for settings, on validation data alone: Optuna's TPE, or a grid, over each planned search.

Studies live in SQLite, so a search that was stopped goes on.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
import yaml
from optuna.trial import TrialState

from whosaid.config import Config
from whosaid.config.loading import with_overrides
from whosaid.config.method_registry import METHODS
from whosaid.config.operations import Range
from whosaid.core import messages, storage
from whosaid.core.errors import InputError, RunError
from whosaid.core.form import Form
from whosaid.core.formats import digest
from whosaid.core.mlflow_address import local_artifact_root, sqlite_uri, without_password
from whosaid.data.prepared import Features, load_rows
from whosaid.data.snapshot import Snapshot, SnapshotManifest
from whosaid.evaluation.scoring import rank
from whosaid.evaluation.selection import ScoresByMethod
from whosaid.registry.tracking.record import record_trial
from whosaid.registry.tracking.runs import PipelineRun
from whosaid.stages.evaluate import candidates_of
from whosaid.stages.in_process import InProcess
from whosaid.stages.output_folder import best_file
from whosaid.stages.tuning_space import Search, plan_searches, takes_whole_numbers
from whosaid.training.dataset import Dataset
from whosaid.training.devices import choose_devices
from whosaid.training.fits import MethodFits
from whosaid.training.kept_fits import KeptFits
from whosaid.training.keys import training_code

_READ_BY_TRAINING_ALONE = {"training", "averaging", "per_method", "augmentation", "devices", "replicates", "methods"}
_TIE_BREAK = 1e-4  # of NLL against error in percent


class Workspace:
    """The trials' fits are many, so they stay in `folder` and not in the cache."""

    def __init__(self, folder: Path, cache_uri: str) -> None:
        self._folder, self._cache_uri = folder, cache_uri
        self._prepared: tuple[dict, Dataset] | None = None

    def _stages(self, config: Config) -> InProcess:
        shutil.rmtree(self._folder / "work", ignore_errors=True)
        self._prepared = None
        return InProcess(config, self._folder / "work", self._cache_uri)

    def snapshot(self, config: Config) -> SnapshotManifest:
        stages = self._stages(config)
        stages.run_stage("ingest")
        if (form := Form.load(stages.folder / "snapshot")).several:
            raise InputError(f"`tune` takes one question. Name one of {', '.join(form.names)} under questions.")
        return SnapshotManifest.load(stages.folder / "snapshot")

    def _dataset(self, config: Config) -> Dataset:
        settings = config.model_dump(exclude=_READ_BY_TRAINING_ALONE)
        if not self._prepared or self._prepared[0] != settings:
            stages = self._stages(config)
            stages.prepare()
            shutil.rmtree(stages.folder / "test_labels")
            self._prepared = settings, stages.dataset()
        return self._prepared[1]

    def validate(self, config: Config, methods: list[str]) -> ScoresByMethod:
        """A method that the data rules out is absent from the result."""
        data, work = self._dataset(config), self._folder / "work"
        kept = KeptFits(config, Features.load(work / "features").identity, str(self._folder), run_key="tune")
        fits, fitted = MethodFits(config, data, choose_devices(config), kept), {}
        for name in methods:
            if data.n_heads > 1 or not METHODS[name].base:
                fitted[name] = [fits.fitted(name, replicate) for replicate in range(config.replicates)]
                fits.release(name)
        snapshot, rows = Snapshot.load(work / "snapshot"), load_rows(work / "features")
        scores = candidates_of(config, snapshot, rows, data.consensus, fitted).validation
        return {name: scores[name] for name in fitted}


def tune(config: Config, output: Path) -> list[dict[str, Any]]:
    """Write the `best_file`, and return each search's name, starting figure, best figure and best settings."""
    searches = plan_searches(config)
    output = output.absolute()
    (output / "tuning").mkdir(parents=True, exist_ok=True)
    studies = optuna.storages.RDBStorage(sqlite_uri(output / "tuning", "optuna.db"))
    with tempfile.TemporaryDirectory(dir=output / "tuning") as scratch:
        workspace = Workspace(Path(scratch), config.cache_uri or str(output / "cache"))
        with messages.stage("ingest"):
            fingerprints = workspace.snapshot(config).fingerprints
        settings = config.model_dump(
            mode="json", exclude={"tune": {"trials"}, "tracking_uri": True, "replicates": True}
        )
        key = f"tune-{digest([settings, fingerprints['train'], fingerprints['val'], training_code()])[:10]}"
        tuner = _Tuner(workspace, studies, config, output, key)
        with tuner.tracked():
            outcomes = [tuner.run(search) for search in searches]
            best = tuner.best.model_dump(mode="json", exclude_none=True)
            if without_password(best.get("tracking_uri", "")) != best.get("tracking_uri", ""):
                del best["tracking_uri"]
            tuner.mlflow.client.log_dict(tuner.parent.info.run_id, best, "best.yaml")
    file = best_file(output, config.name)
    storage.write_bytes(str(file), yaml.safe_dump(best, sort_keys=False, allow_unicode=True).encode())
    return outcomes


class _Tuner:
    def __init__(self, workspace: Workspace, studies: Any, config: Config, output: Path, key: str) -> None:
        self._workspace, self._studies, self._key, self.best = workspace, studies, key, config
        tracking_uri = config.tracking_uri or sqlite_uri(output)
        self.mlflow = PipelineRun(config.model_copy(update={"tracking_uri": tracking_uri}), key)
        self.parent = self.mlflow.open(local_artifact_root(tracking_uri, output) or None)

    @contextmanager
    def tracked(self) -> Iterator[None]:
        self.mlflow.client.update_run(self.parent.info.run_id, "RUNNING")
        try:
            yield
        except BaseException as error:
            self.mlflow.close("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED", str(error))
            raise
        self.mlflow.close("FINISHED")

    def run(self, search: Search) -> dict[str, Any]:
        """Trial 0 is the config as it stands, so the result is never worse than that on validation."""
        start = self.best.model_dump(mode="json", exclude={"tune", "tracking_uri", "replicates"})
        name = f"{self._key}-{search.name}-{digest(start)[:10]}"
        study = optuna.create_study(storage=self._studies, study_name=name, load_if_exists=True)
        for interrupted in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(interrupted.number, state=TrialState.FAIL)
        with messages.stage(f"tune {search.name}"):
            trials = self.best.tune.trials
            if self.best.tune.sampler == "grid":
                trials = min(trials, search.grid_size + 1)
                messages.progress(f"trying {trials - 1:,} of the grid's {search.grid_size:,} points")
            while len(done := study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])) < trials:
                # Seeded by the count, a resumed search draws what an unbroken one would have.
                study.sampler = optuna.samplers.TPESampler(seed=self.best.seed + len(done), n_startup_trials=6)
                self._trial(study, search, len(done))
        if all(trial.value is None for trial in done):
            return {"name": search.name, "start": None, "best": None, "settings": {}}
        chosen = study.best_trial.user_attrs["settings"]
        self.best = with_overrides(self.best, chosen, "tune.space")
        return {"name": search.name, "start": done[0].value, "best": study.best_value, "settings": chosen}

    def _trial(self, study: optuna.Study, search: Search, number: int) -> None:
        trial = study.ask()
        if number and self.best.tune.sampler == "grid":
            settings = search.grid_point(number - 1, self.best.seed)
        else:
            settings = {key: self._suggest(trial, key, values) for key, values in search.space.items() if number}
        trial.set_user_attr("settings", settings)
        scores, failure = {}, "the data rules this method out"
        try:
            config = with_overrides(self.best, settings | {"replicates": self.best.tune.replicates}, "tune.space")
            scores = self._workspace.validate(config, search.methods)
        except (InputError, RunError) as error:
            if not number and isinstance(error, InputError):
                raise
            failure = str(error)
        record_trial(self.mlflow, self.parent, f"{search.name} trial {number}", settings, scores, failure)
        if scores:
            value = fmean(first + _TIE_BREAK * second for first, second in map(rank, scores.values()))
            study.tell(trial, value)
            messages.progress(f"trial {number}: {value:.2f}  {describe(settings) or 'the config as it stands'}")
        else:
            study.tell(trial, state=TrialState.PRUNED)
            messages.warning(f"trial {number} gave no score: {failure}")

    def _suggest(self, trial: optuna.Trial, key: str, values: Range | tuple[Any, ...]) -> Any:
        if not isinstance(values, Range):
            return json.loads(str(trial.suggest_categorical(key, [json.dumps(value) for value in values])))
        if takes_whole_numbers(self.best, key, values):
            return trial.suggest_int(key, int(values.low), int(values.high), log=values.log)
        return float(f"{trial.suggest_float(key, values.low, values.high, log=values.log):.3g}")


def describe(settings: dict[str, Any]) -> str:
    return " ".join(
        f"{key.split('.', 2)[2] if key.startswith('per_method.') else key}={v}" for key, v in settings.items()
    )
