# KFP recognises a list of artifacts only by typing.List, and an optional one only by a plain None default.
# ruff: noqa: UP006, UP035
from typing import List

from kfp.dsl import Artifact, Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def fit_abstention(
    config: str,
    cache_uri: str,
    snapshot: Input[Dataset],
    features: Input[Dataset],
    evaluation: Input[Artifact],
    abstention: Output[Artifact],
    baseline: Input[List[Model]] = None,
    doctor_net: Input[List[Model]] = None,
    averaging: Input[List[Model]] = None,
    em_baseline: Input[List[Model]] = None,
    privileged: Input[List[Model]] = None,
    kernel: Input[Model] = None,
) -> None:
    """Learn which items the chosen model cannot judge: those unlike its training data, and the ungradable."""
    from whosaid.components.entry import collected, folders, task
    from whosaid.stages.fit_abstention import fit_abstention

    with task("fit_abstention", config) as settings:
        models = collected(baseline, doctor_net, averaging, em_baseline, privileged, kernel and [kernel])
        fit_abstention(settings, cache_uri, models, *folders(snapshot, features, evaluation, abstention))
