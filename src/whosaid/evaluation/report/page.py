"""The details of report.html, and the model card, from a run's artifacts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.config import Config
from whosaid.core.code_version import code_version
from whosaid.data.readers.table import column_key
from whosaid.data.set_aside import load_set_aside
from whosaid.data.snapshot import USER_COLUMN, Snapshot, labels_of_test_rows
from whosaid.evaluation.holdout import Holdout
from whosaid.evaluation.report.diagnosis import REGISTERED, Comparisons, Diagnosis
from whosaid.evaluation.report.flips import Flips
from whosaid.evaluation.report.render import render
from whosaid.evaluation.report.thumbnails import Preview, previews
from whosaid.evaluation.results import Results, Served, StoredEvaluation
from whosaid.evaluation.served_figures import by_class, describe_serving, mean_loss
from whosaid.inference.contents import NOUNS
from whosaid.inference.encoder import EncoderSpec

CARD_FILE = "MODEL_CARD.md"
_MISTAKES, _CURVES, _SET_ASIDE, _FEW_ITEMS = 24, 4, 100, 20


@dataclass(frozen=True)
class Details:
    """All of the page that lies under its summary."""

    config: Config
    snapshot: Snapshot
    holdout: Holdout
    evaluation: StoredEvaluation
    results: Results

    def render(
        self, comparisons: Comparisons, flips: Flips | None, graders: dict[str, Any], test_labels: Path, features: Path
    ) -> str:
        named, diagnosis = self.config.report.columns, Diagnosis(self.holdout)
        reference = labels_of_test_rows(test_labels, self.snapshot, self.holdout.rows).to_pydict()
        columns = {
            name.removeprefix(USER_COLUMN): own for name, own in reference.items() if name.startswith(USER_COLUMN)
        }
        if not named:  # a report that is handed around does not list patients unasked
            private = (column_key(self.config.data.group_column or ""), "patient", "patient_id", "grader_id")
            columns = {name: texts for name, texts in columns.items() if name not in private}
        return render(
            "details.html.jinja",
            config=self.config,
            results=self.results,
            comparisons=comparisons,
            REGISTERED=REGISTERED,
            by_group=any(self.holdout.truth.groups),
            diagnosis=diagnosis,
            error=mean_loss(self.holdout.truth, self.holdout.challenger),
            by_class=by_class(self.holdout.truth, self.holdout.challenger),
            curves=self._curves(comparisons.baseline, comparisons.metric.replace("mae", "error")),
            slices=diagnosis.by_columns(columns, named),
            mistakes=self._mistakes(diagnosis),
            flips=flips,
            graders=graders,
            set_aside=load_set_aside(features)[:_SET_ASIDE],
        )

    def _curves(self, baseline: str, metric: str) -> dict[str, tuple[list[int], list[float], int]]:
        """The best replicate's validation error by epoch, and the epoch kept."""
        training, weights = self.evaluation.training, self.results.ensemble
        heaviest = sorted(weights, key=weights.__getitem__, reverse=True)
        wanted = (self.results.selected, baseline, *heaviest, "dn", *training)
        fits = {name: training[name].fits[training[name].best] for name in wanted if name in training}
        curves = {
            name: ([p["epoch"] for p in fit.curve], [p[f"val_{metric}"] for p in fit.curve], fit.best_epoch)
            for name, fit in fits.items()
            if f"val_{metric}" in fit.curve[0]
        }
        return dict(list(curves.items())[:_CURVES])

    def _mistakes(self, diagnosis: Diagnosis) -> list[dict[str, Any]]:
        worst = diagnosis.worst_mistakes(_MISTAKES)
        images = self.snapshot.images.take(self.holdout.rows[worst])
        truth, said = self.holdout.truth, self.holdout.challenger.grades
        true = np.where(truth.is_positive, "positive", "negative") if self.holdout.challenger.binary else truth.texts
        looks = [Preview()] * len(worst)
        if self.config.report.thumbnails:
            looks = previews(images, self.snapshot.manifest.items.form)
        return [
            {
                "image_id": image_id,
                "picture": preview.picture,
                "text": preview.text,
                "truth": true[row],
                "predicted": said[row],
                "confidence": diagnosis.probabilities[row].max() if truth.is_class else None,
            }
            for row, image_id, preview in zip(worst, images["image_id"].to_pylist(), looks, strict=True)
        ]


def model_card(config: Config, title: str, results: Served, holdout: Holdout, encoder: EncoderSpec) -> str:
    truth, answers = holdout.truth, holdout.challenger
    counts = by_class(truth, answers)
    return render(
        "card.md.jinja",
        config=config,
        title=title,
        question=truth.question,
        results=results,
        encoder=encoder,
        noun=NOUNS[encoder.kind],
        serving=describe_serving(results),
        code_version=code_version(),
        error=mean_loss(truth, answers),
        weakest=min((own for own in counts if own.items), key=lambda own: own.right / own.items, default=None),
        scarce=[own.name for own in counts if own.items < _FEW_ITEMS],
        few=_FEW_ITEMS,
    )
