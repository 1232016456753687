from kfp.dsl import Artifact, Dataset, Input, Output

from whosaid.components.stage import component


@component
def check_news(
    config: str, run_key: str, artifact_root: str, cache_uri: str, ledger: Input[Dataset], news: Output[Artifact]
) -> bool:
    """Start the parent MLflow run, and tell whether grades, config or code changed since the last training.

    Args:
        config: The run's config as JSON.
        run_key: Names this pipeline run among all others.
        artifact_root: Where a new experiment keeps artifacts; empty lets the server choose.
        cache_uri: Where finished fits are kept between runs.
        ledger: From ingest.
        news: What changed.
    """
    from whosaid.components.entry import complete_run, folders, task
    from whosaid.stages.check_news import check_news

    with task("check_news", config) as settings:
        trains = check_news(settings, run_key, artifact_root, cache_uri, *folders(ledger, news))
        if not trains:
            complete_run(config)
        return trains
