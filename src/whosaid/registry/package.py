"""Assemble the chosen fit as an MLflow model, without loading TensorFlow."""

import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from whosaid.code_version import PACKAGE_DIR
from whosaid.evaluation.stored import graph_folder, replicate_file
from whosaid.formats import read_manifest, write_manifest
from whosaid.methods.table import METHODS
from whosaid.registry.classifier import probability_columns
from whosaid.registry.locate import CLASSIFIER_IN_MODEL

BINARY_CLASSES = ["negative", "positive"]
SERVING_PACKAGES = ("mlflow", "numpy", "pandas", "pillow", "scipy", "tensorflow")


def package_model(
    evaluation: Mapping[str, Any], features_dir: Path, models_dirs: Sequence[Path], model_dir: Path
) -> None:
    features, results = read_manifest(features_dir, "features"), evaluation["results"]
    method, replicate = results["selected"], results["selected_replicate"]
    classes, positive = (
        (BINARY_CLASSES, [1]) if METHODS[method].binary else (features["classes"], features["positive_labels"])
    )
    description = {
        "method": method,
        "replicate": replicate,
        "classes": classes,
        "positive_classes": [classes[label] for label in positive],
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, CLASSIFIER_IN_MODEL.name)
        manifest = description | {
            "steps": _copy_steps(method, replicate, features_dir, models_dirs, folder),
            "preparation": features["preparation"],
            "views": features["views"]["test"],
            "log_prior_shift": evaluation["log_prior_shifts"][method],
        }
        write_manifest(folder, "classifier", manifest)
        code = shutil.copytree(PACKAGE_DIR, Path(scratch, "whosaid"), ignore=shutil.ignore_patterns("__pycache__"))
        shutil.rmtree(model_dir, ignore_errors=True)  # what an earlier try of this task left
        # An input example would make MLflow load the model, and TensorFlow with it.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        mlflow.pyfunc.save_model(
            str(model_dir),
            loader_module="whosaid.registry.pyfunc",
            data_path=str(folder),
            code_paths=[str(code)],
            signature=_signature(classes),
            pip_requirements=[f"{name}=={version(name)}" for name in SERVING_PACKAGES],
            metadata=description,
        )


def _copy_steps(
    method: str, replicate: int, features_dir: Path, models_dirs: Sequence[Path], folder: Path
) -> list[dict[str, str | None]]:
    """The graphs that run in turn: a frozen backbone, the method's base if it has one, and the method."""
    steps: list[dict[str, str | None]] = []
    if read_manifest(features_dir, "features")["mode"] == "frozen":
        shutil.copytree(features_dir / "backbone", folder / "backbone")
        steps.append({"graph": "backbone", "weights": None})
    for name in filter(None, (METHODS[method].base, method)):
        source = next(path for path in models_dirs if [name, replicate] in read_manifest(path, "models")["fits"])
        shutil.copytree(graph_folder(source, name), folder / name)
        shutil.copy(replicate_file(source, name, replicate), folder / f"{name}.npz")
        steps.append({"graph": name, "weights": f"{name}.npz"})
    return steps


def _signature(classes: Sequence[str]) -> ModelSignature:
    numbers = [ColSpec("double", name) for name in ("confidence", *probability_columns(classes))]
    outputs = [ColSpec("string", "grade"), *numbers, ColSpec("string", "error")]
    return ModelSignature(Schema([ColSpec("binary", "image")]), Schema(outputs))
