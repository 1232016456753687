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
    from whosaid.components.task import TaskRecords, attempt

    records = TaskRecords(run_key, cache_uri)
    with attempt("configure", records):
        addresses = {"grades": grades, "items": items, "reference": reference, "trusted": trusted}
        form = RunForm.model_validate_json(compiled)
        return records.beside(form.filled_in(config, addresses, force_retraining, overrides, cache_uri))


@component
def ingest(config: str, snapshot: Output[Dataset], test_labels: Output[Dataset], ledger: Output[Dataset]) -> None:
    """Read and check the grades, the reference and the list of items; split them and apply the exclusions.

    Args:
        config: From configure.
        snapshot: Items and grades as Parquet, with their fingerprints. It holds no test label.
        test_labels: The adjudicated test labels, for evaluation and the promotion check alone.
        ledger: Hashes of the grades, items, config and code, to compare with another run's.
    """
    from whosaid.components.task import running
    from whosaid.stages.ingest import ingest

    with running("ingest", locals()) as job:
        ingest(job)


@component
def check_news(config: str, artifact_root: str, ledger: Input[Dataset], news: Output[Artifact]) -> bool:
    """Start the parent MLflow run, and tell whether grades, config or code changed since the last training.

    Args:
        config: From configure.
        artifact_root: Where a new experiment keeps artifacts; empty lets the server choose.
        ledger: From ingest.
        news: What changed.
    """
    from whosaid.components.task import TaskRecords, running
    from whosaid.stages.check_news import check_news

    with running("check_news", locals()) as job:
        trains = check_news(job, artifact_root)
        if not trains:
            TaskRecords(job.run_key, job.cache_uri).complete()
        return trains
