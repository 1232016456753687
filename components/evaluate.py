# KFP recognises a list of artifacts only by typing.List, and an optional one only by a plain None default.
# ruff: noqa: UP006, UP035
from typing import List

from kfp.dsl import Artifact, Dataset, Input, Output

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
    kernel: Input[Dataset] = None,
) -> None:
    """Choose a method and replicate on validation, then score each family's predictions on the test set."""
    from whosaid.components.entry import collected, folders, task
    from whosaid.stages.evaluate import evaluate

    with task("evaluate", config) as settings:
        predictions = collected(baseline, doctor_net, averaging, em_baseline, privileged, kernel and [kernel])
        evaluate(settings, predictions, *folders(snapshot, test_labels, records, features, consensus, evaluation))
