"""A run's consensus: what its training images' grades, and their embeddings, say about their classes."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from whosaid.config.hyperparameters import EmbeddingEm
from whosaid.consensus.embedding_em import embedding_em
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import AUTO, class_posterior
from whosaid.core.formats import Manifest

_FILE = "consensus.npz"


class ConsensusManifest(Manifest):
    FORMAT = "consensus"

    method: str
    rounds: int | None = None


@dataclass(frozen=True)
class RunConsensus:
    manifest: ConsensusManifest
    posterior: np.ndarray  # [training images, classes]
    # The rest is the pictures' own vote, which needs embeddings.
    picture_logits: np.ndarray | None = None  # [training and then validation images, classes]
    kernel: np.ndarray | None = None  # with `bias`, that vote as a linear layer
    bias: np.ndarray | None = None
    groups: np.ndarray | None = None  # of the training images, as that vote held them out; the search does the same

    @classmethod
    def of_grades(cls, votes: Opinions, known: np.ndarray) -> "RunConsensus":
        return cls(ConsensusManifest(method=AUTO), class_posterior(votes, AUTO, known))

    @classmethod
    def of_embeddings(cls, train: LabelledItems, val: np.ndarray, settings: EmbeddingEm) -> "RunConsensus":
        groups = train.separable_groups()
        found = embedding_em(train.embeddings, train.votes, train.known, groups, **settings.model_dump())
        logits = np.concatenate([found.picture_logits, val @ found.kernel.astype(np.float32) + found.bias])
        manifest = ConsensusManifest(method="embedding-em", rounds=len(found.agreements))
        return cls(manifest, found.posterior, logits, found.kernel, found.bias, groups)

    @classmethod
    def load(cls, folder: Path) -> "RunConsensus":
        manifest = ConsensusManifest.load(folder)
        with np.load(folder / _FILE) as stored:
            return cls(manifest, **stored)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        np.savez(folder / _FILE, allow_pickle=False, **arrays)
        self.manifest.save(folder)
