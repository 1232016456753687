"""The served model: items in, class probabilities out, by the same steps that evaluation scored."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml
from pydantic import model_validator

from whosaid.core.form import Form
from whosaid.core.formats import Manifest
from whosaid.inference.abstention import Abstention
from whosaid.inference.contents import ItemError
from whosaid.inference.decision import Decision, group_codes
from whosaid.inference.encoder import Embedder, EncoderSpec, with_encoder
from whosaid.inference.estimator_models import KERNEL, load_model
from whosaid.inference.prepare import flipped
from whosaid.inference.recipe import Recipe, graph_folder, head_of, replicate_file

VERSION_FILE = "version.txt"
REGISTRY_NOTE = "registered_model_meta"  # at the top of a model that was fetched from a registry
_GROUP_COLUMNS = {"group_referral_probability": "double", "group_refer": "boolean"}

Key = TypeVar("Key")
Row = dict[str, Any]
_ByFit = dict[tuple[str, int], np.ndarray]  # probabilities, by method and replicate
Onlooker = Callable[[Sequence[Any], np.ndarray], None]  # is shown prepared items and their embeddings


class ClassifierManifest(Manifest, Decision):
    FORMAT = "classifier"

    method: str
    replicate: int
    recipe: Recipe
    chains: dict[str, list[str]]  # the networks that run in turn for each method
    estimators: dict[str, str]  # the methods that read the embedding, after any chain, and their loaders
    head: tuple[int, int] | None = None  # its span of the outputs, where several questions share a network
    views: int
    abstains: bool = False
    encoder: EncoderSpec

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_formats(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return with_encoder({"estimators": dict.fromkeys(stored.get("kernel_models", ()), KERNEL)} | stored)

    def column_types(self) -> dict[str, str]:
        """The columns of an answer, with their types as MLflow names them."""
        referral = {} if self.referral_threshold is None else {"referral_probability": "double", "refer": "boolean"}
        blank = self.answer_columns(np.zeros((1, len(self.predicted_columns))))
        answer = {name: "double" if column.dtype.kind == "f" else "string" for name, column in blank.items()}
        texts = dict.fromkeys(["error", "abstained", "model_version"], "string")
        return {**answer, **referral, **texts}


def _version_of(folder: Path) -> str | None:
    """The one that it was fetched by, or else the one that the model first got."""
    note = folder.absolute().parent.parent / REGISTRY_NOTE
    if note.is_file():
        return str(yaml.safe_load(note.read_text())["model_version"])
    return (folder / VERSION_FILE).read_text() if (folder / VERSION_FILE).is_file() else None


def classifier_manifests(folder: Path) -> dict[str, ClassifierManifest]:
    """By question."""
    form = Form.load(folder)
    return {name: ClassifierManifest.load(form.part(folder, name)) for name in form.names}


def column_types(form: Form, manifests: Mapping[str, ClassifierManifest]) -> dict[str, str]:
    return {form.column(name, key): kind for name, own in manifests.items() for key, kind in own.column_types().items()}


def group_column_types(form: Form, manifests: Mapping[str, ClassifierManifest]) -> dict[str, str]:
    referring = [name for name, own in manifests.items() if own.referral_threshold is not None]
    return {form.column(name, key): kind for name in referring for key, kind in _GROUP_COLUMNS.items()}


class Classifier:
    """It prepares and embeds an item once, and answers every question about it."""

    def __init__(self, folder: Path, only: str | None = None) -> None:
        """With `only`, it is the model of that question alone."""
        stored = Form.load(folder)
        self.form = stored if only is None else Form(names=[only])
        self._questions = {name: _QuestionModel(stored.part(folder, name)) for name in self.form.names}
        self.manifests = {name: own.manifest for name, own in self._questions.items()}
        self.manifest = self.manifests[self.form.names[0]]  # the questions share its encoder and views
        shared = _Networks(folder, self.manifest) if stored.heads else None
        self._networks = {
            name: shared or _Networks(stored.part(folder, name), own) for name, own in self.manifests.items()
        }
        self.columns = list(column_types(self.form, self.manifests))
        self.group_columns = list(group_column_types(self.form, self.manifests))
        self.version = _version_of(folder)
        self.encoder = self.manifest.encoder
        self._embed = Embedder(self.encoder, folder / "backbone") if self.encoder.runtime else None

    def classify_each(
        self, items: Iterable[tuple[Key, bytes | ItemError]], onlooker: Onlooker | None = None
    ) -> Iterator[tuple[Key, Row]]:
        """A row of `columns` an item, in their order. One that cannot be used gets an `error`, and is referred."""
        blank = dict.fromkeys(self.columns) | self._in_every_question({"model_version": self.version})
        waiting = iter(items)
        while batch := list(islice(waiting, self.encoder.batch_size)):
            prepared, answers = {}, {}
            for place, (_, content) in enumerate(batch):
                try:
                    prepared[place] = self.encoder.prepare(content)
                except ItemError as error:
                    answers[place] = self._in_every_question({"refer": True, "error": str(error)})
            if prepared:
                answers.update(zip(prepared, self._answers(list(prepared.values()), onlooker), strict=True))
            yield from ((key, blank | answers[place]) for place, (key, _) in enumerate(batch))

    def classify(self, items: Iterable[bytes | ItemError], onlooker: Onlooker | None = None) -> list[Row]:
        return [row for _, row in self.classify_each(enumerate(items), onlooker)]

    def embed(self, items: Iterable[bytes | ItemError]) -> list[np.ndarray]:
        """The vectors that abstention reads, of the items that can be used."""
        vectors: list[np.ndarray] = []
        self.classify(items, lambda _, embeddings: vectors.extend(embeddings))
        return vectors

    def by_question(self, rows: Sequence[Row]) -> dict[str, list[Row]]:
        """As a model of each question alone would give them."""
        columns = {name: list(own.column_types()) for name, own in self.manifests.items()}
        return {
            name: [{key: row[self.form.column(name, key)] for key in keys} for row in rows]
            for name, keys in columns.items()
        }

    def decide_groups(self, rows: Sequence[Row], groups: Sequence[str]) -> list[Row]:
        """The `group_columns` of each answer: its group's worst item decides. An item without a group stands alone."""
        unit, columns = group_codes(groups), []
        for name, own in self.by_question(rows).items():
            if self.manifests[name].referral_threshold is not None:
                risk = np.array([row["referral_probability"] or 0.0 for row in own])
                unsure = np.array([bool(row["abstained"] or row["error"]) for row in own], bool)
                columns += [column[unit] for column in self.manifests[name].of_groups(risk, unsure, unit)]
        return _rows(dict(zip(self.group_columns, columns, strict=True)))

    def _in_every_question(self, cells: Row) -> Row:
        named = {self.form.column(name, key): cell for name in self.form.names for key, cell in cells.items()}
        return {column: cell for column, cell in named.items() if column in self.columns}

    def _answers(self, prepared: Sequence[Any], onlooker: Onlooker | None) -> list[Row]:
        if self._embed:
            inputs = list(self._embed(prepared, self.manifest.views).swapaxes(0, 1))
        else:
            inputs = [flipped(np.stack(prepared), view) for view in range(self.manifest.views)]
        columns: dict[str, np.ndarray] = {}
        outputs = {networks: networks(inputs) for networks in set(self._networks.values())}
        for name, question in self._questions.items():
            by_network, embeddings = outputs[self._networks[name]]
            columns |= {self.form.column(name, key): own for key, own in question(by_network, embeddings).items()}
        if onlooker:
            onlooker(prepared, embeddings)
        return _rows(columns)


def _rows(columns: Mapping[str, np.ndarray]) -> list[Row]:
    cells = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, own, strict=True)) for own in cells]


class _Networks:
    """Those of one question, or the one that all share. There may be none."""

    def __init__(self, folder: Path, manifest: ClassifierManifest) -> None:
        fits = [(member.method, n) for member in manifest.recipe.members for n in member.replicates]
        self._chains = [(manifest.chains[method], n) for method, n in fits if manifest.chains[method]]
        self._is_tuned = not manifest.encoder.runtime
        if self._chains:
            from whosaid.inference.graphs import Graph, side_by_side  # TensorFlow, which only networks need

            self._run = side_by_side(
                [
                    [Graph(graph_folder(folder, own), replicate_file(folder, own, n)) for own in chain]
                    for chain, n in self._chains
                ]
            )

    def __call__(self, inputs: Sequence[np.ndarray]) -> tuple[_ByFit, np.ndarray]:
        """From each view's inputs to each fit's probabilities, and the encoder's or the first network's vectors."""
        if not self._chains:
            return {}, inputs[0]
        views = [self._run(values) for values in inputs]
        mean = np.mean([view["probabilities"].numpy() for view in views], axis=0)
        by_fit = {(chain[-1], n): own for (chain, n), own in zip(self._chains, mean, strict=True)}
        return by_fit, views[0]["representation"].numpy() if self._is_tuned else inputs[0]


class _QuestionModel:
    def __init__(self, folder: Path) -> None:
        self.manifest = manifest = ClassifierManifest.load(folder)
        self._abstention = Abstention.load(folder) if manifest.abstains else None
        self._estimators = {
            name: load_model(loader, replicate_file(folder, name, 0)) for name, loader in manifest.estimators.items()
        }

    def __call__(self, by_network: _ByFit, embeddings: np.ndarray) -> dict[str, np.ndarray]:
        head = self.manifest.head
        by_fit = {fit: head_of(own, head) if head else own for fit, own in by_network.items()}
        by_fit |= {(name, 0): model.probabilities(embeddings) for name, model in self._estimators.items()}
        predicted = self.manifest.recipe.probabilities(lambda method, replicate: by_fit[method, replicate])
        reasons = self._abstention.reasons(embeddings) if self._abstention else np.full(len(predicted), "")
        columns = self.manifest.answer_columns(predicted)
        columns["abstained"] = np.where(reasons == "", None, reasons)  # type: ignore[call-overload]
        if self.manifest.referral_threshold is not None:
            risk = self.manifest.risk(predicted)
            columns |= {"referral_probability": risk, "refer": self.manifest.refers(risk, reasons != "")}
        return columns
