"""What the grades of a run's images say about their classes."""

from collections.abc import Mapping

import numpy as np

from whosaid.consensus.confusion import grade_evidence
from whosaid.consensus.em import Tally, normalised
from whosaid.data.snapshot import NO_LABEL, Snapshot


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


def run_posterior(
    snapshot: Snapshot, rows: Mapping[str, np.ndarray], consensus: Mapping[str, np.ndarray]
) -> np.ndarray:
    """[training and then validation images, classes]"""
    training = consensus["posterior"]
    votes = consensus.get("picture_logits", np.zeros((0, 0)))[len(training) :]
    prior = votes if votes.size else np.log(training.mean(axis=0) + 1e-9)
    return np.concatenate([training, normalised(_log_evidence(snapshot, rows, training)[rows["val"]] + prior)])
