"""Tracking URIs. This module does not import MLflow."""

import re
from pathlib import Path
from urllib.parse import quote

DEFAULT_OUTPUT = Path("whosaid-output")
DATABASE = "mlflow.db"
_PASSWORD = re.compile(r"(://[^/:@\s]*):[^/\s]*@")


def sqlite_uri(output: Path, database: str = DATABASE) -> str:
    # Only what would end or escape a URL's path is quoted: MLflow also reads the URI as a plain path.
    return "sqlite:///" + re.sub(r"[%?#]", lambda found: quote(found[0]), str(output.absolute() / database))


def local_artifact_root(uri: str, output: Path) -> str:
    """Empty for a server, which chooses where artifacts go. A database that is opened directly does not."""
    return str(output / "artifacts") if uri.startswith(("sqlite", "postgresql", "mysql", "mssql")) else ""


def without_password(text: str) -> str:
    return _PASSWORD.sub(r"\1:***@", text)
