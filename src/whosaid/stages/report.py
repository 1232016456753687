"""Write the run's results and report, store them in MLflow, and note that this data has been trained on."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from whosaid.config import Config
from whosaid.consensus.graders import evidence
from whosaid.core import storage
from whosaid.core.formats import stamped, write_json
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.holdout import Holdout
from whosaid.evaluation.promotion import Verdict
from whosaid.evaluation.report import flips, graders, page
from whosaid.evaluation.report.diagnosis import Diagnosis
from whosaid.evaluation.results import StoredEvaluation, format_table
from whosaid.registry.tracking.client import connect, download, reaching_mlflow
from whosaid.registry.tracking.runs import parent_of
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
def report(
    config: Config, cache_uri: str, inputs: ReportInputs, results_dir: Path
) -> tuple[dict[str, Any], Diagnosis, Path]:
    """Returns the results, the diagnosis and the page. Every step can be repeated, and the marker moves last."""
    snapshot, news, verdict = Snapshot.load(inputs.snapshot), News.load(inputs.news), Verdict.load(inputs.verdict)
    # What is stored here outlives the champion of the day, so it does not name one.
    promotion = verdict.model_dump(mode="json", exclude={"current_champion"})
    results: dict[str, Any] = Registration.load(inputs.registration).results | {
        "news": news.model_dump(include={"summary", "since_run", "changes"}),
        "promotion": promotion,
    }
    results["warnings"] = news.warnings + results["warnings"]
    write_json(results_dir / "results.json", stamped("results", results))
    write_json(results_dir / "verdict.json", stamped("verdict", promotion))
    storage.write_bytes(str(results_dir / "table.txt"), f"{format_table(results)}\n".encode())
    storage.copy(inputs.registration / page.CARD_FILE, results_dir / page.CARD_FILE)
    for name in ("set_aside.csv", "consensus.csv", evidence.FILE):
        storage.copy(inputs.evaluation / name, results_dir / name)

    client, run_id = connect(config.tracking_uri), results["mlflow"]["run_id"]
    holdout = Holdout.load(snapshot, inputs.test_labels, inputs.evaluation, inputs.champion)
    with tempfile.TemporaryDirectory() as scratch:
        earlier = download(client, news.since_run, graders.STORED, Path(scratch)) if news.since_run else None
        flipped = _explain(Registry(client, config.name), snapshot, holdout, results_dir, Path(scratch))
        evaluation = StoredEvaluation.load(inputs.evaluation)
        written = page.Report(config, snapshot, holdout, evaluation, results, cache_uri, flipped)
        written.write(inputs.evaluation, inputs.test_labels, inputs.features, earlier, results_dir)
    client.log_artifacts(run_id, str(results_dir))
    client.log_artifacts(run_id, str(inputs.ledger), "ledger")
    client.set_tag(run_id, "whosaid.promoted", str(verdict.promoted).lower())
    if verdict.final:
        Registry(client, config.name).advance_marker(run_id)
    return results, Diagnosis(holdout), results_dir / page.FILE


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
