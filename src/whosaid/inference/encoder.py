"""The encoder seam: from an item to a vector, in the same way for training and for serving."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from whosaid.core.errors import InputError
from whosaid.inference.contents import ItemError, Kind, text_of, vector_of
from whosaid.inference.prepare import Preparation, flipped

_PIXELS_PER_BATCH = 16 * 112 * 112
_OTHERS_PER_BATCH = 512


class Encoder(Protocol):
    """What runs a network or a rule. docs/extending.md shows how to write one."""

    def encode(self, items: Any) -> Any:
        """From 8-bit pixels [items, size, size, 3], a list of texts, or vectors [items, width], to a row an item."""


@dataclass(frozen=True)
class EncoderSpec:
    """All that a run and its model know of their encoder, apart from its files."""

    kind: Kind
    name: str
    runtime: str | None  # graph, onnx, sentences, hashing, vectors, pair or an import path; None if it is fine-tuned
    weights: str | None = None  # a hub's commit, or the hash of the files
    preparation: Preparation | None = None  # of pictures
    width: int | None = None  # of feature vectors
    columns: tuple[str, ...] = ()  # of the table that the items came from, unless it is the one named after the kind
    settings: dict[str, Any] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)  # the optional ones that it needs, with their versions

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "EncoderSpec":
        """Of a classifier or of a run's features."""
        if stored := manifest.get("encoder"):
            preparation = stored["preparation"] and Preparation.from_json(stored["preparation"])
            return cls(**stored | {"preparation": preparation, "columns": tuple(stored["columns"])})
        frozen = manifest.get("backbone") or manifest.get("mode") == "frozen"  # format 1 knew pictures alone
        return cls("image", "", "graph" if frozen else None, None, Preparation.from_json(manifest["preparation"]))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        text = f"{self.name} at {self.image_size} px" if self.preparation else self.name
        if self.weights:
            text += f" ({self.weights})"
        if self.columns:
            shown = self.columns if len(self.columns) <= 20 else [*self.columns[:10], "...", *self.columns[-10:]]
            text += f", from the columns {', '.join(shown)}"
        return text

    @property
    def members(self) -> list["EncoderSpec"]:
        """Of a pair."""
        return [self.from_manifest({"encoder": stored}) for stored in self.settings["members"]]

    @property
    def is_graph(self) -> bool:
        """Whether TensorFlow runs it."""
        if self.runtime == "pair":
            return any(member.is_graph for member in self.members)
        return self.runtime == "graph" or (self.runtime == "sentences" and not self.settings["onnx_file"])

    @property
    def image_size(self) -> int:
        assert self.preparation, "only pictures have a size"
        return self.preparation.image_size

    @property
    def batch_size(self) -> int:
        if self.preparation:
            return int(np.clip(_PIXELS_PER_BATCH // self.image_size**2, 4, 128))
        return _OTHERS_PER_BATCH

    def prepare(self, content: bytes | ItemError) -> Any:
        """Pixels, a text or a vector. Raises ItemError, also for an item that could not even be read."""
        if isinstance(content, ItemError):
            raise content
        if self.preparation:
            return self.preparation.apply(content)
        return text_of(content) if self.kind == "text" else vector_of(content, self.width)


class _Unchanged:
    def encode(self, items: np.ndarray) -> np.ndarray:
        return items


class _StoredGraph:
    def __init__(self, folder: Path) -> None:
        from whosaid.inference.graphs import Graph

        self._graph = Graph(folder)

    def encode(self, items: np.ndarray) -> Any:
        return self._graph({"pixels": items})["embedding"]


def joined(embeddings: Sequence[Any], scales: Sequence[float]) -> np.ndarray:
    """Several encoders' embeddings side by side."""
    return np.concatenate([np.asarray(own, np.float32) * by for own, by in zip(embeddings, scales, strict=True)], -1)


class _Pair:
    def __init__(self, spec: EncoderSpec, folder: Path) -> None:
        self._members = [_load(member, folder / str(place)) for place, member in enumerate(spec.members)]
        self._scales = spec.settings["scales"]

    def encode(self, items: Any) -> np.ndarray:
        return joined([member.encode(items) for member in self._members], self._scales)


def _load(spec: EncoderSpec, folder: Path) -> Encoder:
    """Each runtime's libraries are imported only by the models that use it."""
    if spec.runtime == "graph":
        return _StoredGraph(folder)
    if spec.runtime == "pair":
        return _Pair(spec, folder)
    if spec.runtime == "vectors":
        return _Unchanged()
    if spec.runtime == "onnx":
        from whosaid.inference.onnx_encoders import OnnxPictures

        return OnnxPictures(folder, **spec.settings)
    if spec.runtime in ("sentences", "hashing"):
        from whosaid.inference.text_encoders import HashedWords, Sentences

        return HashedWords(**spec.settings) if spec.runtime == "hashing" else Sentences(folder, **spec.settings)
    try:
        own = pkgutil.resolve_name(str(spec.runtime))
    except (ImportError, AttributeError) as error:
        raise InputError(f"The encoder {spec.runtime} cannot be imported ({error}). Install its package.") from error
    return own(own.Settings(**spec.settings) if hasattr(own, "Settings") else None, folder)


class Embedder:
    """A frozen encoder, loaded from the folder that was stored for it."""

    def __init__(self, spec: EncoderSpec, folder: Path) -> None:
        self._spec = spec
        self._encoder = _load(spec, folder)

    def __call__(self, prepared: Sequence[Any], views: int = 1) -> np.ndarray:
        """[items, views, width]. Only pictures have more than one view."""
        items = list(prepared) if self._spec.kind == "text" else np.stack(prepared)
        return np.stack([self._checked(flipped(items, view)) for view in range(views)], axis=1)

    def _checked(self, items: Any) -> np.ndarray:
        vectors = np.asarray(self._encoder.encode(items), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(items) or not vectors.size:
            fault = f"an array of shape {vectors.shape} for {len(items)} items"
        elif not np.isfinite(vectors).all():
            fault = "NaN or infinite numbers"
        else:
            return vectors
        raise InputError(f"The encoder {self._spec.name} returned {fault}. It must give one finite vector an item.")
