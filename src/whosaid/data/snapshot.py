"""The checked copy of a run's inputs, as Parquet, and hashes of its content. Test labels are stored apart from it.

Ledgers store those hashes, so a change to them needs a new version of that format.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from whosaid.consensus.answers import Answers
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.opinions import DECLARED, Opinions
from whosaid.core.formats import Manifest
from whosaid.core.near_copies import with_near_copies
from whosaid.core.question import Question
from whosaid.data.items import Location
from whosaid.data.labels import answers_of
from whosaid.data.readers.table import TextTable
from whosaid.data.screening import ItemTraits

NO_LABEL = -1
EVERY_GRADE = "grades.parquet"  # beside the test labels, since it has the grades on test items too
ANSWER = "answer"
PRIVILEGED = "privileged_"  # followed by the column's place in the manifest's list
OF_GRADER = "declared_"  # followed by the name of one of the optional arrays of `Opinions`, and a column's number
USER_COLUMN = "column:"  # the prefix of the reference's further columns, which can then have any name

Validation = Literal["reference", "grades"]
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_TEXTS_AT_ONCE = 100_000


class PrivilegedColumn(BaseModel):
    name: str
    kind: Literal["number", "category"]


class SnapshotManifest(Manifest):
    FORMAT = "snapshot"

    classes: tuple[str, ...]  # of a rating or of tags, the `Bins`
    question: Question = Question()
    bin_means: list[list[float]] = []  # noqa: RUF012 - pydantic copies it
    positive_labels: list[int]
    privileged: list[PrivilegedColumn]
    validation: Validation
    grades_read: int
    grades: int
    graders: int
    images: dict[str, int]  # by split
    pictures_sought: int
    excluded_grades: dict[str, int]  # by reason
    passed: list[tuple[str, str]]  # images, and graders who called them ungradable
    pictures: str  # the address under which they were found
    items: ItemTraits = ItemTraits()
    provisional: bool = False  # the test labels are the graders' consensus
    ungraded_items: int = 0
    fingerprints: dict[str, str]  # of each split's content
    warnings: list[str]


class HeldBackLabels(Manifest):
    FORMAT = "test-labels"

    fingerprint: str


@dataclass(frozen=True)
class Snapshot:
    """An image's row is its place in `images`, which is sorted by split and id.

    images: image_id, split, group, label (a trusted one, or the reference's for validation), sha256, source, position.
    grades: row, grader_id, label, order (its place in the user's files), the privileged columns and the
    `declared_columns`; sorted by row.
    For a rating or tags the label is a bin, and both tables have the text of the answer too.
    """

    images: pa.Table
    grades: pa.Table
    manifest: SnapshotManifest

    @classmethod
    def load(cls, folder: Path) -> "Snapshot":
        manifest = SnapshotManifest.load(folder)
        return cls(pq.read_table(folder / "images.parquet"), pq.read_table(folder / "grades.parquet"), manifest)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(self.images, folder / "images.parquet")
        pq.write_table(self.grades, folder / "grades.parquet")
        self.manifest.save(folder)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.manifest.classes

    @property
    def splits(self) -> list[str]:
        """Those that this run has, in the order of the rows."""
        return list(self.manifest.images)

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(pc.equal(self.images["split"], split).to_numpy())

    @cached_property
    def votes(self) -> tuple[Opinions, list[str]]:
        """Every grade, in the order of `grades`, and the graders' ids."""
        graders = pc.unique(self.grades["grader_id"]).sort()
        grader = pc.index_in(self.grades["grader_id"], graders).to_numpy()
        image, label = self.grades["row"].to_numpy(), self.grades["label"].to_numpy()
        votes = Opinions.collapsed(image, grader, label, len(self.images), len(self.classes))
        for name in DECLARED:
            if own := [key for key in self.grades.column_names if key.startswith(OF_GRADER + name)]:
                array: Any = np.column_stack([self.grades[key] for key in own])
                votes = replace(votes, **{name: array if name == "stated" else array[:, 0]})
        return replace(votes, ordered=bool(self.question.ordinal)), graders.to_pylist()

    @property
    def question(self) -> Question:
        return self.manifest.question

    def answers(self, rows: np.ndarray) -> tuple[Answers, np.ndarray]:
        """The ratings or tags of these ascending rows, and their adjudicated ones or NaN."""
        given, count, votes = answers_in(self.grades, self.question), len(self.images), self.votes[0]
        answers = Answers.collapsed(votes.item, votes.grader, given, count, votes.kind, votes.family)
        trusted, labelled = answers.no_trusted(), self.images["label"].to_numpy() != NO_LABEL
        trusted[labelled] = answers_in(self.images.filter(labelled), self.question)
        return answers.of_items(np.isin(np.arange(count), rows)), trusted[rows]

    @property
    def skill(self) -> np.ndarray:
        """Each grader's on the run's other questions."""
        votes, skill = self.votes[0], np.zeros(len(self.votes[1]))
        skill[votes.grader] = 0 if votes.skill is None else votes.skill
        return skill

    def targets(self) -> np.ndarray:
        """Each image's reference class where validation has one, else its mean opinion. Zero for test images."""
        targets = self.votes[0].mean_opinions()
        if self.manifest.validation == "reference":
            rows = self.rows("val")
            targets[rows] = np.eye(len(self.classes))[self.images["label"].to_numpy()[rows]]
        return targets.astype(np.float32)

    def opinions(self) -> np.ndarray:
        """[items, classes]: each item's adjudicated class, or else its mean opinion. Zero for test items."""
        labels = self.images["label"].to_numpy()
        is_labelled = labels[:, None] != NO_LABEL
        return np.where(is_labelled, np.eye(len(self.classes))[labels], self.votes[0].mean_opinions())

    def units(self, rows: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
        """A number for each of these rows, which it shares with its group and its near-copies."""
        numbers: dict[str | int, int] = {}
        names = enumerate(self.images["group"].take(rows).to_pylist())
        groups = [numbers.setdefault(group or place, len(numbers)) for place, group in names]
        return with_near_copies(np.array(groups), embeddings, self.opinions()[rows])

    def labelled_items(self, rows: np.ndarray, embeddings: np.ndarray) -> LabelledItems:
        """`rows` ascend."""
        votes = self.votes[0].of_items(np.isin(np.arange(len(self.images)), rows))
        return LabelledItems(embeddings, votes, self.images["label"].to_numpy()[rows], self.units(rows, embeddings))


def answers_in(table: pa.Table, question: Question) -> np.ndarray:
    """Of stored grades, labelled items or test labels."""
    if question.answer_type == "class":
        return table["label"].to_numpy()
    rows = np.zeros(len(table), int)
    return answers_of(TextTable(pa.table({"grade": table[ANSWER]}), ["the snapshot"], rows, rows), question)


def declared_columns(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    columns = {name: own.reshape(len(own), -1).T for name, own in arrays.items()}
    return {f"{OF_GRADER}{name}_{index}": column for name, own in columns.items() for index, column in enumerate(own)}


def answer_column(table: pa.Table) -> str:
    return ANSWER if ANSWER in table.column_names else "label"


def save_test_labels(folder: Path, labels: pa.Table) -> None:
    """`labels` has image_id, label and the user's further columns of the reference."""
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(labels, folder / "labels.parquet")
    HeldBackLabels(fingerprint=fingerprint(labels.select(["image_id", answer_column(labels)]))).save(folder)


def locations_of(images: pa.Table) -> list[Location]:
    """`images` are rows of a snapshot."""
    return list(map(Location, images["source"].to_pylist(), images["position"].to_pylist()))


def labels_of_test_rows(folder: Path, snapshot: Snapshot, rows: np.ndarray) -> pa.Table:
    HeldBackLabels.load(folder)  # refuses a newer format
    labels = pq.read_table(folder / "labels.parquet")
    ids = snapshot.images["image_id"].take(rows).cast(labels["image_id"].type)
    return labels.take(pc.index_in(ids, labels["image_id"]))


def cell_hashes(column: pa.ChunkedArray) -> np.ndarray:
    """64 bits a cell. A number stands for itself."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = column.to_numpy().astype(np.float64)
        return np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.uint64)
    encoded = column.combine_chunks().dictionary_encode()
    parts = (
        encoded.dictionary[start : start + _TEXTS_AT_ONCE]
        for start in range(0, len(encoded.dictionary), _TEXTS_AT_ONCE)
    )
    texts = (text for part in parts for text in part.to_pylist())
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8")[encoded.indices.to_numpy()]


def row_hashes(columns: Iterable[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        hashes = hashes + column
        for _ in range(2):
            hashes = (hashes ^ (hashes >> np.uint64(31))) * _MIXER
    return hashes


def unordered_digest(hashes: np.ndarray) -> str:
    return hashlib.sha256(np.sort(hashes).astype("<u8").data).hexdigest()


def fingerprint(table: pa.Table) -> str:
    """Ignores the order of the rows."""
    return unordered_digest(row_hashes(map(cell_hashes, table.columns)))
