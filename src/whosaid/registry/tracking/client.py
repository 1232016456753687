"""Reaching MLflow."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from whosaid.core.errors import InputError, RunError
from whosaid.core.mlflow_address import sqlite_file, sqlite_uri, supported, without_password
from whosaid.core.relocation import follow_folder

_PRIVATE_DATABASE = ".new-database-"
MISSING, EXISTING, FORBIDDEN = "RESOURCE_DOES_NOT_EXIST", "RESOURCE_ALREADY_EXISTS", "PERMISSION_DENIED"
_CURES = {
    "UNAUTHENTICATED": "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.",
    FORBIDDEN: "Check the name, and have this user given EDIT on the experiment and MANAGE on the registered model.",
}


def _unusable(error: Exception) -> RunError:
    cure = _CURES.get(getattr(error, "error_code", ""), "Check tracking_uri, and that the server is up.")
    if "disk is full" in str(error):  # SQLite's words
        return RunError(f"{mlflow.get_tracking_uri()}: the disk is full. Free some space, and try again.")
    cause = without_password(f"MLflow at {mlflow.get_tracking_uri()} cannot be used: {error}")[:600]
    return RunError(f"{cause}\n{cure} Then start the run again.")


def connect(tracking_uri: str | None) -> mlflow.MlflowClient:
    """Without a URI, MLflow takes it from MLFLOW_TRACKING_URI."""
    supported(tracking_uri or mlflow.get_tracking_uri())
    if tracking_uri:
        mlflow.set_tracking_uri(tracking_uri)
    try:
        if database := sqlite_file(mlflow.get_tracking_uri()):
            _create_database(database)
            follow_folder(database)
        return mlflow.MlflowClient()
    except Exception as error:  # MLflow's own, SQLAlchemy's, and a database driver's ImportError
        raise _unusable(error) from None


def _create_database(path: Path) -> None:
    """MLflow builds a new SQLite file in many steps, which a killed or overlapping run would leave half done."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_PRIVATE_DATABASE, dir=path.parent) as scratch:
        mlflow.MlflowClient(sqlite_uri(Path(scratch), path.name))
        with suppress(OSError):  # another run was first; or there are no hard links here, and MLflow builds it in place
            os.link(Path(scratch, path.name), path)


@contextmanager
def reaching_mlflow() -> Iterator[None]:
    """Turns what MLflow raises after its own retries into a message."""
    try:
        yield
    except MlflowException as error:
        raise _unusable(error) from error


@contextmanager
def unless(error_code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise


def every_page(search: Callable[..., Any], *given: Any, **options: Any) -> Iterator[Any]:
    """All that one of MLflow's searches finds."""
    token = None
    while token != "":
        page = search(*given, **options, page_token=token)
        yield from page
        token = page.token or ""


def find_model(client: mlflow.MlflowClient, name: str) -> RegisteredModel | None:
    """A server with logins and no default permission refuses to say that a model is missing."""
    with unless(MISSING), unless(FORBIDDEN):
        return client.get_registered_model(name)
    return None


def create_model(client: mlflow.MlflowClient, name: str) -> None:
    with unless(EXISTING):
        client.create_registered_model(name, description="Trained by whosaid.")


def open_experiment(client: mlflow.MlflowClient, name: str, artifact_root: str | None = None) -> str:
    """Its id. A missing one is created."""
    if not client.get_experiment_by_name(name):
        with unless(EXISTING):  # another run made it a moment ago
            kind = {"mlflow.experimentKind": "custom_model_development"}  # opens the UI on training runs
            client.create_experiment(name, artifact_root, tags=kind)
    if (experiment := client.get_experiment_by_name(name)).lifecycle_stage != "active":
        raise InputError(f"The MLflow experiment {name!r} was deleted. Restore it, or change name in the config.")
    return experiment.experiment_id


def require_model_access(client: mlflow.MlflowClient, name: str) -> None:
    """Only creating a refused model tells a missing one, which becomes this user's, from somebody else's."""
    with unless(FORBIDDEN):
        with unless(MISSING):
            client.get_registered_model(name)
        return
    create_model(client, name)
    client.get_registered_model(name)


def download(client: mlflow.MlflowClient, run_id: str, name: str, folder: Path) -> Path | None:
    """A file or folder among a run's artifacts. None where it, or the run, is gone."""
    with unless(MISSING):
        if name in (found.path for found in client.list_artifacts(run_id, name.rpartition("/")[0] or None)):
            return Path(client.download_artifacts(run_id, name, str(folder)))
    return None
