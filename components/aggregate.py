"""From single grades to TFRecords."""

from kfp.dsl import Dataset, Input, Output

from whosaid.components.stage import component


@component
def aggregate(config: str, cache_uri: str, snapshot: Input[Dataset], records: Output[Dataset]) -> None:
    """Collapse repeat grades, give graders their heads, and write sharded TFRecords with one example an image."""
    from whosaid.components.task import folders, task
    from whosaid.stages.aggregate import aggregate

    with task("aggregate", config) as settings:
        aggregate(settings, cache_uri, *folders(snapshot, records))
