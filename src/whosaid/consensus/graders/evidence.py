"""All that is known about the classes of the graded items. A run stores it as evidence.npz, for `whosaid regrade`."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.consensus.annotators import Annotators
from whosaid.consensus.em import UNKNOWN, Tally, normalised
from whosaid.consensus.opinions import DECLARED, Opinions
from whosaid.core import storage
from whosaid.core.formats import checked, packed, stamped

FILE = "evidence.npz"
_STORED = (*DECLARED, "ordered")
_RULED_OUT = -1e3  # as a log prior; stored files mark their adjudicated items by it


@dataclass(frozen=True)
class Names:
    images: list[str]
    graders: list[str]
    classes: list[str]
    passed: list[tuple[str, str]]  # items and graders who saw them, but gave no class
    scale: list[float] | None = None  # each class's height, where grades can be higher or lower
    pictures: list[str] | None = None  # each item's file, or empty


@dataclass(frozen=True)
class Backlog:
    """What `whosaid regrade` needs besides the grades."""

    ungradable: list[str] = field(default_factory=list)  # the answers that mean that no grade could be given
    groups: list[str] = field(default_factory=list)  # each graded item's, or none at all
    held_out: dict[str, str] = field(default_factory=dict)  # a provisional run's test items, and their groups
    warnings: list[str] = field(default_factory=list)  # of the run, about its consensus
    validation_wanted: int = 0  # adjudicated items that the referral threshold lacks
    pseudonym_key: str = ""  # the secret behind the report's pseudonyms, unless the user keeps one
    # For finding the ungraded items: where the run's items lie, their ItemForm, and its ids that are not among `Names`.
    items: str | None = None
    item_form: dict[str, Any] = field(default_factory=dict)
    other_ids: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Evidence:
    votes: Opinions
    log_prior: np.ndarray  # [items or 1, classes]: what is believed before an item's grades are seen
    teacher: np.ndarray  # [items, classes]: the posterior against which the graders are measured
    names: Names
    backlog: Backlog = field(default_factory=Backlog)

    @classmethod
    def of_grades(cls, votes: Opinions, names: Names, known: np.ndarray | None = None) -> "Evidence":
        """With no item to vote, the consensus is the one that `whosaid consensus` gives."""
        teacher = Annotators(votes, known).posterior
        log_prior = np.log(teacher.mean(axis=0, keepdims=True) + 1e-9)
        return cls(votes, log_prior if known is None else certain(log_prior, known), teacher, names)

    @cached_property
    def known(self) -> np.ndarray:
        """Each item's adjudicated class, or UNKNOWN."""
        adjudicated = (self.log_prior == _RULED_OUT).any(axis=1)
        return np.broadcast_to(np.where(adjudicated, self.log_prior.argmax(axis=1), UNKNOWN), self.votes.n_items)

    @cached_property
    def item_votes(self) -> np.ndarray | None:
        """Probabilities from the items alone. None where they all get the same, as from grades alone."""
        free = np.broadcast_to(self.log_prior, self.teacher.shape)[self.known == UNKNOWN]
        return None if (free == free[:1]).all() else normalised(self.log_prior.astype(float))

    @cached_property
    def tally(self) -> Tally:
        return Tally(self.votes)

    @cached_property
    def annotators(self) -> Annotators:
        return Annotators(self.votes, self.known)

    @cached_property
    def posterior(self) -> np.ndarray:
        if self.item_votes is None:
            return self.teacher
        return normalised(self.log_prior + self.annotators.evidence(self.teacher))

    def save(self, path: Path) -> None:
        votes = self.votes
        grades = np.stack([votes.item, votes.grader, votes.label]).astype(np.int32)
        described = {"names": vars(self.names), "backlog": vars(self.backlog)}
        manifest = np.frombuffer(json.dumps(stamped("evidence", described)).encode(), np.uint8)
        declared = {name: own for name in _STORED if (own := getattr(votes, name)) is not None}
        content = packed(manifest=manifest, grades=grades, log_prior=self.log_prior, teacher=self.teacher, **declared)
        storage.write_bytes(str(path), content)

    @classmethod
    def load(cls, address: str) -> "Evidence":
        with storage.open_file(address) as file, np.load(file) as stored:
            described = checked(json.loads(stored["manifest"].tobytes()), "evidence", address)
            names, backlog = Names(**described["names"]), Backlog(**described.get("backlog", {}))
            image, grader, label = stored["grades"]
            votes = Opinions.collapsed(image, grader, label, len(names.images), len(names.classes))
            votes = replace(votes, **{name: stored[name] for name in _STORED if name in stored})
            return cls(votes, stored["log_prior"], stored["teacher"], names, backlog)

    def with_ungraded(self, image_ids: list[str], pictures: list[str], probabilities: np.ndarray) -> "Evidence":
        """Items that nobody has graded follow the others, with a model's probabilities for them."""
        graded = self.names
        names = replace(
            graded,
            images=graded.images + image_ids,
            pictures=(graded.pictures or [""] * len(graded.images)) + pictures,
        )
        log_prior = np.concatenate([np.broadcast_to(self.log_prior, self.teacher.shape), np.log(probabilities + 1e-9)])
        votes = replace(self.votes, n_items=len(names.images))
        return replace(
            self, votes=votes, log_prior=log_prior, teacher=np.vstack([self.teacher, probabilities]), names=names
        )


def certain(log_prior: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[items, classes]: with every class ruled out that an adjudicated item does not have."""
    adjudicated = np.where(known[:, None] == np.arange(log_prior.shape[1]), 0, _RULED_OUT)
    return np.where(known[:, None] == UNKNOWN, log_prior, adjudicated)


def scale_of(classes: int, ordinal: bool, positive: list[int]) -> list[float] | None:
    if positive and not ordinal:
        return [float(label in positive) for label in range(classes)]
    return [float(label) for label in range(classes)] if ordinal or classes == 2 else None
