from kfp.dsl import Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def train_privileged(
    config: str,
    replicates: str,
    run_key: str,
    cache_uri: str,
    records: Input[Dataset],
    features: Input[Dataset],
    consensus: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
) -> None:
    """Train TRAM and the methods it is compared with, teachers included, for the comma-separated replicates."""
    from whosaid.components.entry import folders, numbers, task
    from whosaid.stages.train import FitFolders, Prepared, train

    with task("train_privileged", config) as settings:
        inputs = Prepared(*folders(records, features, consensus))
        outputs = FitFolders(*folders(models, predictions))
        train(settings, "privileged", numbers(replicates), run_key, cache_uri, inputs, outputs)
