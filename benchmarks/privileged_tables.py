"""Collier et al.'s comparisons, on the data that stands in for theirs. All methods of a table get the same tuning.

python benchmarks/privileged_tables.py authors   # CIFAR-100N: our TRAM against the sizes in the authors' code
python benchmarks/privileged_tables.py models    # CIFAR-10 graded by classifiers, and a small CNN trained on it
python benchmarks/privileged_tables.py text      # medrel, with its real times and channels
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from common import scores_of
from processes import DATA, ROOT, print_table
from runs import part_of_cifar10n, table, written

from whosaid.cli.main import main as whosaid
from whosaid.config import load_config

TABLE = (
    "methods=[no-pi, zero-imputation, mean-imputation, het-dropout, full-marginalization, tram, het-tram, "
    "distillation, distillation-pi, distilled-tram]"
)
Part = tuple[str, Path, tuple[str, ...]]  # a remark for its rows, a config and overrides


def shuffled(file: Path, scratch: Path, *overrides: str) -> Part:
    """TRAM with the same columns on the wrong rows, which tells their effect from that of its network."""
    config = load_config(file)
    grades, columns = pd.read_csv(config.data.grades[0], dtype=str), list(config.privileged)
    grades[columns] = grades[columns].sample(frac=1, random_state=0).to_numpy()
    own = ("methods=[tram]", f"data.grades={written(grades, scratch / 'shuffled.csv')}")
    return "columns shuffled", file, (*overrides, *own)


def authors(scratch: Path) -> list[Part]:
    config, wide = ROOT / "pipelines" / "cifar100n.yaml", "training.privileged_width=128"
    return [
        ("", config, ("methods=[no-pi, tram, het-tram]",)),
        ("tower of 128", config, ("methods=[tram]", wide)),
        ("tower of 128, 256 samples", config, ("methods=[het-tram]", wide, "training.noise_samples=256")),
        shuffled(config, scratch),
    ]


def models(scratch: Path) -> list[Part]:
    gold, own = table("cifar10n", "gold.csv"), dict(part.split("=", 1) for part in part_of_cifar10n(scratch))
    graded, test = (set(table("", own[f"data.{name}"])["image_id"]) for name in ("grades", "reference"))
    labels = written(gold[gold["image_id"].isin(graded | test)], scratch / "labels.csv")
    crowd = ["--models=resnet18", "--image-size=64", "--graders=8", "--grades-per-image=1", "--workload-spread=0"]
    whosaid(["simulate", str(labels), f"--images={DATA}/cifar10n/images-*.parquet", f"--output={scratch}/s", *crowd])
    config, network = scratch / "s" / "config.yaml", "backbone={name: small-cnn, mode: finetune}"
    return [("", config, (TABLE, network)), shuffled(config, scratch, network)]


def text(scratch: Path) -> list[Part]:
    config = ROOT / "pipelines" / "medrel.yaml"
    return [("", config, (TABLE,)), shuffled(config, scratch)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    tables = {own.__name__: own for own in (authors, models, text)}
    parser.add_argument("table", choices=tables)
    parser.add_argument("--replicates", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=Path("whosaid-output/cache"))
    arguments = parser.parse_args()
    rows = [["method", "NLL", "accuracy %"]]
    with tempfile.TemporaryDirectory() as scratch:
        for remark, file, overrides in tables[arguments.table](Path(scratch)):
            config = load_config(file, [*overrides, f"replicates={arguments.replicates}"])
            for name, scores in scores_of(config, arguments.cache).items():
                nll, error = scores["test"]["nll"], scores["test"]["error"]
                figures = [f"{nll['mean']:.3f} ± {nll['std']:.3f}", f"{100 - error['mean']:.1f} ± {error['std']:.1f}"]
                rows.append([f"{name}, {remark}" if remark else name, *figures])
                print(*rows[-1], sep="  ", flush=True)
    print_table(rows)


if __name__ == "__main__":
    main()
