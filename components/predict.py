"""The prediction pipeline's tasks."""

from kfp.dsl import Artifact, Input, Output, PipelineTaskFinalStatus

from whosaid.components.stage import component


@component
def predict_batch(
    config: str, items: list, output: str, model: str, run_key: str, cache_uri: str, batch: Output[Artifact]
) -> str:
    """Classify the items that no earlier run has. Returns the config with the run's parameters in it."""
    import json
    from pathlib import Path

    from whosaid.components.task import TaskRecords, attempt
    from whosaid.config.loading import assign, validate
    from whosaid.stages.batch import predict_batch

    records = TaskRecords(run_key, cache_uri)
    with attempt("predict_batch", records):
        given = json.loads(config)
        assign(given, "prediction", {"items": items, "output": output or None, "model": model or None})
        settings = validate(given, "The run's parameters")
        predict_batch(settings, run_key, Path(batch.path))
        return records.beside(settings)


@component
def monitor_batch(config: str, batch: Input[Artifact]) -> None:
    """Compare the new items with the model's own data, log the finding, and tell of drift."""
    from whosaid.components.task import running
    from whosaid.stages.batch import monitor_batch

    with running("monitor_batch", locals()) as job:
        monitor_batch(job.config, job.run_key, job["batch"])


@component
def close_batch(config: str, run_key: str, cache_uri: str, status: PipelineTaskFinalStatus) -> None:
    """Tell of a failure, by what the other tasks recorded."""
    from whosaid.components.task import closing

    with closing("close_batch", "Prediction run", config, run_key, cache_uri, status):
        pass
