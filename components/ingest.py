from kfp.dsl import Dataset, Output

from whosaid.components.stage import component


@component
def ingest(config: str, snapshot: Output[Dataset], test_labels: Output[Dataset]) -> None:
    """Read and check the grades, the reference and the list of pictures; split them and apply the exclusions.

    Args:
        config: The run's config as JSON.
        snapshot: Images and grades as Parquet, with their fingerprints. It holds no test label.
        test_labels: The adjudicated test labels, for evaluation alone.
    """
    from whosaid.stages.entry import folders, task
    from whosaid.stages.ingest import ingest

    with task("ingest", config) as settings:
        ingest(settings, *folders(snapshot, test_labels))
