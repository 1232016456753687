"""The served model: items in, class probabilities out, by the same steps that evaluation scored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml
from pydantic import model_validator

from whosaid.core.formats import Manifest
from whosaid.core.kernel_model import KernelModel
from whosaid.inference.abstention import Abstention
from whosaid.inference.contents import ItemError
from whosaid.inference.decision import Decision, group_codes
from whosaid.inference.encoder import Embedder, EncoderSpec
from whosaid.inference.prepare import flipped
from whosaid.inference.recipe import Recipe, graph_folder, replicate_file

VERSION_FILE = "version.txt"
REGISTRY_NOTE = "registered_model_meta"  # at the top of a model that was fetched from a registry
GROUP_COLUMNS = {"group_referral_probability": "double", "group_refer": "boolean"}

Key = TypeVar("Key")
Row = dict[str, Any]
Onlooker = Callable[[Sequence[Any], np.ndarray], None]  # is shown prepared items and their embeddings


def probability_columns(classes: Sequence[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


class ClassifierManifest(Manifest, Decision):
    FORMAT = "classifier"

    method: str
    replicate: int
    recipe: Recipe
    chains: dict[str, list[str]]  # the networks that run in turn for each method
    kernel_models: list[str] = []  # noqa: RUF012 - the methods that read the embedding, after any chain
    views: int
    abstains: bool = False
    encoder: EncoderSpec

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return stored if "encoder" in stored else stored | {"encoder": EncoderSpec.from_manifest(stored)}

    def column_types(self) -> dict[str, str]:
        """The columns of an answer, with their types as MLflow names them."""
        referral = {} if self.referral_threshold is None else {"referral_probability": "double", "refer": "boolean"}
        numbers = dict.fromkeys(["confidence", *probability_columns(self.classes)], "double")
        texts = dict.fromkeys(["error", "abstained", "model_version"], "string")
        return {"grade": "string", **numbers, **referral, **texts}


def _version_of(folder: Path) -> str | None:
    """The one that it was fetched by, or else the one that the model first got."""
    note = folder.absolute().parent.parent / REGISTRY_NOTE
    if note.is_file():
        return str(yaml.safe_load(note.read_text())["model_version"])
    return (folder / VERSION_FILE).read_text() if (folder / VERSION_FILE).is_file() else None


class Classifier:
    def __init__(self, folder: Path) -> None:
        self.manifest = manifest = ClassifierManifest.load(folder)
        self.classes = manifest.classes
        self.columns = list(manifest.column_types())
        self.version = _version_of(folder)
        self.encoder = manifest.encoder
        self._embed = Embedder(self.encoder, folder / "backbone") if self.encoder.runtime else None
        self._abstention = Abstention.load(folder) if manifest.abstains else None
        self._kernels = {name: KernelModel.load(replicate_file(folder, name, 0)) for name in manifest.kernel_models}
        fits = [(member.method, n) for member in manifest.recipe.members for n in member.replicates]
        self._fits = [(method, n) for method, n in fits if manifest.chains[method]]
        if self._fits:
            from whosaid.inference.graphs import Graph, side_by_side  # TensorFlow, which only networks need

            self._run = side_by_side(
                [
                    [
                        Graph(graph_folder(folder, own), replicate_file(folder, own, n))
                        for own in manifest.chains[method]
                    ]
                    for method, n in self._fits
                ]
            )

    def classify_each(
        self, items: Iterable[tuple[Key, bytes | ItemError]], onlooker: Onlooker | None = None
    ) -> Iterator[tuple[Key, Row]]:
        """A row of `columns` an item, in their order. One that cannot be used gets an `error`, and is referred."""
        blank: Row = dict.fromkeys(self.columns) | {"model_version": self.version}
        failed = {"refer": True} if "refer" in blank else {}
        waiting = iter(items)
        while batch := list(islice(waiting, self.encoder.batch_size)):
            prepared, answers = {}, {}
            for place, (_, content) in enumerate(batch):
                try:
                    prepared[place] = self.encoder.prepare(content)
                except ItemError as error:
                    answers[place] = {**failed, "error": str(error)}
            if prepared:
                probabilities, embeddings = self._outputs(list(prepared.values()))
                if onlooker:
                    onlooker(list(prepared.values()), embeddings)
                answers.update(zip(prepared, self._answers(probabilities, embeddings), strict=True))
            yield from ((key, blank | answers[place]) for place, (key, _) in enumerate(batch))

    def classify(self, items: Iterable[bytes | ItemError], onlooker: Onlooker | None = None) -> list[Row]:
        return [row for _, row in self.classify_each(enumerate(items), onlooker)]

    def embed(self, items: Iterable[bytes | ItemError]) -> list[np.ndarray]:
        """The vectors that abstention reads, of the items that can be used."""
        vectors: list[np.ndarray] = []
        self.classify(items, lambda _, embeddings: vectors.extend(embeddings))
        return vectors

    def decide_groups(self, rows: Sequence[Row], groups: Sequence[str]) -> list[Row]:
        """The GROUP_COLUMNS of each answer: its group's worst item decides. An item without a group stands alone."""
        risk = np.array([row["referral_probability"] or 0.0 for row in rows])
        unsure = np.array([bool(row["abstained"] or row["error"]) for row in rows], bool)
        unit = group_codes(groups)
        highest, referred = (column[unit].tolist() for column in self.manifest.of_groups(risk, unsure, unit))
        return [dict(zip(GROUP_COLUMNS, pair, strict=True)) for pair in zip(highest, referred, strict=True)]

    def _answers(self, probabilities: np.ndarray, embeddings: np.ndarray) -> Iterator[Row]:
        reasons = self._abstention.reasons(embeddings) if self._abstention else np.full(len(probabilities), "")
        columns = {
            "grade": np.array(self.classes, object)[probabilities.argmax(axis=1)],
            "confidence": probabilities.max(axis=1),
            **dict(zip(probability_columns(self.classes), probabilities.T, strict=True)),
            "abstained": np.where(reasons == "", None, reasons),  # type: ignore[call-overload]
        }
        if self.manifest.referral_threshold is not None:
            risk = self.manifest.risk(probabilities)
            columns |= {"referral_probability": risk, "refer": self.manifest.refers(risk, reasons != "")}
        for cells in zip(*(column.tolist() for column in columns.values()), strict=True):
            yield dict(zip(columns, cells, strict=True))

    def _outputs(self, prepared: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities, and the unflipped items' embeddings: a frozen encoder's, or else the first network's."""
        if self._embed:
            inputs = list(self._embed(prepared, self.manifest.views).swapaxes(0, 1))
        else:
            inputs = [flipped(np.stack(prepared), view) for view in range(self.manifest.views)]
        by_fit, embeddings = {}, inputs[0]
        if self._fits:
            views = [self._run(values) for values in inputs]
            mean = np.mean([view["probabilities"].numpy() for view in views], axis=0)
            by_fit = dict(zip(self._fits, mean, strict=True))
            embeddings = inputs[0] if self._embed else views[0]["representation"].numpy()
        by_fit |= {(name, 0): model.probabilities(embeddings) for name, model in self._kernels.items()}
        return self.manifest.recipe.probabilities(lambda method, replicate: by_fit[method, replicate]), embeddings
