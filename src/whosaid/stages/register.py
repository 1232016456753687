"""Complete the run's MLflow record, and register the model that validation chose as the challenger."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from mlflow.entities import LoggedModel

from whosaid.core import messages, storage
from whosaid.core.code_version import code_version
from whosaid.core.formats import Manifest, digest
from whosaid.evaluation import learned
from whosaid.evaluation.answers import Answers, ItemScores
from whosaid.evaluation.drift.profile import Profiles
from whosaid.evaluation.holdout import Holdout, truth_of
from whosaid.evaluation.report import page
from whosaid.evaluation.results import Registered, Served, StoredEvaluation, served_test_probabilities
from whosaid.evaluation.served_figures import count_abstentions, problems, with_test_figures
from whosaid.inference.classifier import VERSION_FILE
from whosaid.registry.locate import CLASSIFIER_IN_MODEL
from whosaid.registry.package import Chosen, package_model
from whosaid.registry.publish import add_challenger
from whosaid.registry.tracking.client import reaching_mlflow
from whosaid.registry.tracking.record import record_methods, record_summary, save_table_view
from whosaid.registry.tracking.runs import PipelineRun, kept_with_run
from whosaid.registry.versions import Registry
from whosaid.stages.chosen_model import ungradable_ids
from whosaid.stages.fit_abstention import StoredAbstention
from whosaid.stages.job import Job
from whosaid.stages.news import Ledger
from whosaid.stages.training_profiles import answered_sample


class Registration(Manifest):
    """The model card lies beside it."""

    FORMAT = "registration"

    version: int
    is_own: bool  # false where an earlier version from the same data, config and code stands for this run's weights
    results: Registered


class _Tested(NamedTuple):
    """One question's chosen model, and what it would serve on the test set."""

    job: Job
    chosen: Chosen
    holdout: Holdout
    results: Served


def _test(job: Job) -> _Tested:
    evaluation, abstention = StoredEvaluation.load(job["evaluation"]), StoredAbstention.load(job["abstention"])
    rows, predicted = served_test_probabilities(job["evaluation"])
    answers = Answers(evaluation.served, predicted, np.array([abstention.test.get(row, "") for row in rows], str))
    truth, results = truth_of(job.snapshot, job["test_labels"], rows), evaluation.results
    counted = abstention.model_dump(exclude={"enabled"}) | {"test": count_abstentions(answers)}
    served = {
        "referral": results.referral and with_test_figures(results.referral, truth, answers),
        "abstention": counted if abstention.enabled else None,
        "problems": problems(truth, answers, job.config.referral.sensitivity),
        "warnings": results.warnings + abstention.warnings(),
    }
    chosen = Chosen(evaluation, job["features"], job.trained, job["abstention"] if abstention.enabled else None)
    return _Tested(job, chosen, Holdout(rows, truth, answers), Served.model_validate(dict(results) | served))


@reaching_mlflow()
def register(job: Job, model_address: str) -> None:
    """`model_address` is where the artifact `model` lasts. Every step can be repeated."""
    config, form, model_dir, run = job.config, job.form, job["model"], PipelineRun(job.config, job.run_key)
    questions, parent = job.each(_test), run.open()
    identity = package_model(form, {name: own.chosen for name, own in questions.items()}, model_dir)
    registry, first = Registry(run.client, config.name), questions[form.names[0]]
    encoder, method_runs, cards = first.job.features.encoder, {}, []
    for name, own in questions.items():
        method_runs[name] = record_methods(run, parent, own.chosen.evaluation, form.prefix(name))
        record_summary(run, parent, own.results, form.prefix(name))
        _scores(own).save(ItemScores.address(job.cache_uri, identity.weights, form.prefix(name)))
        title = f"{config.name}: {name}" if form.several else config.name
        cards.append(page.model_card(own.job.config, title, own.results, own.holdout, encoder))
    save_table_view(run, parent, [own.results for own in questions.values()])
    with kept_with_run(run.client, parent.info.run_id, model_dir / CLASSIFIER_IN_MODEL) as kept:
        _keep_training_data(job, identity.weights, kept)
    model_card = "\n".join(cards)
    for folder in (model_dir, job["registration"]):
        storage.write_bytes(str(folder / page.CARD_FILE), model_card.encode())

    fingerprints = [own.results.data.fingerprint for own in questions.values()]
    tags = {
        "method": ", ".join(dict.fromkeys(own.results.selected for own in questions.values())),
        "data_fingerprint": digest(fingerprints) if form.several else fingerprints[0],
        "code_version": code_version(),
        "inputs": Ledger.load(job["ledger"]).inputs_key,
        **identity._asdict(),
    }
    model = registry.upload(method_runs[form.names[0]][first.results.selected], model_dir, tags)
    with registry.locked(job.run_key):
        version, is_own = add_challenger(registry, model, tags, config.retrain.force)
    registry.describe(version, model_card)
    if is_own:
        storage.write_bytes(str(model_dir / CLASSIFIER_IN_MODEL / VERSION_FILE), str(version).encode())
        registry.add_file(model, model_dir, CLASSIFIER_IN_MODEL / VERSION_FILE)
    messages.progress(f"{config.name} version {version} is the challenger")

    for name, own in questions.items():
        record = {
            "model_uri": _model_uri(model, model_address),
            "code_version": code_version(),
            "encoder": {"items": encoder.kind, "name": encoder.name, "weights": encoder.weights},
            "mlflow": {
                "experiment_id": parent.info.experiment_id,
                "run_id": parent.info.run_id,
                "method_runs": method_runs[name],
                "model_name": config.name,
                "model_version": version,
            },
        }
        registered = Registered.model_validate(dict(own.results) | record)
        Registration(version=version, is_own=is_own, results=registered).save(own.job["registration"])


def _keep_training_data(job: Job, weights: str, folder: Path) -> None:
    """What the gate must know that the model learned from, and the monitor's sample."""
    tables = job.each(lambda own: own.snapshot.images)
    items = pa.concat_tables(tables.values(), promote_options="default")
    learned.Learned.of(items, list(chain(*job.each(ungradable_ids).values()))).save(folder / learned.FILE)
    if sample := answered_sample(
        job, {name: len(own) / len(items["image_id"].unique()) for name, own in tables.items()}
    ):
        Profiles(sample, job.config.name, weights).save(folder)


def _model_uri(model: LoggedModel, model_address: str) -> str:
    """On one machine it is a folder: MLflow's own where that is here, so that the task's copy can go."""
    if storage.is_remote(model_address):
        return model.model_uri
    registered = unquote(model.artifact_location)
    return registered if registered.startswith("/") and storage.is_folder(registered) else model_address


def _scores(tested: _Tested) -> ItemScores:
    """Pictures that the model could not use are included, so that it never has to try them again."""
    snapshot, holdout = tested.job.snapshot, tested.holdout
    hashes, answers, scores = snapshot.images["sha256"], holdout.challenger, ItemScores()
    for sha256 in hashes.take(snapshot.rows("test")).to_pylist():
        scores.add(sha256, np.zeros(len(answers.decision.predicted_columns)))
    for own in zip(hashes.take(holdout.rows).to_pylist(), answers.probabilities, answers.abstained, strict=True):
        scores.add(*own)
    return scores
