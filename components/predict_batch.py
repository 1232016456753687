from kfp.dsl import Artifact, Output

from whosaid.components.stage import component


@component
def predict_batch(
    config: str, items: list, output: str, model: str, run_key: str, cache_uri: str, batch: Output[Artifact]
) -> str:
    """Classify the items that no earlier run has. Returns the config with the run's parameters in it."""
    import json

    from whosaid.components.entry import attempt, folders
    from whosaid.components.run_form import config_text
    from whosaid.components.task_records import TaskRecords
    from whosaid.config.loading import assign, validate
    from whosaid.stages.batch import predict_batch

    with attempt("predict_batch", TaskRecords(run_key=run_key, cache_uri=cache_uri)):
        given = json.loads(config)
        assign(given, "prediction", {"items": items, "output": output or None, "model": model or None})
        settings = validate(given, "The run's parameters")
        predict_batch(settings, run_key, *folders(batch))
        return config_text(settings.model_dump(mode="json"))
