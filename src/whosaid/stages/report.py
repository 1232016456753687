"""Write the run's results and report, store them in MLflow, and note that this data has been trained on."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from whosaid.config import Config
from whosaid.consensus.graders import evidence
from whosaid.consensus.graders.answer_evidence import load_evidence
from whosaid.consensus.graders.profiles import KEY_VARIABLE
from whosaid.core import storage
from whosaid.core.form import Form
from whosaid.core.formats import stamped, write_json
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.holdout import Holdout
from whosaid.evaluation.report import flips, graders, page, summary
from whosaid.evaluation.report.diagnosis import REGISTERED, Diagnosis, compare_models
from whosaid.evaluation.results import JointResults, Results, RunResults, StoredEvaluation, Verdict, format_table
from whosaid.registry.tracking.client import connect, download, reaching_mlflow
from whosaid.registry.tracking.runs import experiment_secret, parent_of
from whosaid.registry.versions import Registry
from whosaid.stages.news import News
from whosaid.stages.questions import for_each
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
def report(
    config: Config, cache_uri: str, inputs: ReportInputs, results_dir: Path
) -> tuple[RunResults, Diagnosis, Path]:
    """Returns the results, the first question's diagnosis and the page.

    Every step can be repeated, and the marker moves last.
    """
    form, news, verdict = Form.load(inputs.snapshot), News.load(inputs.news), Verdict.load(inputs.verdict)
    parts = for_each(form, _report_question, config, cache_uri, form, news, inputs, results_dir)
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
    storage.copy(inputs.registration / page.CARD_FILE, results_dir / page.CARD_FILE)
    summary.write_page(results_dir, results, f"{details}</body>\n</html>\n")

    client, run_id = connect(config.tracking_uri), results.mlflow.run_id
    client.log_artifacts(run_id, str(results_dir))
    client.log_artifacts(run_id, str(inputs.ledger), "ledger")
    client.set_tag(run_id, "whosaid.promoted", str(verdict.promoted).lower())
    if verdict.final:
        Registry(client, config.name).advance_marker(run_id)
    return results, diagnosis, results_dir / summary.FILE


def _report_question(
    config: Config, cache_uri: str, form: Form, news: News, inputs: ReportInputs, results_dir: Path
) -> tuple[Results, Diagnosis, str]:
    """Writes its tables, and returns its part of the page."""
    snapshot, verdict = Snapshot.load(inputs.snapshot), Verdict.load(inputs.verdict)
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
    for name in ("set_aside.csv", "consensus.csv"):
        storage.copy(inputs.evaluation / name, results_dir / name)

    client, part = connect(config.tracking_uri), form.part(Path(), snapshot.question.name)
    graded, key = load_evidence(str(inputs.evaluation / evidence.FILE)), os.environ.get(KEY_VARIABLE, "")
    if config.report.pseudonyms and not key:
        key = experiment_secret(client, results.mlflow.experiment_id)
        graded = replace(graded, backlog=replace(graded.backlog, pseudonym_key=key))
    graded.save(results_dir / evidence.FILE)
    evaluation = StoredEvaluation.load(inputs.evaluation)
    with tempfile.TemporaryDirectory() as scratch:
        earlier = (
            download(client, news.since_run, str(part / graders.STORED), Path(scratch)) if news.since_run else None
        )
        section = graders.grader_section(graded, evaluation, earlier, key, config.report.pseudonyms, results_dir)
        flipped = _explain(Registry(client, config.name), snapshot, holdout, part, results_dir, Path(scratch))
    details = page.Details(config, snapshot, holdout, evaluation, results, cache_uri)
    return (
        results,
        Diagnosis(holdout),
        details.render(comparisons, flipped, section, inputs.test_labels, inputs.features),
    )


def _explain(
    registry: Registry, snapshot: Snapshot, holdout: Holdout, part: Path, results_dir: Path, scratch: Path
) -> flips.Flips | None:
    """Writes the test predictions and the flips. Without a champion there are none of the latter."""
    image_ids, flipped = snapshot.images["image_id"].take(holdout.rows).to_pylist(), None
    flips.write_test_predictions(results_dir / flips.PREDICTIONS_FILE, image_ids, holdout)
    if holdout.champion:
        its_run = parent_of(registry.client, registry.version(holdout.champion.version))
        its_consensus = download(registry.client, its_run, str(part / "consensus.csv"), scratch) if its_run else None
        flipped = flips.Flips.of(image_ids, holdout, results_dir / "consensus.csv", its_consensus)
    flips.write_flips(results_dir / flips.FILE, flipped)
    return flipped
