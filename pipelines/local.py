"""Run the DAG on this machine with `kfp.local`."""

import os
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from kfp import local

from whosaid.config import Config
from whosaid.core import storage
from whosaid.core.errors import RunError
from whosaid.core.formats import MANIFEST, read_json
from whosaid.core.mlflow_address import local_artifact_root, sqlite_uri
from whosaid.evaluation.promotion import Verdict
from whosaid.evaluation.report.standing import restate
from whosaid.pipelines.dag import build_pipeline
from whosaid.pipelines.platform import Platform
from whosaid.pipelines.processes import Tasks, running_with
from whosaid.stages.retraining.changes import News

# results.json comes last: where it is current, so are the others.
_SHOWN_FILES = (
    "set_aside.csv",
    "consensus.csv",
    "evidence.npz",
    "graders.csv",
    "grader_confusion.csv",
    "MODEL_CARD.md",
    "report.html",
    "verdict.json",
    "results.json",
)


def new_run_key() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"


def run_locally(config: Config, output: Path) -> dict[str, Any] | None:
    """Run the pipeline, put its results into `output` and return them. None where there was no news."""
    output = output.absolute()
    run_key = new_run_key()
    run_dir = output / "runs" / run_key
    log_file = run_dir / "run.log"
    storage.write_bytes(str(log_file), b"")
    tracking_uri = config.tracking_uri or sqlite_uri(output)
    platform = Platform(
        run_key=run_key,
        cache_uri=config.cache_uri or str(output / "cache"),
        artifact_root=local_artifact_root(tracking_uri, output),
    )
    print(f"Running {config.name}; the full log is {log_file}", flush=True)
    with log_file.open("a", buffering=1, encoding="utf-8", errors="backslashreplace") as log:
        try:
            with redirect_stdout(log), redirect_stderr(log):
                _run(config, platform, run_dir, task_environment(tracking_uri), log)
        except BaseException as error:
            _mark_failed(config.model_copy(update={"tracking_uri": tracking_uri}), platform, error, log)
            if any(run_dir.glob(f"*/promote/verdict/{MANIFEST}")):  # the folder still shows the run before
                restate(output, output, config.name, _verdict(run_dir).current_champion)
            raise
    news = _news(run_dir)
    if not news.train:
        _restore_results(config.name, tracking_uri, str(news.since_run), output)
        restate(output, output, config.name, news.champion)
        return None
    results_dir = next(run_dir.glob("*/report/results"))
    for name in _SHOWN_FILES:
        storage.write_bytes(str(output / name), (results_dir / name).read_bytes())
    restate(output, output, config.name, _verdict(run_dir).current_champion)
    return read_json(output / "results.json")


def _restore_results(name: str, tracking_uri: str, run_id: str, output: Path) -> None:
    """The last training may have run elsewhere, or have been killed just before it wrote them."""
    if (output / "results.json").is_file():
        shown = read_json(output / "results.json")["mlflow"]
        if shown["run_id"] == run_id or shown["model_name"] != name:
            return
    from whosaid.registry.tracking.client import connect, download, reaching_mlflow

    with tempfile.TemporaryDirectory() as scratch, reaching_mlflow():
        for file in _SHOWN_FILES:
            if stored := download(connect(tracking_uri), run_id, file, Path(scratch)):
                storage.write_bytes(str(output / file), stored.read_bytes())


def _news(run_dir: Path) -> News:
    return News.load(next(run_dir.glob("*/check-news/news")))


def _verdict(run_dir: Path) -> Verdict:
    return Verdict.load(next(run_dir.glob("*/promote/verdict")))


def _run(config: Config, platform: Platform, run_dir: Path, environment: dict[str, str], log: TextIO) -> None:
    tasks = Tasks(environment, log, trains=lambda: _news(run_dir).cached != config.trained_methods())
    run_dag(build_pipeline, config, platform, run_dir, tasks, log)


def run_dag(
    build: Callable[[Config, Platform], Any],
    config: Config,
    platform: Platform,
    run_dir: Path,
    tasks: Tasks,
    log: TextIO,
) -> None:
    with running_with(tasks), warnings.catch_warnings(action="ignore"):
        local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(run_dir))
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


def task_environment(tracking_uri: str) -> dict[str, str]:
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
