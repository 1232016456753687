from kfp.dsl import PipelineTaskFinalStatus

from whosaid.components.stage import component


@component
def close_run(config: str, run_key: str, artifact_root: str, status: PipelineTaskFinalStatus) -> None:
    """End the parent MLflow run as finished, failed or killed, whatever became of the other tasks."""
    from whosaid.components.entry import task
    from whosaid.registry.tracking.runs import PipelineRun, run_status

    outcome = run_status(status.state)
    with task("close_run", config) as settings:
        reason = status.error_message if outcome != "FINISHED" else None
        PipelineRun(settings, run_key).close(outcome, reason, artifact_root or None)
