"""What the networks learn from, in memory: arrays with one entry an item and any number of loss terms, or a stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from whosaid.config.learning import Learning
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.opinions import Opinions
from whosaid.data.prepared import assign_heads, default_min_images
from whosaid.data.stored_consensus import RunConsensus
from whosaid.evaluation.scoring import Targets

UNUSED = -1


@dataclass(frozen=True)
class Terms:
    """Flat columns. The first `counts[0]` entries belong to the first item, and so on."""

    counts: np.ndarray
    columns: Mapping[str, np.ndarray]

    @property
    def image(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def of_items(self, mask: np.ndarray) -> "Terms":
        kept = np.repeat(mask, self.counts)
        return Terms(self.counts[mask], {name: column[kept] for name, column in self.columns.items()})

    def none_for(self, count: int) -> "Terms":
        """The same columns, for items without a term."""
        return Terms(np.zeros(count, np.int64), {name: column[:0] for name, column in self.columns.items()})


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

    def with_columns(self, **columns: np.ndarray) -> "Examples":
        """Of the terms."""
        assert self.terms
        return replace(self, terms=Terms(self.terms.counts, {**self.terms.columns, **columns}))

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


@dataclass(frozen=True)
class Split:
    rows: np.ndarray
    target: np.ndarray
    opinions: Terms  # head, label, weight: the grades, summed by head and class
    grades: Terms  # grader, head, label, weight, order and perhaps privileged
    views: list[Examples]  # the network's inputs: as they are, then flipped if that is asked for

    def __len__(self) -> int:
        return len(self.rows)

    def votes(self) -> Opinions:
        grades = self.grades.columns
        return Opinions.collapsed(self.grades.image, grades["grader"], grades["label"], *self.target.shape)


@dataclass(frozen=True)
class Dataset:
    """Holds no test label: a test item's target is zero."""

    splits: Mapping[str, Split]
    classes: Sequence[str]
    positive: Sequence[int]
    adjudicated_validation: bool
    consensus: RunConsensus
    n_heads: int
    n_graders: int
    width: int  # of an embedding
    privileged_size: int = 0  # the length of the one-hot vector `a`
    moments: tuple[np.ndarray, np.ndarray] | None = None  # the training embeddings' mean and variance
    mixed_units: bool = False  # the user's own features, whose sizes say nothing of their use
    pretrained: Path | None = None  # for a stream of pictures: the backbone's weights to start from

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def val(self) -> Split:
        return self.splits["val"]

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def streams_pictures(self) -> bool:
        return self.train.views[0].pictures is not None

    @property
    def targets(self) -> Targets:
        known = (self.train.target, self.val.target, self.consensus.posterior)
        return Targets(self.classes, self.positive, self.adjudicated_validation, *known)

    @cached_property
    def standardisation(self) -> tuple[np.ndarray, np.ndarray]:
        """The embeddings' mean, and the factor that gives them unit variance."""
        assert self.moments
        mean, variance = self.moments
        if self.mixed_units:
            return mean, np.divide(1, np.sqrt(variance), out=np.zeros_like(variance), where=variance > 0)
        # The floor keeps a nearly constant input, such as a corner pixel, from being blown up.
        return mean, 1 / np.sqrt(variance + 0.01 * variance.mean() + 1e-12)

    @classmethod
    def of_arrays(
        cls, settings: Learning, embeddings: Mapping[str, np.ndarray], votes: Opinions, val_labels: np.ndarray
    ) -> "Dataset":
        """`embeddings` has `train`, whose grades are `votes`, `val` and any other split. `a` is the grader's id."""
        classes = settings.classes or tuple(map(str, range(votes.n_classes)))
        min_images = settings.heads.min_images or default_min_images(votes.n_items, votes.n_classes)
        heads = assign_heads(votes, np.ones(len(votes.item), bool), min_images)
        grader = heads.rank_of_grader[votes.grader]
        order = np.lexsort((votes.label, grader, votes.item))
        grades = {"grader": grader, "head": heads.head_of_grader[votes.grader], "label": votes.label}
        grades |= {"weight": votes.weight.astype(np.float32), "privileged": grader[:, None]}
        graded = Terms(np.bincount(votes.item, minlength=votes.n_items), {n: c[order] for n, c in grades.items()})
        targets = {"train": votes.mean_opinions(), "val": np.eye(votes.n_classes)[val_labels]}
        splits = {}
        for name, values in embeddings.items():
            count = len(values)
            terms = graded if name == "train" else graded.none_for(count)
            target = targets.get(name, np.zeros((count, votes.n_classes))).astype(np.float32)
            view = Examples(count, {"embedding": values.astype(np.float32)})
            splits[name] = Split(np.arange(count), target, _opinions(terms), terms, [view])
        train = embeddings["train"].astype(np.float64)
        return cls(
            splits,
            classes,
            settings.positive_labels(classes),
            adjudicated_validation=True,
            consensus=RunConsensus.of_embeddings(
                LabelledItems.graded(embeddings["train"], votes), embeddings["val"], settings.seed
            ),
            n_heads=heads.own_heads + heads.has_composite,
            n_graders=votes.n_graders,
            width=train.shape[1],
            privileged_size=votes.n_graders,
            moments=(train.mean(axis=0).astype(np.float32), train.var(axis=0).astype(np.float32)),
        )


def _opinions(grades: Terms) -> Terms:
    keys = np.stack([grades.image, grades.columns["head"], grades.columns["label"]])
    (image, head, label), cell = np.unique(keys, axis=1, return_inverse=True)
    weight = np.bincount(cell, grades.columns["weight"]).astype(np.float32)
    return Terms(np.bincount(image, minlength=len(grades.counts)), {"head": head, "label": label, "weight": weight})
