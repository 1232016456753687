# KFP recognises a list of artifacts only by typing.List, and an optional one only by a plain None default.
# ruff: noqa: UP006, UP035
from typing import List

from kfp.dsl import Dataset, Input, Model, Output

from whosaid.components.stage import component


@component
def train_kernel_em(
    config: str,
    run_key: str,
    cache_uri: str,
    snapshot: Input[Dataset],
    features: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
    tuned: Input[List[Dataset]] = None,
) -> None:
    """Fit kernel EM to the grades and trusted labels, on the frozen embeddings or those of a tuned network."""
    from whosaid.components.entry import collected, folders, task
    from whosaid.stages.train_kernel_em import train_kernel_em

    with task("train_kernel_em", config) as settings:
        artifacts = folders(snapshot, features, models, predictions)
        train_kernel_em(settings, run_key, cache_uri, collected(tuned), *artifacts)
