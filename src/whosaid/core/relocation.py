"""An output folder that was moved or copied. MLflow's database holds absolute paths, which must follow it."""

import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote

from whosaid.core import messages, storage
from whosaid.core.errors import InputError
from whosaid.core.formats import read_json, write_json
from whosaid.core.mlflow_address import ARTIFACTS, DATABASE, quoted_path

RESULTS = "results.json"
MODELS = "models"  # the results of an output folder's further models
_LOCATIONS = {
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
_IN_ARTIFACTS = re.compile(rf"(/.*/{ARTIFACTS})/((?:models/m-)?[0-9a-f]{{32}})/artifacts")
_MODEL_FOLDER = re.compile(rf"/({ARTIFACTS}/models/m-[0-9a-f]{{32}}/artifacts|runs/[^/]+/[^/]+/register/model)$")


def follow_folder(database: Path) -> None:
    """Points each record at the files beside the database, where it names others and those are there too.

    A database may also serve output folders elsewhere. Their files are not here, so their records stay.
    """
    here = database.absolute().parent / ARTIFACTS
    if database.name != DATABASE or not database.is_file():
        return
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'logged_models'").fetchone():
            return
        roots = {root for (root,) in connection.execute("SELECT artifact_location FROM experiments")}
        if not any(root.endswith(f"/{ARTIFACTS}") and not _leads_to(root, here) for root in roots if root):
            return
        try:
            with connection:
                moved_from = _rewrite(connection, here)
        except sqlite3.OperationalError as error:
            messages.warning(f"{here.parent} was moved or copied, and {database} cannot be updated ({error})")
            return
    follow_results(here.parent)
    for root in moved_from:
        messages.progress(f"{here.parent} now uses its own files, and not those in {Path(unquote(root)).parent}")


def _leads_to(root: str, here: Path) -> bool:
    return Path(unquote(root)).resolve() == here.resolve()


def _rewrite(connection: sqlite3.Connection, here: Path) -> set[str]:
    """Returns the artifact roots that were replaced."""
    new_root, old_roots = quoted_path(here), set()
    for table, column in _LOCATIONS.items():
        for (location,) in connection.execute(f"SELECT DISTINCT {column} FROM {table}").fetchall():
            if not (found := _IN_ARTIFACTS.fullmatch(location or "")) or _leads_to(found[1], here):
                continue
            root, own = found.groups()
            # The first release did not quote the path, so MLflow put the files of "a%20b" into "a b".
            if root == str(here) and Path(unquote(root), own).is_dir():
                storage.copy(Path(unquote(root), own), here / own)
            if (here / own).is_dir():
                old_roots.add(root)
    for root in old_roots:
        for table, column in _LOCATIONS.items():
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old) + 1) = :old || '/'",
                {"new": new_root, "old": root},
            )
        connection.execute("UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?", (new_root, root))
    return old_roots


def _model_folder_in(output: Path, model_uri: str) -> str:
    """A result's `model_uri` as it is today: the same model in this output folder, if it is there."""
    found = _MODEL_FOLDER.search(model_uri)
    return str(output.absolute() / found[1]) if found and (output / found[1]).is_dir() else model_uri


def follow_results(output: Path) -> None:
    for file in (output / RESULTS, *output.glob(f"{MODELS}/*/{RESULTS}")):
        with suppress(InputError, ValueError, KeyError, TypeError):  # absent, read-only, or not ours
            results = read_json(file)
            if (model_uri := _model_folder_in(output, results["model_uri"])) != results["model_uri"]:
                for own in results.get("questions", {}).values():
                    own["model_uri"] = model_uri
                write_json(file, results | {"model_uri": model_uri})
