"""Each kind of item and encoder from a config to a registered model, and `predict` on the raw test items.

    .venv/bin/python benchmarks/item_runs.py OUTPUT [RUN...]

It fails unless predict's error is the one that evaluation reported. The picture runs take one method, and the hub's
and the exported backbone a part of LabelMe, so that they end in minutes on a CPU. IDRiD's graders are simulated.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd
from processes import DATA, ROOT, WHOSAID, measure
from runs import Run, table, written

sys.path.append(str(ROOT / "tests"))
from dicom_files import PATIENT, wrapped_jpeg

ONE_METHOD = ("methods=[bn]", "replicates=1", "training.search=false")
RUNS = ("music", "sentiment", "movie_ratings", "medrel", "vit", "onnx", "dicom")


def part_of_labelme(folder: Path, every: int, *overrides: str) -> Run:
    reference = table("labelme", "gold.csv").sort_values("image_id")[::every]
    grades = table("labelme", "grades.csv")
    files = {"grades": grades[grades["image_id"].isin(reference["image_id"])], "reference": reference}
    data = [f"data.{key}={written(rows, folder / f'{key}.csv')}" for key, rows in files.items()]
    return Run("labelme", folder / "run", *data, *ONE_METHOD, "backbone=null", *overrides)


def idrid_as_dicom(folder: Path) -> Run:
    (folder / "files").mkdir(parents=True, exist_ok=True)
    for image_id, content in pd.read_parquet(DATA / "fundus_idrid" / "images.parquet").itertuples(index=False):
        (folder / "files" / f"{image_id}.dcm").write_bytes(wrapped_jpeg(content))
    if not (folder / "crowd").exists():
        measure(
            *WHOSAID, "simulate", DATA / "fundus_idrid" / "gold.csv", "--profile=paper", "--output", folder / "crowd"
        )
    data = {"items": "files", "grades": "crowd/grades.csv", "reference": "crowd/reference.csv"}
    settings = [*ONE_METHOD, "backbone.image_size=112", "evaluation.flips=false"]
    return Run("idrid", folder / "run", *(f"data.{key}={folder / name}" for key, name in data.items()), *settings)


def planned(name: str, folder: Path, python: str) -> Run:
    if name == "vit":
        return part_of_labelme(folder, 24, "backbone.name=google/vit-base-patch16-224")
    if name == "onnx":
        model = folder / "resnet18.onnx"
        folder.mkdir(parents=True, exist_ok=True)
        if not model.exists():
            export = [python, ROOT / "benchmarks" / "peers" / "export_onnx.py", "resnet18.a1_in1k", model]
            subprocess.run(export, check=True, capture_output=True)
        return part_of_labelme(folder, 6, f"backbone.name={model}")
    return idrid_as_dicom(folder) if name == "dicom" else Run(name, folder / "run")


def predicted_error(run: Run, folder: Path) -> tuple[float, float]:
    """In percent, and the percent of items on which the model abstained."""
    data = run.config.data
    test = pd.read_csv(data.reference, dtype=str).query("split == 'test'")
    items: str | Path = data.items
    if data.items.endswith(".parquet"):
        rows = pd.concat(map(pd.read_parquet, Path(data.items).parent.glob(Path(data.items).name)))
        rows[rows["image_id"].isin(test["image_id"])].to_parquet(items := folder / "test.parquet")
    measure(*WHOSAID, "predict", run.results["model_uri"], items, "--output", folder / "predicted.csv")
    answers = pd.read_csv(folder / "predicted.csv", dtype=str).dropna(subset="grade")
    both = test.merge(answers, on="image_id")
    return 100 * (both["grade_x"] != both["grade_y"]).mean(), 100 * both["abstained"].notna().mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("runs", nargs="*", default=RUNS, help=", ".join(RUNS))
    parser.add_argument("--python", default=".venv-publishers/bin/python", help="with torch and timm, for the export")
    arguments = parser.parse_args()
    for name in arguments.runs:
        folder = arguments.output.absolute() / name
        run = planned(name, folder, arguments.python)
        run.start()
        results = run.results
        reported, (predicted, abstained) = results["registered"]["test"]["error"], predicted_error(run, folder)
        print(
            f"{name}: {results['selected']}, items {results['data']['images']}; error {reported:.2f}% reported and "
            f"{predicted:.2f}% by predict, which abstained on {abstained:.1f}%",
            flush=True,
        )
        assert abs(reported - predicted) < 0.005
        if name == "dicom":
            stored = (path.read_bytes() for path in run.output.rglob("*") if path.is_file())
            assert not any(tag.encode() in content for content in stored for tag in PATIENT.values())


if __name__ == "__main__":
    main()
