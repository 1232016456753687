"""All that is known about the classes of the graded images. A run stores it as evidence.npz, for `whosaid regrade`."""

import io
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from whosaid.consensus.confusion import grade_evidence
from whosaid.consensus.em import Tally, normalised
from whosaid.consensus.posterior import class_posterior
from whosaid.consensus.votes import Votes
from whosaid.core import storage
from whosaid.core.formats import checked, stamped

FILE = "evidence.npz"


@dataclass(frozen=True)
class Names:
    images: list[str]
    graders: list[str]
    classes: list[str]
    passed: list[tuple[str, str]]  # images and graders who saw them, but gave no class
    scale: list[float] | None = None  # each class's height, where grades can be higher or lower
    pictures: list[str] | None = None  # each image's file, or empty


@dataclass(frozen=True)
class Evidence:
    votes: Votes
    log_prior: np.ndarray  # [images or 1, classes]: what is believed before an image's grades are seen
    teacher: np.ndarray  # [images, classes]: the posterior against which the graders are measured
    names: Names

    @classmethod
    def of_grades(cls, votes: Votes, names: Names) -> "Evidence":
        teacher = class_posterior(votes, "dawid-skene")
        return cls(votes, np.log(teacher.mean(axis=0, keepdims=True) + 1e-9), teacher, names)

    @cached_property
    def tally(self) -> Tally:
        return Tally(self.votes)

    @cached_property
    def log_posterior(self) -> np.ndarray:
        """Up to a constant for each image."""
        return self.log_prior + grade_evidence(self.tally, self.teacher)

    @cached_property
    def posterior(self) -> np.ndarray:
        return normalised(self.log_posterior.copy())

    def save(self, path: Path) -> None:
        content, votes = io.BytesIO(), self.votes
        grades = np.stack([votes.image, votes.grader, votes.label]).astype(np.int32)
        manifest = np.frombuffer(json.dumps(stamped("evidence", {"names": vars(self.names)})).encode(), np.uint8)
        np.savez(content, manifest=manifest, grades=grades, log_prior=self.log_prior, teacher=self.teacher)
        storage.write_bytes(str(path), content.getvalue())

    @classmethod
    def load(cls, address: str) -> "Evidence":
        with storage.open_file(address) as file, np.load(file) as stored:
            names = Names(**checked(json.loads(stored["manifest"].tobytes()), "evidence", address)["names"])
            image, grader, label = stored["grades"]
            votes = Votes.collapsed(image, grader, label, len(names.images), len(names.classes))
            return cls(votes, stored["log_prior"], stored["teacher"], names)


def scale_of(classes: int, ordinal: bool, positive: list[int]) -> list[float] | None:
    if positive and not ordinal:
        return [float(label in positive) for label in range(classes)]
    return [float(label) for label in range(classes)] if ordinal or classes == 2 else None
