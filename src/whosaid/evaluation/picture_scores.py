"""A model's answers for test pictures, kept by picture, so that a champion scores each only once."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from whosaid.core import storage
from whosaid.core.arrays import packed
from whosaid.core.formats import VERSIONS
from whosaid.core.integrity import read_archive
from whosaid.evaluation.answers import Answers
from whosaid.inference.decision import Decision


@dataclass(frozen=True)
class PictureScores:
    by_hash: dict[str, np.ndarray] = field(default_factory=dict)  # zeros for a picture that the model cannot use
    abstained: dict[str, str] = field(default_factory=dict)  # the reason, where there is one

    @staticmethod
    def address(cache_uri: str, model_key: str) -> str:
        return storage.join(cache_uri, f"test-scores-v{VERSIONS['test-scores']}", f"{model_key}.npz")

    @classmethod
    def load(cls, address: str | Path) -> "PictureScores":
        return cls._unpacked(storage.read_bytes(str(address)))

    @classmethod
    def _unpacked(cls, content: bytes) -> "PictureScores":
        with np.load(io.BytesIO(content)) as stored:
            by_hash = dict(zip(stored["hashes"].tolist(), stored["probabilities"], strict=True))
            return cls(by_hash, dict(stored["abstained"].tolist()) if "abstained" in stored else {})

    @classmethod
    def cached(cls, address: str) -> "PictureScores":
        """Empty where the cache has none, or damaged ones."""
        return cls._unpacked(content) if (content := read_archive(address)) else cls()

    def save(self, address: str | Path) -> None:
        hashes, probabilities = list(self.by_hash), list(self.by_hash.values())
        content = packed(hashes=hashes, probabilities=probabilities, abstained=list(self.abstained.items()))
        storage.write_bytes(str(address), content)

    def add(self, sha256: str, probabilities: np.ndarray, abstained: str | None = None) -> None:
        self.by_hash[sha256] = probabilities
        if abstained:
            self.abstained[sha256] = abstained

    def answers(self, decision: Decision, hashes: Sequence[str]) -> Answers:
        probabilities = np.reshape([self.by_hash[sha256] for sha256 in hashes], (-1, len(decision.classes)))
        return Answers(decision, probabilities, np.array([self.abstained.get(sha256, "") for sha256 in hashes], str))
