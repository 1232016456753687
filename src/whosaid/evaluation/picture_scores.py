"""A model's probabilities for test pictures, kept by picture, so that a champion scores each only once."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whosaid.core import storage
from whosaid.core.formats import VERSIONS


@dataclass(frozen=True)
class PictureScores:
    classes: list[str]
    binary: bool
    by_hash: dict[str, np.ndarray]  # zeros for a picture that the model cannot use

    @staticmethod
    def address(cache_uri: str, model_key: str) -> str:
        return storage.join(cache_uri, f"test-scores-v{VERSIONS['test-scores']}", f"{model_key}.npz")

    @classmethod
    def load(cls, address: str | Path) -> "PictureScores":
        with np.load(io.BytesIO(storage.read_bytes(str(address)))) as stored:
            by_hash = dict(zip(stored["hashes"].tolist(), stored["probabilities"], strict=True))
            return cls(stored["classes"].tolist(), bool(stored["binary"]), by_hash)

    def save(self, address: str | Path) -> None:
        content = io.BytesIO()
        probabilities = self.of(list(self.by_hash))
        np.savez(
            content, classes=self.classes, binary=self.binary, hashes=list(self.by_hash), probabilities=probabilities
        )
        storage.write_bytes(str(address), content.getvalue())

    def of(self, hashes: Sequence[str]) -> np.ndarray:
        return np.stack([self.by_hash[sha256] for sha256 in hashes])
