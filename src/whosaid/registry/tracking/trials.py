"""A tuning trial as an MLflow run."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from mlflow.entities import Run

from whosaid.registry.tracking.record import as_metrics
from whosaid.registry.tracking.runs import PARENT_TAG, PipelineRun, code_tags, parameters


def record_trial(
    run: PipelineRun, parent: Run, name: str, settings: Mapping[str, Any], scores: Mapping[str, Any], failure: str
) -> None:
    """`scores` has each method's replicates on validation; where it is empty, the trial failed for `failure`."""
    tags = {PARENT_TAG: parent.info.run_id, **code_tags()} | ({} if scores else {"whosaid.failure": failure[:5000]})
    run_id = run.client.create_run(parent.info.experiment_id, tags=tags, run_name=name).info.run_id
    values: dict[str, list[float]] = {}
    for replicate in (replicate for replicates in scores.values() for replicate in replicates):
        for metric, value in replicate.items():
            if value is not None:
                values.setdefault(f"val_{metric}", []).append(value)
    run.client.log_batch(
        run_id, as_metrics({name: fmean(own) for name, own in values.items()}), list(parameters(settings))
    )
    run.client.set_terminated(run_id, "FINISHED" if scores else "FAILED")
