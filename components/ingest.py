from kfp.dsl import Dataset, Output

from whosaid.components.stage import component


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
    from whosaid.components.entry import folders, task
    from whosaid.stages.ingest import ingest
    from whosaid.stages.news import Ledger

    with task("ingest", config) as settings:
        ingest(settings, *folders(snapshot, test_labels), cache_uri=cache_uri)
        Ledger.of(settings, *folders(snapshot, test_labels)).save(*folders(ledger))
