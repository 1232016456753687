"""Stored predictions scored on the validation split. Evaluation and tuning both start here."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from whosaid.config import Config
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.scoring import Scorer
from whosaid.evaluation.stored import StoredPredictions

ScoresByMethod = dict[str, list[dict[str, float | None]]]


class Candidates:
    """Every fit of the config's methods."""

    def __init__(
        self, config: Config, snapshot: Snapshot, features_dir: Path, predictions_dirs: Sequence[Path]
    ) -> None:
        self.stored = StoredPredictions.load(predictions_dirs)
        self.fits = {name: self.stored.fits[name] for name in config.method_names() if name in self.stored.fits}
        with np.load(features_dir / "rows.npz") as file:
            self.rows: dict[str, np.ndarray] = dict(file)
        targets = snapshot.targets()
        train_target, val_target = targets[self.rows["train"]], targets[self.rows["val"]]
        positive = snapshot.manifest["positive_labels"]
        self.scorers = {name: Scorer(config, name, positive, train_target, val_target) for name in self.fits}
        self.validation = self.score("val", val_target)

    def score(self, split: str, target: np.ndarray) -> ScoresByMethod:
        return {
            name: [self.scorers[name](split, target, fit.probabilities(split)) for fit in fits]
            for name, fits in self.fits.items()
        }
