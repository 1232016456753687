"""A release's whole output folder as an archive that can be unpacked anywhere. Never rewrite one.

`python tests/released_output.py FILE.tar.xz` makes one with the installed whosaid: a weak version 1, a better
version 2 that replaced it, and a batch run with its drift file. MLflow and the results hold absolute paths, so the
archive has a mark in their place, and the database as SQL.
"""

import os
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from project import Project

from whosaid.cli.main import main
from whosaid.core.formats import read_json

OUTPUT = Path("whosaid-output")
SETTINGS = {"methods": ["dn"], "replicates": 1}
WEAK = ("--set=training.epochs=1", "--set=training.learning_rate=1e-6")
BETTER = ("--set=methods=[kernel-em]",)
BATCH = ("--pipeline=prediction", "--set=prediction={items: images, output: predictions}")
_MARK, _SQL = b"@PROJECT@", OUTPUT / "mlflow.sql"


def _replace_in_files(old, new):
    for path in (*OUTPUT.rglob("*"), *Path("predictions").rglob("*")):
        if path.is_file() and old in (content := path.read_bytes()):
            content.decode()  # a binary file would not survive a path of another length
            path.write_bytes(content.replace(old, new))


def unpack(archive_path):
    """Into the working directory. Returns the project that was trained."""
    project = Project(Path())
    project.settings |= SETTINGS
    with tarfile.open(archive_path) as archive:
        archive.extractall(filter="data")
    _replace_in_files(_MARK, bytes(Path.cwd()))
    with closing(sqlite3.connect(OUTPUT / "mlflow.db")) as database:
        database.executescript(_SQL.read_text())
    _SQL.unlink()
    return project


def _pack(archive_path):
    project = Project(Path())
    project.settings |= SETTINGS
    for number, overrides in ((1, WEAK), (2, BETTER)):
        assert main(["run", str(project.write()), *overrides]) == 0
        if not read_json(OUTPUT / "verdict.json")["promoted"]:
            assert main(["promote", "small"]) == 0
        assert main(["predict", f"models:/small/{number}", "images", f"--output=predicted-{number}.csv"]) == 0
    assert main(["regrade", str(OUTPUT), "--output=queue.csv"]) == 0
    assert main(["run", str(project.write()), *BATCH]) == 0
    with closing(sqlite3.connect(OUTPUT / "mlflow.db")) as database:
        _SQL.write_text("\n".join(database.iterdump()))
    for path in (*OUTPUT.glob("mlflow.db*"), *OUTPUT.glob("runs/*/run.log")):  # a log names the installation
        path.unlink()
    _replace_in_files(bytes(Path.cwd()), _MARK)
    with tarfile.open(archive_path, "x:xz", preset=9) as archive:
        for name in (OUTPUT, "images", "predictions", "predicted-1.csv", "predicted-2.csv", "queue.csv"):
            archive.add(name, filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch, patch("whosaid.config.loading._anchored", lambda value, _: value):
        os.chdir(scratch)
        _pack(target)
