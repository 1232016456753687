"""A run's consensus: what its training items' grades, and their embeddings, say about their classes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whosaid.config.method_registry import KERNEL_EM
from whosaid.consensus.annotators import Annotators
from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import AUTO
from whosaid.core.formats import Manifest

_FILE = "consensus.npz"
_ARRAYS = ("posterior", "evidence", "picture_logits", "groups")


class ConsensusManifest(Manifest):
    FORMAT = "consensus"

    method: str


@dataclass(frozen=True)
class RunConsensus:
    manifest: ConsensusManifest
    posterior: np.ndarray  # [training images, classes]
    # The rest is the pictures' own vote, which needs embeddings.
    picture_logits: np.ndarray | None = None  # [training and then validation images, classes]
    groups: np.ndarray | None = None  # of the training images, as that vote held them out; the search does the same
    evidence: np.ndarray | None = None  # the log-likelihood of the training items' grades; release 0.2 stored none

    @classmethod
    def of_grades(cls, votes: Opinions, known: np.ndarray) -> "RunConsensus":
        annotators = Annotators(votes, known)
        return cls(ConsensusManifest(method=AUTO), annotators.posterior, evidence=annotators.evidence())

    @classmethod
    def of_embeddings(cls, train: LabelledItems, val: np.ndarray, seed: int) -> "RunConsensus":
        """Without validation's labels, which judge the methods that learn from it."""
        found = fit_kernel_em(train, seed)
        logits = np.concatenate([found.log_votes, np.log(found.model.probabilities(val) + 1e-300)])
        evidence = Annotators(train.votes, train.known).evidence()
        return cls(ConsensusManifest(method=KERNEL_EM), found.posterior, logits, train.separable_groups(), evidence)

    @classmethod
    def load(cls, folder: Path) -> "RunConsensus":
        manifest = ConsensusManifest.load(folder)
        with np.load(folder / _FILE) as stored:
            return cls(manifest, **{name: stored[name] for name in _ARRAYS if name in stored})

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        arrays = {name: values for name in _ARRAYS if (values := getattr(self, name)) is not None}
        np.savez(folder / _FILE, allow_pickle=False, **arrays)
        self.manifest.save(folder)
