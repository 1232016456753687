"""Choosing a model, and learning when it should abstain."""

# KFP recognises a list of artifacts only by typing.List, and an optional one only by a plain None default.
# ruff: noqa: UP006, UP035
from typing import List

from kfp.dsl import Artifact, Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def evaluate(
    config: str,
    snapshot: Input[Dataset],
    test_labels: Input[Dataset],
    records: Input[Dataset],
    features: Input[Dataset],
    consensus: Input[Dataset],
    evaluation: Output[Artifact],
    baseline: Input[List[Dataset]] = None,
    doctor_net: Input[List[Dataset]] = None,
    averaging: Input[List[Dataset]] = None,
    em_baseline: Input[List[Dataset]] = None,
    privileged: Input[List[Dataset]] = None,
    estimator: Input[Dataset] = None,
) -> None:
    """Choose a method and replicate on validation, then score each family's predictions on the test set."""
    from whosaid.components.task import running
    from whosaid.stages.evaluate import evaluate

    with running("evaluate", locals()) as job:
        evaluate(job)


@component
def fit_abstention(
    config: str,
    snapshot: Input[Dataset],
    features: Input[Dataset],
    evaluation: Input[Artifact],
    abstention: Output[Artifact],
    baseline: Input[List[Model]] = None,
    doctor_net: Input[List[Model]] = None,
    averaging: Input[List[Model]] = None,
    em_baseline: Input[List[Model]] = None,
    privileged: Input[List[Model]] = None,
    estimator: Input[Model] = None,
) -> None:
    """Learn which items the chosen model cannot judge: those unlike its training data, and the ungradable."""
    from whosaid.components.task import running
    from whosaid.stages.fit_abstention import fit_abstention

    with running("fit_abstention", locals()) as job:
        fit_abstention(job)
