"""Run the DAG on this machine with `kfp.local`."""

import os
import re
import shlex
import signal
import sys
import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast
from unittest.mock import patch

from kfp import local
from kfp.local import subprocess_task_handler

from whosaid import storage
from whosaid.config import Config
from whosaid.console import Console
from whosaid.errors import RunError
from whosaid.formats import read_json
from whosaid.pipelines.dag import build_pipeline
from whosaid.pipelines.platform import Platform
from whosaid.tracking.address import local_artifact_root, sqlite_uri


def run_locally(config: Config, output: Path) -> dict[str, Any]:
    """Run the pipeline, put its results into `output` and return them."""
    output = output.absolute()
    run_key = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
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
    with log_file.open("a", buffering=1, errors="backslashreplace") as log:
        console = Console(log, sys.stdout)
        with _task_environment(tracking_uri), redirect_stdout(cast(TextIO, console)), redirect_stderr(log):
            try:
                _run(config, platform, run_dir, console, log_file)
            except BaseException as error:
                _mark_failed(config.model_copy(update={"tracking_uri": tracking_uri}), run_key, error)
                raise
    results_dir = next(run_dir.glob("*/register/results"))
    for name in ("set_aside.csv", "results.json"):
        storage.write_bytes(str(output / name), (results_dir / name).read_bytes())
    return read_json(results_dir / "results.json")


def _run(config: Config, platform: Platform, run_dir: Path, console: Console, log_file: Path) -> None:
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(run_dir))
    # The URI may hold a password, so tasks get it from their environment and not as a parameter.
    pipeline = build_pipeline(config.model_copy(update={"tracking_uri": None}), platform)
    try:
        with warnings.catch_warnings(action="ignore"):
            pipeline()
    except RuntimeError as error:
        print(error)
        task = re.search(r"Inner task failed: .*?'([\w-]+)'", str(error))
        unexplained = RunError(f"{task[1] if task else 'The pipeline'} failed unexpectedly. The cause is in {log_file}")
        raise console.first_error() or unexplained from None


def _mark_failed(config: Config, run_key: str, error: BaseException) -> None:
    """Adds the reason, which the local exit task is not told, and ends a run that was interrupted before that task."""
    from whosaid.tracking.runs import PipelineRun

    interrupted = isinstance(error, KeyboardInterrupt)
    try:
        with patch.dict(os.environ, MLFLOW_HTTP_REQUEST_MAX_RETRIES="0"):
            PipelineRun(config, run_key).close("KILLED" if interrupted else "FAILED", str(error) or "interrupted")
    except Exception as second_error:  # the first failure is the one to report
        print(f"The failure could not be recorded in MLflow: {second_error}")


def _use_this_python(command: list[str], executable: str) -> list[str]:
    """KFP's own version replaces `python3` in the arguments as well, which corrupts any path or name that has it."""
    return [
        part.replace("python3 -m kfp", f"{shlex.quote(executable)} -m kfp") if i < 5 else part
        for i, part in enumerate(command)
    ]


@contextmanager
def _task_environment(tracking_uri: str) -> Iterator[None]:
    defaults = {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPP_MIN_LOG_LEVEL": "2", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "4"}
    # Under TF_CONFIG a task would wait for workers that this command does not start.
    required = {
        "TF_CONFIG": "",
        "MLFLOW_TRACKING_URI": tracking_uri,
        "KERAS_BACKEND": "tensorflow",
        "PYTHONSAFEPATH": "1",
    }
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            patch.dict(os.environ, defaults | dict(os.environ) | required),
            patch.object(subprocess_task_handler, "replace_python_executable", _use_this_python),
        ):
            yield
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
