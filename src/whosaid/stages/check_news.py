"""Open the MLflow run, and decide whether anything has changed since the last run that registered a model."""

import tempfile
from pathlib import Path

from whosaid.core import messages
from whosaid.registry.tracking.client import download, reaching_mlflow
from whosaid.registry.tracking.record import record_news
from whosaid.registry.tracking.runs import PipelineRun
from whosaid.registry.versions import Registry
from whosaid.stages.job import Job
from whosaid.stages.news import Ledger, News, compare
from whosaid.training.kept_fits import KeptFits


@reaching_mlflow()
def check_news(job: Job, artifact_root: str) -> bool:
    config, run, ledger = job.config, PipelineRun(job.config, job.run_key), Ledger.load(job["ledger"])
    parent = run.open(artifact_root or None)
    registry = Registry(run.client, config.name)
    last_run, changes, same_fits = registry.last_trained_run(), None, False
    with tempfile.TemporaryDirectory() as scratch:
        if last_run and (stored := download(run.client, last_run, "ledger", Path(scratch))):
            before = Ledger.load(stored)
            changes = compare(before, ledger)
            same_fits = before.manifest.fits == ledger.manifest.fits and "replicates" not in changes.settings
            reasons = changes.reasons_to_train(config.retrain.min_new_grades)
        else:
            last_run, reasons = None, ["no earlier run is on record"]
    if config.retrain.force:
        reasons.append("retrain.force is set")

    summary = f"training, because {'; '.join(reasons)}"
    if changes and not reasons:
        waiting = max(changes.grades_added, changes.grades_removed)
        needed = f"{waiting:,} of the {config.retrain.min_new_grades:,} new grades that retrain.min_new_grades asks for"
        summary = f"no news, so nothing is trained: {needed if waiting else 'grades, config and code are unchanged'}"
    kept, replicates = KeptFits(config, ledger.manifest.data, job.cache_uri), range(config.replicates)
    cached = config.trained_methods() if reasons else []
    # A search of the cache would miss the fits on a hub's model, whose commit only preprocessing knows.
    if config.retrain.force or not same_fits:
        cached = [name for name in cached if all(kept.find(name, n) for n in replicates)]
    news = News(
        train=bool(reasons),
        summary=summary,
        since_run=last_run,
        champion=registry.champion(),
        changes=changes,
        cached=cached,
        warnings=changes.warnings(len(ledger.grades)) if changes else [],
    )
    news.save(job["news"])
    record_news(run, parent, news.model_dump())
    messages.progress(summary)
    for warning in news.warnings:
        messages.warning(warning)
    if changes and changes.images_moved:
        messages.warning(
            f"{changes.images_moved:,} items changed split, through the reference, their group or "
            "data.validation_share. The gate leaves out those that the champion learned from."
        )
    return bool(reasons)
