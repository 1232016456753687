"""Complete the run's MLflow record, and register the model that validation chose."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from whosaid import messages, storage
from whosaid.config import Config
from whosaid.evaluation.table import format_table
from whosaid.formats import read_manifest, stamped, write_json
from whosaid.registry.package import package_model
from whosaid.registry.versions import register_version
from whosaid.tracking.record import record_methods, record_summary
from whosaid.tracking.runs import PipelineRun, code_tags


def register(
    config: Config,
    run_key: str,
    models_dirs: Sequence[Path],
    model_uri: str,
    evaluation_dir: Path,
    features_dir: Path,
    model_dir: Path,
    results_dir: Path,
) -> None:
    """`model_uri` is the lasting address of `model_dir`."""
    evaluation = read_manifest(evaluation_dir, "evaluation")
    results = evaluation["results"]
    run = PipelineRun(config, run_key)
    parent = run.open()
    method_runs = record_methods(run, parent, evaluation)
    record_summary(run, parent, results)

    package_model(evaluation, features_dir, models_dirs, model_dir)
    code_version = code_tags()["whosaid.code_version"]
    tags = {
        "method": results["selected"],
        "replicate": str(results["selected_replicate"]),
        "data_fingerprint": results["data"]["fingerprint"],
        "code_version": code_version,
    }
    version = register_version(run.client, config.name, method_runs[results["selected"]], model_dir, tags)
    messages.progress(f"registered {config.name}, version {version}")

    results = results | {
        "model_uri": model_uri,
        "code_version": code_version,
        "mlflow": {
            "experiment_id": parent.info.experiment_id,
            "run_id": parent.info.run_id,
            "method_runs": method_runs,
            "model_name": config.name,
            "model_version": version,
        },
    }
    write_json(results_dir / "results.json", stamped("results", results))
    storage.write_bytes(str(results_dir / "table.txt"), f"{format_table(results)}\n".encode())
    shutil.copy(evaluation_dir / "set_aside.csv", results_dir)
    run.client.log_artifacts(parent.info.run_id, str(results_dir))
