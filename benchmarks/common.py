"""What the benchmarks share."""

from pathlib import Path

from whosaid.config import Config
from whosaid.evaluation.table import aligned
from whosaid.stages.aggregate import aggregate
from whosaid.stages.ingest import ingest
from whosaid.stages.preprocess import preprocess
from whosaid.training.dataset import Dataset


def prepare(config: Config, folder: Path, cache: Path) -> Dataset:
    """Run the stages before training in this process. The result holds no test label."""
    ingest(config, folder / "snapshot", folder / "test_labels")
    aggregate(config, folder / "snapshot", folder / "records")
    preprocess(config, str(cache), folder / "snapshot", folder / "features")
    return Dataset(folder / "records", folder / "features")


def print_table(rows: list[list[str]]) -> None:
    print("\n".join(aligned(rows)), flush=True)
