"""The served model: picture bytes in, class probabilities out, by the same steps that evaluation scored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.core.formats import read_manifest
from whosaid.inference.decode import PictureError
from whosaid.inference.prepare import Preparation, flipped
from whosaid.inference.recipe import Recipe, graph_folder, replicate_file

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
        from whosaid.inference.graphs import (  # TensorFlow, only once the folder is known to be a model
            Graph,
            side_by_side,
        )

        self.classes: list[str] = manifest["classes"]
        self.binary: bool = manifest["binary"]
        self._is_positive = np.isin(self.classes, manifest["positive_classes"])
        self._threshold: float | None = manifest["referral_threshold"]
        self.columns = list(column_types(self.classes, refers=self._threshold is not None))
        self._preparation = Preparation(**manifest["preparation"])
        self._views: int = manifest["views"]
        self._recipe = Recipe.from_json(manifest["recipe"])
        self._fits = [(member.method, n) for member in self._recipe.members for n in member.replicates]
        self._run = side_by_side(
            Graph(folder / manifest["backbone"]) if manifest["backbone"] else None,
            [
                [
                    Graph(graph_folder(folder, name), replicate_file(folder, name, n))
                    for name in manifest["chains"][method]
                ]
                for method, n in self._fits
            ],
            self._preparation.image_size,
        )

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
        views = [self._run(flipped(pixels, view)).numpy() for view in range(self._views)]
        by_fit = dict(zip(self._fits, np.mean(views, axis=0), strict=True))
        return self._recipe.probabilities(lambda method, replicate: by_fit[method, replicate])
