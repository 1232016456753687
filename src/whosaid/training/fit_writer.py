"""A training task's artifacts, filled from new fits or from the cache. `evaluation.stored_fits` gives their layout."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from whosaid.config.method_registry import METHODS
from whosaid.core import messages, storage
from whosaid.core.formats import Manifest, packed
from whosaid.data.prepared import Features
from whosaid.evaluation.stored_fits import FitDetails, Models, Predictions
from whosaid.inference.recipe import graph_folder, replicate_file
from whosaid.training.dataset import HEAD_OUTPUTS, Outputs, mean_probabilities
from whosaid.training.kept_fits import PREDICTIONS, WEIGHTS, KeptFit, KeptFits

_HEAD_OUTPUTS, _EMBEDDINGS, _GRAPH = "head_outputs", "embeddings", "graph/"


@dataclass(frozen=True)
class Trained:
    """One replicate of any method, whatever framework fitted it."""

    weights: bytes  # the file that a served model loads
    outputs: Outputs
    details: FitDetails
    export: Callable[[Path], None] | None = None  # writes the graph that a network's replicates share


class Fits(Protocol):
    def trained(self, method: str, replicate: int, names: tuple[str, ...] = ()) -> Trained:
        """Fits the method, or loads it from the cache. Its outputs are the probabilities, and any others named."""


class HeadOutputs(Manifest):
    """Doctor Net's outputs, computed once for all the averaging methods. SPLIT.NAME holds [views, items, ...]."""

    FORMAT = "head-outputs"

    replicates: list[int]
    weights: dict[int, str] = {}  # noqa: RUF012 - the hash of each replicate's

    @staticmethod
    def read(folder: Path, method: str, replicate: int) -> Outputs:
        outputs: Outputs = {}
        with np.load(replicate_file(folder, method, replicate)) as stored:
            for key, views in stored.items():
                split, _, name = key.partition(".")
                for view, values in zip(outputs.setdefault(split, [{} for _ in views]), views, strict=True):
                    view[name] = values
        return outputs


@dataclass
class FitWriter:
    kept: KeptFits
    features: Features
    bases: Collection[str | None]  # the methods whose heads' outputs another task needs
    models_dir: Path
    predictions_dir: Path
    head_outputs_dir: Path | None
    skipped: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._written: dict[tuple[str, int], KeptFit] = {}
        self._graphs: dict[str, dict[str, str]] = {}  # the replicates of a method share one

    def restore(self, method: str, replicate: int) -> bool:
        """Whether the cache had the fit, with all its outputs for today's test items."""
        found = self.kept.find(method, replicate)
        if not found or found.outputs_of != self.features.test_identity:
            return False
        paths = self._paths(method, replicate)
        if not paths.keys() <= found.files.keys():
            return False
        if _EMBEDDINGS in found.files:
            if (embeddings := self.kept.files.get(found.files[_EMBEDDINGS])) is None:
                return False
            self.kept.files.put(embeddings)  # later tasks read them from the cache, where they must not expire first
        graph = {name: sha256 for name, sha256 in found.files.items() if name.startswith(_GRAPH)}
        if method not in self._graphs:
            paths |= {name: self.models_dir / method / name for name in graph}
        if not self.kept.files.restore({path: found.files[name] for name, path in paths.items()}):
            return False
        self._graphs.setdefault(method, graph)
        self._written[method, replicate] = found
        return True

    def add(self, fits: Fits, method: str, replicate: int) -> None:
        """Train the fit unless the cache has its weights, and store it there and in the artifacts."""
        entry, paths = METHODS[method], self._paths(method, replicate)
        tuned = self.features.mode == "finetune" and not (entry.base or entry.is_estimator)
        names = HEAD_OUTPUTS if _HEAD_OUTPUTS in paths else ("representation",) if tuned else ()
        trained = fits.trained(method, replicate, names)
        outputs = trained.outputs
        contents = {WEIGHTS: trained.weights, PREDICTIONS: packed(**mean_probabilities(outputs))}
        if _HEAD_OUTPUTS in paths:
            stacked = {f"{s}.{n}": np.stack([view[n] for view in outputs[s]]) for s in outputs for n in HEAD_OUTPUTS}
            contents[_HEAD_OUTPUTS] = packed(**stacked)
        for name, content in contents.items():
            storage.write_bytes(str(paths[name]), content)
        if tuned:
            contents[_EMBEDDINGS] = packed(**{split: views[0]["representation"] for split, views in outputs.items()})
        if trained.export and method not in self._graphs:
            folder = graph_folder(self.models_dir, method)
            trained.export(folder)
            self._graphs[method] = {_GRAPH + name: sha for name, sha in self.kept.files.put_folder(folder).items()}
        files = {name: self.kept.files.put(content) for name, content in contents.items()}
        files |= self._graphs.get(method, {})
        changes = {"files": files, "outputs_of": self.features.test_identity, "details": trained.details}
        found = self.kept.in_use[method, replicate].model_copy(update=changes)
        self.kept.save(method, replicate, found)
        self._written[method, replicate] = found

    def close(self) -> None:
        written = dict(sorted(self._written.items()))
        warnings = list(
            dict.fromkeys(self.warnings + [text for kept in written.values() for text in kept.fit.warnings])
        )
        for text in warnings:
            messages.warning(text)
        embeddings: dict[str, dict[int, str]] = {}
        for (method, replicate), kept in written.items():
            if sha256 := kept.files.get(_EMBEDDINGS):
                embeddings.setdefault(method, {})[replicate] = self.kept.files.file_address(sha256)
        if self.head_outputs_dir:
            weights = {n: kept.files[WEIGHTS] for (method, n), kept in written.items() if method in self.bases}
            HeadOutputs(replicates=sorted({n for _, n in written}), weights=weights).save(self.head_outputs_dir)
        Models(fits=list(written)).save(self.models_dir)
        Predictions(
            fits=[kept.details for kept in written.values() if kept.details],
            skipped=self.skipped,
            warnings=warnings,
            trained=sorted({method for method, _ in written if self.trained(method)}),
            embeddings=embeddings,
        ).save(self.predictions_dir)

    def trained(self, method: str) -> int:
        """How many of its fits this run has trained, in any try of the task."""
        return sum(name == method and kept.run == self.kept.run_key for (name, _), kept in self._written.items())

    def _paths(self, method: str, replicate: int) -> dict[str, Path]:
        folders = {WEIGHTS: self.models_dir, PREDICTIONS: self.predictions_dir}
        if self.head_outputs_dir and method in self.bases:
            folders[_HEAD_OUTPUTS] = self.head_outputs_dir
        return {name: replicate_file(folder, method, replicate) for name, folder in folders.items()}
