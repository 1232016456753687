"""The state of a fit at the end of an epoch, kept where a retried task finds it."""

import io
import json
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from whosaid.core import storage
from whosaid.core.arrays import packed
from whosaid.core.formats import VERSIONS
from whosaid.core.integrity import read_archive


@dataclass
class Fit:
    """The best epoch so far, and the learning curve."""

    weights: list[np.ndarray] = field(default_factory=list)
    rank: tuple[float, ...] = (float("inf"),)
    best_epoch: int = 0
    last_epoch: int = 0
    curve: list[dict[str, Any]] = field(default_factory=list)
    searched: dict[str, Any] = field(default_factory=dict)  # the settings that were chosen for it
    warnings: list[str] = field(default_factory=list)


class Checkpoint:
    """One file, replaced atomically. `key` must cover everything that the fit depends on."""

    def __init__(self, cache_uri: str, key: str, seconds_between: float, may_write: bool) -> None:
        self._address = storage.join(cache_uri, f"checkpoints-v{VERSIONS['checkpoint']}", f"{key}.npz")
        self._seconds_between, self._may_write = seconds_between, may_write
        self._saved_at = time.monotonic()

    @property
    def due(self) -> bool:
        return self._may_write and time.monotonic() - self._saved_at >= self._seconds_between

    def save(self, fit: Fit, state: list[np.ndarray]) -> None:
        """`state` is what training needs to go on."""
        if self._may_write:
            progress = {
                "rank": fit.rank,
                "best_epoch": fit.best_epoch,
                "last_epoch": fit.last_epoch,
                "curve": fit.curve,
            }
            content = packed(*fit.weights, *state, weights=len(fit.weights), progress=json.dumps(progress))
            storage.write_bytes(self._address, content)
            self._saved_at = time.monotonic()

    def load(self) -> tuple[Fit, list[np.ndarray]]:
        """A fit at epoch 0 where there is no checkpoint."""
        if (content := read_archive(self._address)) is None:
            return Fit(), []
        with np.load(io.BytesIO(content)) as stored:
            arrays = [stored[f"arr_{index}"] for index in range(len(stored.files) - 2)]
            weights, progress = int(stored["weights"]), json.loads(str(stored["progress"]))
        return Fit(arrays[:weights], **progress | {"rank": tuple(progress["rank"])}), arrays[weights:]

    def remove(self) -> None:
        if self._may_write:
            storage.remove(self._address)
