from kfp.dsl import Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def train_doctor_net(
    config: str,
    replicates: str,
    run_key: str,
    cache_uri: str,
    records: Input[Dataset],
    features: Input[Dataset],
    consensus: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
    head_outputs: Output[Dataset],
) -> None:
    """Train Doctor Nets, one head a grader, and store their outputs for the averaging methods."""
    from whosaid.components.entry import folders, numbers, task
    from whosaid.stages.train import FitFolders, Prepared, train

    with task("train_doctor_net", config) as settings:
        inputs = Prepared(*folders(records, features, consensus))
        outputs = FitFolders(*folders(models, predictions, head_outputs))
        train(settings, "doctor_net", numbers(replicates), run_key, cache_uri, inputs, outputs)
