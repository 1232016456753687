"""Where training stages put their results, and how later stages find them.

models/       METHOD/graph/ and METHOD/REPLICATE.npz, the weights
predictions/  METHOD/REPLICATE.npz, each split's probabilities before prior correction, in the order of rows.npz;
              the manifest has each fit's settings and learning curve
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.core.formats import read_manifest
from whosaid.inference.recipe import replicate_file


@dataclass(frozen=True)
class StoredFit:
    folder: Path
    method: str
    replicate: int
    details: dict[str, Any]

    def probabilities(self, split: str) -> np.ndarray:
        with np.load(replicate_file(self.folder, self.method, self.replicate)) as stored:
            return stored[split]


@dataclass(frozen=True)
class StoredPredictions:
    fits: dict[str, list[StoredFit]]  # by method, in the order of replicates
    skipped: dict[str, str]
    warnings: list[str]

    @classmethod
    def load(cls, folders: Sequence[Path]) -> "StoredPredictions":
        fits: dict[str, list[StoredFit]] = {}
        skipped: dict[str, str] = {}
        warnings: list[str] = []
        for folder in folders:
            manifest = read_manifest(folder, "predictions")
            skipped |= manifest["skipped"]
            warnings += manifest["warnings"]
            for fit in manifest["fits"]:
                fits.setdefault(fit["method"], []).append(StoredFit(folder, fit["method"], fit["replicate"], fit))
        for replicates in fits.values():
            replicates.sort(key=lambda fit: fit.replicate)
        return cls(fits, skipped, sorted(set(warnings)))
