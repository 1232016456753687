"""Complete the run's MLflow record, and register the model that validation chose as the challenger."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from mlflow.entities import LoggedModel

from whosaid.config import Config
from whosaid.core import messages, storage
from whosaid.core.code_version import code_version
from whosaid.core.form import Form
from whosaid.core.formats import Manifest, digest
from whosaid.data.prepared import Features
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation import learned
from whosaid.evaluation.answers import Answers, ItemScores
from whosaid.evaluation.drift.profile import Profile, Profiles
from whosaid.evaluation.holdout import Holdout, truth_of
from whosaid.evaluation.report import page
from whosaid.evaluation.report.diagnosis import Diagnosis
from whosaid.evaluation.results import Evaluated, Registered, Served, StoredEvaluation, served_test_probabilities
from whosaid.evaluation.served_figures import count_abstentions, problems, with_test_figures
from whosaid.inference.classifier import VERSION_FILE
from whosaid.registry.locate import CLASSIFIER_IN_MODEL
from whosaid.registry.package import Chosen, package_model
from whosaid.registry.publish import add_challenger
from whosaid.registry.tracking.client import reaching_mlflow
from whosaid.registry.tracking.record import record_methods, record_summary
from whosaid.registry.tracking.runs import PipelineRun
from whosaid.registry.training_data import kept_with_run
from whosaid.registry.versions import Registry
from whosaid.stages.fit_abstention import SAMPLE, StoredAbstention, ungradable_ids
from whosaid.stages.news import Ledger
from whosaid.stages.questions import for_each
from whosaid.stages.training_profiles import answered_sample, joint_sample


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


class _Tested(NamedTuple):
    """One question's chosen model, and what it would serve on the test set."""

    config: Config
    inputs: Inputs
    snapshot: Snapshot
    chosen: Chosen
    holdout: Holdout
    results: Served

    @classmethod
    def load(cls, config: Config, inputs: Inputs, models_dirs: Sequence[Path]) -> "_Tested":
        evaluation, snapshot = StoredEvaluation.load(inputs.evaluation), Snapshot.load(inputs.snapshot)
        abstention = StoredAbstention.load(inputs.abstention)
        rows, predicted = served_test_probabilities(inputs.evaluation)
        answers = Answers(evaluation.served, predicted, np.array([abstention.test.get(row, "") for row in rows], str))
        holdout = Holdout(rows, truth_of(snapshot, inputs.test_labels, rows), answers)
        chosen = Chosen(evaluation, inputs.features, models_dirs, inputs.abstention if abstention.enabled else None)
        return cls(
            config, inputs, snapshot, chosen, holdout, _as_served(config, evaluation.results, abstention, holdout)
        )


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
    form, run = Form.load(inputs.snapshot), PipelineRun(config, run_key)
    questions = for_each(form, _Tested.load, config, inputs, models_dirs)
    parent, registry, method_runs = run.open(), Registry(run.client, config.name), {}
    for name, own in questions.items():
        method_runs[name] = record_methods(run, parent, own.chosen.evaluation, form.prefix(name))
        record_summary(run, parent, own.results, form.prefix(name))

    identity = package_model(form, {name: own.chosen for name, own in questions.items()}, model_dir)
    first, cards = questions[form.names[0]], []
    encoder = Features.load(first.inputs.features).encoder
    for name, own in questions.items():
        _scores(own.snapshot, own.holdout).save(ItemScores.address(cache_uri, identity.weights, form.prefix(name)))
        title = f"{config.name}: {name}" if form.several else config.name
        cards.append(page.model_card(own.config, title, own.results, Diagnosis(own.holdout), encoder))
    items = pa.concat_tables([own.snapshot.images for own in questions.values()], promote_options="default")
    ungradable = [image_id for own in questions.values() for image_id in ungradable_ids(own.inputs.snapshot)]
    with kept_with_run(run.client, parent.info.run_id, model_dir / CLASSIFIER_IN_MODEL) as kept:
        learned.Learned.of(items, ungradable).save(kept / learned.FILE)
        if sample := _sample(form, questions, len(items["image_id"].unique())):
            Profiles(sample, config.name, identity.weights).save(kept)
    model_card = "\n".join(cards)
    for folder in (model_dir, registration_dir):
        storage.write_bytes(str(folder / page.CARD_FILE), model_card.encode())

    fingerprints = [own.results.data.fingerprint for own in questions.values()]
    tags = {
        "method": ", ".join(dict.fromkeys(own.results.selected for own in questions.values())),
        "data_fingerprint": digest(fingerprints) if form.several else fingerprints[0],
        "code_version": code_version(),
        "inputs": Ledger.load(inputs.ledger).inputs_key,
        **identity._asdict(),
    }
    model = registry.upload(method_runs[form.names[0]][first.results.selected], model_dir, tags)
    with registry.locked(run_key):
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
        Registration(version=version, is_own=is_own, results=registered).save(form.part(registration_dir, name))


def _sample(form: Form, questions: dict[str, _Tested], items: int) -> dict[str, Profile]:
    """For the monitor."""
    samples = {
        name: answered_sample(own.inputs.abstention / SAMPLE, own.inputs.evaluation) for name, own in questions.items()
    }
    shares = {name: len(own.snapshot.images) / items for name, own in questions.items()}
    return joint_sample(samples, shares) if form.several else samples[form.names[0]]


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
        scores.add(sha256, np.zeros(len(answers.decision.predicted_columns)))
    for own in zip(hashes.take(holdout.rows).to_pylist(), answers.probabilities, answers.abstained, strict=True):
        scores.add(*own)
    return scores
