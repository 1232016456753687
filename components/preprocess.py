"""From items and grades to what the methods learn from."""

from kfp.dsl import Dataset, Input, Output

from whosaid.components.stage import component


@component
def aggregate(config: str, snapshot: Input[Dataset], records: Output[Dataset]) -> None:
    """Collapse repeat grades, give graders their heads, and write sharded TFRecords with one example an item."""
    from whosaid.components.task import running
    from whosaid.stages.prepare import aggregate

    with running("aggregate", locals()) as job:
        aggregate(job)


@component
def preprocess(config: str, snapshot: Input[Dataset], records: Input[Dataset], features: Output[Dataset]) -> None:
    """Decode, prepare and embed the items in Beam, and fit tf.Transform's statistics on the training split.

    Args:
        config: From configure.
        snapshot: From ingest.
        records: From aggregate, for the privileged columns.
        features: The networks' inputs as TFRecords, their statistics and the backbone.
    """
    from whosaid.components.task import running
    from whosaid.stages.prepare import preprocess

    with running("preprocess", locals()) as job:
        preprocess(job)


@component
def fit_consensus(config: str, snapshot: Input[Dataset], features: Input[Dataset], consensus: Output[Dataset]) -> None:
    """Estimate the training items' classes from their grades and embeddings."""
    from whosaid.components.task import running
    from whosaid.stages.prepare import fit_consensus

    with running("fit_consensus", locals()) as job:
        fit_consensus(job)
