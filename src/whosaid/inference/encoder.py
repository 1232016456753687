"""The encoder seam: from an item to a vector, in the same way for training and for serving."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from whosaid.core.errors import InputError
from whosaid.inference.contents import Depth, ItemError, Kind, text_of, vector_of
from whosaid.inference.prepare import Preparation, flipped

_PIXELS_PER_BATCH = 16 * 112 * 112
_OTHERS_PER_BATCH = 512

# From 8-bit pixels [items, size, size, 3], a list of texts, or vectors [items, width], to a row an item.
Encode = Callable[[Any], Any]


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
        return TypeAdapter(list[EncoderSpec]).validate_python(self.settings["members"])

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


def with_encoder(manifest: dict[str, Any]) -> dict[str, Any]:
    """That of a classifier or of a run's features. In format 1, which knew pictures alone, it has no `encoder`."""
    if "encoder" in manifest:
        return manifest
    runtime = "graph" if manifest.get("backbone") or manifest.get("mode") == "frozen" else None
    preparation = Preparation(**manifest["preparation"], depth=Depth(rules=1))
    return manifest | {"encoder": EncoderSpec("image", "", runtime, preparation=preparation)}


def joined(embeddings: Sequence[Any], scales: Sequence[float]) -> np.ndarray:
    """Several encoders' embeddings side by side."""
    return np.concatenate([np.asarray(own, np.float32) * by for own, by in zip(embeddings, scales, strict=True)], -1)


def _load(spec: EncoderSpec, folder: Path) -> Encode:
    """Each runtime's libraries are imported only by the models that use it."""
    if spec.runtime == "vectors":
        return np.asarray
    if spec.runtime == "pair":
        members = [_load(member, folder / str(place)) for place, member in enumerate(spec.members)]
        return lambda items: joined([encode(items) for encode in members], spec.settings["scales"])
    if spec.runtime == "graph":
        from whosaid.inference.graphs import Graph

        graph = Graph(folder)
        return lambda items: graph({"pixels": items})["embedding"]
    if spec.runtime == "onnx":
        from whosaid.inference.onnx_encoders import OnnxPictures

        return OnnxPictures(folder, **spec.settings).encode
    if spec.runtime in ("sentences", "hashing"):
        from whosaid.inference.text_encoders import HashedWords, Sentences

        return (HashedWords if spec.runtime == "hashing" else partial(Sentences, folder))(**spec.settings).encode
    try:
        own = pkgutil.resolve_name(str(spec.runtime))
    except (ImportError, AttributeError) as error:
        raise InputError(f"The encoder {spec.runtime} cannot be imported ({error}). Install its package.") from error
    return own(own.Settings(**spec.settings) if hasattr(own, "Settings") else None, folder).encode


class Embedder:
    """A frozen encoder, loaded from the folder that was stored for it."""

    def __init__(self, spec: EncoderSpec, folder: Path) -> None:
        self._spec = spec
        self._encode = _load(spec, folder)

    def __call__(self, prepared: Sequence[Any], views: int = 1) -> np.ndarray:
        """[items, views, width]. Only pictures have more than one view."""
        items = list(prepared) if self._spec.kind == "text" else np.stack(prepared)
        return np.stack([self._checked(flipped(items, view)) for view in range(views)], axis=1)

    def _checked(self, items: Any) -> np.ndarray:
        vectors = np.asarray(self._encode(items), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(items) or not vectors.size:
            fault = f"an array of shape {vectors.shape} for {len(items)} items"
        elif not np.isfinite(vectors).all():
            fault = "NaN or infinite numbers"
        else:
            return vectors
        raise InputError(f"The encoder {self._spec.name} returned {fault}. It must give one finite vector an item.")
