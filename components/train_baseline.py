from kfp.dsl import Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def train_baseline(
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
    """Train the baselines that learn from the graders' mean opinion, for the comma-separated replicates."""
    from whosaid.components.entry import folders, numbers, task
    from whosaid.stages.train import FitFolders, Prepared, train

    with task("train_baseline", config) as settings:
        inputs = Prepared(*folders(records, features, consensus))
        outputs = FitFolders(*folders(models, predictions))
        train(settings, "baseline", numbers(replicates), run_key, cache_uri, inputs, outputs)
