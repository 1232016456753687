from whosaid.components.stage import component


@component
def configure(
    config: str,
    compiled: str,
    run_key: str,
    cache_uri: str,
    grades: str,
    items: str,
    reference: str,
    trusted: str,
    force_retraining: bool,
    overrides: str,
) -> str:
    """Apply the run's parameters to the config, and refuse an edit that the compiled tasks cannot honour."""
    from whosaid.components.entry import attempt, task_config
    from whosaid.components.run_form import RunForm
    from whosaid.components.task_records import TaskRecords

    records = TaskRecords(run_key=run_key, cache_uri=cache_uri)
    with attempt("configure", records):
        addresses = {"grades": grades, "items": items, "reference": reference, "trusted": trusted}
        form = RunForm.model_validate_json(compiled)
        settings = form.filled_in(config, addresses, force_retraining, overrides, cache_uri)
        return task_config(settings, records)
