"""The test set with the answers of the challenger and of earlier champions, lined up by item."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from whosaid.config.operations import Referral
from whosaid.core.formats import Manifest
from whosaid.data.snapshot import Snapshot, answers_in, labels_of_test_rows
from whosaid.evaluation.answers import Answers, ItemScores, Truth
from whosaid.evaluation.learned import Learned
from whosaid.evaluation.promotion import Incumbent
from whosaid.evaluation.results import served_test_probabilities
from whosaid.inference.decision import Decision


class ScoredModel(BaseModel):
    version: int
    decision: Decision
    target: Referral | None = None  # of its threshold
    refused: dict[str, list[float]] = {}  # by metric, the differences from it of the challengers that it outlasted

    def scores_file(self, folder: Path) -> Path:
        return folder / f"{self.version}-scores.npz"

    def learned_file(self, folder: Path) -> Path:
        """It is absent where nothing is on record."""
        return folder / f"{self.version}-learned.npz"


class ScoredModels(Manifest):
    FORMAT = "champion"

    challenger: ScoredModel
    champion: ScoredModel | None
    anchor: ScoredModel | None  # the last champion that did not need the margin, if that is an earlier one
    pictures_decoded: int
    other_questions: tuple[int, list[str]] | None = None  # the champion and its questions, where those are not today's


def truth_of(snapshot: Snapshot, test_labels_dir: Path, rows: np.ndarray) -> Truth:
    labels = answers_in(labels_of_test_rows(test_labels_dir, snapshot, rows), snapshot.question)
    groups = snapshot.images["group"].take(rows).to_pylist()
    return Truth(labels, snapshot.question, groups, snapshot.manifest.provisional)


@dataclass(frozen=True)
class Holdout:
    rows: np.ndarray  # of the snapshot
    truth: Truth
    challenger: Answers
    champion: Incumbent | None = None
    anchor: Incumbent | None = None

    @classmethod
    def load(cls, snapshot: Snapshot, test_labels_dir: Path, evaluation_dir: Path, champion_dir: Path) -> Self:
        rows, stored = served_test_probabilities(evaluation_dir)[0], ScoredModels.load(champion_dir)
        hashes = snapshot.images["sha256"].take(rows).to_pylist()
        new = ~Learned.of(snapshot.images).seen(snapshot.images)

        def answers(own: ScoredModel) -> Answers:
            return ItemScores.load(own.scores_file(champion_dir)).answers(own.decision, hashes)

        def incumbent(own: ScoredModel | None) -> Incumbent | None:
            if own is None:
                return None
            file = own.learned_file(champion_dir)
            unseen = new & ~Learned.load(file).seen(snapshot.images) if file.is_file() else new
            return Incumbent(own.version, answers(own), unseen[rows], file.is_file(), own.target, own.refused)

        truth = truth_of(snapshot, test_labels_dir, rows)
        return cls(rows, truth, answers(stored.challenger), incumbent(stored.champion), incumbent(stored.anchor))
