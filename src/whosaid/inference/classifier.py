"""The served model: items in, class probabilities out, by the same steps that evaluation scored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.core.formats import read_manifest
from whosaid.inference.contents import ItemError
from whosaid.inference.encoder import Embedder, EncoderSpec
from whosaid.inference.prepare import flipped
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
        self.encoder = EncoderSpec.from_manifest(manifest)
        self._embed = Embedder(self.encoder, folder / "backbone") if self.encoder.runtime else None
        self._views: int = manifest["views"]
        self._recipe = Recipe.from_json(manifest["recipe"])
        self._fits = [(member.method, n) for member in self._recipe.members for n in member.replicates]
        self._run = side_by_side(
            [
                [
                    Graph(graph_folder(folder, name), replicate_file(folder, name, n))
                    for name in manifest["chains"][method]
                ]
                for method, n in self._fits
            ]
        )

    def classify(self, items: Sequence[bytes | ItemError]) -> list[dict[str, Any]]:
        """A row of `columns` an item. One that cannot be used gets an `error` and no grade; the others go on."""
        rows: list[dict[str, Any]] = [dict.fromkeys(self.columns) for _ in items]
        size = self.encoder.batch_size
        for start in range(0, len(items), size):
            prepared = {}
            for index, content in enumerate(items[start : start + size], start):
                try:
                    prepared[index] = self.encoder.prepare(content)
                except ItemError as error:
                    rows[index]["error"] = str(error)
            if prepared:
                probabilities = self._probabilities(self._inputs(list(prepared.values())))
                for index, shares in zip(prepared, probabilities, strict=True):
                    rows[index] = dict(zip(self.columns, self._answer(shares), strict=True))
        return rows

    def _answer(self, shares: np.ndarray) -> list[Any]:
        risk = float(shares[self._is_positive].sum())
        referral = [] if self._threshold is None else [risk, risk >= self._threshold]
        return [self.classes[shares.argmax()], float(shares.max()), *shares.tolist(), *referral, None]

    def _inputs(self, prepared: Sequence[Any]) -> list[np.ndarray]:
        """For each view, what the networks read: a frozen encoder's vectors, or else pixels."""
        if self._embed:
            return list(self._embed(prepared, self._views).swapaxes(0, 1))
        return [flipped(np.stack(prepared), view) for view in range(self._views)]

    def _probabilities(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        views = [self._run(values).numpy() for values in inputs]
        by_fit = dict(zip(self._fits, np.mean(views, axis=0), strict=True))
        return self._recipe.probabilities(lambda method, replicate: by_fit[method, replicate])
