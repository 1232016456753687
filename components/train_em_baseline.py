from kfp.dsl import Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def train_em_baseline(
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
    """Estimate each image's class by EM and train a baseline on that, for the comma-separated replicates."""
    from whosaid.components.entry import folders, numbers, task
    from whosaid.stages.train import FitFolders, Prepared, train

    with task("train_em_baseline", config) as settings:
        inputs = Prepared(*folders(records, features, consensus))
        outputs = FitFolders(*folders(models, predictions))
        train(settings, "em_baseline", numbers(replicates), run_key, cache_uri, inputs, outputs)
