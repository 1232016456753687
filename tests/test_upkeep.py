"""An output folder over time: moved, copied, shared by two models and cleaned. It starts as the first release's."""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from project import CLASSES, read_rows
from released_output import OUTPUT, unpack

from whosaid.cli.main import main
from whosaid.core.formats import read_json, write_json
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.registry.tracking.client import connect
from whosaid.registry.versions import Registry
from whosaid.stages.cleaning import _LOGGED
from whosaid.stages.output_folder import (
    RunFolder,
    RunRecord,
    exclusive,
    files_below,
    folders_by_model,
    share_equal_files,
    show,
    using_cache,
)

ARCHIVE = Path(__file__).parent / "released" / "output" / "0.1.tar.xz"
MOVED = Path("a%20b #1", "out")


def contents(folder):
    """Without the database, which MLflow touches on opening."""
    files = (path for path in files_below(folder) if not path.is_symlink() and not path.name.startswith("mlflow.db"))
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def grades_of(model, output, folder=Path()):
    file = folder / "now.csv"
    assert main(["predict", model, str(folder / "images"), f"--output={file}", f"--tracking-uri={output}"]) == 0
    return list(pd.read_csv(file)["grade"])


def versions(output, name="small"):
    return sorted(int(own.version) for own in connect(sqlite_uri(output)).search_model_versions(f"name = '{name}'"))


@pytest.fixture(autouse=True)
def own_mlflow(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts a model's code first
    yield
    mlflow.set_tracking_uri(None)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The release's two runs are copied, and the copy gets a third with a damaged cache, and a second model."""
    folder = tmp_path_factory.mktemp("upkeep")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        project = unpack(ARCHIVE)
        original = contents(OUTPUT)
        shutil.copytree(OUTPUT, MOVED)
        for path in sorted(MOVED.glob("cache/pictures-v1/*/entries/*/*"))[:7] + list(MOVED.glob("cache/test-sc*/*")):
            path.write_bytes(bytes(path.stat().st_size))
        project.settings |= {"abstention": {"enabled": False}, "promotion": {"automatic": False}}
        del project.grades[len(project.grades) // 3 :]
        for grade in project.grades[:12]:
            grade["grade"] = CLASSES[3]
        assert main(["run", str(project.write()), f"--output={MOVED}"]) == 0
        first = {name: sha256 for name, sha256 in contents(MOVED).items() if "/" not in name}
        assert main(["run", str(project.write()), f"--output={MOVED}", "--set=name=other question"]) == 0
    return folder, original, first


@pytest.fixture
def copy(history, tmp_path):
    return Path(shutil.copytree(history[0] / MOVED, tmp_path / "copy", symlinks=True))


def test_a_copy_leaves_the_original_alone_and_keeps_its_files_to_itself(history):
    folder, original, _ = history
    assert contents(folder / OUTPUT) == original
    assert not list(folder.glob("a b*"))
    assert (versions(folder / OUTPUT), versions(folder / MOVED)) == ([1, 2], [1, 2, 3])
    assert Path(read_json(folder / MOVED / "results.json")["model_uri"]).is_relative_to(folder / MOVED / "artifacts")


def test_a_moved_folder_keeps_its_champion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unpack(ARCHIVE)
    OUTPUT.rename("elsewhere")
    assert grades_of("models:/small@champion", "elsewhere") == list(pd.read_csv("predicted-2.csv")["grade"])
    assert Path(read_json(Path("elsewhere/results.json"))["model_uri"], "MLmodel").is_file()
    assert not OUTPUT.exists()


def test_files_that_the_release_sent_astray_come_home(tmp_path, monkeypatch):
    (tmp_path / "a%20b").mkdir()
    monkeypatch.chdir(tmp_path / "a%20b")
    unpack(ARCHIVE)
    astray = tmp_path / "a b" / OUTPUT
    astray.mkdir(parents=True)
    (OUTPUT / "artifacts").rename(astray / "artifacts")
    registry = Registry(connect(sqlite_uri(OUTPUT)), "small")
    shutil.rmtree(astray)
    assert registry.fetch(2, Path("MLmodel"), tmp_path).is_file()


def test_the_demo_gives_way_to_the_first_real_model(tmp_path):
    (tmp_path / "demo").mkdir()
    for name in ("demo", "eyes", "demo", "lenses", "eyes"):
        write_json(tmp_path / "demo" / "results.json", {"mlflow": {"model_name": name}})
        show(tmp_path, name, tmp_path / "demo")
    others = {name: tmp_path / "models" / name for name in ("demo", "lenses")}
    assert folders_by_model(tmp_path) == {"eyes": tmp_path, **others}


def test_equal_large_files_take_their_space_once(tmp_path):
    weights = [tmp_path / f"runs/20260101-00000{n}-abcdef/whosaid-a/register/model/backbone/weights" for n in range(3)]
    for path, last in zip(weights, b"aab", strict=True):
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(1 << 20) + bytes([last]))
    share_equal_files(RunFolder.all_in(tmp_path))
    assert [(path.stat().st_nlink, path.read_bytes()[-1:]) for path in weights] == [(2, b"a"), (2, b"a"), (1, b"b")]


def test_vanishing_grades_are_warned_of(history):
    results = read_json(history[0] / MOVED / "results.json")
    assert "most grades have vanished" in results["warnings"][0]
    assert "vanished" not in str(read_json(history[0] / MOVED / "models/other question/results.json")["warnings"])


def test_the_flips_are_what_the_two_versions_answer_differently(history):
    folder, output = history[0], history[0] / MOVED
    results, flips = read_json(output / "results.json"), pd.read_csv(output / "flips.csv")
    stored = connect(sqlite_uri(output)).download_artifacts(results["mlflow"]["run_id"], "test_predictions.csv")
    now = pd.read_csv(stored, index_col="image_id")
    assert 100 * (now["grade"] != now["truth"]).mean() == pytest.approx(results["registered"]["test"]["error"])
    before = pd.read_csv(folder / "predicted-2.csv", index_col="image_id").loc[now.index]
    consensus = [pd.read_csv(own / "consensus.csv", index_col="image_id")["grade"] for own in (folder / OUTPUT, output)]
    pairs = {
        "grade": (before["grade"], now["grade"]),
        "referral": (before["refer"], now["refer"]),
        "consensus": consensus[0].align(consensus[1], join="inner"),
    }
    page = (output / "report.html").read_text().partition('id="flips"')[2].partition('id="model"')[0]
    for kind, (old, new) in pairs.items():
        listed = flips[flips["kind"] == kind]["image_id"]
        assert sorted(listed) == sorted(old.index[old != new]) != []
        assert listed.iloc[0] in page
    outcomes = flips[flips["kind"] == "grade"]["outcome"]
    gained = (now["grade"] == now["truth"]).sum() - (before["grade"] == now["truth"]).sum()
    assert (outcomes == "fixed").sum() - (outcomes == "broken").sum() == gained


def test_two_models_keep_their_own_results_and_a_queue_names_its_question(history, copy, tmp_path, capsys):
    assert history[2].items() <= contents(history[0] / MOVED).items()
    assert read_json(copy / "models/other question/results.json")["mlflow"]["model_name"] == "other question"
    assert main(["regrade", str(copy), f"--output={tmp_path}/queue.csv"]) == 2
    assert "--model NAME" in capsys.readouterr().err
    for name in ("small", "other question"):
        for file in ("queue.csv", "tasks.json"):
            assert main(["regrade", str(copy), "--model", name, "--first-grades=0", f"--output={tmp_path / file}"]) == 0
        assert {row["question"] for row in read_rows(tmp_path / "queue.csv")} == {name}
        assert {task["data"]["question"] for task in json.loads((tmp_path / "tasks.json").read_text())} == {name}
    assert main(["promote", "small", f"--tracking-uri={copy}"]) == 0
    assert read_json(copy / "results.json")["promotion"]["current_champion"] == 3
    assert read_json(copy / "models/other question/results.json")["promotion"]["current_champion"] is None


def test_a_run_stores_its_model_once(history):
    output = history[0] / MOVED
    run = RunFolder.all_in(output)[-1]
    assert (run.own_model, str(run.model)) == (None, read_json(run.results / "results.json")["model_uri"])
    logged = [*output.glob("artifacts/*/artifacts/*"), *output.glob("artifacts/models/*/artifacts/*")]
    assert logged and [path.name for path in logged if not any(map(path.match, _LOGGED))] == []  # or it never expires


def test_a_dry_run_says_what_cleaning_frees_and_removes_nothing(copy, capsys):
    versions(copy)
    before = contents(copy)
    capsys.readouterr()
    assert main(["clean", f"--output={copy}", "--dry-run"]) == 0
    promised = capsys.readouterr().out
    assert contents(copy) == before
    assert main(["clean", f"--output={copy}"]) == 0
    assert capsys.readouterr().out == promised.replace("Would remove", "Removed").replace("would be", "were")
    assert len(contents(copy)) < len(before)
    assert main(["clean", f"--output={copy}"]) == 0
    assert "nothing to remove" in capsys.readouterr().out


def test_cleaning_keeps_the_way_back_and_other_peoples_files(history, copy):
    folder, clean = history[0], ["clean", f"--output={copy}", "--keep-runs=1"]
    original, first = contents(folder / MOVED), RunFolder.all_in(copy)[0]
    notes = [copy / "cache/notes.txt", copy / "runs/mine/a.npz", first.path / "a.png"]
    for path in notes:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert main(["promote", "small", f"--tracking-uri={copy}"]) == 0
    assert main(clean) == 0
    assert versions(copy) == [1, 2, 3]
    assert main([*clean, "--keep-rollbacks=1"]) == 0
    assert versions(copy) == [2, 3]
    assert sorted(files_below(first.path)) == sorted(notes[2:])
    assert len(list(copy.glob("artifacts/models/*"))) == 3
    assert all(path.read_text() == "mine" for path in notes)
    assert main(["rollback", "small", f"--tracking-uri={copy}"]) == 0
    assert grades_of("models:/small@champion", copy, folder) == list(pd.read_csv(folder / "predicted-2.csv")["grade"])
    assert contents(folder / MOVED) == original


@pytest.mark.parametrize("reason", ["alias", "file", "copy", "registered", "folder"])
def test_a_version_that_someone_has_taken_up_stays(copy, reason):
    registry = Registry(connect(sqlite_uri(copy)), "small")
    assert main(["promote", "small", f"--tracking-uri={copy}"]) == 0
    if reason == "alias":
        registry.point("published", 1)
    elif reason == "file":
        registry.client.log_text(registry.version(1).run_id, "mine", "review.txt")
    elif reason == "copy":
        registry.client.copy_model_version("models:/small/1", "production")
    elif reason == "registered":
        mlflow.register_model("models:/small/1", "production")
    else:
        mlflow.register_model(str(RunFolder.all_in(copy)[0].model), "production")
    assert main(["clean", f"--output={copy}", "--keep-runs=1", "--keep-rollbacks=1"]) == 0
    assert versions(copy) == [1, 2, 3]
    assert (RunFolder.all_in(copy)[0].model / "MLmodel").is_file()


def test_an_upload_that_broke_off_goes_before_its_run(copy):
    client, key = connect(sqlite_uri(copy)), "99990101-000000-abcdef"
    failed = RunFolder(copy / "runs" / key)
    failed.path.mkdir()
    RunRecord(name="small", retention={}, started=0, ended=1).save(failed.path)
    experiment = client.get_experiment_by_name("small").experiment_id
    parent = client.create_run(experiment, tags={"whosaid.run_key": key}).info.run_id
    child = client.create_run(experiment, tags={"mlflow.parentRunId": parent}).info.run_id
    whole = sorted(copy.glob("artifacts/models/*/artifacts/MLmodel"))
    model = client.create_logged_model(experiment, "classifier", source_run_id=child)
    part = copy / "artifacts/models" / model.model_id / "artifacts/MLmodel"
    part.parent.mkdir(parents=True, exist_ok=True)
    part.write_text("half")
    assert main(["clean", f"--output={copy}"]) == 0
    assert sorted(copy.glob("artifacts/models/*/artifacts/MLmodel")) == whole
    assert failed.path.is_dir()


def test_a_running_run_keeps_its_files_and_the_cache(copy):
    running = RunFolder.all_in(copy)[2]
    shutil.copytree(running.path, running.path.with_name("99990101-000000-abcdef"), symlinks=True)  # a later one
    stale = copy / "cache" / "checkpoints-v1" / f"{'0' * 64}.npz"
    stale.parent.mkdir(exist_ok=True)
    stale.touch()
    os.utime(stale, (0, 0))
    before = contents(running.path)
    with exclusive(running.log):
        assert main(["clean", f"--output={copy}"]) == 0
    assert (contents(running.path), stale.exists()) == (before, True)
    with using_cache(str(copy / "cache")):
        assert main(["clean", f"--output={copy}"]) == 0
    assert (contents(running.path) != before, stale.exists()) == (True, True)
    assert main(["clean", f"--output={copy}"]) == 0
    assert not stale.exists()
