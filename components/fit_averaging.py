from kfp.dsl import Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def fit_averaging(
    config: str,
    records: Input[Dataset],
    features: Input[Dataset],
    head_outputs: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
) -> None:
    """Fit averaging logits over each frozen Doctor Net replicate whose outputs are given."""
    from whosaid.components.entry import folders, task
    from whosaid.stages.fit_averaging import fit_averaging

    with task("fit_averaging", config) as settings:
        fit_averaging(settings, *folders(records, features, head_outputs, models, predictions))
