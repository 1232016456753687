"""report.html and the model card, from a run's artifacts."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.config import Config
from whosaid.consensus.graders import evidence
from whosaid.consensus.graders.reliability import wilson
from whosaid.core import storage
from whosaid.core.code_version import code_version
from whosaid.data.readers.table import column_key
from whosaid.data.set_aside import load_set_aside
from whosaid.data.snapshot import USER_COLUMN, Snapshot, labels_of_test_rows
from whosaid.evaluation.holdout import Holdout
from whosaid.evaluation.report.diagnosis import REGISTERED, Diagnosis, compare_models, verdict_sentence
from whosaid.evaluation.report.flips import Flips
from whosaid.evaluation.report.graders import grader_section
from whosaid.evaluation.report.render import render
from whosaid.evaluation.report.thumbnails import Preview, previews
from whosaid.evaluation.results import StoredEvaluation
from whosaid.evaluation.served_figures import describe_serving
from whosaid.inference.contents import NOUNS
from whosaid.inference.encoder import EncoderSpec

FILE = "report.html"
_MISTAKES, _CURVES, _SET_ASIDE = 24, 4, 100


@dataclass(frozen=True)
class Report:
    config: Config
    snapshot: Snapshot
    holdout: Holdout
    evaluation: StoredEvaluation
    results: Mapping[str, Any]
    cache_uri: str
    flips: Flips | None = None

    def write(
        self,
        evaluation_dir: Path,
        test_labels_dir: Path,
        features_dir: Path,
        earlier_graders: Path | None,
        folder: Path,
    ) -> None:
        settings, diagnosis = self.config.report, Diagnosis(self.holdout)
        with np.load(evaluation_dir / "rightness.npz") as stored:
            comparisons = compare_models(self.holdout, dict(stored))
        reference = labels_of_test_rows(test_labels_dir, self.snapshot, self.holdout.rows)
        columns = {
            n.removeprefix(USER_COLUMN): reference[n].to_pylist()
            for n in reference.column_names
            if n.startswith(USER_COLUMN)
        }
        if not settings.columns:  # a report that is handed around does not list patients unasked
            private = (column_key(self.config.data.group_column or ""), "patient", "patient_id", "grader_id")
            columns = {name: texts for name, texts in columns.items() if name not in private}
        graded = evidence.Evidence.load(str(evaluation_dir / evidence.FILE))
        page = render(
            "report.html.jinja",
            config=self.config,
            results=self.results,
            verdict=verdict_sentence(self.results, comparisons),
            serving=describe_serving(self.results),
            comparisons=comparisons,
            REGISTERED=REGISTERED,
            by_group=any(self.holdout.truth.groups),
            diagnosis=diagnosis,
            curves=self._curves(comparisons.baseline, comparisons.metric),
            slices=diagnosis.by_columns(columns, settings.columns),
            mistakes=self._mistakes(diagnosis),
            flips=self.flips,
            graders=grader_section(graded, self.evaluation, earlier_graders, settings.pseudonyms, folder),
            set_aside=load_set_aside(features_dir)[:_SET_ASIDE],
        )
        storage.write_bytes(str(folder / FILE), page.encode(errors="replace"))

    def _curves(self, baseline: str, metric: str) -> dict[str, tuple[list[int], list[float], int]]:
        """The best replicate's validation error by epoch, and the epoch kept."""
        training, weights = self.evaluation.training, self.results["ensemble"]
        wanted = (self.results["selected"], baseline, *sorted(weights, key=weights.get, reverse=True), "dn", *training)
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
        shown = [Preview()] * len(worst)
        if self.config.report.thumbnails:
            shown = previews(images, self.snapshot.manifest.items.form, self.cache_uri)
        return [
            {
                "image_id": image_id,
                "picture": preview.picture,
                "text": preview.text,
                "truth": diagnosis.classes[diagnosis.labels[row]],
                "predicted": diagnosis.classes[diagnosis.probabilities[row].argmax()],
                "confidence": diagnosis.probabilities[row].max(),
            }
            for row, image_id, preview in zip(worst, images["image_id"].to_pylist(), shown, strict=True)
        ]


CARD_FILE = "MODEL_CARD.md"
_FEW_IMAGES = 20


def model_card(config: Config, results: Mapping[str, Any], diagnosis: Diagnosis, encoder: EncoderSpec) -> str:
    confusion, classes = diagnosis.confusion, np.array(diagnosis.classes, object)
    images, right = confusion.sum(axis=1), confusion.diagonal()
    weakest = min(np.flatnonzero(images), key=lambda label: right[label] / images[label])
    return render(
        "card.md.jinja",
        config=config,
        results=results,
        encoder=encoder,
        noun=NOUNS[encoder.kind],
        serving=describe_serving(results),
        code_version=code_version(),
        error_interval=wilson(images.sum() - right.sum(), images.sum()),
        weakest=(classes[weakest], right[weakest], images[weakest]),
        scarce=classes[images < _FEW_IMAGES].tolist(),
        few=_FEW_IMAGES,
    )
