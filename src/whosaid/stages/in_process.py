"""The stages up to evaluation, in this process and one folder: for tuning, multi-worker training and benchmarks."""

import inspect
import pkgutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from whosaid.config import Config
from whosaid.config.method_registry import ENSEMBLE, METHODS, Family
from whosaid.stages.table import STAGES
from whosaid.stages.train import FitFolders, Prepared, train, train_estimators

if TYPE_CHECKING:
    from whosaid.training.dataset import Dataset


@dataclass(frozen=True)
class InProcess:
    config: Config
    folder: Path  # each artifact lies here under its name, and a family's under the family's
    cache_uri: str
    run_key: str = ""

    def at(self, *names: str) -> list[Path]:
        return [self.folder / name for name in names]

    @property
    def prepared(self) -> Prepared:
        return Prepared(*self.at(*Prepared._fields))

    @property
    def families(self) -> list[Family]:
        return [family for family in get_args(Family) if family != ENSEMBLE and self.config.method_names(family)]

    @property
    def predictions_dirs(self) -> list[Path]:
        return self.at(*(f"{family}/predictions" for family in self.families))

    def run_stage(self, name: str) -> None:
        """Its parameter NAME_dir is given the artifact NAME."""
        function = pkgutil.resolve_name(f"{STAGES[name].module}:{name}")
        signature = inspect.signature(function)
        arguments = signature.bind(
            **{
                key: self.folder / key.removesuffix("_dir") if key.endswith("_dir") else getattr(self, key)
                for key in signature.parameters
            }
        )
        function(*arguments.args, **arguments.kwargs)

    def prepare(self) -> None:
        for name, stage in STAGES.items():
            if stage.prepares:
                self.run_stage(name)

    def dataset(self) -> "Dataset":
        from whosaid.training.features.dataset_files import load_dataset

        return load_dataset(*self.prepared)

    def train(self, families: Sequence[Family] | None = None) -> None:
        for family in self.families if families is None else families:
            if family == "estimator":
                self._train_estimators()
                continue
            head_outputs = self.folder / "doctor_net/outputs" if family in ("doctor_net", "averaging") else None
            models, predictions = self.at(f"{family}/models", f"{family}/predictions")
            folders, replicates = FitFolders(models, predictions, head_outputs), range(self.config.replicates)
            train(self.config, family, replicates, self.run_key, self.cache_uri, self.prepared, folders)

    def _train_estimators(self) -> None:
        network = self.config.embedding_network()
        tuned = self.at(f"{METHODS[network].family}/predictions") if network else []
        artifacts = self.at("snapshot", "features", "estimator/models", "estimator/predictions")
        train_estimators(self.config, self.run_key, self.cache_uri, tuned, *artifacts)

    def run(self) -> None:
        self.prepare()
        self.train()
        self.run_stage("evaluate")


def train_ahead(config: Config, cache_uri: str) -> None:
    """A KFP task is one pod, so several workers train beside the pipeline. The next run finds their fits in the cache.

    Every worker calls this with the same arguments.
    """
    with tempfile.TemporaryDirectory() as scratch:
        stages = InProcess(config, Path(scratch), cache_uri)
        # A process must join the workers before it runs anything in TensorFlow, which preprocessing does.
        with ProcessPoolExecutor(1, get_context("spawn")) as other:
            other.submit(stages.prepare).result()
        stages.train([family for family in stages.families if family != "averaging"])
