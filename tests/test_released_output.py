"""A release's output folder goes on working: its models answer as they did, and it can be retrained and rolled back."""

import io
import subprocess
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from released_output import OUTPUT, unpack

from whosaid.cli.main import main
from whosaid.config import load_config
from whosaid.core.formats import read_json
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.stages.batch import monitor_batch, predict_batch

ARCHIVES = sorted((Path(__file__).parent / "released" / "output").glob("*.tar.xz"))
WITH_ITS_OWN_CODE = """
import sys, pathlib, mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
assert sys.modules[model.loader_module].__file__.startswith(sys.argv[1])
pictures = [path.read_bytes() for path in sorted(pathlib.Path("images").iterdir())]
model.predict(pandas.DataFrame({"image": pictures})).to_csv("now.csv", index=False)
"""


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def released(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts a model's code first
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(OUTPUT))
    project = unpack(request.param)
    project.release = request.param.name.removesuffix(".tar.xz")
    mlflow.set_tracking_uri(sqlite_uri(OUTPUT))
    yield project
    mlflow.set_tracking_uri(None)


def assert_answers_as(version, answers):
    then = pd.read_csv(f"predicted-{version}.csv").drop(columns=["image_id", "error", "model_version"], errors="ignore")
    now = pd.read_csv(io.StringIO(answers.to_csv()))
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-4, check_dtype=False)


def champions_answers():
    pictures = pd.DataFrame({"image": [path.read_bytes() for path in sorted(Path("images").iterdir())]})
    model = mlflow.pyfunc.load_model("models:/small@champion")
    answers = model.predict(pictures)
    assert list(answers.columns) == model.metadata.get_output_schema().input_names()
    return answers


def test_mlflow_loads_a_stored_model_with_its_own_code(released):
    model = read_json(OUTPUT / "results.json")["model_uri"]
    subprocess.run([sys.executable, "-c", WITH_ITS_OWN_CODE, model], check=True)
    assert_answers_as(2, pd.read_csv("now.csv"))


def test_a_stored_champion_is_served_by_todays_code_and_rolled_back(released):
    assert_answers_as(2, champions_answers())
    assert main(["rollback", "small"]) == 0
    assert_answers_as(1, champions_answers())
    assert main(["predict", "models:/small@champion", "images", "--output=now.csv"]) == 0
    assert_answers_as(1, pd.read_csv("now.csv"))


def test_a_stored_run_is_regraded(released):
    configs = [load_config(path) for path in OUTPUT.glob("artifacts/*/artifacts/config.yaml")]
    assert [Path(config.data.items).name for config in configs] == ["images"] * 2
    assert main(["regrade", str(OUTPUT), "--output=now.csv"]) == 0
    assert set(pd.read_csv("now.csv")["image_id"]) == set(pd.read_csv("queue.csv")["image_id"])


def test_a_stored_folder_is_retrained(released):
    before = read_json(OUTPUT / "results.json")
    assert main(["rollback", "small"]) == 0
    page = (OUTPUT / "report.html").read_text()
    assert "is no longer the champion" in page and "Who grades well" in page
    assert not read_json(OUTPUT / "verdict.json")["promoted"]

    released.grades.append(released.grades[-1] | {"grader_id": "newcomer"})
    released.reference.append(released.reference.pop(0) | {"split": "test"})  # both stored versions learned from it
    assert main(["run", str(released.write()), "--set=promotion.automatic=false"]) == 0
    results = read_json(OUTPUT / "results.json")
    assert results["news"]["since_run"] == before["mlflow"]["run_id"]
    assert results["news"]["changes"]["grades_added"] == 1
    verdict = results["promotion"]
    assert (results["mlflow"]["model_version"], verdict["champion"], verdict["comparison"]["better"]) == (3, 1, True)
    assert verdict["comparison"]["champion"] == pytest.approx(before["promotion"]["comparison"]["champion"])
    assert (verdict["comparison"]["images"], verdict["comparison"]["images_left_out"]) == (60, 1)
    assert main(["promote", "small"]) == 0
    assert "<h1>Version 3 (dn) is the champion" in (OUTPUT / "report.html").read_text()
    assert main(["rollback", "small", "--to=2"]) == 0
    assert_answers_as(2, champions_answers())


def test_a_stored_model_is_monitored(released, capsys):
    command = ["monitor", "models:/small@champion", "images", "--output=drift.json"]
    if released.release == "0.1":  # its models have no profile
        assert main(command) == 2
        assert "--reference" in capsys.readouterr().err
        command += ["--reference", "images"]
    assert main(command) == 0
    drift = read_json(Path("drift.json"))
    assert (drift["drifted"], drift["model"]["name"], drift["model"]["version"]) == (False, "small", 2)
    assert mlflow.MlflowClient().get_run(drift["mlflow_run_id"]).info.status == "FINISHED"


@pytest.mark.parametrize("released", ARCHIVES[1:], ids=lambda path: path.name, indirect=True)
def test_a_batch_beside_a_stored_one_finds_the_same(released):
    [stored] = Path("predictions").glob("*/*")
    config = released.config("prediction={items: images, output: predictions}", f"tracking_uri={sqlite_uri(OUTPUT)}")
    predict_batch(config, "now", Path("batch"))
    monitor_batch(config, "now", Path("batch"))
    [folder] = Path("predictions").glob("*/now")
    assert_answers_as(2, pd.read_csv(folder / "predictions.csv"))
    now, then = (read_json(own / "drift.json") for own in (folder, stored))
    for key in ("drifted", "items", "reference_items", "model"):
        assert now[key] == then[key]
