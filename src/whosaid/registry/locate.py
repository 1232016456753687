"""From a model folder or an MLflow URI to the classifier inside it."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from whosaid.errors import InputError
from whosaid.tracking.address import DATABASE, DEFAULT_OUTPUT, sqlite_uri, without_password

CLASSIFIER_IN_MODEL = Path("data", "classifier")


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


def _registry(model: str, tracking_uri: str | None) -> str:
    if tracking_uri and not Path(tracking_uri).is_dir():
        return tracking_uri
    if not tracking_uri and (from_environment := os.environ.get("MLFLOW_TRACKING_URI")):
        return from_environment
    output = Path(tracking_uri) if tracking_uri else DEFAULT_OUTPUT
    if not (output / DATABASE).is_file():
        raise InputError(f"{model}: which MLflow holds it? Give --tracking-uri a URI, or a run's --output folder.")
    return sqlite_uri(output)


def _download(model: str, tracking_uri: str | None, folder: str) -> Path:
    import mlflow

    if model.startswith(("models:", "runs:", "mlflow-artifacts:")):
        mlflow.set_tracking_uri(_registry(model, tracking_uri))
    try:
        return Path(mlflow.artifacts.download_artifacts(model, dst_path=folder))
    except (mlflow.MlflowException, OSError) as error:
        raise InputError(without_password(f"{model}: MLflow cannot fetch it ({error}). Check the URI.")) from error
