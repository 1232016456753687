"""The start of a run: its config, its data, and whether anything is new."""

from kfp.dsl import Artifact, Dataset, Input, Output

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
    from whosaid.components.run_form import RunForm
    from whosaid.components.task import TaskRecords, attempt, task_config

    records = TaskRecords(run_key=run_key, cache_uri=cache_uri)
    with attempt("configure", records):
        addresses = {"grades": grades, "items": items, "reference": reference, "trusted": trusted}
        form = RunForm.model_validate_json(compiled)
        settings = form.filled_in(config, addresses, force_retraining, overrides, cache_uri)
        return task_config(settings, records)


@component
def ingest(
    config: str, cache_uri: str, snapshot: Output[Dataset], test_labels: Output[Dataset], ledger: Output[Dataset]
) -> None:
    """Read and check the grades, the reference and the list of pictures; split them and apply the exclusions.

    Args:
        config: The run's config as JSON.
        cache_uri: Where the pictures' hashes are kept between runs.
        snapshot: Images and grades as Parquet, with their fingerprints. It holds no test label.
        test_labels: The adjudicated test labels, for evaluation and the promotion check alone.
        ledger: Hashes of the grades, images, config and code, to compare with another run's.
    """
    from whosaid.components.task import running
    from whosaid.stages.ingest import ingest

    with running("ingest", locals()) as job:
        ingest(job)


@component
def check_news(
    config: str, run_key: str, artifact_root: str, cache_uri: str, ledger: Input[Dataset], news: Output[Artifact]
) -> bool:
    """Start the parent MLflow run, and tell whether grades, config or code changed since the last training.

    Args:
        config: The run's config as JSON.
        run_key: Names this pipeline run among all others.
        artifact_root: Where a new experiment keeps artifacts; empty lets the server choose.
        cache_uri: Where finished fits are kept between runs.
        ledger: From ingest.
        news: What changed.
    """
    from whosaid.components.task import complete_run, running
    from whosaid.stages.check_news import check_news

    with running("check_news", locals()) as job:
        trains = check_news(job, artifact_root)
        if not trains:
            complete_run(config)
        return trains
