from kfp.dsl import PipelineTaskFinalStatus

from whosaid.components.stage import component


@component
def close_batch(config: str, run_key: str, cache_uri: str, status: PipelineTaskFinalStatus) -> None:
    """Tell of a failure, by what the other tasks recorded."""
    from whosaid.components.entry import task
    from whosaid.components.task_records import TaskRecords
    from whosaid.registry.notices import tell_of_failure

    with task("close_batch", config) as settings:
        records = TaskRecords(run_key=run_key, cache_uri=cache_uri)
        outcome, reason = records.outcome(status.state, status.error_message)
        if outcome == "FAILED":
            text = f"Prediction run {run_key} of {settings.name} failed. {reason}"
            tell_of_failure(settings.tracking_uri, settings.name, text)
        records.clear()
