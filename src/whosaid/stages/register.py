"""Complete the run's MLflow record, and register the model that validation chose as the challenger."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
from mlflow.entities import LoggedModel

from whosaid.config import Config
from whosaid.core import messages, storage
from whosaid.core.code_version import code_version
from whosaid.core.formats import Manifest
from whosaid.data.prepared import Features
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation import learned
from whosaid.evaluation.answers import Answers, ItemScores
from whosaid.evaluation.holdout import Holdout, truth_of
from whosaid.evaluation.report import page
from whosaid.evaluation.report.diagnosis import Diagnosis
from whosaid.evaluation.results import Evaluated, Registered, Served, StoredEvaluation, served_test_probabilities
from whosaid.evaluation.served_figures import count_abstentions, problems, with_test_figures
from whosaid.inference.classifier import VERSION_FILE
from whosaid.registry.locate import CLASSIFIER_IN_MODEL
from whosaid.registry.package import package_model
from whosaid.registry.publish import add_challenger
from whosaid.registry.tracking.client import reaching_mlflow
from whosaid.registry.tracking.record import record_methods, record_summary
from whosaid.registry.tracking.runs import PipelineRun
from whosaid.registry.training_data import kept_with_run
from whosaid.registry.versions import Registry
from whosaid.stages.fit_abstention import SAMPLE, StoredAbstention, ungradable_ids
from whosaid.stages.news import Ledger
from whosaid.stages.training_profiles import add_profiles


class Inputs(NamedTuple):
    snapshot: Path
    test_labels: Path
    ledger: Path
    features: Path
    evaluation: Path
    abstention: Path


class Registration(Manifest):
    """The model card lies beside it."""

    FORMAT = "registration"

    version: int
    is_own: bool  # false where an earlier version from the same data, config and code stands for this run's weights
    results: Registered


@reaching_mlflow()
def register(
    config: Config,
    run_key: str,
    cache_uri: str,
    inputs: Inputs,
    models_dirs: Sequence[Path],
    model_address: str,
    model_dir: Path,
    registration_dir: Path,
) -> None:
    """`model_address` is where `model_dir` lasts. Every step can be repeated."""
    evaluation, snapshot = StoredEvaluation.load(inputs.evaluation), Snapshot.load(inputs.snapshot)
    abstention = StoredAbstention.load(inputs.abstention)
    rows, probabilities = served_test_probabilities(inputs.evaluation)
    answers = Answers(evaluation.served, probabilities, np.array([abstention.test.get(row, "") for row in rows], str))
    holdout = Holdout(rows, truth_of(snapshot, inputs.test_labels, rows), answers)
    results = _as_served(config, evaluation.results, abstention, holdout)

    run = PipelineRun(config, run_key)
    parent, registry = run.open(), Registry(run.client, config.name)
    method_runs = record_methods(run, parent, evaluation)
    record_summary(run, parent, results)

    abstention_dir = inputs.abstention if abstention.enabled else None
    identity = package_model(evaluation, inputs.features, models_dirs, abstention_dir, model_dir)
    with kept_with_run(run.client, parent.info.run_id, model_dir / CLASSIFIER_IN_MODEL) as kept:
        add_profiles(inputs.abstention / SAMPLE, inputs.evaluation, config.name, identity.weights, kept)
        learned.Learned.of(snapshot.images, ungradable_ids(inputs.snapshot)).save(kept / learned.FILE)
    _scores(snapshot, holdout).save(ItemScores.address(cache_uri, identity.weights))
    encoder = Features.load(inputs.features).encoder
    model_card = page.model_card(config, results, Diagnosis(holdout), encoder)
    for folder in (model_dir, registration_dir):
        storage.write_bytes(str(folder / page.CARD_FILE), model_card.encode())

    tags = {
        "method": evaluation.method,
        "data_fingerprint": results.data.fingerprint,
        "code_version": code_version(),
        "inputs": Ledger.load(inputs.ledger).inputs_key,
        **identity._asdict(),
    }
    model = registry.upload(method_runs[evaluation.method], model_dir, tags)
    with registry.locked(run_key):
        version, is_own = add_challenger(registry, model, tags, config.retrain.force)
    registry.describe(version, model_card)
    if is_own:
        storage.write_bytes(str(model_dir / CLASSIFIER_IN_MODEL / VERSION_FILE), str(version).encode())
        registry.add_file(model, model_dir, CLASSIFIER_IN_MODEL / VERSION_FILE)
    messages.progress(f"{config.name} version {version} is the challenger")

    record = {
        "model_uri": _model_uri(model, model_address),
        "code_version": code_version(),
        "encoder": {"items": encoder.kind, "name": encoder.name, "weights": encoder.weights},
        "mlflow": {
            "experiment_id": parent.info.experiment_id,
            "run_id": parent.info.run_id,
            "method_runs": method_runs,
            "model_name": config.name,
            "model_version": version,
        },
    }
    registered = Registered.model_validate(dict(results) | record)
    Registration(version=version, is_own=is_own, results=registered).save(registration_dir)


def _model_uri(model: LoggedModel, model_address: str) -> str:
    """On one machine it is a folder: MLflow's own where that is here, so that the task's copy can go."""
    if storage.is_remote(model_address):
        return model.model_uri
    registered = unquote(model.artifact_location)
    return registered if registered.startswith("/") and storage.is_folder(registered) else model_address


def _as_served(config: Config, results: Evaluated, abstention: StoredAbstention, holdout: Holdout) -> Served:
    truth, answers = holdout.truth, holdout.challenger
    counted = abstention.model_dump(exclude={"enabled"}) | {"test": count_abstentions(answers)}
    served = {
        "referral": results.referral and with_test_figures(results.referral, truth, answers),
        "abstention": counted if abstention.enabled else None,
        "problems": problems(truth, answers, config.referral.sensitivity),
        "warnings": results.warnings + abstention.warnings(),
    }
    return Served.model_validate(dict(results) | served)


def _scores(snapshot: Snapshot, holdout: Holdout) -> ItemScores:
    """Pictures that the model could not use are included, so that it never has to try them again."""
    hashes, answers, scores = snapshot.images["sha256"], holdout.challenger, ItemScores()
    for sha256 in hashes.take(snapshot.rows("test")).to_pylist():
        scores.add(sha256, np.zeros(len(answers.classes)))
    for own in zip(hashes.take(holdout.rows).to_pylist(), answers.probabilities, answers.abstained, strict=True):
        scores.add(*own)
    return scores
