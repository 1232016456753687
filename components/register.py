# KFP recognises a list of artifacts only by typing.List, and an optional one only by a plain None default.
# ruff: noqa: UP006, UP035
from typing import List

from kfp.dsl import Artifact, Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def register(
    config: str,
    run_key: str,
    evaluation: Input[Artifact],
    features: Input[Dataset],
    model: Output[Model],
    results: Output[Artifact],
    baseline: Input[List[Model]] = None,
    doctor_net: Input[List[Model]] = None,
    averaging: Input[List[Model]] = None,
    em_baseline: Input[List[Model]] = None,
    privileged: Input[List[Model]] = None,
) -> None:
    """Log one MLflow run a method, and register the chosen model with its preprocessing inside."""
    from whosaid.stages.entry import collected, folders, task
    from whosaid.stages.register import register

    with task("register", config) as settings:
        models = collected(baseline, doctor_net, averaging, em_baseline, privileged)
        register(settings, run_key, models, model.uri, *folders(evaluation, features, model, results))
