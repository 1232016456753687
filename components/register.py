# KFP recognises a list of artifacts only by typing.List, and an optional one only by a plain None default.
# ruff: noqa: UP006, UP035
from typing import List

from kfp.dsl import Artifact, Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def register(
    config: str,
    run_key: str,
    cache_uri: str,
    snapshot: Input[Dataset],
    test_labels: Input[Dataset],
    ledger: Input[Dataset],
    features: Input[Dataset],
    evaluation: Input[Artifact],
    abstention: Input[Artifact],
    model: Output[Model],
    registration: Output[Artifact],
    baseline: Input[List[Model]] = None,
    doctor_net: Input[List[Model]] = None,
    averaging: Input[List[Model]] = None,
    em_baseline: Input[List[Model]] = None,
    privileged: Input[List[Model]] = None,
    kernel: Input[Model] = None,
) -> None:
    """Log one MLflow run a method, and register the chosen model as the challenger."""
    from whosaid.components.entry import collected, folders, task
    from whosaid.stages.register import Inputs, register

    with task("register", config) as settings:
        models = collected(baseline, doctor_net, averaging, em_baseline, privileged, kernel and [kernel])
        inputs = Inputs(*folders(snapshot, test_labels, ledger, features, evaluation, abstention))
        register(settings, run_key, cache_uri, inputs, models, model.uri, *folders(model, registration))
