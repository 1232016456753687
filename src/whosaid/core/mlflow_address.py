"""Tracking URIs. This module does not import MLflow."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from whosaid.core.errors import InputError

DEFAULT_OUTPUT = Path("whosaid-output")
DATABASE = "mlflow.db"
ARTIFACTS = "artifacts"
VIEW = "table-1"  # of the latest training's methods, saved with the experiment
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
_PASSWORD = re.compile(r"(://[^/:@\s]*):[^/\s]*@")


def quoted_path(path: Path) -> str:
    """MLflow reads a path as a URL's. Only what would end or escape that is quoted, so most paths stay as they are."""
    return re.sub(r"[%?#]", lambda found: quote(found[0]), str(path.absolute()))


def sqlite_uri(output: Path, database: str = DATABASE) -> str:
    return f"sqlite:///{quoted_path(output / database)}"


def sqlite_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix("sqlite:///"))) if uri.startswith("sqlite:///") and "?" not in uri else None


def local_artifact_root(uri: str, output: Path) -> str:
    """Empty for a server, which chooses where artifacts go. A database that is opened directly does not."""
    return quoted_path(output / ARTIFACTS) if uri.startswith(("sqlite", "postgresql", "mysql", "mssql")) else ""


def without_password(text: str) -> str:
    return _PASSWORD.sub(r"\1:***@", text)


def supported(uri: str) -> str:
    """Databricks' registry has rules of its own for names and tags, on which the lock and the gate's records rest."""
    if re.match(r"databricks(-uc)?($|:)", uri):
        raise InputError(f"{uri}: Databricks is not supported. Name an MLflow server or a database as tracking_uri.")
    return uri


def existing_registry(given: str | None, about: str) -> str:
    """The MLflow that a command reads: a URI or a run's output folder, else the environment's, else the default."""
    if given and re.match(r"[\w+]+://", supported(given)):
        return given
    if not given and (from_environment := os.environ.get("MLFLOW_TRACKING_URI")):
        return supported(from_environment)
    output = Path(given) if given else DEFAULT_OUTPUT
    if not (output / DATABASE).is_file():
        raise InputError(f"{about}: which MLflow holds it? Give --tracking-uri a URI, or a run's --output folder.")
    return sqlite_uri(output)
