"""Tracking URIs. This module does not import MLflow."""

import re
from pathlib import Path
from urllib.parse import quote

DEFAULT_OUTPUT = Path("whosaid-output")
DATABASE = "mlflow.db"
_PASSWORD = re.compile(r"(://[^/:@\s]*):[^/\s]*@")


def sqlite_uri(output: Path) -> str:
    # Only what would end or escape a URL's path is quoted: MLflow also reads the URI as a plain path.
    return "sqlite:///" + re.sub(r"[%?#]", lambda found: quote(found[0]), str(output.absolute() / DATABASE))


def is_server(uri: str) -> bool:
    """A server chooses where artifacts go; a database that is opened directly does not."""
    return not uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))


def without_password(text: str) -> str:
    return _PASSWORD.sub(r"\1:***@", text)
