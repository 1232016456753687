"""From items and grades to what the methods learn from."""

from kfp.dsl import Dataset, Input, Output

from whosaid.components.stage import component


@component
def aggregate(config: str, cache_uri: str, snapshot: Input[Dataset], records: Output[Dataset]) -> None:
    """Collapse repeat grades, give graders their heads, and write sharded TFRecords with one example an image."""
    from whosaid.components.task import running
    from whosaid.stages.prepare import aggregate

    with running("aggregate", locals()) as job:
        aggregate(job)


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
    from whosaid.components.task import running
    from whosaid.stages.prepare import preprocess

    with running("preprocess", locals()) as job:
        preprocess(job)


@component
def fit_consensus(
    config: str, cache_uri: str, snapshot: Input[Dataset], features: Input[Dataset], consensus: Output[Dataset]
) -> None:
    """Estimate the training images' classes from their grades and embeddings."""
    from whosaid.components.task import running
    from whosaid.stages.prepare import fit_consensus

    with running("fit_consensus", locals()) as job:
        fit_consensus(job)
