"""The champion's answers for today's test items, by its own preprocessing, and what it learned from.

The challenger and the champion's anchor are gathered in the same way. This stage sees no label.
"""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from whosaid.config.operations import Referral
from whosaid.core import messages
from whosaid.core.errors import InputError
from whosaid.core.form import FORM_FILE, Form
from whosaid.core.formats import MANIFEST, digest
from whosaid.data.snapshot import locations_of
from whosaid.evaluation import learned
from whosaid.evaluation.answers import ItemScores
from whosaid.evaluation.holdout import ScoredModel, ScoredModels
from whosaid.inference.classifier import ClassifierManifest
from whosaid.inference.decision import Decision
from whosaid.registry.locate import CLASSIFIER_IN_MODEL
from whosaid.registry.tracking.client import connect, download, reaching_mlflow
from whosaid.registry.tracking.runs import RUN_FILE, fetch_kept, parent_of
from whosaid.registry.versions import Registry
from whosaid.stages.classifying import classify
from whosaid.stages.job import Job
from whosaid.stages.news import Ledger
from whosaid.stages.register import Registration


@dataclass
class _Version:
    """Each of its files is fetched once, however many questions it answers."""

    registry: Registry
    number: int
    scratch: Path

    def _fetch(self, path: Path) -> Path | None:
        return self.registry.fetch(self.number, path, self.scratch)

    @cached_property
    def form(self) -> Form:
        file = self._fetch(CLASSIFIER_IN_MODEL / FORM_FILE)
        return Form.load(file.parent) if file else Form()

    @cached_property
    def _classifier(self) -> Path:
        return self._fetch(CLASSIFIER_IN_MODEL) or self.scratch

    @cached_property
    def _run_id(self) -> str | None:
        """Of the run that trained it, unless that is gone."""
        return parent_of(self.registry.client, self.registry.version(self.number))

    @cached_property
    def _learned_file(self) -> Path | None:
        if run_file := self._fetch(CLASSIFIER_IN_MODEL / RUN_FILE):
            kept = fetch_kept(self.registry.client, run_file, self.scratch)
            return kept / learned.FILE if kept else None
        return self._fetch(Path(learned.FILE))  # where release 0.2 put it

    def describe(self, name: str, challenger: int, folder: Path) -> ScoredModel:
        """Also stores what it learned from."""
        registry, number = self.registry, self.number
        if not (manifest := self._fetch(self.form.part(CLASSIFIER_IN_MODEL, name) / MANIFEST)):
            raise InputError(
                f"Version {number} of {registry.name} is not a whosaid model. Remove its alias, or change name."
            )
        refused = {
            metric: [difference for version, difference in own.items() if int(version) != challenger]
            for metric, own in registry.refused(number, self.form.prefix(name)).items()
        }
        decision = Decision(**dict(ClassifierManifest.load(manifest.parent)))
        scored = ScoredModel(version=number, decision=decision, target=self._target(name), refused=refused)
        if self._learned_file:
            learned.Learned.load(self._learned_file).save(scored.learned_file(folder))
        elif self._run_id and (stored := download(registry.client, self._run_id, "ledger", self.scratch)):
            ledger = Ledger.load(stored)
            learned.Learned.of_ledger(ledger.images).save(scored.learned_file(folder))
            positive = ledger.manifest.settings["positive_classes"] if decision.binary else None
            scored.decision = decision.model_copy(update={"binary_positive_classes": positive})
        return scored

    def _target(self, name: str) -> Referral | None:
        """From its run's parameters. A threshold without a confidence met its target half the time."""
        if not self._run_id:
            return None
        params = self.registry.client.get_run(self._run_id).data.params
        stated = {
            key: float(params.get(f"questions.{name}.referral.{key}") or params.get(f"referral.{key}") or unstated)
            for key, unstated in (("sensitivity", 97), ("confidence", 0.5))
        }
        return Referral(**stated)

    def score(self, job: Job, name: str, file: Path) -> int:
        """Returns the number of items whose answers the cache lacked."""
        version = self.registry.client.get_model_version(self.registry.name, str(self.number))
        weights = version.tags.get("weights") or digest(version.source)
        address, snapshot = ItemScores.address(job.cache_uri, weights, self.form.prefix(name)), job.snapshot
        scores, test = ItemScores.cached(address), snapshot.images.take(snapshot.rows("test"))
        hashes = zip(locations_of(test), test["sha256"].to_pylist(), strict=True)
        if wanted := {location: sha256 for location, sha256 in hashes if sha256 not in scores.by_hash}:
            for answer in classify(job, self._classifier, name, list(wanted), snapshot.manifest.items.form):
                scores.add(wanted[answer.location], np.array(answer.probabilities), answer.abstained)
            scores.save(address)
        scores.save(file)
        return len(wanted)


@reaching_mlflow()
def score_champion(job: Job) -> None:
    registry = Registry(connect(job.config.tracking_uri), job.config.name)
    challenger, champion = Registration.load(job.about(job.form.names[0])["registration"]).version, registry.champion()
    anchor = registry.anchor(champion) if champion else None
    with tempfile.TemporaryDirectory() as scratch:
        versions = {n: _Version(registry, n, Path(scratch, str(n))) for n in (challenger, champion, anchor) if n}
        job.each(_gather, versions, challenger, champion, anchor)


def _gather(job: Job, versions: dict[int, _Version], challenger: int, champion: int | None, anchor: int | None) -> None:
    folder, decoded = job["champion"], 0
    gathered: dict[int | None, ScoredModel] = {}
    for number, version in versions.items():
        if (name := version.form.answering(job.form).get(job.question)) is not None:
            gathered[number] = version.describe(name, challenger, folder)
            decoded += version.score(job, name, gathered[number].scores_file(folder))
    if champion in gathered:
        messages.progress(f"comparing with version {champion}; {decoded:,} test items were new to it")
    its = versions[champion or challenger].form
    is_alike = len(its.names) == len(its.answering(job.form)) == len(job.form.names)
    ScoredModels(
        challenger=gathered[challenger],
        champion=gathered.get(champion),
        anchor=gathered.get(anchor),
        pictures_decoded=decoded,
        other_questions=(champion, its.names) if champion and not is_alike else None,
    ).save(folder)
