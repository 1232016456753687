"""Write the run's results and report, store them in MLflow, and note that this data has been trained on."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from mlflow import MlflowClient

from whosaid.consensus.graders import evidence
from whosaid.consensus.graders.answer_evidence import load_evidence
from whosaid.consensus.graders.profiles import KEY_VARIABLE
from whosaid.core import storage
from whosaid.core.formats import stamped, write_json
from whosaid.evaluation.audit.of_run import audit_section
from whosaid.evaluation.holdout import Holdout
from whosaid.evaluation.report import flips, graders, page, summary
from whosaid.evaluation.report.diagnosis import REGISTERED, Diagnosis, compare_models
from whosaid.evaluation.results import JointResults, Results, RunResults, StoredEvaluation, Verdict, format_table
from whosaid.registry.tracking.client import connect, download, reaching_mlflow
from whosaid.registry.tracking.runs import experiment_secret, parent_of
from whosaid.registry.versions import Registry
from whosaid.stages.job import Job
from whosaid.stages.news import News
from whosaid.stages.promote import holdout_of
from whosaid.stages.register import Registration


@reaching_mlflow()
def report(job: Job) -> tuple[RunResults, Diagnosis, Path]:
    """Returns the results, the first question's diagnosis and the page.

    Every step can be repeated, and the marker moves last.
    """
    form, results_dir, verdict = job.form, job["results"], Verdict.load(job["verdict"])
    parts = job.each(_report_question, News.load(job["news"]))
    results: RunResults
    results, diagnosis, details = parts[form.names[0]]
    if form.several:
        results = JointResults.of(form, {name: own[0] for name, own in parts.items()}, verdict)
        details = summary.joined_details(form, {name: own[2] for name, own in parts.items()})
    form.save(results_dir)
    content = results.model_dump(mode="json")
    for own in (content, *content.get("questions", {}).values()):
        del own["promotion"]["current_champion"]  # what is stored here outlives the champion of the day
    write_json(results_dir / "results.json", stamped("results", content))
    write_json(results_dir / "verdict.json", stamped("verdict", content["promotion"]))
    storage.write_bytes(str(results_dir / "table.txt"), f"{format_table(results)}\n".encode())
    storage.copy(job["registration"] / page.CARD_FILE, results_dir / page.CARD_FILE)
    summary.write_page(results_dir, results, f"{details}</body>\n</html>\n")

    client, run_id = connect(job.config.tracking_uri), results.mlflow.run_id
    client.log_artifacts(run_id, str(results_dir))
    client.log_artifacts(run_id, str(job["ledger"]), "ledger")
    client.set_tag(run_id, "whosaid.promoted", str(verdict.promoted).lower())
    if verdict.final:
        Registry(client, job.config.name).advance_marker(run_id)
    return results, diagnosis, results_dir / summary.FILE


def _report_question(job: Job, news: News) -> tuple[Results, Diagnosis, str]:
    """Writes its tables, and returns its part of the page."""
    config, results_dir, holdout = job.config, job["results"], holdout_of(job)
    with np.load(job["evaluation"] / "rightness.npz") as stored:
        comparisons = compare_models(holdout, dict(stored))
    registered, baseline = Registration.load(job["registration"]).results, comparisons.baseline
    results = Results(
        **dict(registered) | {"warnings": news.warnings + registered.warnings},
        news=news.model_dump(include={"summary", "since_run", "changes"}),
        promotion=Verdict.load(job["verdict"]),
        against_baseline={baseline: comparisons.against_baseline[REGISTERED]}
        if baseline != registered.selected
        else {},
    )
    for name in ("set_aside.csv", "consensus.csv"):
        storage.copy(job["evaluation"] / name, results_dir / name)

    client = connect(config.tracking_uri)
    graded, key = load_evidence(str(job["evaluation"] / evidence.FILE)), os.environ.get(KEY_VARIABLE, "")
    if config.report.pseudonyms and not key:
        key = experiment_secret(client, results.mlflow.experiment_id)
        graded = replace(graded, backlog=replace(graded.backlog, pseudonym_key=key))
    graded.save(results_dir / evidence.FILE)
    evaluation = StoredEvaluation.load(job["evaluation"])
    with tempfile.TemporaryDirectory() as scratch:
        earlier = _of_earlier_run(job, client, news.since_run, graders.STORED, scratch)
        section = graders.grader_section(graded, evaluation, earlier, key, config.report.pseudonyms, results_dir)
        flipped = _explain(job, Registry(client, config.name), holdout, scratch)
    section["audit"] = audit_section(job.snapshot, holdout, job["test_labels"], config.report, key, results_dir)
    details = page.Details(config, job.snapshot, holdout, evaluation, results)
    text = details.render(comparisons, flipped, section, job["test_labels"], job["features"])
    return results, Diagnosis(holdout), text


def _of_earlier_run(job: Job, client: MlflowClient, run_id: str | None, name: str, scratch: str) -> Path | None:
    file = job.form.part(Path(), job.question) / name
    return download(client, run_id, str(file), Path(scratch)) if run_id else None


def _explain(job: Job, registry: Registry, holdout: Holdout, scratch: str) -> flips.Flips | None:
    """Writes the test predictions and the flips. Without a champion there are none of the latter."""
    image_ids, flipped = job.snapshot.images["image_id"].take(holdout.rows).to_pylist(), None
    flips.write_test_predictions(job["results"] / flips.PREDICTIONS_FILE, image_ids, holdout)
    if holdout.champion:
        its_run = parent_of(registry.client, registry.version(holdout.champion.version))
        its_consensus = _of_earlier_run(job, registry.client, its_run, "consensus.csv", scratch)
        flipped = flips.Flips.of(image_ids, holdout, job["results"] / "consensus.csv", its_consensus)
    flips.write_flips(job["results"] / flips.FILE, flipped)
    return flipped
