from whosaid.components.stage import component


@component
def open_run(config: str, run_key: str, artifact_root: str) -> None:
    """Start the parent MLflow run, with the resolved config and the code version.

    Args:
        config: The run's config as JSON.
        run_key: Names this pipeline run among all others.
        artifact_root: Where a new experiment keeps artifacts; empty lets the server choose.
    """
    from whosaid.stages.entry import task
    from whosaid.tracking.runs import PipelineRun

    with task("open_run", config) as settings:
        PipelineRun(settings, run_key).open(artifact_root or None)
