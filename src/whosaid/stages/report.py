"""Write the run's results and report, store them in MLflow, and note that this data has been trained on."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from whosaid.config import Config
from whosaid.consensus.graders import evidence
from whosaid.consensus.graders.evidence import Evidence
from whosaid.consensus.graders.profiles import KEY_VARIABLE
from whosaid.core import storage
from whosaid.core.formats import stamped, write_json
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.holdout import Holdout
from whosaid.evaluation.report import flips, graders, page, summary
from whosaid.evaluation.report.diagnosis import REGISTERED, Diagnosis, compare_models
from whosaid.evaluation.results import Results, StoredEvaluation, Verdict, format_table
from whosaid.registry.tracking.client import connect, download, reaching_mlflow
from whosaid.registry.tracking.runs import experiment_secret, parent_of
from whosaid.registry.versions import Registry
from whosaid.stages.news import News
from whosaid.stages.register import Registration


class ReportInputs(NamedTuple):
    snapshot: Path
    test_labels: Path
    ledger: Path
    news: Path
    features: Path
    evaluation: Path
    registration: Path
    champion: Path
    verdict: Path


@reaching_mlflow()
def report(config: Config, cache_uri: str, inputs: ReportInputs, results_dir: Path) -> tuple[Results, Diagnosis, Path]:
    """Returns the results, the diagnosis and the page. Every step can be repeated, and the marker moves last."""
    snapshot, news, verdict = Snapshot.load(inputs.snapshot), News.load(inputs.news), Verdict.load(inputs.verdict)
    holdout = Holdout.load(snapshot, inputs.test_labels, inputs.evaluation, inputs.champion)
    with np.load(inputs.evaluation / "rightness.npz") as stored:
        comparisons = compare_models(holdout, dict(stored))
    registered, baseline = Registration.load(inputs.registration).results, comparisons.baseline
    results = Results(
        **dict(registered) | {"warnings": news.warnings + registered.warnings},
        news=news.model_dump(include={"summary", "since_run", "changes"}),
        promotion=verdict,
        against_baseline={baseline: comparisons.against_baseline[REGISTERED]}
        if baseline != registered.selected
        else {},
    )
    # What is stored here outlives the champion of the day, so it does not name one.
    content = results.model_dump(mode="json", exclude={"promotion": {"current_champion"}})
    write_json(results_dir / "results.json", stamped("results", content))
    write_json(results_dir / "verdict.json", stamped("verdict", content["promotion"]))
    storage.write_bytes(str(results_dir / "table.txt"), f"{format_table(results)}\n".encode())
    storage.copy(inputs.registration / page.CARD_FILE, results_dir / page.CARD_FILE)
    for name in ("set_aside.csv", "consensus.csv"):
        storage.copy(inputs.evaluation / name, results_dir / name)

    client, run_id = connect(config.tracking_uri), results.mlflow.run_id
    graded, key = Evidence.load(str(inputs.evaluation / evidence.FILE)), os.environ.get(KEY_VARIABLE, "")
    if config.report.pseudonyms and not key:
        key = experiment_secret(client, results.mlflow.experiment_id)
        graded = replace(graded, backlog=replace(graded.backlog, pseudonym_key=key))
    graded.save(results_dir / evidence.FILE)
    evaluation = StoredEvaluation.load(inputs.evaluation)
    with tempfile.TemporaryDirectory() as scratch:
        earlier = download(client, news.since_run, graders.STORED, Path(scratch)) if news.since_run else None
        section = graders.grader_section(graded, evaluation, earlier, key, config.report.pseudonyms, results_dir)
        flipped = _explain(Registry(client, config.name), snapshot, holdout, results_dir, Path(scratch))
    details = page.Details(config, snapshot, holdout, evaluation, results, cache_uri)
    summary.write_page(
        results_dir, results, details.render(comparisons, flipped, section, inputs.test_labels, inputs.features)
    )
    client.log_artifacts(run_id, str(results_dir))
    client.log_artifacts(run_id, str(inputs.ledger), "ledger")
    client.set_tag(run_id, "whosaid.promoted", str(verdict.promoted).lower())
    if verdict.final:
        Registry(client, config.name).advance_marker(run_id)
    return results, Diagnosis(holdout), results_dir / summary.FILE


def _explain(
    registry: Registry, snapshot: Snapshot, holdout: Holdout, results_dir: Path, scratch: Path
) -> flips.Flips | None:
    """Writes the test predictions and the flips. Without a champion there are none of the latter."""
    image_ids, flipped = snapshot.images["image_id"].take(holdout.rows).to_pylist(), None
    flips.write_test_predictions(results_dir / flips.PREDICTIONS_FILE, image_ids, holdout)
    if holdout.champion:
        its_run = parent_of(registry.client, registry.version(holdout.champion.version))
        its_consensus = download(registry.client, its_run, "consensus.csv", scratch) if its_run else None
        flipped = flips.Flips.of(image_ids, holdout, results_dir / "consensus.csv", its_consensus)
    flips.write_flips(results_dir / flips.FILE, flipped)
    return flipped
