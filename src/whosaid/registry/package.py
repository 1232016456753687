"""Assemble the chosen fit as an MLflow model, without loading TensorFlow."""

import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from whosaid.config.method_registry import METHODS
from whosaid.core import storage
from whosaid.core.code_version import PACKAGE_DIR
from whosaid.core.formats import digest, read_manifest, write_manifest
from whosaid.data.prepared import Features
from whosaid.inference.classifier import column_types
from whosaid.inference.encoder import EncoderSpec
from whosaid.inference.recipe import Recipe, graph_folder, replicate_file
from whosaid.registry.locate import CLASSIFIER_IN_MODEL
from whosaid.registry.model_inputs import copy_encoder, input_schema

BINARY_CLASSES = ["negative", "positive"]


def package_model(
    evaluation: Mapping[str, Any], features_dir: Path, models_dirs: Sequence[Path], model_dir: Path
) -> str:
    """Returns a hash of all that decides the model's answers."""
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
        "binary": METHODS[method].binary,
        "referral_threshold": (results["referral"] or {}).get("threshold"),
    }
    stored = next(own for own in evaluation["recipes"][method] if replicate in own["members"][0]["replicates"])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, CLASSIFIER_IN_MODEL.name)
        prepared = Features.load(features_dir)
        copy_encoder(prepared, features_dir, folder)
        manifest = description | {
            "chains": _copy_networks(Recipe.from_json(stored), models_dirs, folder),
            "encoder": prepared.encoder.to_json(),
            "views": features["views"]["test"],
            "recipe": stored,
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
            signature=_signature(prepared.encoder, classes, bool(positive)),
            pip_requirements=[
                f"{name}=={number}" for name, number in (_libraries(features) | prepared.encoder.libraries).items()
            ],
            metadata=description,
        )
        return digest([features["identity"], manifest, storage.sha256(*sorted(map(str, folder.glob("*/*.npz"))))])[:32]


def _libraries(features: Mapping[str, Any]) -> dict[str, str]:
    """This task's image has no TensorFlow, and a slim MLflow under another name."""
    own = {name: version(name) for name in ("numpy", "pandas", "pillow", "scipy")}
    return {"mlflow": mlflow.__version__, **own, "tensorflow": features["tensorflow"]}


def _copy_networks(recipe: Recipe, models_dirs: Sequence[Path], folder: Path) -> dict[str, list[str]]:
    """In the layout of a `models` artifact. Returns the networks that run in turn for each method."""
    chains = {}
    sources = {(name, n): path for path in models_dirs for name, n in read_manifest(path, "models")["fits"]}
    for member in recipe.members:
        chains[member.method] = [name for name in (METHODS[member.method].base, member.method) if name]
        for name, replicate in product(chains[member.method], member.replicates):
            if not graph_folder(folder, name).exists():
                shutil.copytree(graph_folder(sources[name, replicate], name), graph_folder(folder, name))
            shutil.copy(replicate_file(sources[name, replicate], name, replicate), folder / name)
    return chains


def _signature(encoder: EncoderSpec, classes: Sequence[str], refers: bool) -> ModelSignature:
    outputs = [ColSpec(kind, name) for name, kind in column_types(classes, refers).items()]
    return ModelSignature(input_schema(encoder), Schema(outputs))
