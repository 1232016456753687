from kfp.dsl import Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def fit_averaging(
    config: str,
    replicates: str,
    run_key: str,
    cache_uri: str,
    records: Input[Dataset],
    features: Input[Dataset],
    consensus: Input[Dataset],
    head_outputs: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
) -> None:
    """Fit averaging logits over each frozen Doctor Net replicate whose outputs are given."""
    from whosaid.components.entry import folders, numbers, task
    from whosaid.stages.train import FitFolders, Prepared, train

    with task("fit_averaging", config) as settings:
        inputs = Prepared(*folders(records, features, consensus))
        outputs = FitFolders(*folders(models, predictions, head_outputs))
        train(settings, "averaging", numbers(replicates), run_key, cache_uri, inputs, outputs)
