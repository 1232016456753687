"""Complete the run's MLflow record, register the model that validation chose, and promote it if it passes."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from whosaid.config import Config
from whosaid.consensus.graders import evidence
from whosaid.core import messages, storage
from whosaid.core.code_version import code_version
from whosaid.core.formats import read_manifest, stamped, write_json
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.contest import Contest
from whosaid.evaluation.picture_scores import PictureScores
from whosaid.evaluation.promotion import judge
from whosaid.evaluation.report import card, page
from whosaid.evaluation.report import grader_section as graders
from whosaid.evaluation.report.diagnosis import Diagnosis
from whosaid.evaluation.results_table import format_table
from whosaid.registry.package import package_model
from whosaid.registry.publish import publish
from whosaid.registry.tracking.client import download, reaching_mlflow
from whosaid.registry.tracking.record import record_methods, record_summary
from whosaid.registry.tracking.runs import PipelineRun
from whosaid.registry.versions import Registry
from whosaid.stages.retraining.changes import News
from whosaid.stages.retraining.ledger import Ledger


class Inputs(NamedTuple):
    snapshot: Path
    test_labels: Path
    ledger: Path
    news: Path
    features: Path
    evaluation: Path
    champion: Path


@reaching_mlflow()
def register(
    config: Config,
    run_key: str,
    cache_uri: str,
    inputs: Inputs,
    models_dirs: Sequence[Path],
    model_address: str,
    model_dir: Path,
    results_dir: Path,
) -> tuple[dict[str, Any], Diagnosis, Path]:
    """Returns the results, the model's diagnosis and the report. `model_address` is where `model_dir` lasts.

    Every step can be repeated, and the marker moves last.
    """
    evaluation, snapshot = read_manifest(inputs.evaluation, "evaluation"), Snapshot.load(inputs.snapshot)
    results = evaluation["results"]
    run = PipelineRun(config, run_key)
    parent, registry = run.open(), Registry(run.client, config.name)
    method_runs = record_methods(run, parent, evaluation)
    record_summary(run, parent, results)

    contest = Contest.load(snapshot, inputs.test_labels, inputs.evaluation, inputs.champion)
    verdict = judge(config.promotion, contest.truth, _floor_figures(results), contest.challenger, contest.champion)
    tags = {
        "method": results["selected"],
        "data_fingerprint": results["data"]["fingerprint"],
        "code_version": code_version(),
        "inputs": Ledger.load(inputs.ledger).inputs_key,
        "weights": package_model(evaluation, inputs.features, models_dirs, model_dir),
    }
    contest.challenger_scores(snapshot).save(PictureScores.address(cache_uri, tags["weights"]))
    diagnosis = Diagnosis(contest)
    model_card = card.model_card(config, results, diagnosis)
    for folder in (model_dir, results_dir):
        storage.write_bytes(str(folder / card.FILE), model_card.encode())
    model = registry.upload(method_runs[results["selected"]], model_dir, tags)
    with registry.locked(run_key):
        version, verdict = publish(registry, config, model, tags, verdict)
    registry.describe(version, model_card)
    messages.progress(f"{config.name} version {version} is {'' if verdict.promoted else 'not '}the champion")

    news = News.load(inputs.news)
    results = results | {
        "model_uri": model.model_uri if storage.is_remote(model_address) else model_address,
        "code_version": code_version(),
        "news": news.model_dump(include={"summary", "since_run", "changes"}),
        "promotion": asdict(verdict),
        "mlflow": {
            "experiment_id": parent.info.experiment_id,
            "run_id": parent.info.run_id,
            "method_runs": method_runs,
            "model_name": config.name,
            "model_version": version,
        },
    }
    write_json(results_dir / "results.json", stamped("results", results))
    write_json(results_dir / "verdict.json", stamped("verdict", {"version": version, **asdict(verdict)}))
    storage.write_bytes(str(results_dir / "table.txt"), f"{format_table(results)}\n".encode())
    for name in ("set_aside.csv", "consensus.csv", evidence.FILE):
        storage.copy(inputs.evaluation / name, results_dir / name)
    with tempfile.TemporaryDirectory() as scratch:
        earlier = download(run.client, news.since_run, graders.STORED, Path(scratch)) if news.since_run else None
        report = page.Report(config, snapshot, contest, evaluation, results, cache_uri)
        report.write(inputs.evaluation, inputs.test_labels, inputs.features, earlier, results_dir)
    run.client.log_artifacts(parent.info.run_id, str(results_dir))
    run.client.log_artifacts(parent.info.run_id, str(inputs.ledger), "ledger")
    run.client.set_tag(parent.info.run_id, "whosaid.promoted", str(verdict.promoted).lower())
    if verdict.final:
        registry.advance_marker(parent.info.run_id)
    return results, diagnosis, results_dir / page.FILE


def _floor_figures(results: dict[str, Any]) -> dict[str, float | None]:
    figures = results["registered"]["test"] | (results["referral"] or {}).get("test", {})
    return figures | {"accuracy": 100 - figures.get("error", figures.get("binary_error"))}
