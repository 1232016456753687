from kfp.dsl import HTML, Artifact, ClassificationMetrics, Dataset, Input, Metrics, Output

from whosaid.components.stage import component


@component
def report(
    config: str,
    cache_uri: str,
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
    from whosaid.components.entry import folders, task
    from whosaid.components.views import fill_views
    from whosaid.stages import report as stage

    with task("report", config) as settings:
        inputs = folders(snapshot, test_labels, ledger, news, features, evaluation, registration, champion, verdict)
        outcome = stage.report(settings, cache_uri, stage.ReportInputs(*inputs), *folders(results))
        fill_views(*outcome, report, metrics, curves)
