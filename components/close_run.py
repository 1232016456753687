from kfp.dsl import PipelineTaskFinalStatus

from whosaid.components.stage import component


@component
def close_run(config: str, run_key: str, cache_uri: str, artifact_root: str, status: PipelineTaskFinalStatus) -> None:
    """End the parent MLflow run as finished, failed or killed, by what the other tasks recorded."""
    from whosaid.components.entry import task
    from whosaid.components.task_records import TaskRecords
    from whosaid.registry.notices import tell_of_failure
    from whosaid.registry.retention import expire
    from whosaid.registry.tracking.runs import PipelineRun
    from whosaid.registry.versions import Registry

    with task("close_run", config) as settings:
        records = TaskRecords(run_key=run_key, cache_uri=cache_uri)
        outcome, reason = records.outcome(status.state, status.error_message)
        if outcome == "FAILED":
            tell_of_failure(settings.tracking_uri, settings.name, f"Run {run_key} of {settings.name} failed. {reason}")
        run = PipelineRun(settings, run_key)
        run.close(outcome, reason, artifact_root or None)
        # Only a cluster's tasks are given the URI. On one machine, retention is applied to the whole output folder.
        if settings.retention.runs and settings.tracking_uri:
            expire(Registry(run.client, settings.name), settings.retention, run_key)
        records.clear()  # last, because a retry that finds no record takes the run for failed
