"""Whole runs of `whosaid run`, and their stored artifacts."""

import hashlib
import re
from pathlib import Path

import pandas as pd
from processes import DATA, ROOT, WHOSAID, Measured, measure, print_table

from whosaid.config import Config, load_config
from whosaid.config.method_registry import TABLE_1
from whosaid.core.formats import read_json
from whosaid.data.prepared import load_rows
from whosaid.data.snapshot import Snapshot
from whosaid.data.stored_consensus import RunConsensus
from whosaid.evaluation.selection import Candidates
from whosaid.evaluation.stored_fits import StoredPredictions
from whosaid.stages.evaluate import candidates_of

FIXED_TABLE_1 = (f"methods=[{', '.join(TABLE_1)}]", "training.search=false")


class Run:
    def __init__(self, config: str | Path, output: Path, *overrides: str) -> None:
        """`config` is a file, or the name of an example."""
        self.file = config if isinstance(config, Path) else ROOT / "pipelines" / f"{config}.yaml"
        self.output, self.overrides = output, overrides

    @property
    def config(self) -> Config:
        return load_config(self.file, self.overrides)

    def command(self, *more: str) -> list[object]:
        return [*WHOSAID, "run", self.file, "--output", self.output, *(f"--set={o}" for o in (*self.overrides, *more))]

    def start(self, *more: str, check: bool = True) -> Measured:
        return measure(*self.command(*more), check=check)

    @property
    def results(self) -> dict:
        return read_json(self.output / "results.json")

    @property
    def last_trained(self) -> Path:
        return max(self.output.glob("runs/*/*/report")).parents[1]

    def artifacts(self, name: str) -> list[Path]:
        return sorted(self.last_trained.rglob(name))

    def artifact(self, name: str) -> Path:
        return self.artifacts(name)[0]

    def stage_costs(self) -> dict[str, tuple[float, int]]:
        """Each stage's seconds and megabytes, from the log; the larger, where two tasks ran side by side."""
        log = (self.last_trained / "run.log").read_text()
        costs: dict[str, tuple[float, int]] = {}
        for name, seconds, megabytes in re.findall(r"(\w+) took ([\d.]+) s and at most (\d+) MB", log):
            before = costs.get(name, (0, 0))
            costs[name] = max(before[0], float(seconds)), max(before[1], int(megabytes))
        return costs

    def print_stage_costs(self) -> None:
        print_table(
            [["stage", "s", "MB"], *([name, f"{s:.0f}", f"{m:,}"] for name, (s, m) in self.stage_costs().items())]
        )

    def candidates(self) -> tuple[Snapshot, Candidates]:
        snapshot = Snapshot.load(self.artifact("snapshot"))
        rows, consensus = load_rows(self.artifact("features")), RunConsensus.load(self.artifact("consensus"))
        fits = StoredPredictions.load(self.artifacts("predictions")).fits
        return snapshot, candidates_of(self.config, snapshot, rows, consensus, fits)


def table(name: str, file: str) -> pd.DataFrame:
    return pd.read_csv(DATA / name / file, dtype=str)


def written(rows: pd.DataFrame, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(path, index=False)
    return path


def part_of_cifar10n(folder: Path) -> tuple[str, ...]:
    """Overrides for pipelines/cifar100n.yaml: the first 5,000 training and 2,000 test images by a hash of their id."""
    gold, grades = table("cifar10n", "gold.csv"), table("cifar10n", "grades.csv")
    gold = gold.sort_values(
        "image_id", key=lambda ids: ids.map(lambda i: hashlib.sha256(f"part{i}".encode()).hexdigest())
    )
    train, test = gold[gold["split"] == "train"][:5000], gold[gold["split"] == "test"][:2000]
    return (
        f"data.grades={written(grades[grades['image_id'].isin(train['image_id'])], folder / 'grades.csv')}",
        f"data.reference={written(test, folder / 'reference.csv')}",
        f"data.items={DATA / 'cifar10n' / 'images-*.parquet'}",
    )
