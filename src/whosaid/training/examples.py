"""What the training loop iterates over: arrays with one entry an image, and any number of loss terms an image."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Terms:
    """Flat columns. The first `counts[0]` entries belong to the first image, and so on."""

    counts: np.ndarray
    columns: Mapping[str, np.ndarray]

    @property
    def image(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def of_items(self, mask: np.ndarray) -> "Terms":
        kept = np.repeat(mask, self.counts)
        return Terms(self.counts[mask], {name: column[kept] for name, column in self.columns.items()})


UNUSED = -1


@dataclass(frozen=True)
class PictureShard:
    """A TFRecord file with a `picture`, a PNG, in each record."""

    address: str
    positions: list[int]  # each record's place among the examples, or UNUSED


@dataclass(frozen=True)
class PictureStream:
    """The shards are read as they are needed."""

    shards: tuple[PictureShard, ...]
    image_size: int
    view: int = 0


@dataclass(frozen=True)
class Examples:
    count: int
    per_image: Mapping[str, np.ndarray] = field(default_factory=dict)
    terms: Terms | None = None
    pictures: PictureStream | None = None

    def joined(self, other: "Examples") -> "Examples":
        return Examples(self.count, {**self.per_image, **other.per_image}, self.terms or other.terms, self.pictures)

    def of_items(self, mask: np.ndarray) -> "Examples":
        assert self.pictures is None, "a stream cannot be subset"
        per_image = {name: column[mask] for name, column in self.per_image.items()}
        return Examples(int(mask.sum()), per_image, self.terms and self.terms.of_items(mask))


Views = dict[str, list[Examples]]  # a network's inputs, by split and view
Outputs = dict[str, list[dict[str, np.ndarray]]]  # its outputs, by split and view
HEAD_OUTPUTS = ("head_probabilities", "representation")  # what the averaging methods read of Doctor Net


def mean_probabilities(outputs: Outputs) -> dict[str, np.ndarray]:
    """By split, over the views."""
    return {split: np.mean([view["probabilities"] for view in views], axis=0) for split, views in outputs.items()}
