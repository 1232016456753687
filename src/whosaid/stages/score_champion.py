"""The champion's answers for today's test pictures, by its own preprocessing, and what it learned from.

The challenger and the champion's anchor are gathered in the same way. This stage sees no label.
"""

import tempfile
from pathlib import Path

import numpy as np

from whosaid.config import Config
from whosaid.config.operations import Referral
from whosaid.core import messages
from whosaid.core.errors import InputError
from whosaid.core.form import FORM_FILE, Form
from whosaid.core.formats import MANIFEST, digest
from whosaid.data.items import Location
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation import learned
from whosaid.evaluation.answers import ItemScores
from whosaid.evaluation.holdout import ScoredModel, ScoredModels
from whosaid.inference.classifier import ClassifierManifest
from whosaid.inference.decision import Decision
from whosaid.registry.locate import CLASSIFIER_IN_MODEL
from whosaid.registry.tracking.client import connect, download, reaching_mlflow
from whosaid.registry.tracking.runs import parent_of
from whosaid.registry.training_data import RUN_FILE, fetch_kept
from whosaid.registry.versions import Registry
from whosaid.stages.classifying import classify
from whosaid.stages.news import Ledger
from whosaid.stages.register import Registration


@reaching_mlflow()
def score_champion(
    config: Config, cache_uri: str, snapshot_dir: Path, registration_dir: Path, champion_dir: Path
) -> None:
    registry, form = Registry(connect(config.tracking_uri), config.name), Form.load(snapshot_dir)
    challenger, champion = Registration.load(form.part(registration_dir, form.names[0])).version, registry.champion()
    anchor = registry.anchor(champion) if champion else None
    forms = {number: _form_of(registry, number) for number in (challenger, champion, anchor) if number}
    for name in form.names:
        snapshot, folder = Snapshot.load(form.part(snapshot_dir, name)), form.part(champion_dir, name)
        gathered: dict[int | None, ScoredModel] = {}
        decoded = 0
        for number, its in forms.items():
            if (asked := its.answering(form).get(name)) is not None:
                gathered[number] = _describe(registry, number, its, asked, challenger, folder)
                decoded += _score(config, registry, gathered[number], its, asked, snapshot, cache_uri, folder)
        is_alike = not champion or len(forms[champion].names) == len(forms[champion].answering(form)) == len(form.names)
        if champion in gathered:
            with messages.about(name if form.several else ""):
                messages.progress(f"comparing with version {champion}; {decoded:,} test items were new to it")
        ScoredModels(
            challenger=gathered[challenger],
            champion=gathered.get(champion),
            anchor=gathered.get(anchor),
            pictures_decoded=decoded,
            other_questions=(champion, forms[champion].names) if champion and not is_alike else None,
        ).save(folder)


def _form_of(registry: Registry, number: int) -> Form:
    with tempfile.TemporaryDirectory() as scratch:
        file = registry.fetch(number, CLASSIFIER_IN_MODEL / FORM_FILE, Path(scratch))
        return Form.load(file.parent) if file else Form()


def _describe(registry: Registry, number: int, form: Form, name: str, challenger: int, folder: Path) -> ScoredModel:
    """Also stores what it learned from."""
    with tempfile.TemporaryDirectory() as scratch:
        if not (manifest := registry.fetch(number, form.part(CLASSIFIER_IN_MODEL, name) / MANIFEST, Path(scratch))):
            raise InputError(
                f"Version {number} of {registry.name} is not a whosaid model. Remove its alias, or change name."
            )
        decision = Decision(**dict(ClassifierManifest.load(manifest.parent)))
        record = None
        if file := _learned_file(registry, number, Path(scratch)):
            record = learned.Learned.load(file)
        elif ledger := _ledger_of(registry, number, Path(scratch)):
            record = learned.Learned.of_ledger(ledger.images)
            positive = ledger.manifest.settings["positive_classes"] if decision.binary else None
            decision = decision.model_copy(update={"binary_positive_classes": positive})
    refused = {
        metric: [difference for version, difference in own.items() if int(version) != challenger]
        for metric, own in registry.refused(number).items()
    }
    scored = ScoredModel(version=number, decision=decision, target=_target_of(registry, number, name), refused=refused)
    if record:
        record.save(scored.learned_file(folder))
    return scored


def _target_of(registry: Registry, number: int, name: str) -> Referral | None:
    """From its run's parameters. A threshold without a confidence met its target half the time."""
    if not (run_id := parent_of(registry.client, registry.version(number))):
        return None
    params = registry.client.get_run(run_id).data.params
    stated = {
        key: params.get(f"questions.{name}.referral.{key}") or params.get(f"referral.{key}")
        for key in ("sensitivity", "confidence")
    }
    return Referral(sensitivity=float(stated["sensitivity"] or 97), confidence=float(stated["confidence"] or 0.5))


def _learned_file(registry: Registry, number: int, scratch: Path) -> Path | None:
    if run_file := registry.fetch(number, CLASSIFIER_IN_MODEL / RUN_FILE, scratch):
        kept = fetch_kept(registry.client, run_file, scratch)
        return kept / learned.FILE if kept else None
    return registry.fetch(number, Path(learned.FILE), scratch)  # where release 0.2 put it


def _ledger_of(registry: Registry, number: int, scratch: Path) -> Ledger | None:
    """That of the run which trained the version, unless the run is gone."""
    run_id = parent_of(registry.client, registry.version(number))
    stored = download(registry.client, run_id, "ledger", scratch) if run_id else None
    return Ledger.load(stored) if stored else None


def _score(
    config: Config,
    registry: Registry,
    scored: ScoredModel,
    form: Form,
    name: str,
    snapshot: Snapshot,
    cache_uri: str,
    folder: Path,
) -> int:
    """Returns the number of pictures whose answers the cache lacked."""
    version = registry.client.get_model_version(registry.name, str(scored.version))
    address = ItemScores.address(cache_uri, version.tags.get("weights") or digest(version.source), form.prefix(name))
    scores = ItemScores.cached(address)
    wanted = {
        Location(image["source"], image["position"]): image["sha256"]
        for image in snapshot.images.take(snapshot.rows("test")).to_pylist()
        if image["sha256"] not in scores.by_hash
    }
    if wanted:
        with tempfile.TemporaryDirectory() as scratch:
            model = registry.fetch(scored.version, CLASSIFIER_IN_MODEL, Path(scratch)) or Path(scratch)
            for answer in classify(config, cache_uri, model, name, list(wanted), snapshot.manifest.items.form):
                scores.add(wanted[answer.location], np.array(answer.probabilities), answer.abstained)
        scores.save(address)
    scores.save(scored.scores_file(folder))
    return len(wanted)
