"""The challenger, its rivals and the test labels, read from their stages' artifacts and lined up by image."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from whosaid.core.formats import Manifest
from whosaid.data.snapshot import Snapshot, labels_of_test_rows
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.learned import Learned
from whosaid.evaluation.picture_scores import PictureScores
from whosaid.evaluation.promotion import Rival
from whosaid.evaluation.stored_evaluation import served_test_probabilities
from whosaid.inference.decision import Decision


class Contestant(BaseModel):
    version: int
    decision: Decision

    def scores_file(self, folder: Path) -> Path:
        return folder / f"{self.version}-scores.npz"

    def learned_file(self, folder: Path) -> Path:
        """It is absent where nothing is on record."""
        return folder / f"{self.version}-learned.npz"


class Contestants(Manifest):
    FORMAT = "champion"

    challenger: Contestant
    champion: Contestant | None
    anchor: Contestant | None  # the last champion that did not need the margin, if that is an earlier one
    pictures_decoded: int


def truth_of(snapshot: Snapshot, test_labels_dir: Path, rows: np.ndarray) -> Truth:
    labels = labels_of_test_rows(test_labels_dir, snapshot, rows)["label"].to_numpy()
    groups = snapshot.images["group"].take(rows).to_pylist()
    return Truth(labels, snapshot.classes, snapshot.manifest.positive_labels, groups, snapshot.manifest.provisional)


@dataclass(frozen=True)
class Contest:
    rows: np.ndarray  # of the snapshot
    truth: Truth
    challenger: Answers
    champion: Rival | None = None
    anchor: Rival | None = None

    @classmethod
    def load(cls, snapshot: Snapshot, test_labels_dir: Path, evaluation_dir: Path, champion_dir: Path) -> Self:
        rows, stored = served_test_probabilities(evaluation_dir)[0], Contestants.load(champion_dir)
        hashes, new = (
            snapshot.images["sha256"].take(rows).to_pylist(),
            ~Learned.of(snapshot.images).seen(snapshot.images),
        )

        def answers(own: Contestant) -> Answers:
            return PictureScores.load(own.scores_file(champion_dir)).answers(own.decision, hashes)

        def rival(own: Contestant | None) -> Rival | None:
            if own is None:
                return None
            if not own.learned_file(champion_dir).is_file():
                return Rival(own.version, answers(own), new[rows], learning_known=False)
            seen = Learned.load(own.learned_file(champion_dir)).seen(snapshot.images)
            return Rival(own.version, answers(own), (new & ~seen)[rows])

        truth = truth_of(snapshot, test_labels_dir, rows)
        return cls(rows, truth, answers(stored.challenger), rival(stored.champion), rival(stored.anchor))
