"""The served model: picture bytes in, class probabilities out, by the same steps that evaluation scored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.evaluation.prior import shifted
from whosaid.formats import read_manifest
from whosaid.imaging.decode import PictureError
from whosaid.imaging.prepare import Preparation, flipped

BATCH_SIZE = 16


def probability_columns(classes: Sequence[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def column_types(classes: Sequence[str], refers: bool) -> dict[str, str]:
    """The columns of an answer, with their types as MLflow names them."""
    referral = {"referral_probability": "double", "refer": "boolean"} if refers else {}
    numbers = dict.fromkeys(["confidence", *probability_columns(classes)], "double")
    return {"grade": "string", **numbers, **referral, "error": "string"}


class Classifier:
    def __init__(self, folder: Path) -> None:
        manifest = read_manifest(folder, "classifier")
        from whosaid.graphs import Graph  # TensorFlow, only once the folder is known to be a model

        self.classes: list[str] = manifest["classes"]
        self.binary: bool = manifest["binary"]
        self._is_positive = np.isin(self.classes, manifest["positive_classes"])
        self._threshold: float | None = manifest["referral_threshold"]
        self.columns = list(column_types(self.classes, refers=self._threshold is not None))
        self._preparation = Preparation(**manifest["preparation"])
        self._views: int = manifest["views"]
        self._log_prior_shift = np.array(manifest["log_prior_shift"])
        self._steps = [
            Graph(folder / step["graph"], step["weights"] and folder / step["weights"]) for step in manifest["steps"]
        ]

    def classify(self, pictures: Sequence[bytes]) -> list[dict[str, Any]]:
        """A row of `columns` a picture. One that cannot be used gets an `error` and no grade; the others go on."""
        rows: list[dict[str, Any]] = [dict.fromkeys(self.columns) for _ in pictures]
        for start in range(0, len(pictures), BATCH_SIZE):
            prepared = {}
            for index, content in enumerate(pictures[start : start + BATCH_SIZE], start):
                try:
                    prepared[index] = self._preparation.apply(content)
                except PictureError as error:
                    rows[index]["error"] = str(error)
            if prepared:
                for index, shares in zip(prepared, self._probabilities(np.stack(list(prepared.values()))), strict=True):
                    rows[index] = dict(zip(self.columns, self._answer(shares), strict=True))
        return rows

    def _answer(self, shares: np.ndarray) -> list[Any]:
        risk = float(shares[self._is_positive].sum())
        referral = [] if self._threshold is None else [risk, risk >= self._threshold]
        return [self.classes[shares.argmax()], float(shares.max()), *shares.tolist(), *referral, None]

    def _probabilities(self, pixels: np.ndarray) -> np.ndarray:
        views = []
        for view in range(self._views):
            tensors = {"pixels": flipped(pixels, view)}
            for step in self._steps:
                tensors |= step(tensors)
            views.append(np.asarray(tensors["probabilities"]))
        return shifted(np.mean(views, axis=0), self._log_prior_shift)
