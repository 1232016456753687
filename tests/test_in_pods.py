"""What the platforms do that a container here does not: the launcher, a mounted bucket, secrets and the exit task."""

import base64
import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack
from unittest.mock import patch

import pytest
import requests
from environments import environment_of, image_packages, with_dependencies
from mlflow import MlflowClient
from pods import Cluster, printed_by_task
from project import CLASSES, Project
from servers import ROOT, answers, free_ports, mlflow_server, postgres, running, stand_in
from slow import SLOW

from whosaid.cli.main import main
from whosaid.core import storage
from whosaid.core.code_version import code_version, source_digest

pytestmark = pytest.mark.filterwarnings("ignore:You may be attemping", "ignore:Task '")


def test_the_tag_follows_the_pins_and_the_dockerfile_also_from_a_wheel(installed, tmp_path, monkeypatch):
    digests = {source_digest()}
    monkeypatch.setattr("whosaid.core.code_version.PACKAGE_DIR", shutil.copytree(installed / "whosaid", tmp_path / "w"))
    assert {source_digest()} == digests
    files = sorted((tmp_path / "w" / "core" / "image_files").iterdir())
    sources = [ROOT / "requirements.txt", *(path for path in (ROOT / "docker").iterdir() if path.is_file())]
    sources.remove(ROOT / "docker" / "unused.txt")  # it acts through the pins
    assert {path.read_text() for path in files} == {path.read_text() for path in sources}
    for path in files:
        path.write_text(path.read_text() + "\n")
        digests.add(source_digest())
    assert len(digests) == len(files) + 1


@pytest.fixture(scope="module")
def site(installed, buckets, tmp_path_factory):
    """Runs a project's pipeline on either platform. Grades and artifacts are in gs://; pictures and cache in s3://."""
    folder, [port] = tmp_path_factory.mktemp("cluster"), free_ports(1)
    images = {name: environment_of(image_packages(name), folder / name, installed) for name in ("light", "beam")}
    images["training"] = images["beam"]  # it adds only what GPUs and Kubeflow's own settings need
    project = Project(folder / "project")
    project.write()
    for name in ("grades.csv", "reference.csv"):
        storage.write_bytes(f"gs://whosaid/data/{name}", (project.folder / name).read_bytes())
    storage.copy_folder(str(project.folder / "images"), "s3://whosaid/pictures")
    keys = {name: buckets[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}

    def secret_manager(method, path, *_):
        return 200, {"payload": {"data": base64.b64encode(f"{keys[path.split('/')[5]]}\n".encode()).decode()}}

    with ExitStack() as stack:
        stack.enter_context(mlflow_server(port, buckets | stack.enter_context(postgres())))
        environment = {name: value for name, value in buckets.items() if name not in keys}
        environment |= {"WHOSAID_VAULT_ENDPOINT": stack.enter_context(stand_in(secret_manager))}
        project.settings |= {
            "data": {name: f"gs://whosaid/data/{name}.csv" for name in ("grades", "reference")},
            "methods": ["bn"],
            "replicates": 1,
            "tracking_uri": f"http://127.0.0.1:{port}",
            "cache_uri": "s3://whosaid/cache",
            "cluster": {
                "pipeline_root": "gs://whosaid/runs",
                "image_repository": "registry.example.org/team",
                "retries": 0,
                "environment": environment | {"MLFLOW_DISABLE_TELEMETRY": "true", "TF_ENABLE_ONEDNN_OPTS": "1"},
            },
        }

        def run(kind, *overrides, killed=None, **parameters):
            form = "projects/p/secrets/{}/versions/latest" if kind == "vertex" else "store/{}"
            secrets = [f"cluster.secrets.{name}={form.format(name)}" for name in keys]
            config = project.config("data.items=s3://whosaid/pictures", *secrets, *overrides)
            platform = Cluster(kind, images, {"store": keys}, killed=killed)
            return platform.run(config, folder / uuid.uuid4().hex, **parameters)

        with patch.dict(os.environ, MLFLOW_TRACKING_URI=project.settings["tracking_uri"]):
            yield project, run


@pytest.fixture(scope="module")
def cluster(site):
    """A first run on Vertex AI, whose artifacts take no mode, and an unchanged one on Kubeflow."""
    project, run = site
    by_form = run("vertex", "data.grades=gs://whosaid/no.csv", grades=project.settings["data"]["grades"])
    runs = [printed_by_task(by_form), printed_by_task(run("kubeflow"))]
    [results] = [name for name in storage.list_files("gs://whosaid/runs") if name.endswith("results.json")]
    return project, runs, json.loads(storage.read_bytes(f"gs://whosaid/runs/{results}"))


def parent_run(name):
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return parent


def test_the_stand_in_for_a_mounted_bucket_refuses_shutils_copies(tmp_path):
    environment = {"PYTHONPATH": str(ROOT / "tests" / "pod_site"), "POD_MOUNT": str(tmp_path)}
    copy = f"import shutil; shutil.copy({__file__!r}, {str(tmp_path)!r})"
    assert b"not permitted" in subprocess.run([sys.executable, "-c", copy], env=environment, capture_output=True).stderr


@pytest.mark.parametrize(
    ("name", "event", "reason"),
    [
        pytest.param("starved", {"killed": "ingest"}, "Its limit is cluster.resources.light.memory", marks=SLOW),
        ("edited", {"overrides": '{"methods": ["bn", "wdn"]}'}, "were compiled:\n  methods"),
    ],
)
def test_on_kubeflow_a_failure_reaches_mlflow_with_its_cause(site, name, event, reason):
    _, run = site
    *_, failed, closing = run("kubeflow", f"name={name}", "cluster.pipeline_root=gs://whosaid/failed", **event)
    assert (failed.succeeded, closing.task, closing.succeeded) == (False, "close_run", True), closing.printed
    assert parent_run(name).info.status == "FAILED"
    assert reason in parent_run(name).data.tags["whosaid.failure"]


def test_the_first_run_registers_a_champion_and_the_second_trains_nothing(cluster):
    project, (first, second), results = cluster
    assert "220 of 220 pictures are new" in first["preprocess"]
    assert list(second) == ["configure", "ingest", "check_news", "close_run"]
    assert "no news" in second["check_news"]
    client = MlflowClient(project.settings["tracking_uri"], project.settings["tracking_uri"])
    assert {alias: int(n) for alias, n in client.get_registered_model("small").aliases.items()} == {
        "champion": 1,
        "challenger": 1,
    }
    assert {run.info.status for run in client.search_runs([results["mlflow"]["experiment_id"]])} == {"FINISHED"}
    assert any(name.endswith("MLmodel") for name in storage.list_files("s3://whosaid/mlflow"))
    assert results["code_version"] == code_version()  # so an image's tag is the checkout's


def test_no_secret_is_printed(cluster, buckets):
    assert buckets["AWS_SECRET_ACCESS_KEY"] not in json.dumps(cluster[1:])


def test_predict_reads_a_model_and_pictures_from_buckets(cluster, tmp_path):
    [model] = storage.expand("gs://whosaid/runs/*/register/model")
    assert main(["predict", model, "s3://whosaid/pictures/im21*.png", f"--output={tmp_path}/p.csv"]) == 0
    assert len((tmp_path / "p.csv").read_text().splitlines()) == 11


def test_serving_over_http_with_only_the_models_own_requirements(cluster, tmp_path):
    project, _, results = cluster
    [port], [listed] = free_ports(1), storage.expand("gs://whosaid/runs/*/register/model/requirements.txt")
    programs = environment_of(with_dependencies(storage.read_bytes(listed).decode().split()), tmp_path / "serving")
    assert subprocess.run([programs / "python", "-c", "import whosaid"], capture_output=True).returncode == 1
    pictures = [project.picture(image_id).read_bytes() for image_id in project.ids[160:]]
    records = [{"image": base64.b64encode(content).decode()} for content in [*pictures, b"junk", b""]]
    serve = ["models", "serve", "-m", "models:/small@champion", "--env-manager=local", f"--port={port}"]
    address = f"http://127.0.0.1:{port}"
    with running([programs / "mlflow", *serve], answers(f"{address}/ping"), {"PATH": f"{programs}:/usr/bin:/bin"}):
        reply = requests.post(f"{address}/invocations", json={"dataframe_records": records}, timeout=300)
        nested = requests.post(f"{address}/invocations", "[" * 50_000, headers={"Content-Type": "application/json"})
    assert (nested.status_code, nested.json()["message"]) == (400, "The request's JSON is nested too deeply.")
    *good, junk, empty = reply.json()["predictions"]
    assert (junk["grade"], junk["refer"], empty["error"]) == (None, True, "the file is empty")
    truth = [row["grade"] for row in project.reference[160:]]
    wrong = sum(answer["grade"] != grade for answer, grade in zip(good, truth, strict=True))
    assert 100 * wrong / 60 == pytest.approx(results["registered"]["test"]["error"])
    referred = [answer["refer"] for answer, grade in zip(good, truth, strict=True) if grade in CLASSES[2:]]
    assert 100 * sum(referred) / len(referred) == pytest.approx(results["referral"]["test"]["sensitivity"])
    assert good[0]["referral_probability"] == pytest.approx(good[0]["p_two"] + good[0]["p_three"])
