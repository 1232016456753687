"""The stages up to evaluation, in this process and one folder: for tuning, multi-worker training and benchmarks."""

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
from whosaid.core.form import Form
from whosaid.stages.job import Job
from whosaid.stages.table import STAGES
from whosaid.stages.train import train, train_estimators

if TYPE_CHECKING:
    from whosaid.training.dataset import Dataset


@dataclass(frozen=True)
class InProcess:
    config: Config
    folder: Path  # each artifact lies here under its name, and a family's under the family's
    cache_uri: str
    run_key: str = ""

    @property
    def families(self) -> list[Family]:
        return [family for family in get_args(Family) if family != ENSEMBLE and self.config.method_names(family)]

    def job(self, trained: Sequence[Path] = (), **elsewhere: Path) -> Job:
        def locate(artifact: str) -> Path:
            return elsewhere.get(artifact, self.folder / artifact)

        return Job(self.config, self.cache_uri, self.run_key, locate, trained, Form.load(locate("snapshot")))

    def run_stage(self, name: str, gathered: str = "predictions") -> None:
        """`gathered` is the artifact of the training tasks that it reads, if any."""
        job = self.job([self.folder / family / gathered for family in self.families])
        pkgutil.resolve_name(f"{STAGES[name].module}:{name}")(job)

    def prepare(self) -> None:
        for name, stage in STAGES.items():
            if stage.prepares:
                self.run_stage(name)

    def dataset(self) -> "Dataset":
        from whosaid.training.features.dataset_files import load_dataset

        return load_dataset(self.folder / "records", self.folder / "features", self.folder / "consensus")

    def train(self, families: Sequence[Family] | None = None) -> None:
        network = self.config.embedding_network()
        tuned = [self.folder / METHODS[network].family / "predictions"] if network else []
        for family in self.families if families is None else families:
            own = {artifact: self.folder / family / artifact for artifact in ("models", "predictions")}
            job = self.job(tuned, head_outputs=self.folder / "doctor_net/outputs", **own)
            if family == "estimator":
                train_estimators(job)
            else:
                train(job, family, range(self.config.replicates))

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
