"""One small model, trained by the real command and then used as the docs say."""

import base64
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
import yaml
from documented import block_with, blocks, shell_commands
from leaks import ids_found_in, vectors_found_in
from PIL import Image
from platforms import KubeflowApi, VertexApi, check_specification, containers_of, tasks_of
from project import Project, digits, encoded, read_rows, write_rows
from servers import ROOT, answers, free_ports, running, stand_in
from slow import RUNS_SLOW, SLOW

from whosaid.cli.main import main
from whosaid.core import storage
from whosaid.core.formats import read_json

MODEL = "models:/eyes@champion"
PROGRAMS = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
CLUSTER = {"pipeline_root": "gs://b/root", "image_repository": "registry.example.org/team"}
ON_CLUSTER = [f"--set=cluster={json.dumps(CLUSTER)}", "--set=tracking_uri=https://mlflow.example.org"]


def whosaid(*arguments):
    return main(list(map(str, arguments)))


def text_of(content):
    return base64.b64encode(content).decode()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """With every file that the docs name. Version 1 is the champion, and version 2 was refused."""
    project = Project(tmp_path_factory.mktemp("deployed"))
    folder, (pixels, _) = project.folder, digits()
    project.settings |= {"name": "eyes", "methods": ["bn"], "replicates": 1}
    project.settings["prediction"] = {"items": "incoming", "output": "predictions"}
    shutil.copy(project.write(), folder / "eyes.yaml")
    for name in ("today", "dark", "incoming", "exports", "photographs"):
        (folder / name).mkdir()
    for number in range(100):
        for name, factor in (("today", 1), ("dark", 0.5 if number % 5 == 0 else 1)):
            (folder / name / f"new{number}.png").write_bytes(encoded(np.uint8(factor * pixels[120 + number])))
    photograph = np.random.default_rng(0).integers(256, size=(600, 600, 3), dtype=np.uint8)
    (folder / "eye.jpg").write_bytes(encoded(photograph, "JPEG", quality=95))
    assert (folder / "eye.jpg").stat().st_size > 128 << 10  # the longest argument of a command
    with chdir(folder), patch.dict(os.environ):
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        assert whosaid("run", "eyes.yaml") == whosaid("run", "eyes.yaml", "--set=referral.sensitivity=96") == 0
    return project


@pytest.fixture
def here(trained, monkeypatch):
    monkeypatch.chdir(trained.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts a model's code first
    with patch.dict(os.environ):
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        yield trained
        mlflow.set_tracking_uri(None)


def registry(project):
    return mlflow.MlflowClient(f"sqlite:///{project.folder}/whosaid-output/mlflow.db")


@pytest.fixture(scope="module")
def mlflow_serving(trained):
    [port] = free_ports(1)
    command = ["bash", "-ec", block_with("mlflow models serve").replace("5001", str(port))]
    with running(command, answers(f"http://127.0.0.1:{port}/ping"), PROGRAMS, cwd=trained.folder):
        yield port


def test_the_documented_request(here, mlflow_serving):
    command = block_with("/invocations").replace("5001", str(mlflow_serving))
    [answer] = json.loads(subprocess.check_output(["bash", "-ec", command]))["predictions"]
    assert (answer["image_id"], answer["model_version"], answer["error"]) == ("visit-17", "1", None)


def test_the_documented_program(here):
    variables = {}
    exec(block_with("load_model", "python"), variables)
    assert variables["answers"][["image_id", "model_version"]].to_numpy().tolist() == [["visit-17", "1"]]


def cells_and_errors(project):
    good = project.picture("im160").read_bytes()
    return [
        (text_of(good), None),
        (None, "null"),
        ("abc", "base64"),
        ("größe", "base64"),
        ("\ud83d", "base64"),  # half an emoji, as JavaScript cuts them
        (text_of(b"junk"), "not a picture"),
        (text_of(encoded(Image.new("1", (6000, 6000)))), "too large"),
        (text_of(encoded(Image.new("1", (1, 100_000)))), "too large"),
        (text_of(encoded(Image.new("L", (6000, 6000)), "JPEG")), None),
        (base64.encodebytes(good).decode(), None),
    ]


@pytest.mark.parametrize("form", ["dataframe_records", "dataframe_split", "inputs", "instances"])
def test_over_http_a_bad_cell_fails_alone_and_ids_come_back(trained, mlflow_serving, form):
    cells, errors = zip(*cells_and_errors(trained), strict=True)
    ids = [None, *range(1, len(cells))]
    records = [{"image": cell, "image_id": own} for cell, own in zip(cells, ids, strict=True)]
    data = {
        "dataframe_split": {"columns": ["image", "image_id"], "data": [list(row.values()) for row in records]},
        "inputs": {"image": cells, "image_id": ids},
    }
    reply = requests.post(f"http://127.0.0.1:{mlflow_serving}/invocations", json={form: data.get(form, records)})
    assert reply.status_code == 200, reply.text[-1000:]
    found = json.loads(reply.text, parse_constant=pytest.fail)["predictions"]
    assert json.dumps([row["image_id"] for row in found]) == json.dumps(ids)
    for row, error in zip(found, errors, strict=True):
        assert row["model_version"] == "1"
        assert error in row["error"] if error else row["grade"]
    assert found[0]["confidence"] == pytest.approx(found[-1]["confidence"])


@pytest.mark.parametrize("cell", [None, 7, ["a"]])
def test_a_request_of_one_bad_cell_is_answered(mlflow_serving, cell):
    reply = requests.post(
        f"http://127.0.0.1:{mlflow_serving}/invocations", json={"dataframe_records": [{"image": cell, "id": "007"}]}
    )
    [answer] = reply.json()["predictions"]
    assert (answer["id"], answer["grade"], bool(answer["error"])) == ("007", None, True)


def test_the_pixel_limit_is_the_servers_alone_and_can_be_set(here, monkeypatch, tmp_path):
    monkeypatch.setenv("WHOSAID_MAX_PIXELS", "63")
    folder = read_json(Path("whosaid-output/results.json"))["model_uri"]
    table = pd.DataFrame({"image": [here.picture("im160").read_bytes()]})
    assert "limit of 63 pixels" in mlflow.pyfunc.load_model(folder).predict(table)["error"][0]
    assert whosaid("predict", folder, here.picture("im160"), "--output", tmp_path / "p.csv") == 0


def test_the_monitor_tells_a_darker_fifth_from_an_ordinary_day_and_logs_both(here, tmp_path):
    output, folder = tmp_path / "drift.json", read_json(Path("whosaid-output/results.json"))["model_uri"]
    for model, items, drifted in ((MODEL, "today", False), (folder, "dark", True)):
        assert whosaid("monitor", model, items, "--output", output) == 0
        drift = read_json(output)
        assert drift["drifted"] is drifted
        metrics = registry(here).get_run(drift["mlflow_run_id"]).data.metrics
        assert (metrics["drifted"], metrics["items"]) == (drifted, 100)
        assert metrics["new/referral_rate"] == drift["checks"]["referral_rate"]["new"]
    assert re.match(r"2\d% of the pictures have unusually low", drift["checks"]["appearance"]["summary"])
    assert json.loads(registry(here).get_model_version("eyes", "2").tags["whosaid.notice"])["event"] == "drifted"


def test_a_model_away_from_its_run_asks_for_a_reference(here, tmp_path, capsys):
    shutil.copytree(read_json(Path("whosaid-output/results.json"))["model_uri"], tmp_path / "model")
    with chdir(tmp_path):
        command = ("monitor", "model", here.folder / "dark", "--output", "drift.json")
        assert whosaid(*command) == 2
        assert "--reference" in capsys.readouterr().err
        assert whosaid(*command, "--reference", here.folder / "images") == 0
        assert "nothing was logged" in capsys.readouterr().err
        assert read_json(tmp_path / "drift.json")["drifted"] is True
        assert whosaid(*command, "--tracking-uri", here.folder / "whosaid-output") == 0
    assert read_json(tmp_path / "drift.json")["reference_items"] == {"train": 120, "val": 40, "test": 60}


def test_a_registered_model_holds_no_item_and_its_run_does(here):
    results = read_json(Path("whosaid-output/results.json"))
    model, kept = Path(results["model_uri"]), next(Path().rglob(f"{results['mlflow']['run_id']}/*/training_data"))
    vectors = np.repeat(digits()[0].reshape(220, -1), 3, axis=1) / 255
    assert (vectors_found_in(model, vectors), vectors_found_in(kept, vectors)) == ([], ["profiles.npz"])
    assert (ids_found_in(model, here.ids), ids_found_in(kept, here.ids)) == ([], ["learned.npz"])


@SLOW
@pytest.mark.parametrize("kind", ["text", "features"])
def test_texts_and_vectors_are_monitored_and_served(project, kind, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    vectors = digits()[0].reshape(220, 64).astype(float)

    def table(name, vectors):
        texts = [" ".join(f"dot{place}" for place in np.flatnonzero(vector > 100)) for vector in vectors]
        items = pd.DataFrame(
            {"image_id": project.ids[: len(vectors)], kind: texts if kind == "text" else list(vectors)}
        )
        items.to_parquet(project.folder / name)
        return items

    items = table("items.parquet", vectors)
    table("turned.parquet", np.vstack([vectors[:80], vectors[80:100].reshape(20, 8, 8).swapaxes(1, 2).reshape(20, 64)]))
    project.settings |= {"methods": ["bn"], "replicates": 1, "tracking_uri": f"sqlite:///{project.folder}/mlflow.db"}
    project.settings |= {"backbone": {"name": "hashing"} if kind == "text" else {}, "abstention": {"enabled": False}}
    project.settings["data"]["items"] = "items.parquet"
    with patch.dict(os.environ):
        project.news("first")
        project.run()
        project.register("first")
        for name, drifted in (("items.parquet", False), ("turned.parquet", True)):
            assert (
                whosaid("monitor", *project.at("model"), project.folder / name, "--output", *project.at("d.json")) == 0
            )
            assert read_json(*project.at("d.json"))["drifted"] is drifted
        mlflow.set_tracking_uri(None)
    request = pd.DataFrame({"image_id": [5, 6], kind: [items[kind][0], None]})
    found = mlflow.pyfunc.load_model(str(*project.at("model"))).predict(request)
    assert (found["image_id"].tolist(), found["grade"].isna().tolist()) == ([5, 6], [False, True])


def test_the_prediction_pipeline_takes_each_file_once(here, tmp_path):
    shutil.copytree("today", tmp_path / "in" / "monday")
    command = ("run", "eyes.yaml", "--pipeline=prediction", f"--set=prediction.items={tmp_path}/in")
    command += (f"--set=prediction.output={tmp_path}/out",)
    assert whosaid(*command) == 0
    shutil.copytree("dark", tmp_path / "in" / "tuesday")
    assert whosaid(*command) == 0
    first, second = sorted(path.parent for path in tmp_path.glob("out/*/*/predictions.csv"))
    assert [read_json(run / "drift.json")["drifted"] for run in (first, second)] == [False, True]
    rows = read_rows(second / "predictions.csv")
    assert (len(rows), {(row["image_id"][:7], row["model_version"]) for row in rows}) == (100, {("tuesday", "1")})
    assert whosaid(*command, f"--set=prediction.output={tmp_path}/in/out") == 2


@pytest.mark.parametrize("kind", ["kubeflow", "vertex"])
def test_the_prediction_pipeline_has_a_schedule_of_its_own(project, kind, monkeypatch, capsys):
    monkeypatch.setenv("KF_PIPELINES_TOKEN", "token")
    project.settings |= {"methods": ["bn"], "tracking_uri": "https://mlflow.example.org"}
    project.settings["prediction"] = {"items": "gs://b/in", "output": "gs://b/out"}
    with stand_in(KubeflowApi() if kind == "kubeflow" else VertexApi()) as endpoint:
        project.settings["cluster"] = CLUSTER | {"endpoint": endpoint, "project": "p" if kind == "vertex" else None}
        given = (project.write(), "--pipeline=prediction")
        assert whosaid("compile", *given, "--output", project.folder / "p.yaml") == whosaid("submit", *given) == 0
        assert whosaid("schedule", *given, "--cron=0 5 * * *") == 0
        assert capsys.readouterr().err == ""  # the training data's local paths are no concern of this pipeline
        assert whosaid("schedule", given[0], "--cron=0 3 * * *") == whosaid("schedule", *given, "--list") == 0
    listed = [line.split()[:3] for line in capsys.readouterr().out.splitlines()[-2:]]
    assert listed == [["whosaid-small--batch", "0", "5"], ["whosaid-small", "0", "3"]]
    specification, *platform = yaml.safe_load_all((project.folder / "p.yaml").read_text())
    check_specification(specification, *platform)
    assert not any(tasks_of(specification)[name].get("cachingOptions") for name in containers_of(specification))


@pytest.mark.parametrize("bucket", ["gs://whosaid/outputs", pytest.param("s3://whosaid/outputs", marks=SLOW)])
def test_every_command_writes_to_a_bucket(here, buckets, bucket):
    before = set(Path().iterdir())
    for *command, name in (
        ("predict", MODEL, "today", "p.csv"),
        ("monitor", MODEL, "today", "d.json"),
        ("consensus", "grades.csv", f"--graders={bucket}/g.csv", "c.csv"),
        ("regrade", "whosaid-output", "t.json"),
        ("regrade", "whosaid-output", "--adjudicate", "--budget=9", "a.csv"),
        ("compile", "eyes.yaml", *ON_CLUSTER, "k.yaml"),
        ("normalize", "eye.jpg", "crops"),
        ("simulate", "reference.csv", "--images=images", "made"),
    ):
        assert whosaid(*command, f"--output={bucket}/{name}") == 0
    written = set(storage.list_files(bucket))
    assert {"p.csv", "d.json", "c.csv", "g.csv", "t.json", "t.xml", "a.csv", "k.yaml", "crops/disks.csv"} < written
    assert set(Path().iterdir()) == before
    assert whosaid("check", f"{bucket}/made/config.yaml") == 0
    for refused in (f"{bucket}/made/grades.csv", f"{bucket}/", "ftp://host/p.csv"):
        assert whosaid("predict", MODEL, "today", "--output", refused) == 2
    with pytest.raises(SystemExit, match="2"):
        whosaid("run", "eyes.yaml", "--output", bucket)


def mlflow_server(project, port):
    """Over the output folder's database. It may deliver webhooks to this machine."""
    command = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--workers=1"]
    command.append(f"--backend-store-uri=sqlite:///{project.folder}/whosaid-output/mlflow.db")
    variables = {"MLFLOW_WEBHOOK_ALLOWED_SCHEMES": "http", "MLFLOW_WEBHOOK_ALLOW_PRIVATE_IPS": "true"}
    variables["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    return running(command, answers(f"http://127.0.0.1:{port}/health"), variables, cwd=project.folder)


@SLOW
def test_mlflows_webhook_and_the_direct_one_tell_of_each_event(here, tmp_path):
    by_mlflow, direct, [port] = [], [], free_ports(1)

    def receive(method, path, query, body, headers):
        content = json.loads(body)
        if path == "/direct":
            direct.append(content)
        elif content["data"]["key"] == "whosaid.notice":
            by_mlflow.append(json.loads(content["data"]["value"]))
        return 200, {}

    uri = f"http://127.0.0.1:{port}"
    with stand_in(receive) as receiver, mlflow_server(here, port):
        os.environ["WHOSAID_WEBHOOK_URL"] = f"{receiver}/direct"
        mlflow.set_tracking_uri(uri)
        exec(block_with("create_webhook", "python").replace("https://hooks.example.org", receiver))
        run = ("run", "eyes.yaml", f"--set=tracking_uri={uri}")
        assert whosaid(*run, "--set=referral.sensitivity=95") == 0
        assert (
            whosaid("promote", "eyes", "--tracking-uri", uri) == whosaid("rollback", "eyes", "--tracking-uri", uri) == 0
        )
        assert whosaid("monitor", MODEL, "dark", "--tracking-uri", uri, "--output", tmp_path / "d.json") == 0
        assert whosaid(*run, "--set=data.grades=gone.csv") == 2
        assert whosaid(*run, "--pipeline=prediction", "--set=prediction.items=gone") == 2
        deadline = time.monotonic() + 60
        while len(by_mlflow) < len(direct) and time.monotonic() < deadline:
            time.sleep(0.1)
    events = [(notice["event"], notice["version"]) for notice in direct]
    assert events == [("refused", 3), ("promoted", 3), ("restored", 1), ("drifted", 1), *[("failed", None)] * 2]
    assert sorted(map(json.dumps, by_mlflow)) == sorted(map(json.dumps, direct))
    assert "gone.csv" in direct[4]["text"]


def test_drift_is_told_and_written_while_mlflow_is_down(here, tmp_path, monkeypatch):
    told, [closed] = [], free_ports(1)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    folder = read_json(Path("whosaid-output/results.json"))["model_uri"]
    with stand_in(lambda *request: (told.append(json.loads(request[3])["event"]) or 200, {})) as receiver:
        monkeypatch.setenv("WHOSAID_WEBHOOK_URL", receiver)
        output = ("--output", tmp_path / "d.json", f"--tracking-uri=http://127.0.0.1:{closed}")
        assert whosaid("monitor", folder, "dark", *output) == 1
    assert (told, read_json(tmp_path / "d.json")["drifted"]) == (["drifted"], True)


# The tests above run the first kind. The second needs a cluster, an engine, a server or a checkout to install.
RUN_ABOVE = ("export MLFLOW_TRACKING_URI", "mlflow models serve", "printf")
NOT_RUN = ("make ", "source ", "kubectl ", "whosaid submit", "whosaid schedule", "dask ", "curl ")
OWN_TESTS = ("whosaid ui", "DaskRunner", "--containers")  # test_pipeline.py, test_dask.py, in_containers.py
TRAINING_AGAIN = ("whosaid tune", "best.yaml", "simulated/config.yaml", "run reviews.yaml")


@pytest.fixture(scope="module")
def documented_files(trained):
    folder = trained.folder
    for name, source in (("new-pictures", "today"), ("pictures", "images"), ("incoming/today", "today")):
        shutil.copytree(folder / source, folder / name)
    shutil.copy(folder / "reference.csv", folder / "labels.csv")
    shutil.copy(folder / "eye.jpg", folder / "photographs")
    write_rows(folder / "answers.csv", [{"image_id": "im000", "grade": "zero"}])
    write_rows(folder / "visits.csv", [{"image_id": f"new{number}", "group": number // 2} for number in range(100)])
    grades = pd.DataFrame(trained.grades).drop(columns="seconds")
    for grader, own in grades.groupby("grader_id"):
        own[["image_id", "grade"]].to_csv(folder / "exports" / f"{grader}.csv", index=False)
    responses = [json.dumps({"pick": grade}) for grade in grades["grade"]]
    grades.drop(columns="grade").assign(response=responses, phase="test").to_csv(folder / "log.csv", index=False)
    votes = grades.rename(columns={"grader_id": "by", "grade": "label"}).groupby("image_id")[["by", "label"]]
    lines = [json.dumps({"image_id": image_id, "votes": own.to_dict("records")}) for image_id, own in votes]
    (folder / "votes.jsonl").write_text("\n".join(lines))
    write_reviews(folder)


def write_reviews(folder):
    """The text tutorial's config, on the simulated grades under other names."""
    [config] = blocks(ROOT / "docs" / "tutorial-text.md", "yaml")
    config = config.replace("grades.csv", "review-grades.csv").replace("intfloat/e5-small-v2", "hashing")
    (folder / "reviews.yaml").write_text(config)
    grades = pd.read_csv(folder / "grades.csv").drop(columns="seconds")
    level = pd.factorize(grades["grade"])[0] % 3
    by_question = {"food": np.array(["negative", "unknown", "positive"])[level], "stars": 1 + 2 * level}
    grades = pd.concat(grades.assign(question=name, grade=own) for name, own in by_question.items())
    grades.assign(original=grades["image_id"]).to_csv(folder / "review-grades.csv", index=False)
    texts = grades[grades["question"] == "food"].drop_duplicates("image_id")
    texts = texts.assign(text=texts["grade"] + " food at " + texts["image_id"])
    texts[["image_id", "text"]].to_csv(folder / "reviews.csv", index=False)


@pytest.mark.parametrize("command", [text for text in shell_commands() if not text.startswith(RUN_ABOVE + NOT_RUN)])
def test_every_documented_command(here, documented_files, command):
    if any(part in command for part in OWN_TESTS):
        pytest.skip("another test starts its server")
    if re.fullmatch(r"whosaid run (eyes|scenes)\.yaml( --pipeline prediction)?", command):
        pytest.skip("the tests above have run it")
    if any(part in command for part in TRAINING_AGAIN) and not RUNS_SLOW:
        pytest.skip("it trains again; set WHOSAID_SLOW_TESTS=1")
    program, *arguments = shlex.split(re.sub(r"\[(--[^]]*)]", r"\1", command.replace("scenes", "eyes")))
    assert program == "whosaid", "give it a test of its own, or say above why it is not run"
    if arguments[0] == "promote":  # the docs' earlier runs have made the champion the challenger again
        registry(here).set_registered_model_alias("eyes", "challenger", "2")
    if "simulated/config.yaml" in arguments:  # the other pages speak of a folder with one model
        arguments.append("--output=simulated/output")
    assert main(arguments + ON_CLUSTER if arguments[0] == "compile" else arguments) == 0
