"""One training task for each family of methods."""

# KFP recognises a list of artifacts only by typing.List, and an optional one only by a plain None default.
# ruff: noqa: UP006, UP035
from typing import List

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
    from whosaid.components.task import folders, numbers, task
    from whosaid.stages.train import FitFolders, Prepared, train

    with task("train_baseline", config) as settings:
        inputs = Prepared(*folders(records, features, consensus))
        outputs = FitFolders(*folders(models, predictions))
        train(settings, "baseline", numbers(replicates), run_key, cache_uri, inputs, outputs)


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
    from whosaid.components.task import folders, numbers, task
    from whosaid.stages.train import FitFolders, Prepared, train

    with task("train_doctor_net", config) as settings:
        inputs = Prepared(*folders(records, features, consensus))
        outputs = FitFolders(*folders(models, predictions, head_outputs))
        train(settings, "doctor_net", numbers(replicates), run_key, cache_uri, inputs, outputs)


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
    from whosaid.components.task import folders, numbers, task
    from whosaid.stages.train import FitFolders, Prepared, train

    with task("fit_averaging", config) as settings:
        inputs = Prepared(*folders(records, features, consensus))
        outputs = FitFolders(*folders(models, predictions, head_outputs))
        train(settings, "averaging", numbers(replicates), run_key, cache_uri, inputs, outputs)


@component
def train_em_baseline(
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
    """Estimate each image's class by EM and train a baseline on that, for the comma-separated replicates."""
    from whosaid.components.task import folders, numbers, task
    from whosaid.stages.train import FitFolders, Prepared, train

    with task("train_em_baseline", config) as settings:
        inputs = Prepared(*folders(records, features, consensus))
        outputs = FitFolders(*folders(models, predictions))
        train(settings, "em_baseline", numbers(replicates), run_key, cache_uri, inputs, outputs)


@component
def train_privileged(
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
    """Train TRAM and the methods it is compared with, teachers included, for the comma-separated replicates."""
    from whosaid.components.task import folders, numbers, task
    from whosaid.stages.train import FitFolders, Prepared, train

    with task("train_privileged", config) as settings:
        inputs = Prepared(*folders(records, features, consensus))
        outputs = FitFolders(*folders(models, predictions))
        train(settings, "privileged", numbers(replicates), run_key, cache_uri, inputs, outputs)


@component
def train_estimators(
    config: str,
    run_key: str,
    cache_uri: str,
    snapshot: Input[Dataset],
    features: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
    tuned: Input[List[Dataset]] = None,
) -> None:
    """Fit kernel EM and the other methods without a network, on the frozen embeddings or a tuned network's."""
    from whosaid.components.task import collected, folders, task
    from whosaid.stages.train import train_estimators

    with task("train_estimators", config) as settings:
        artifacts = folders(snapshot, features, models, predictions)
        train_estimators(settings, run_key, cache_uri, collected(tuned), *artifacts)
