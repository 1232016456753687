from kfp.dsl import Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def train_baseline(
    config: str,
    replicates: str,
    cache_uri: str,
    records: Input[Dataset],
    features: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
) -> None:
    """Train the baselines that learn from the graders' mean opinion, for the comma-separated replicates."""
    from whosaid.components.entry import folders, numbers, task
    from whosaid.stages.train import train

    with task("train_baseline", config) as settings:
        train(settings, "baseline", numbers(replicates), cache_uri, *folders(records, features, models, predictions))
