"""Run the pipelines on this machine with `kfp.local`."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from kfp import local

from whosaid.config import Config
from whosaid.core import messages, storage
from whosaid.core.errors import InputError, RunError, explaining_a_full_disk
from whosaid.core.form import FORM_FILE
from whosaid.core.formats import MANIFEST, read_json
from whosaid.core.mlflow_address import DATABASE, existing_registry, local_artifact_root, sqlite_uri
from whosaid.core.relocation import RESULTS, follow_folder, follow_results
from whosaid.evaluation.report.summary import restate
from whosaid.evaluation.results import RunResults, Verdict, parse_results
from whosaid.pipelines.containers import ContainerTasks, Engine
from whosaid.pipelines.dag import build_pipeline, build_prediction_pipeline
from whosaid.pipelines.platform import Platform
from whosaid.pipelines.processes import ForkedTasks, Tasks, running_with
from whosaid.stages.news import News
from whosaid.stages.output_folder import (
    RunFolder,
    drop_spare_model,
    folder_of,
    model_shown,
    new_run_key,
    share_equal_files,
    show,
    shown_files,
    using_cache,
)

_RUNS_COMPARED = 10  # for files in common


def run_locally(config: Config, output: Path, engine: Engine | None = None) -> RunResults | None:
    """Run the pipeline, put its results into `output` and return them. None where there was no news."""
    output = output.absolute()
    cache_uri = config.cache_uri or str(output / "cache")
    try:
        with explaining_a_full_disk(), RunFolder.start(output, config) as run, using_cache(cache_uri):
            results = _run_in(run, config, output, cache_uri, engine)
    except (InputError, RunError):
        _retain(config, output)  # the disk may be full
        raise
    _retain(config, output)
    if results:
        share_equal_files([own for own in RunFolder.all_in(output) if own.results][-_RUNS_COMPARED:])
    return results


def _run_in(run: RunFolder, config: Config, output: Path, cache_uri: str, engine: Engine | None) -> RunResults | None:
    name, tracking_uri = config.name, config.tracking_uri or sqlite_uri(output)
    platform = Platform(run_key=run.key, cache_uri=cache_uri, artifact_root=local_artifact_root(tracking_uri, output))
    print(f"Running {name}; the full log is {run.log}", flush=True)
    follow_folder(output / DATABASE)
    follow_results(output)
    with run.log.open("a", buffering=1, encoding="utf-8", errors="backslashreplace") as log:
        try:
            environment = _task_environment(tracking_uri)
            tasks: Tasks = (
                ContainerTasks(engine, config, environment, log, output, predicts=False)
                if engine
                else ForkedTasks(environment, log, trains=lambda: _trains_networks(config, _news(run.path)))
            )
            _run_dag(build_pipeline, config, platform, run.path, tasks, log)
        except BaseException as error:
            drop_spare_model(run)  # first, because the disk may be full
            _mark_failed(config.model_copy(update={"tracking_uri": tracking_uri}), platform, error, log)
            if any(run.path.glob(f"*/promote/verdict/{MANIFEST}")):  # the folder still shows the run before
                restate(folder_of(output, name), name, _verdict(run.path).current_champion)
            raise
    drop_spare_model(run)
    news = _news(run.path)
    if not news.train:
        _restore_results(name, tracking_uri, str(news.since_run), output)
        restate(folder_of(output, name), name, news.champion)
        return None
    assert run.results
    shown = show(output, name, run.results)
    restate(shown, name, _verdict(run.path).current_champion)
    return parse_results(read_json(shown / RESULTS))


def _restore_results(name: str, tracking_uri: str, run_id: str, output: Path) -> None:
    """The last training may have run elsewhere, or have been killed just before it wrote them."""
    shown = folder_of(output, name)
    if model_shown(shown) and read_json(shown / RESULTS)["mlflow"]["run_id"] == run_id:
        return
    from whosaid.registry.tracking.client import connect, download, reaching_mlflow

    with tempfile.TemporaryDirectory() as scratch, reaching_mlflow():
        client = connect(tracking_uri)
        download(client, run_id, FORM_FILE, Path(scratch))
        for file in shown_files(Path(scratch)):
            download(client, run_id, file, Path(scratch))
        show(output, name, Path(scratch))


def _retain(config: Config, output: Path) -> None:
    """Its failure is not the run's."""
    if config.retention.runs is None:
        return
    from whosaid.stages.cleaning import Cleaning  # MLflow

    cleaning = Cleaning(output)
    try:
        cleaning.clean(lambda runs: config.retention if runs[0].name == config.name else None, config.tracking_uri)
    except (InputError, RunError, OSError) as error:
        messages.warning(f"retention was not applied to the end: {error}")
    if cleaning.files:
        messages.progress(f"retention freed {cleaning.freed / 1e6:,.1f} MB")


def _news(run_dir: Path) -> News:
    return News.load(next(run_dir.glob("*/check-news/news")))


def _trains_networks(config: Config, news: News) -> bool:
    """The averaging methods do not count: with a single head they are skipped, and so never in the cache."""
    return bool(set(config.trained_methods()).difference(news.cached, config.method_names("averaging")))


def _verdict(run_dir: Path) -> Verdict:
    return Verdict.load(next(run_dir.glob("*/promote/verdict")))


def _run_dag(
    build: Callable[[Config, Platform], Any],
    config: Config,
    platform: Platform,
    run_dir: Path,
    tasks: Tasks,
    log: TextIO,
) -> None:
    with redirect_stdout(log), redirect_stderr(log), running_with(tasks), warnings.catch_warnings(action="ignore"):
        local.init(tasks.RUNNER, pipeline_root=str(run_dir))
        # The URI may hold a password, so tasks get it from their environment and not as a parameter.
        pipeline = build(config.model_copy(update={"tracking_uri": None}), platform)
        try:
            pipeline()
        except RuntimeError as error:
            print(error)
            raise tasks.failure or RunError(f"The pipeline failed unexpectedly. The cause is in {log.name}") from None


def _mark_failed(config: Config, platform: Platform, error: BaseException, log: TextIO) -> None:
    """Adds the reason as this process knows it, and ends a run that was interrupted before its exit task."""
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES as RETRIES

    from whosaid.registry.tracking.runs import PipelineRun

    status, retries = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED", RETRIES.get()
    RETRIES.set(0)  # the failure may be MLflow's own
    try:
        with redirect_stderr(log):
            run = PipelineRun(config, platform.run_key)
            run.close(status, str(error) or "interrupted", platform.artifact_root or None)
    except Exception as second_error:  # the first failure is the one to report
        print(f"The failure could not be recorded in MLflow: {second_error}", file=log)
    finally:
        RETRIES.set(retries)


def _task_environment(tracking_uri: str) -> dict[str, str]:
    defaults = {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPP_MIN_LOG_LEVEL": "2", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "4"}
    defaults["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # two tasks share a GPU, and the first would take all its memory
    required = {
        "MLFLOW_TRACKING_URI": tracking_uri,
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "PYTHONUNBUFFERED": "1",  # tasks share the log
        "KERAS_BACKEND": "tensorflow",
        "PYTHONSAFEPATH": "1",  # a user's own tensorflow.py or random.py in the working directory is not imported
        "TF_CONFIG": "",  # a task would wait for workers that this command does not start
    }
    return defaults | dict(os.environ) | required


def predict_locally(config: Config, output: Path, engine: Engine | None = None) -> None:
    """`output` is the folder of the training runs. Only a run that fails leaves its log there."""
    config.prediction.required_output()
    output, run_key = output.absolute(), new_run_key()
    tracking_uri = config.tracking_uri or existing_registry(str(output), config.name)
    run_dir = output / "prediction-runs" / run_key
    storage.write_bytes(str(run_dir / "run.log"), b"")
    platform = Platform(run_key=run_key, cache_uri=config.cache_uri or str(output / "cache"))
    print(f"Predicting with {config.prediction.model or f'the champion of {config.name}'}", flush=True)
    with (run_dir / "run.log").open("a", buffering=1, encoding="utf-8", errors="backslashreplace") as log:
        environment = _task_environment(tracking_uri)
        tasks: Tasks = (
            ContainerTasks(engine, config, environment, log, output, predicts=True)
            if engine
            else ForkedTasks(environment, log, trains=lambda: False)
        )
        with using_cache(platform.cache_uri):
            _run_dag(build_prediction_pipeline, config, platform, run_dir, tasks, log)
    shutil.rmtree(run_dir)
