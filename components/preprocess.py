"""From items and grades to what the methods learn from."""

from kfp.dsl import Dataset, Input, Output

from whosaid.components.stage import component


@component
def aggregate(config: str, cache_uri: str, snapshot: Input[Dataset], records: Output[Dataset]) -> None:
    """Collapse repeat grades, give graders their heads, and write sharded TFRecords with one example an image."""
    from whosaid.components.task import folders, task
    from whosaid.stages.aggregate import aggregate

    with task("aggregate", config) as settings:
        aggregate(settings, cache_uri, *folders(snapshot, records))


@component
def preprocess(
    config: str, cache_uri: str, snapshot: Input[Dataset], records: Input[Dataset], features: Output[Dataset]
) -> None:
    """Decode, prepare and embed the pictures in Beam, and fit tf.Transform's statistics on the training split.

    Args:
        config: The run's config as JSON.
        cache_uri: Where work on pictures is kept between runs, by content hash.
        snapshot: From ingest.
        records: From aggregate, for the privileged columns.
        features: The networks' inputs as TFRecords, their statistics and the backbone.
    """
    from whosaid.components.task import folders, task
    from whosaid.stages.preprocess import preprocess

    with task("preprocess", config) as settings:
        preprocess(settings, cache_uri, *folders(snapshot, records, features))


@component
def fit_consensus(
    config: str, cache_uri: str, snapshot: Input[Dataset], features: Input[Dataset], consensus: Output[Dataset]
) -> None:
    """Estimate the training images' classes from their grades and embeddings."""
    from whosaid.components.task import folders, task
    from whosaid.stages.fit_consensus import fit_consensus

    with task("fit_consensus", config) as settings:
        fit_consensus(settings, cache_uri, *folders(snapshot, features, consensus))
