"""The stages up to validation, run in this process and only when their inputs change."""

import shutil
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from whosaid.config import Config
from whosaid.config.method_registry import METHODS
from whosaid.core.formats import digest
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.validation import Candidates, ScoresByMethod
from whosaid.stages.aggregate import aggregate
from whosaid.stages.fit_averaging import fit_averaging
from whosaid.stages.ingest import ingest
from whosaid.stages.preprocess import preprocess
from whosaid.stages.train import train

_FOLDERS_KEPT = 8


class Workspace:
    def __init__(self, folder: Path, cache_uri: str) -> None:
        self._folder, self._cache_uri = folder, cache_uri
        self._made: OrderedDict[str, Path] = OrderedDict()

    def _once(self, inputs: list[Any], stage: Callable[[Path], None]) -> Path:
        key = digest(inputs)[:16]
        if key not in self._made:
            stage(self._folder / key)
            self._made[key] = self._folder / key
        self._made.move_to_end(key)
        if len(self._made) > _FOLDERS_KEPT:
            shutil.rmtree(self._made.popitem(last=False)[1])
        return self._made[key]

    def snapshot(self, config: Config) -> Path:
        def ingest_without_test_labels(folder: Path) -> None:
            ingest(config, folder, folder / "test_labels")
            shutil.rmtree(folder / "test_labels")

        return self._once(
            ["ingest", config.model_dump(include={"data", "privileged", "privileged_columns"})],
            ingest_without_test_labels,
        )

    def _inputs(self, config: Config) -> tuple[Path, Path]:
        snapshot = self.snapshot(config)
        records = self._once(
            ["aggregate", snapshot.name, config.heads.model_dump()], lambda to: aggregate(config, snapshot, to)
        )
        pictures = [
            "preprocess",
            snapshot.name,
            config.backbone.model_dump(),
            config.normalize,
            config.evaluation.flips,
            config.embedding_em.model_dump(),
        ]
        return records, self._once(pictures, lambda to: preprocess(config, self._cache_uri, snapshot, records, to))

    def _trained(self, config: Config, method: str) -> Path:
        entry, inputs = METHODS[method], self._inputs(config)
        base = self._trained(config, entry.base) if entry.base else None
        # Doctor Net stores its heads' outputs only if a method that needs them is named.
        network = entry.trained_as or method
        together = [m for m in config.method_names() if network in (m, METHODS[m].trained_as, METHODS[m].base)]
        alone = config.model_copy(update={"methods": tuple(together)})

        def stage(folder: Path) -> None:
            outputs = (folder / "models", folder / "predictions")
            if base:
                fit_averaging(alone, *inputs, base / "heads", *outputs)
            else:
                replicates, checkpoints = range(config.replicates), str(self._folder)
                train(
                    alone,
                    entry.family,
                    replicates,
                    checkpoints,
                    *inputs,
                    *outputs,
                    folder / "heads",
                    keep_teachers=True,
                )

        shared = config.model_dump(include={"augmentation", "evaluation", "devices"})
        names = [folder.name for folder in (*inputs, base) if folder]
        settings = [config.settings_for(name).model_dump() for name in (method, entry.teacher) if name]
        return self._once([network, names, shared, settings], stage)

    def validate(self, config: Config, methods: list[str]) -> ScoresByMethod:
        """A method that the data rules out is absent from the result."""
        scores: ScoresByMethod = {}
        for method in methods:
            predictions = self._trained(config, method) / "predictions"
            snapshot = Snapshot.load(self.snapshot(config))
            scores |= Candidates(config, snapshot, self._inputs(config)[1], [predictions]).validation
        return scores
