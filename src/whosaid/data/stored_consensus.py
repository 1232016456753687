"""A run's consensus among its features: consensus.npz.

posterior       [training images, classes]
picture_logits  [training and then validation images, classes]; only with a frozen backbone, as are the next
kernel, bias    the pictures' vote as a linear layer
"""

from pathlib import Path

import numpy as np

from whosaid.config.hyperparameters import EmbeddingEm
from whosaid.consensus.embedding_em import embedding_em
from whosaid.consensus.posterior import class_posterior
from whosaid.consensus.votes import Votes

_FILE = "consensus.npz"


def store_consensus(
    folder: Path, votes: Votes, embeddings: tuple[np.ndarray, np.ndarray] | None, settings: EmbeddingEm
) -> dict[str, object]:
    """`votes` are the training split's, and `embeddings` its and validation's. Returns a description."""
    if embeddings is None:
        np.savez(folder / _FILE, posterior=class_posterior(votes, "dawid-skene"))
        return {"method": "dawid-skene"}
    found = embedding_em(embeddings[0], votes, **settings.model_dump())
    logits = np.concatenate([found.picture_logits, embeddings[1] @ found.kernel.astype(np.float32) + found.bias])
    np.savez(folder / _FILE, posterior=found.posterior, picture_logits=logits, kernel=found.kernel, bias=found.bias)
    return {"method": "embedding-em", "rounds": len(found.agreements)}


def load_consensus(folder: Path) -> dict[str, np.ndarray]:
    with np.load(folder / _FILE) as stored:
        return dict(stored)
