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
    records: Input[Dataset],
    features: Input[Dataset],
    consensus: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
) -> None:
    """Train the baselines that learn from the graders' mean opinion, for the comma-separated replicates."""
    from whosaid.components.task import numbers, running
    from whosaid.stages.train import train

    with running("train_baseline", locals()) as job:
        train(job, "baseline", numbers(replicates))


@component
def train_doctor_net(
    config: str,
    replicates: str,
    records: Input[Dataset],
    features: Input[Dataset],
    consensus: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
    head_outputs: Output[Dataset],
) -> None:
    """Train Doctor Nets, one head a grader, and store their outputs for the averaging methods."""
    from whosaid.components.task import numbers, running
    from whosaid.stages.train import train

    with running("train_doctor_net", locals()) as job:
        train(job, "doctor_net", numbers(replicates))


@component
def fit_averaging(
    config: str,
    replicates: str,
    records: Input[Dataset],
    features: Input[Dataset],
    consensus: Input[Dataset],
    head_outputs: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
) -> None:
    """Fit averaging logits over each frozen Doctor Net replicate whose outputs are given."""
    from whosaid.components.task import numbers, running
    from whosaid.stages.train import train

    with running("fit_averaging", locals()) as job:
        train(job, "averaging", numbers(replicates))


@component
def train_em_baseline(
    config: str,
    replicates: str,
    records: Input[Dataset],
    features: Input[Dataset],
    consensus: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
) -> None:
    """Estimate each item's class by EM and train a baseline on that, for the comma-separated replicates."""
    from whosaid.components.task import numbers, running
    from whosaid.stages.train import train

    with running("train_em_baseline", locals()) as job:
        train(job, "em_baseline", numbers(replicates))


@component
def train_privileged(
    config: str,
    replicates: str,
    records: Input[Dataset],
    features: Input[Dataset],
    consensus: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
) -> None:
    """Train TRAM and the methods it is compared with, teachers included, for the comma-separated replicates."""
    from whosaid.components.task import numbers, running
    from whosaid.stages.train import train

    with running("train_privileged", locals()) as job:
        train(job, "privileged", numbers(replicates))


@component
def train_estimators(
    config: str,
    snapshot: Input[Dataset],
    features: Input[Dataset],
    models: Output[Model],
    predictions: Output[Dataset],
    tuned: Input[List[Dataset]] = None,
) -> None:
    """Fit kernel EM and the other methods without a network, on the frozen embeddings or a tuned network's."""
    from whosaid.components.task import running
    from whosaid.stages.train import train_estimators

    with running("train_estimators", locals()) as job:
        train_estimators(job)
