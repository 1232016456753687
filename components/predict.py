"""The prediction pipeline's tasks."""

from kfp.dsl import Artifact, Input, Output, PipelineTaskFinalStatus

from whosaid.components.stage import component


@component
def predict_batch(
    config: str, items: list, output: str, model: str, run_key: str, cache_uri: str, batch: Output[Artifact]
) -> str:
    """Classify the items that no earlier run has. Returns the config with the run's parameters in it."""
    import json

    from whosaid.components.run_form import config_text
    from whosaid.components.task import TaskRecords, attempt, folders
    from whosaid.config.loading import assign, validate
    from whosaid.stages.batch import predict_batch

    with attempt("predict_batch", TaskRecords(run_key=run_key, cache_uri=cache_uri)):
        given = json.loads(config)
        assign(given, "prediction", {"items": items, "output": output or None, "model": model or None})
        settings = validate(given, "The run's parameters")
        predict_batch(settings, run_key, *folders(batch))
        return config_text(settings.model_dump(mode="json"))


@component
def monitor_batch(config: str, run_key: str, cache_uri: str, batch: Input[Artifact]) -> None:
    """Compare the new items with the model's own data, log the finding, and tell of drift."""

    from whosaid.components.task import TaskRecords, attempt, folders
    from whosaid.config import Config
    from whosaid.stages.batch import monitor_batch

    records = TaskRecords(run_key=run_key, cache_uri=cache_uri)
    with attempt("monitor_batch", records):
        settings = Config.model_validate_json(config)
        monitor_batch(settings, run_key, *folders(batch))
        records.complete()


@component
def close_batch(config: str, run_key: str, cache_uri: str, status: PipelineTaskFinalStatus) -> None:
    """Tell of a failure, by what the other tasks recorded."""
    from whosaid.components.task import TaskRecords, task
    from whosaid.registry.notices import tell_of_failure

    with task("close_batch", config) as settings:
        records = TaskRecords(run_key=run_key, cache_uri=cache_uri)
        outcome, reason = records.outcome(status.state, status.error_message)
        if outcome == "FAILED":
            text = f"Prediction run {run_key} of {settings.name} failed. {reason}"
            tell_of_failure(settings.tracking_uri, settings.name, text)
        records.clear()
