"""What kernel EM learns from."""

from dataclasses import dataclass

import numpy as np

from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.opinions import Opinions


@dataclass(frozen=True)
class LabelledItems:
    embeddings: np.ndarray  # [items, width]
    votes: Opinions
    known: np.ndarray  # each item's trusted class, or UNKNOWN
    groups: np.ndarray  # a number for each item; those that share one are held out together

    @classmethod
    def graded(cls, embeddings: np.ndarray, votes: Opinions) -> "LabelledItems":
        """Without trusted labels or groups."""
        return cls(embeddings, votes, np.full(len(embeddings), UNKNOWN), np.arange(len(embeddings)))

    def __len__(self) -> int:
        return len(self.known)

    @property
    def trusted(self) -> np.ndarray:
        return self.known != UNKNOWN

    def subset(self, mask: np.ndarray) -> "LabelledItems":
        if mask.all():
            return self
        return LabelledItems(self.embeddings[mask], self.votes.of_items(mask), self.known[mask], self.groups[mask])

    def separable_groups(self) -> np.ndarray:
        return separable(self.groups)


def separable(groups: np.ndarray) -> np.ndarray:
    """A group with over two thirds of the items is split up: holding it out would leave too little."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.where(3 * sizes[group] > 2 * len(groups), len(sizes) + np.arange(len(groups)), group)
