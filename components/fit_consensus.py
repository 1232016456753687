from kfp.dsl import Dataset, Input, Output

from whosaid.components.stage import component


@component
def fit_consensus(
    config: str, cache_uri: str, snapshot: Input[Dataset], features: Input[Dataset], consensus: Output[Dataset]
) -> None:
    """Estimate the training images' classes from their grades and embeddings."""
    from whosaid.components.entry import folders, task
    from whosaid.stages.fit_consensus import fit_consensus

    with task("fit_consensus", config) as settings:
        fit_consensus(settings, cache_uri, *folders(snapshot, features, consensus))
