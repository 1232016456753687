"""The end of a run: the new version, the gate, the report and the run's final status."""

# KFP recognises a list of artifacts only by typing.List, and an optional one only by a plain None default.
# ruff: noqa: UP006, UP035
from typing import List

from kfp.dsl import (
    HTML,
    Artifact,
    ClassificationMetrics,
    Dataset,
    Input,
    Metrics,
    Model,
    Output,
    PipelineTaskFinalStatus,
)

from whosaid.components.stage import component


@component
def register(
    config: str,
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
    estimator: Input[Model] = None,
) -> None:
    """Log one MLflow run a method, and register the chosen model as the challenger."""
    from whosaid.components.task import running
    from whosaid.stages.register import register

    with running("register", locals()) as job:
        register(job, model.uri)


@component
def score_champion(
    config: str, snapshot: Input[Dataset], registration: Input[Artifact], champion: Output[Artifact]
) -> None:
    """Predict today's test items with the current champion, unless the cache has its answers."""
    from whosaid.components.task import running
    from whosaid.stages.score_champion import score_champion

    with running("score_champion", locals()) as job:
        score_champion(job)


@component
def promote(
    config: str,
    snapshot: Input[Dataset],
    test_labels: Input[Dataset],
    evaluation: Input[Artifact],
    registration: Input[Artifact],
    champion: Input[Artifact],
    verdict: Output[Artifact],
) -> None:
    """Compare the challenger with the champion, and promote it if it passes the gate."""
    from whosaid.components.task import running
    from whosaid.stages.promote import promote

    with running("promote", locals()) as job:
        promote(job)


@component
def report(
    config: str,
    snapshot: Input[Dataset],
    test_labels: Input[Dataset],
    ledger: Input[Dataset],
    news: Input[Artifact],
    features: Input[Dataset],
    evaluation: Input[Artifact],
    registration: Input[Artifact],
    champion: Input[Artifact],
    verdict: Input[Artifact],
    results: Output[Artifact],
    report: Output[HTML],
    metrics: Output[Metrics],
    curves: Output[ClassificationMetrics],
) -> None:
    """Write the results and the report, and store them in MLflow."""
    from whosaid.components.task import fill_views, running
    from whosaid.stages import report as stage

    with running("report", locals()) as job:
        fill_views(*stage.report(job), report, metrics, curves)


@component
def close_run(config: str, run_key: str, cache_uri: str, artifact_root: str, status: PipelineTaskFinalStatus) -> None:
    """End the parent MLflow run as finished, failed or killed, by what the other tasks recorded."""
    from whosaid.components.task import closing
    from whosaid.registry.retention import expire
    from whosaid.registry.tracking.runs import PipelineRun
    from whosaid.registry.versions import Registry

    with closing("close_run", "Run", config, run_key, cache_uri, status) as (settings, outcome, reason):
        run = PipelineRun(settings, run_key)
        run.close(outcome, reason, artifact_root or None)
        # Only a cluster's tasks are given the URI. On one machine, retention is applied to the whole output folder.
        if settings.retention.runs and settings.tracking_uri:
            expire(Registry(run.client, settings.name), settings.retention, run_key)
