from kfp.dsl import Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def train_privileged(
    config: str,
    replicates: str,
    cache_uri: str,
    records: Input[Dataset],
    features: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
) -> None:
    """Train TRAM and the methods it is compared with, teachers included, for the comma-separated replicates."""
    from whosaid.components.entry import folders, numbers, task
    from whosaid.stages.train import train

    with task("train_privileged", config) as settings:
        train(settings, "privileged", numbers(replicates), cache_uri, *folders(records, features, models, predictions))
