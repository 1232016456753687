from kfp.dsl import Artifact, Input

from whosaid.components.stage import component


@component
def monitor_batch(config: str, run_key: str, cache_uri: str, batch: Input[Artifact]) -> None:
    """Compare the new items with the model's own data, log the finding, and tell of drift."""

    from whosaid.components.entry import attempt, folders
    from whosaid.components.task_records import TaskRecords
    from whosaid.config import Config
    from whosaid.stages.batch import monitor_batch

    records = TaskRecords(run_key=run_key, cache_uri=cache_uri)
    with attempt("monitor_batch", records):
        settings = Config.model_validate_json(config)
        monitor_batch(settings, run_key, *folders(batch))
        records.complete()
