"""A fit as evaluation sees it, and where training stages put their results.

models/       METHOD/graph/ and METHOD/REPLICATE.npz, the weights
predictions/  METHOD/REPLICATE.npz, each split's probabilities before prior correction, in the order of the features'
              rows; the manifest has each fit's settings and learning curve
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from whosaid.core import storage
from whosaid.core.formats import Manifest
from whosaid.inference.estimator_models import KERNEL
from whosaid.inference.recipe import replicate_file


class FitDetails(BaseModel):
    model_config = ConfigDict(extra="allow")  # a method's own `facts`

    method: str
    replicate: int
    settings: dict[str, Any]
    fitted_on_val: bool = False
    head: tuple[int, int] | None = None  # its span of the outputs of a network that several questions share
    best_epoch: int
    curve: list[dict[str, Any]]
    loader: str = KERNEL  # an estimator's: what opens its model
    libraries: dict[str, str] = {}  # and the packages that this needs


@dataclass(frozen=True)
class Fitted:
    """The functions take a split's name. Only a fine-tuned network has embeddings of its own."""

    details: FitDetails
    probabilities: Callable[[str], np.ndarray]
    embeddings: Callable[[str], np.ndarray] | None = None  # [images, width], without flips

    @property
    def replicate(self) -> int:
        return self.details.replicate


class Models(Manifest):
    FORMAT = "models"

    fits: list[tuple[str, int]]


class Predictions(Manifest):
    FORMAT = "predictions"

    fits: list[FitDetails]
    skipped: dict[str, str]
    warnings: list[str]
    trained: list[str] | None = None  # the methods of which this run trained a fit; None for all
    # By method and replicate, an address in the cache. They are large, and evaluation reads few of them.
    embeddings: dict[str, dict[int, str]] = {}  # noqa: RUF012 - pydantic copies it


def read_split(address: str, split: str) -> np.ndarray:
    with storage.open_file(address) as file, np.load(file) as stored:
        return stored[split]


@dataclass(frozen=True)
class StoredPredictions:
    fits: dict[str, list[Fitted]]  # by method, in the order of replicates
    skipped: dict[str, str]
    warnings: list[str]
    reused: set[str]  # the methods whose fits all came from earlier runs

    @classmethod
    def load(cls, folders: Sequence[Path]) -> "StoredPredictions":
        fits: dict[str, list[Fitted]] = {}
        skipped: dict[str, str] = {}
        warnings: set[str] = set()
        trained: set[str] = set()
        for folder in folders:
            manifest = Predictions.load(folder)
            skipped |= manifest.skipped
            warnings.update(manifest.warnings)
            trained.update([fit.method for fit in manifest.fits] if manifest.trained is None else manifest.trained)
            for fit in manifest.fits:
                probabilities = cache(partial(read_split, str(replicate_file(folder, fit.method, fit.replicate))))
                address = manifest.embeddings.get(fit.method, {}).get(fit.replicate)
                embeddings = partial(read_split, address) if address else None
                fits.setdefault(fit.method, []).append(Fitted(fit, probabilities, embeddings))
        for replicates in fits.values():
            replicates.sort(key=lambda fit: fit.replicate)
        return cls(fits, skipped, sorted(warnings), fits.keys() - trained)


def embeddings_address(folders: Sequence[Path], method: str, replicate: int) -> str | None:
    """Of a fine-tuned network's own embeddings, which `read_split` reads."""
    addresses = (Predictions.load(folder).embeddings.get(method, {}).get(replicate) for folder in folders)
    return next(filter(None, addresses), None)
