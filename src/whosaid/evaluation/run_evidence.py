"""What the grades of a run's images say about their classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from whosaid.config import Config
from whosaid.consensus.annotators import Annotators
from whosaid.consensus.contradiction import contradiction_warning, contradictions, renaming
from whosaid.consensus.em import FEWEST_COMPARED, UNKNOWN, anchored, normalised
from whosaid.consensus.graders.answer_evidence import AnswerEvidence
from whosaid.consensus.graders.evidence import Backlog, Evidence, Names, certain, scale_of
from whosaid.consensus.posterior import compared_items, consensus_warnings, unmeasured_warnings
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.data.items import WHOLE_FILE, Location
from whosaid.data.set_aside import SetAside
from whosaid.data.snapshot import NO_LABEL, Snapshot, locations_of
from whosaid.data.stored_consensus import RunConsensus

Either = TypeVar("Either", Evidence, AnswerEvidence)
_RENAMED = "The served model and the consensus follow those labels, but methods without them learned the swap."
UNCALIBRATED = (
    "the probabilities are not calibrated: validation has only grades, and the graders' accuracy is not measurable."
)


def _known(snapshot: Snapshot) -> np.ndarray:
    labels = snapshot.images["label"].to_numpy()
    return np.where(labels == NO_LABEL, UNKNOWN, labels)


def validation_is_measured(snapshot: Snapshot) -> bool:
    """Whether `validation_evidence` rests on adjudicated labels or measured graders, and not on an assumed accuracy."""
    if snapshot.manifest.validation == "reference":
        return True
    return bool(compared_items(snapshot.votes[0], _known(snapshot)).sum() >= FEWEST_COMPARED)


def _grade_evidence(annotators: Annotators, training_rows: np.ndarray, training: np.ndarray) -> np.ndarray:
    """For every item. A lone grade mostly agrees with itself, so the others measure the graders if they can."""
    compared = compared_items(annotators.opinions, annotators.trusted)
    if compared.sum() >= FEWEST_COMPARED > compared[training_rows].sum():
        return annotators.evidence()
    teacher = np.zeros_like(annotators.posterior)
    teacher[training_rows] = training
    if compared.sum() >= FEWEST_COMPARED:
        teacher[~compared] = 0
    return annotators.evidence(anchored(teacher, annotators.trusted))


def validation_evidence(
    snapshot: Snapshot, rows: Mapping[str, np.ndarray], training_posterior: np.ndarray
) -> np.ndarray:
    """[validation images, classes]: the likelihood of what is known under each class, up to a factor an image."""
    known = _known(snapshot)
    evidence = _grade_evidence(Annotators(snapshot.votes[0], known), rows["train"], training_posterior)
    return anchored(normalised(evidence[rows["val"]]), known[rows["val"]])


def run_evidence(
    snapshot: Snapshot, rows: Mapping[str, np.ndarray], consensus: RunConsensus, served: np.ndarray, ordinal: bool
) -> Evidence:
    """Of the graded training and validation images. `served` is the chosen model's probabilities for them."""
    both = np.concatenate([rows["train"], rows["val"]])
    votes, grader_ids = snapshot.votes
    votes, known = votes.of_items(np.isin(np.arange(votes.n_items), both)), _known(snapshot)[both]
    training, log_prior = consensus.posterior, consensus.picture_logits
    if log_prior is None:
        # A fine-tuned model has seen the training grades, so it gets half a vote; a binary one gets none.
        log_prior = np.tile(np.log(training.mean(axis=0) + 1e-9), (len(both), 1))
        log_prior = (log_prior + np.log(served + 1e-9)) / 2 if served.shape == log_prior.shape else log_prior

    graded, annotators, classes = votes.graders_per_item() > 0, Annotators(votes, known), snapshot.classes
    # What the items alone say was learned from the consensus, so even ungraded validation images test it. Trusted
    # labels do not: they may have been chosen for contradicting it.
    at_random = (np.arange(len(both)) >= len(training)) & (snapshot.manifest.validation == "reference")
    validated = np.where(at_random, known, UNKNOWN)
    if (order := renaming(log_prior, validated)) is None:
        warnings = consensus_warnings(annotators, grader_ids, classes)
    else:
        contradiction = contradiction_warning(contradictions(log_prior, validated, classes))
        if served.shape != log_prior.shape or renaming(served, validated) is not None:
            raise InputError(f"The model is not kept, because {contradiction}")
        warnings = [f"{contradiction} {_RENAMED}", *unmeasured_warnings(votes, known)]
        training, log_prior = training[:, order], log_prior[:, order]
    if not validation_is_measured(snapshot):
        warnings.append(UNCALIBRATED)

    log_prior = certain(log_prior, known)
    validation = normalised(_grade_evidence(annotators, np.arange(len(training)), training) + log_prior)
    teacher = anchored(np.concatenate([training, validation[len(training) :]]), known)
    votes = votes.of_items(graded)
    present, grader = np.unique(votes.grader, return_inverse=True)
    images = snapshot.images.take(both[graded])
    names = Names(
        images["image_id"].to_pylist(),
        [grader_ids[index] for index in present],
        list(snapshot.classes),
        snapshot.manifest.passed,
        scale_of(votes.n_classes, ordinal, snapshot.manifest.positive_labels),
        [task_picture(location, snapshot.manifest.pictures) for location in locations_of(images)],
    )
    backlog = Backlog(groups=images["group"].to_pylist(), warnings=warnings)
    return Evidence(replace(votes, grader=grader), log_prior[graded], teacher[graded], names, backlog)


def answer_evidence(snapshot: Snapshot, rows: Mapping[str, np.ndarray]) -> AnswerEvidence:
    """Of a rating or tags, for the graded training and validation items."""
    graded = np.intersect1d(np.concatenate([rows["train"], rows["val"]]), snapshot.grades["row"])
    (answers, trusted), items = snapshot.answers(graded), snapshot.images.take(graded)
    present, grader = np.unique(answers.grader, return_inverse=True)
    names = Names(
        items["image_id"].to_pylist(),
        [snapshot.votes[1][index] for index in present],
        list(snapshot.question.classes),
        snapshot.manifest.passed,
        pictures=[task_picture(location, snapshot.manifest.pictures) for location in locations_of(items)],
    )
    answers, backlog = replace(answers, grader=grader), Backlog(groups=items["group"].to_pylist())
    return AnswerEvidence(snapshot.question, answers, names, trusted, snapshot.skill[present], backlog)


def with_backlog(evidence: Either, config: Config, snapshot: Snapshot, set_aside: Sequence[SetAside]) -> Either:
    """Adds what `whosaid regrade` needs to know of the run's other images."""
    manifest = snapshot.manifest
    test = snapshot.images.take(snapshot.rows("test")).select(["image_id", "group"]).to_pydict()
    wanting_a_grade = ("empty", "excluded_grader")
    seen = snapshot.images["image_id"].to_pylist()
    seen += [item.image_id for item in set_aside if item.reason not in wanting_a_grade]
    backlog = replace(
        evidence.backlog,
        ungradable=list(config.data.ungradable),
        held_out=dict(zip(test["image_id"], test["group"], strict=True)) if manifest.provisional else {},
        items=manifest.pictures,
        item_form=manifest.items.form.model_dump(mode="json"),
        other_ids=sorted(set(seen).difference(evidence.names.images)),
    )
    return replace(evidence, backlog=backlog)


def task_picture(location: Location, folder: str) -> str:
    """The file as a labelling tool should name it; empty for a row of a table."""
    if location.position != WHOLE_FILE:
        return ""
    return (
        location.source
        if storage.is_remote(location.source)
        else location.source.removeprefix(f"{folder.rstrip('/')}/")
    )
