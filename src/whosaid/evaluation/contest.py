"""The challenger, the champion and the test labels, read from their stages' artifacts and lined up by image."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whosaid.core.formats import read_manifest
from whosaid.data.snapshot import Snapshot, labels_of_test_rows
from whosaid.evaluation.picture_scores import PictureScores
from whosaid.evaluation.promotion import Answers, Truth


@dataclass(frozen=True)
class Contest:
    rows: np.ndarray  # of the snapshot
    truth: Truth
    challenger: Answers
    champion: tuple[int, Answers] | None

    @classmethod
    def load(cls, snapshot: Snapshot, test_labels_dir: Path, evaluation_dir: Path, champion_dir: Path) -> "Contest":
        served = read_manifest(evaluation_dir, "evaluation")["served"]
        with np.load(evaluation_dir / "served.npz") as stored:
            rows, challenger = stored["test_rows"], Answers(stored["test"], served["classes"], served["binary"])
        images, champion = snapshot.images.take(rows), None
        if number := read_manifest(champion_dir, "champion")["version"]:
            scores = PictureScores.load(champion_dir / "scores.npz")
            champion = number, Answers(scores.of(images["sha256"].to_pylist()), scores.classes, scores.binary)
        labels = labels_of_test_rows(test_labels_dir, snapshot, rows)["label"].to_numpy()
        truth = Truth(labels, snapshot.classes, snapshot.manifest["positive_labels"], images["group"].to_pylist())
        return cls(rows, truth, challenger, champion)

    def challenger_scores(self, snapshot: Snapshot) -> PictureScores:
        """Pictures that the challenger could not use are included, so that it never has to try them again."""
        hashes, answers = snapshot.images["sha256"], self.challenger
        by_hash = dict.fromkeys(hashes.take(snapshot.rows("test")).to_pylist(), np.zeros(len(answers.classes)))
        by_hash |= zip(hashes.take(self.rows).to_pylist(), answers.probabilities, strict=True)
        return PictureScores(list(answers.classes), answers.binary, by_hash)
