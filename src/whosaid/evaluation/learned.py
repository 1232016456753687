"""What a model learned from or was chosen on, as hashes. The gate leaves those images, and their groups, out."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from whosaid.core import storage
from whosaid.core.formats import VERSIONS, checked, packed
from whosaid.data.snapshot import cell_hashes

FILE = "learned.npz"


def _hashes(texts: Sequence[str]) -> np.ndarray:
    return np.unique(cell_hashes(pa.chunked_array([[text for text in texts if text]], pa.string())))


@dataclass(frozen=True)
class Learned:
    ids: np.ndarray
    pictures: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, images: pa.Table, further_ids: Sequence[str] = ()) -> Self:
        """From a snapshot's images: all but the test split's."""
        known = images.filter(images["split"].to_numpy() != "test").to_pydict()
        return cls(_hashes([*known["image_id"], *further_ids]), _hashes(known["sha256"]), _hashes(known["group"]))

    @classmethod
    def of_ledger(cls, images: pa.Table) -> Self:
        """For a model without a record of its own. Its run's ledger has the same hashes, though no groups."""
        known = images.filter(images["split"].to_numpy() != "test")
        return cls(known["id"].to_numpy(), known["picture"].to_numpy(), _hashes([]))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            checked({"format": "learned", "format_version": stored["format_version"]}, "learned", str(path))
            return cls(stored["ids"], stored["pictures"], stored["groups"])

    def save(self, path: Path) -> None:
        content = packed(format_version=VERSIONS["learned"], **asdict(self))
        storage.write_bytes(str(path), content)

    def seen(self, images: pa.Table) -> np.ndarray:
        """Of a snapshot's images: by id, by content, or by a group that it had then or that they have today."""
        groups = cell_hashes(images["group"])
        itself = np.isin(cell_hashes(images["image_id"]), self.ids)
        itself |= np.isin(cell_hashes(images["sha256"]), self.pictures)
        by_group = np.isin(groups, self.groups) | np.isin(groups, groups[itself])
        return itself | (by_group & (images["group"].to_numpy() != ""))
