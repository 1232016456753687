"""Run the prediction pipeline on this machine with `kfp.local`."""

import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from whosaid.config import Config
from whosaid.core import storage
from whosaid.core.mlflow_address import existing_registry
from whosaid.pipelines.local import run_dag, task_environment
from whosaid.pipelines.platform import Platform
from whosaid.pipelines.prediction_dag import build_prediction_pipeline
from whosaid.pipelines.processes import Tasks
from whosaid.stages.output_folder import new_run_key, using_cache


def predict_locally(config: Config, output: Path) -> None:
    """`output` is the folder of the training runs. Only a run that fails leaves its log there."""
    config.prediction.required_output()
    output, run_key = output.absolute(), new_run_key()
    tracking_uri = config.tracking_uri or existing_registry(str(output), config.name)
    run_dir = output / "prediction-runs" / run_key
    storage.write_bytes(str(run_dir / "run.log"), b"")
    platform = Platform(run_key=run_key, cache_uri=config.cache_uri or str(output / "cache"))
    print(f"Predicting with {config.prediction.model or f'the champion of {config.name}'}", flush=True)
    with (run_dir / "run.log").open("a", buffering=1, encoding="utf-8", errors="backslashreplace") as log:
        tasks = Tasks(task_environment(tracking_uri), log, trains=lambda: False)
        with using_cache(platform.cache_uri), redirect_stdout(log), redirect_stderr(log):
            run_dag(build_prediction_pipeline, config, platform, run_dir, tasks, log)
    shutil.rmtree(run_dir)
