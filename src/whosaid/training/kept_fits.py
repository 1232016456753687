"""Fits in the cache, by fit key: checkpoints while they train, and their weights and outputs afterwards."""

import io
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from whosaid.config import Config
from whosaid.core import storage
from whosaid.core.formats import VERSIONS, digest, packed
from whosaid.core.store import Entry, Kept, read_sealed, write_sealed
from whosaid.evaluation.stored_fits import FitDetails
from whosaid.training.keys import fit_key

WEIGHTS, PREDICTIONS = "weights", "predictions"


def unpacked(content: bytes) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(content)) as stored:
        return dict(stored)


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
            progress = json.dumps(asdict(replace(fit, weights=[])) | {"weights": len(fit.weights)})
            write_sealed(self._address, packed(progress, *fit.weights, *state))
            self._saved_at = time.monotonic()

    def load(self) -> tuple[Fit, list[np.ndarray]]:
        """A fit at epoch 0 where there is no checkpoint."""
        if (content := read_sealed(self._address)) is None:
            return Fit(), []
        progress, *arrays = unpacked(content).values()
        fit = json.loads(str(progress))
        return Fit(**fit | {"weights": arrays[: fit["weights"]], "rank": tuple(fit["rank"])}), arrays[fit["weights"] :]

    def remove(self) -> None:
        if self._may_write:
            storage.remove(self._address)


class KeptFit(BaseModel):
    run: str  # the one that trained it
    fit: Fit  # without its weights
    base_weights: str | None  # a GPU does not repeat a training, so the key alone does not pin what this one builds on
    files: dict[str, str]
    outputs_of: str | None = None  # what the other files were computed for
    details: FitDetails | None = None

    model_config = {"arbitrary_types_allowed": True}


class KeptFits:
    def __init__(
        self, config: Config, data: str, cache_uri: str, run_key: str = "", base_weights: Mapping[int, str] = {}
    ) -> None:
        """`data` is a `data_key`. `base_weights` has, by replicate, the hash of the Doctor Net that is built on."""
        self.files, self.run_key = Kept(cache_uri), run_key
        self.in_use: dict[tuple[str, int], KeptFit] = {}  # those that were loaded or kept here
        self._config, self._data, self._cache_uri, self._base_weights = config, data, cache_uri, base_weights

    def key(self, method: str, replicate: int) -> str:
        key, cluster = fit_key(self._config, self._data, method, replicate), self._config.cluster
        gpus = cluster and (cluster.resources.training.gpus or cluster.gpus)
        if self._config.backbone.mode == "finetune" and gpus:
            return digest([key, gpus])  # the batch grows with them
        return key

    def _may_reuse(self, run: str) -> bool:
        """Under `retrain.force`, only what another task of this run, or an earlier try of this one, finished."""
        return not self._config.retrain.force or bool(run and run == self.run_key)

    def trial(self, method: str, number: int, run: Callable[[], list[list[float]]]) -> list[list[float]]:
        """The learning curves of one trial of a method's search."""
        key = digest([self.key(method, 0), "trial", number])
        entry = self.files.entry(key)
        if entry is None or not self._may_reuse(entry.facts["run"]):
            entry = Entry(files={}, facts={"run": self.run_key, "curves": run()})
            self.files.save(key, entry)
        return entry.facts["curves"]

    def find(self, method: str, replicate: int) -> KeptFit | None:
        entry = self.files.entry(self.key(method, replicate))
        if entry is None:
            return None
        found = KeptFit(files=entry.files, **entry.facts)
        if not self._may_reuse(found.run):
            return None
        if self._base_weights and found.base_weights != self._base_weights[replicate]:
            return None
        return found

    def save(self, method: str, replicate: int, kept: KeptFit) -> None:
        facts = kept.model_dump(exclude={"files"})
        self.files.save(self.key(method, replicate), Entry(files=kept.files, facts=facts))

    def load_fit(self, method: str, replicate: int) -> Fit | None:
        found = self.find(method, replicate)
        if found is None or (content := self.files.get(found.files[WEIGHTS])) is None:
            return None
        self.in_use[method, replicate] = found
        return replace(found.fit, weights=list(unpacked(content).values()))

    def new(self, replicate: int, fit: Fit, files: dict[str, str]) -> KeptFit:
        base_weights = self._base_weights.get(replicate)
        return KeptFit(run=self.run_key, fit=replace(fit, weights=[]), base_weights=base_weights, files=files)

    def keep_fit(self, method: str, replicate: int, fit: Fit) -> None:
        self.in_use[method, replicate] = self.new(replicate, fit, {WEIGHTS: self.files.put(packed(*fit.weights))})
        self.save(method, replicate, self.in_use[method, replicate])

    def checkpoint(self, method: str, replicate: int, devices: object, may_write: bool) -> Checkpoint:
        """Training goes on only on the same `devices`, while a finished fit serves any."""
        key = digest([self.key(method, replicate), self._base_weights.get(replicate), devices])
        return Checkpoint(self._cache_uri, key, self._config.devices.checkpoint_seconds, may_write)
