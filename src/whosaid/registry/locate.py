"""From a model folder or an MLflow URI to the classifier inside it."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.formats import write_json
from whosaid.core.mlflow_address import existing_registry, sqlite_file, without_password
from whosaid.core.relocation import follow_folder
from whosaid.inference.classifier import REGISTRY_NOTE

CLASSIFIER_IN_MODEL = Path("data", "classifier")


def networks_key(classifier_folder: Path) -> str:
    """A hash of the trained weights alone, whatever the threshold."""
    return storage.sha256(*sorted(map(str, classifier_folder.glob("**/*/[0-9]*.npz"))))[:32]


@contextmanager
def classifier_folder(model: str, tracking_uri: str | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = _download(model, tracking_uri, scratch) if re.match(r"[a-z][a-z0-9-]+:/", model) else Path(model)
        if not (folder / CLASSIFIER_IN_MODEL).is_dir():
            raise InputError(
                f"{model}: no whosaid model here. Give the model_uri of a run's results.json, "
                "or an MLflow URI such as models:/NAME/1."
            )
        yield folder / CLASSIFIER_IN_MODEL


def _download(model: str, tracking_uri: str | None, folder: str) -> Path:
    if storage.is_bucket(model):
        storage.copy_folder(
            storage.join(model, str(CLASSIFIER_IN_MODEL)), storage.join(folder, str(CLASSIFIER_IN_MODEL))
        )
        return Path(folder)
    import mlflow

    if model.startswith(("models:", "runs:", "mlflow-artifacts:")):
        mlflow.set_tracking_uri(existing_registry(tracking_uri, model))
        if database := sqlite_file(mlflow.get_tracking_uri()):
            follow_folder(database)
    try:
        registered = _registered_as(model)
        uri = "models:/{}/{}".format(*registered) if registered else model
        fetched = Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder))
        if registered:
            name, version = registered
            write_json(fetched / REGISTRY_NOTE, {"model_name": name, "model_version": version})
        return fetched
    except (mlflow.MlflowException, OSError) as error:
        raise InputError(without_password(f"{model}: MLflow cannot fetch it ({error}). Check the URI.")) from error


def _registered_as(model: str) -> tuple[str, ...] | None:
    """Its name and version. An alias is resolved once, before the download, since it may move meanwhile."""
    from mlflow import MlflowClient
    from mlflow.store.artifact.utils.models import get_model_name_and_version

    if not re.fullmatch(r"models:/[^/@]+[/@][^/]+", model):
        return None
    return tuple(map(str, get_model_name_and_version(MlflowClient(), model)))
