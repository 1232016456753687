"""What the grades of a run's images say about their classes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from whosaid.consensus.confusion import grade_evidence
from whosaid.consensus.em import Tally, normalised
from whosaid.consensus.graders.evidence import Evidence, Names, scale_of
from whosaid.core import storage
from whosaid.data.pictures import WHOLE_FILE
from whosaid.data.snapshot import NO_LABEL, Snapshot
from whosaid.data.stored_consensus import RunConsensus


def _log_evidence(snapshot: Snapshot, rows: Mapping[str, np.ndarray], training_posterior: np.ndarray) -> np.ndarray:
    """For every image. The graders are measured on the training split, and a reference grade is certain."""
    votes = snapshot.votes()[0]
    posterior = np.zeros((votes.n_images, votes.n_classes))
    posterior[rows["train"]] = training_posterior
    evidence, labels = grade_evidence(Tally(votes), posterior), snapshot.images["label"].to_numpy()
    known = labels != NO_LABEL
    evidence[known] = np.where(labels[known, None] == np.arange(votes.n_classes), 0, -np.inf)
    return evidence


def validation_evidence(
    snapshot: Snapshot, rows: Mapping[str, np.ndarray], training_posterior: np.ndarray
) -> np.ndarray:
    """[validation images, classes]: the likelihood of what is known under each class, up to a factor an image."""
    return normalised(_log_evidence(snapshot, rows, training_posterior)[rows["val"]])


def run_evidence(
    snapshot: Snapshot,
    rows: Mapping[str, np.ndarray],
    consensus: RunConsensus,
    served: np.ndarray,
    ordinal: bool,
) -> Evidence:
    """Of the graded training and validation images. `served` is the chosen model's probabilities for them."""
    both, training, (votes, grader_ids) = (
        np.concatenate([rows["train"], rows["val"]]),
        consensus.posterior,
        snapshot.votes(),
    )
    log_prior = consensus.picture_logits
    if log_prior is None:
        # A fine-tuned model has seen the training grades, so it gets half a vote; a binary one gets none.
        log_prior = np.tile(np.log(training.mean(axis=0) + 1e-9), (len(both), 1))
        log_prior = (log_prior + np.log(served + 1e-9)) / 2 if served.shape == log_prior.shape else log_prior
    labels = snapshot.images["label"].to_numpy()[both, None]
    log_prior = np.where(labels == NO_LABEL, log_prior, np.where(labels == np.arange(votes.n_classes), 0, -1e3))
    validation = normalised(_log_evidence(snapshot, rows, training)[rows["val"]] + log_prior[len(training) :])
    graded = votes.graders_per_image()[both] > 0
    votes = votes.of_images(np.isin(np.arange(votes.n_images), both[graded]))
    present, grader = np.unique(votes.grader, return_inverse=True)
    images, folder = snapshot.images.take(both[graded]), snapshot.manifest.pictures.rstrip("/") + "/"
    names = Names(
        images["image_id"].to_pylist(),
        [grader_ids[index] for index in present],
        list(snapshot.classes),
        snapshot.manifest.passed,
        scale_of(votes.n_classes, ordinal, snapshot.manifest.positive_labels),
        [
            "" if position != WHOLE_FILE else source if storage.is_remote(source) else source.removeprefix(folder)
            for source, position in zip(images["source"].to_pylist(), images["position"].to_pylist(), strict=True)
        ],
    )
    return Evidence(
        replace(votes, grader=grader), log_prior[graded], np.concatenate([training, validation])[graded], names
    )
