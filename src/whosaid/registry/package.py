"""Assemble the chosen fit as an MLflow model, without loading TensorFlow."""

import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import NamedTuple

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from whosaid.config.method_registry import METHODS
from whosaid.core import storage
from whosaid.core.code_version import imported_sources, own_imports
from whosaid.core.form import Form
from whosaid.core.formats import digest
from whosaid.data.prepared import Features, unpack_encoder
from whosaid.evaluation.results import StoredEvaluation
from whosaid.evaluation.stored_fits import FitDetails, Models
from whosaid.inference import abstention
from whosaid.inference.classifier import ClassifierManifest, column_types, group_column_types
from whosaid.inference.decision import Decision
from whosaid.inference.recipe import graph_folder, replicate_file
from whosaid.inference.serving import GROUP, ID_COLUMNS
from whosaid.registry.locate import CLASSIFIER_IN_MODEL, networks_key


class Identity(NamedTuple):
    weights: str  # a hash of all that decides the model's answers
    networks: str  # of its trained weights alone, whatever its threshold


def write_classifier(
    evaluation: StoredEvaluation,
    features_dir: Path,
    models_dirs: Sequence[Path],
    abstention_dir: Path | None,
    folder: Path,
) -> ClassifierManifest:
    """All but a frozen encoder's files, which are large: `copy_encoder` puts them where they stay."""
    features = Features.load(features_dir)
    if abstention_dir:
        storage.copy(abstention_dir / abstention.FILE, folder / abstention.FILE)
    manifest = ClassifierManifest(
        **evaluation.served.model_dump(),
        method=evaluation.method,
        replicate=evaluation.replicate,
        recipe=evaluation.recipe,
        chains=_copy_networks(evaluation, models_dirs, folder),
        estimators={fit.method: fit.loader for fit in _estimators(evaluation)},
        head=next(filter(None, (own.fits[0].head for own in evaluation.training.values())), None),
        views=features.views["test"],
        abstains=abstention_dir is not None,
        encoder=features.encoder,
    )
    manifest.save(folder)
    return manifest


def copy_encoder(features: Features, features_dir: Path, classifier_dir: Path) -> None:
    """A fine-tuned backbone is part of the networks, and has no files of its own."""
    if features.encoder_archive:
        unpack_encoder(features.encoder_archive, classifier_dir / "backbone")
    elif features.mode == "frozen":
        storage.copy(features_dir / "backbone", classifier_dir / "backbone")


class Chosen(NamedTuple):
    """One question's fit, as `write_classifier` takes it."""

    evaluation: StoredEvaluation
    features_dir: Path
    models_dirs: Sequence[Path]
    abstention_dir: Path | None


def package_model(form: Form, chosen: Mapping[str, Chosen], model_dir: Path) -> Identity:
    features_dir = chosen[form.names[0]].features_dir  # the questions share the encoder
    features = Features.load(features_dir)
    with tempfile.TemporaryDirectory() as scratch:
        folder, code = Path(scratch, CLASSIFIER_IN_MODEL.name), _write_bundle(Path(scratch))
        manifests = {name: write_classifier(*own, form.part(folder, name)) for name, own in chosen.items()}
        for name in form.heads:  # one copy of the shared network serves all
            for network in {network for chain in manifests[name].chains.values() for network in chain}:
                shutil.rmtree(folder / network, ignore_errors=True)
                (form.part(folder, name) / network).rename(folder / network)
        form.save(folder)
        needs = [_requirements(chosen[name].evaluation, features, own) for name, own in manifests.items()]
        keys = {"method", "replicate", "abstains", *Decision.model_fields}
        metadata = {name: own.model_dump(mode="json", include=keys) for name, own in manifests.items()}
        # An input example would make MLflow load the model, and TensorFlow with it.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        mlflow.pyfunc.save_model(
            f"{scratch}/model",  # it changes files' modes, which a mounted bucket refuses
            loader_module=f"{code.name}.inference.serving",
            data_path=str(folder),
            code_paths=[str(code)],
            signature=_signature(form, manifests),
            pip_requirements=list(dict.fromkeys(line for own in needs for line in own)),
            metadata={"questions": metadata} if form.several else metadata[form.names[0]],
        )
        shutil.rmtree(model_dir, ignore_errors=True)  # what an earlier try of this task left
        storage.copy(Path(scratch, "model"), model_dir)
        copy_encoder(features, features_dir, model_dir / CLASSIFIER_IN_MODEL)
        arrays = storage.sha256(*sorted(map(str, folder.rglob("*.npz"))))
        identities = [Features.load(own.features_dir).identity for own in chosen.values()]
        weights = digest([*identities, *(own.model_dump(mode="json") for own in manifests.values()), arrays])[:32]
        return Identity(weights, networks_key(folder))


def _write_bundle(folder: Path) -> Path:
    """Returns `inference` and what that imports, as a package. Models with the same code share its name.

    MLflow puts a model's code first on the path. Under the name `whosaid` it would hide an installed release, or be
    hidden by one that is already imported.
    """
    sources = imported_sources("whosaid.inference.serving")
    sources["__init__.py"] = '"""The code of one model that whosaid trained."""\n'
    package = folder / f"whosaid_model_{digest(sources)[:12]}"
    for name, source in sources.items():
        lines = source.split("\n")
        for node in own_imports(source):
            lines[node.lineno - 1] = lines[node.lineno - 1].replace("whosaid", package.name, 1)
        storage.write_bytes(str(package / name), "\n".join(lines).encode())
    return package


def _estimators(evaluation: StoredEvaluation) -> list[FitDetails]:
    methods = [member.method for member in evaluation.recipe.members]
    return [evaluation.training[name].fits[0] for name in methods if METHODS[name].is_estimator]


def _requirements(evaluation: StoredEvaluation, features: Features, manifest: ClassifierManifest) -> list[str]:
    """This task's image has no TensorFlow, and a slim MLflow under another name."""
    own = {name: version(name) for name in ("numpy", "pandas", "pillow", "pydantic", "scipy")}
    if features.encoder.is_graph or any(manifest.chains.values()):
        own["tensorflow"] = features.tensorflow
    for fit in _estimators(evaluation):
        own |= fit.libraries
    libraries = {"mlflow": mlflow.__version__, **own, **features.encoder.libraries}
    return [f"{name}=={number}" for name, number in libraries.items()]


def _copy_networks(evaluation: StoredEvaluation, models_dirs: Sequence[Path], folder: Path) -> dict[str, list[str]]:
    """In the layout of a `models` artifact. Returns the networks that run in turn for each method."""
    chains = {}
    sources = {fit: path for path in models_dirs for fit in Models.load(path).fits}
    for member in evaluation.recipe.members:
        chain = (METHODS[member.method].base, member.method)
        if METHODS[name := member.method].is_estimator:
            storage.copy(replicate_file(sources[name, 0], name, 0), replicate_file(folder, name, 0))
            chain = (evaluation.training[name].fits[0].settings.get("network"), "")
        chains[member.method] = [name for name in chain if name]
        for name, replicate in product(chains[member.method], member.replicates):
            source = sources[name, replicate]
            if not graph_folder(folder, name).exists():
                storage.copy(graph_folder(source, name), graph_folder(folder, name))
            storage.copy(replicate_file(source, name, replicate), replicate_file(folder, name, replicate))
    return chains


def _signature(form: Form, manifests: Mapping[str, ClassifierManifest]) -> ModelSignature:
    """The model checks cells row by row. MLflow would refuse a whole request for one integer in a vector, or for one
    null or bad base64 in a `binary` column; a `string` column lets bytes pass too.
    """
    encoder = manifests[form.names[0]].encoder
    names, cell = [encoder.kind, *encoder.columns], AnyType() if encoder.kind == "features" else "string"
    inputs = [ColSpec(cell, name, required=len(names) == 1) for name in names]
    inputs += [ColSpec(AnyType(), name, required=False) for name in ID_COLUMNS if name not in names]
    outputs = [ColSpec(kind, name) for name, kind in column_types(form, manifests).items()]
    if any(own.group_threshold is not None for own in manifests.values()) and GROUP not in encoder.columns:
        inputs.append(ColSpec(AnyType(), GROUP, required=False))
        outputs += [ColSpec(kind, name, required=False) for name, kind in group_column_types(form, manifests).items()]
    return ModelSignature(Schema(inputs), Schema(outputs))
