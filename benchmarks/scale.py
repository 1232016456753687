"""How time and memory grow with the grades, the pictures, their bytes, the graders and the classes."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from crowds import as_feature_vectors, write_project
from numpy.random import default_rng
from processes import DATA, chosen, job, print_cpu_ratio, print_ratio, print_table
from runs import Run

WORKERS = "beam.options=[--direct_num_workers=2, --direct_running_mode=multi_processing]"


def grades(folder: Path) -> None:
    totals = []
    for share in (10, 1):
        config = write_project(folder / str(share), 1_270_000 // share, 5_700_000 // share, 54, 5)
        runs = {name: job("stage", name, config, config.parent) for name in ("ingest", "aggregate", "em")}
        print(
            ", ".join(f"{name} {run.figures[0]:.1f} s, {run.megabytes:,.0f} MB" for name, run in runs.items()),
            flush=True,
        )
        totals.append((sum(run.figures[0] for run in runs.values()), max(runs.values(), key=lambda run: run.megabytes)))
    (small, small_peak), (large, large_peak) = totals
    print_ratio("5.7 million grades against a tenth", large, small, large_peak, small_peak)


def paper(folder: Path) -> None:
    """The paper's numbers of items and grades, and a tenth of them, as feature vectors."""
    took = []
    for share in (10, 1):
        config = as_feature_vectors(write_project(folder / str(share), 127_000 // share, 570_000 // share, 54, 5))
        run = Run(config, config.parent / "run", "methods=[kernel-em, bn]", "replicates=1", "training.search=false")
        took.append(run.start())
        errors = {name: round(own["test"]["error"]["mean"], 2) for name, own in run.results["methods"].items()}
        print(f"{took[-1].cpu_seconds:.0f} CPU s, {took[-1].megabytes:,.0f} MB; test errors {errors}")
        run.print_stage_costs()
    print_cpu_ratio("The paper's size against a tenth", *reversed(took))


def cifar10n(folder: Path) -> None:
    files = {"grades": "grades.csv", "reference": "gold.csv", "items": "images-*.parquet"}
    data = (f"data.{key}={DATA / 'cifar10n' / name}" for key, name in files.items())
    settings = ("methods=[bn, wdn, embedding-em, ensemble]", "replicates=2", "training={epochs: 10, batch_size: 256}")
    run = Run("cifar100n", folder, *data, *settings, "averaging.epochs=3", "backbone.image_size=32", WORKERS)
    took = run.start()
    images, error = run.results["data"]["images"], run.results["registered"]["test"]["error"]
    print(f"cifar10n: {took.seconds:.0f} s, {images}, error {error:.1f}%")
    run.print_stage_costs()


def picture_bytes(folder: Path) -> None:
    """The same pictures twice, the second time with a megabyte after each one's end, where decoders stop reading."""
    config, costs = write_project(folder, 2000, 6000, 10, 5), []
    pictures = pq.read_table(folder / "images.parquet")
    with pq.ParquetWriter(
        folder / "padded.parquet", pictures.schema, compression="none", use_dictionary=False
    ) as writer:
        for batch in pictures.to_batches(32):
            padded = [content + default_rng(0).bytes(1_000_000) for content in batch["image"].to_pylist()]
            writer.write_batch(batch.set_column(1, "image", pa.array(padded)))
    for name in ("images", "padded"):
        run = Run(
            config, folder / name, f"data.items={folder / name}.parquet", "methods=[wdn]", "training.epochs=3", WORKERS
        )
        run.start()
        costs.append(run.stage_costs())
    sizes = [
        f"MB with {(folder / f'{name}.parquet').stat().st_size / 1e6:,.1f} MB of pictures"
        for name in ("images", "padded")
    ]
    print_table([["stage", *sizes], *([stage, *(f"{own[stage][1]:,}" for own in costs)] for stage in costs[0])])


def crowd(folder: Path) -> None:
    config = write_project(folder, 10_000, 30_000, 2571, 100)
    settings = (
        "methods=[bn, bn-dawid-skene, wdn, crowd-layer, tram, embedding-em, ensemble]",
        "privileged=[grader_id]",
    )
    run = Run(config, folder / "run", *settings, "training.epochs=5", "averaging.epochs=2", "heads.min_images=50")
    took, size = run.start(), (folder / "run" / "report.html").stat().st_size / 1e6
    print(f"Many graders: {took.seconds:.0f} s, {run.results['data']['heads']} heads, a report of {size:.1f} MB")
    run.print_stage_costs()


if __name__ == "__main__":
    chosen({part.__name__: part for part in (grades, paper, cifar10n, picture_bytes, crowd)}, __doc__)
