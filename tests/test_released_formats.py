"""What a release stored must open in every later one. Never rewrite an archive in tests/released.

`python tests/test_released_formats.py NAME` adds one in today's formats, which is due with each release.
"""

import importlib
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from project import Project, read_rows

from whosaid.cli.main import main
from whosaid.consensus.graders.profiles import with_changes
from whosaid.core.formats import MANIFEST, Manifest, read_json, read_manifest
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.evaluation.answers import ItemScores
from whosaid.stages.evaluate import evaluate
from whosaid.stages.news import Ledger, compare
from whosaid.stages.table import STAGES

RELEASED = Path(__file__).parent / "released"
SETTINGS = ("methods=[wdn, embedding-em, ensemble]", "privileged=[seconds]", "replicates=1")
LATER_SETTINGS = ("methods=[wdn, kernel-em, ensemble]", "privileged=[seconds]", "replicates=1")
# What later runs and commands read. The other artifacts serve only the run that wrote them.
LASTING = ("snapshot", "features", "ledger", "news", "evaluation", "registration", "verdict", "run", "classifier")
COMMANDS = {"predicted.csv": ["predict", "work/model", "images"], "queue.csv": ["regrade", "work/results"]}


def relative_paths():
    """So that no machine's paths are stored."""
    return patch("whosaid.config.loading._anchored", lambda value, _: value)


@pytest.fixture(params=sorted(RELEASED.glob("*.tar.xz")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(Path())
    project.overrides = SETTINGS if request.param.name == "0.1.tar.xz" else LATER_SETTINGS
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")
    with relative_paths():
        yield project


def numbers(rows):
    return [float(cell) if cell[:1].isdigit() else cell for row in rows for cell in row.values()]


def test_a_stored_model_answers_as_it_did(stored):
    assert main([*COMMANDS["predicted.csv"], "--output=now.csv"]) == 0
    then = read_rows(Path("predicted.csv"))
    now = [dict(list(row.items())[: len(then[0])]) for row in read_rows(Path("now.csv"))]  # new columns come last
    assert numbers(now) == pytest.approx(numbers(then), abs=1e-4)


def test_a_stored_run_doubts_the_same_items(stored):
    """Their order follows today's model of the graders."""
    assert main([*COMMANDS["queue.csv"], "--output=now.csv"]) == 0
    now, then = (
        {row["image_id"]: row["consensus"] for row in read_rows(Path(own))} for own in ("now.csv", "queue.csv")
    )
    assert now == then


def test_stored_artifacts_evaluate_as_they_did(stored):
    if not Path("work/consensus").exists():  # release 0.1 had no such artifact
        stored.stages(*stored.overrides).run_stage("fit_consensus")
    evaluate(stored.stages(*stored.overrides).job(list(Path("work").glob("*/predictions")), evaluation=Path("now")))
    now, then = read_manifest(Path("now"), "evaluation")["results"], read_json(Path("work/results/results.json"))
    for method in then["methods"].keys() - {"ensemble"}:  # whose weights each release has fitted in its own way
        for metric, summary in then["methods"][method]["test"].items():
            assert now["methods"][method]["test"][metric]["mean"] == pytest.approx(summary["mean"], abs=1e-2)
    assert len(stored.dataset().train) == 120
    graders = read_json(Path("work/results/graders.json"))["graders"]
    assert {row["change"] for row in with_changes(graders, graders)} == {0}


def test_stored_caches_and_ledgers_spare_a_new_run_its_work(stored):
    before = Ledger.load(*stored.at("ledger"))
    unsealed = 220 if stored.overrides is SETTINGS else 0
    assert stored.preprocess(*stored.overrides).pictures_decoded == unsealed
    changes = compare(before, Ledger.load(*stored.at("ledger")))
    assert (changes.grades_added, changes.grades_removed, changes.images_moved, changes.reference) == (0, 0, 0, False)
    assert len(ItemScores.load(next(Path("cache").glob("test-scores-*/*"))).by_hash) == 60


def described_by(manifest):
    yield from ([manifest] if hasattr(manifest, "FORMAT") else [])
    for subclass in manifest.__subclasses__():
        yield from described_by(subclass)


def test_every_stored_manifest_opens_with_todays_class(tmp_path):
    for module in ("whosaid.stages.output_folder", *(stage.module for stage in STAGES.values())):
        importlib.import_module(module)
    classes, opened = {manifest.FORMAT: manifest for manifest in described_by(Manifest)}, set()
    for number, path in enumerate(RELEASED.rglob("*.tar.xz")):
        with tarfile.open(path) as archive:
            manifests = [entry for entry in archive if Path(entry.name).name == MANIFEST]
            archive.extractall(tmp_path / str(number), manifests, filter="data")
    for file in tmp_path.rglob(MANIFEST):
        stored = read_json(file)
        if stored["format"] in LASTING:
            classes[stored["format"]].load(file.parent)
            opened.add((stored["format"], stored["format_version"]))
    assert opened >= {("classifier", 2), *((name, 1) for name in LASTING)}


def add_archive(path):
    project = Project(Path())
    project.settings["tracking_uri"] = sqlite_uri(Path("mlflow"))
    project.news("released", *LATER_SETTINGS)
    project.run(*LATER_SETTINGS)
    project.register("released", *LATER_SETTINGS)
    for name, command in COMMANDS.items():
        main([*command, f"--output={name}"])
    shutil.rmtree("work/model/code")
    for file in Path("work").glob("*/*.json"):
        file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))
    with tarfile.open(path, "x:xz", dereference=True) as archive:
        for name in ("work", "cache", "images", *COMMANDS):
            archive.add(name, filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    target = RELEASED.absolute() / f"{sys.argv[1]}.tar.xz"
    with tempfile.TemporaryDirectory() as scratch, relative_paths():
        os.chdir(scratch)
        add_archive(target)
