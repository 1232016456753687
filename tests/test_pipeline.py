"""The installed command, the KFP runner, MLflow and its UI, as a user meets them."""

import json
import os
import pkgutil
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from mlflow import MlflowClient
from playwright.sync_api import sync_playwright
from project import read_rows
from servers import answers, free_ports, running

from whosaid import cli
from whosaid.cli.main import main
from whosaid.config.method_registry import TABLE_1
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.evaluation.metrics import BINARY_METRICS
from whosaid.stages.table import STAGES


def command(installed, *arguments):
    environment = os.environ | {"PYTHONPATH": str(installed)}
    return {
        "args": [sys.executable, "-m", "whosaid", *map(str, arguments)],
        "env": environment,
        "cwd": installed.parent,
    }


def whosaid(installed, *arguments):
    return subprocess.run(**command(installed, *arguments), capture_output=True, text=True, timeout=1200)


@pytest.fixture(scope="module")
def demo(installed, tmp_path_factory):
    output = tmp_path_factory.mktemp("demo") / "my python3 runs"
    finished = whosaid(installed, "demo", "--output", output)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return output, finished, json.loads((output / "results.json").read_text())


def test_the_wheel_has_one_top_level_package(installed):
    assert sorted(path.name for path in installed.iterdir() if path.suffix != ".dist-info") == ["whosaid"]
    for name in (
        "components/ingest.py",
        "pipelines/cifar10h.yaml",
        "config/paper.yaml",
        "evaluation/report/templates/style.css",
    ):
        assert (installed / "whosaid" / name).is_file()


def test_the_demo_prints_progress_and_the_table_and_no_noise(demo):
    _, finished, results = demo
    assert finished.stderr == ""
    assert "train_doctor_net" in finished.stdout
    assert "tensorflow" not in finished.stdout.lower()
    table = finished.stdout.partition("\nmethod ")[2].partition("\n* ")[0].splitlines()[1:]
    assert [line.split()[0] for line in table] == [*TABLE_1, "vote-regression", "kernel-em"]
    assert results["promotion"]["promoted"]
    assert results["selected"] == "kernel-em" and "from their majority vote" in finished.stdout
    assert results["registered"]["test"]["error"] < 20  # the simulated graders' is 45


def test_mlflow_has_a_parent_and_a_child_for_each_method(demo):
    output, _, results = demo
    client = MlflowClient(sqlite_uri(output))
    runs = {run.info.run_id: run for run in client.search_runs([results["mlflow"]["experiment_id"]])}
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * (1 + len(results["methods"]))
    parent = runs[results["mlflow"]["run_id"]]
    assert parent.data.params["backbone.name"] == "pixels"
    assert parent.data.tags["whosaid.data_fingerprint"] == results["data"]["fingerprint"]
    assert parent.data.tags["whosaid.code_version"] == results["code_version"]
    assert {"config.yaml", "results.json", "report.html"} <= {
        file.path for file in client.list_artifacts(parent.info.run_id)
    }
    for method in TABLE_1:
        child = runs[results["mlflow"]["method_runs"][method]]
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert len(child.inputs.dataset_inputs) == 3
        assert len(client.get_metric_history(child.info.run_id, "training/val_error")) > 3
        for metric in ("error", *BINARY_METRICS, "nll", "ece"):
            assert child.data.metrics[f"test_{metric}"] == results["methods"][method]["test"][metric]["mean"]
    version = client.get_model_version_by_alias("demo", "challenger")
    assert version.run_id == results["mlflow"]["method_runs"][results["selected"]]


def test_kubeflows_views_get_the_report_the_metrics_and_the_curves(demo):
    output, _, results = demo
    [task] = output.glob("runs/*/*/report")
    assert (task / "report").read_bytes() == (task / "results" / "report.html").read_bytes()
    stored = json.loads((task / "executor_output.json").read_text())["artifacts"]
    metrics, curves = (stored[name]["artifacts"][0]["metadata"] for name in ("metrics", "curves"))
    assert metrics["test_error"] == results["registered"]["test"]["error"]
    assert sum(sum(row["row"]) for row in curves["confusionMatrix"]["rows"]) == results["data"]["images"]["test"]
    assert curves["confidenceMetrics"][-1]["recall"] == 1


def test_an_unchanged_run_trains_nothing_and_brings_back_lost_results(installed, demo):
    output, _, results = demo
    (output / "results.json").unlink()
    finished = whosaid(installed, "demo", "--output", output)
    assert (finished.returncode, "no news" in finished.stdout, "aggregate" in finished.stdout) == (0, True, False)
    assert json.loads((output / "results.json").read_text()) == results


def test_the_registered_model_scores_as_reported(installed, demo, tmp_path):
    output, _, results = demo
    files = (output / "demo" / "images.parquet", "--output", tmp_path / "p.csv")
    finished = whosaid(installed, "predict", "models:/demo/1", *files, "--tracking-uri", output)
    assert (finished.returncode, finished.stderr) == (0, "")
    found = {row["image_id"]: row["grade"] for row in read_rows(tmp_path / "p.csv")}
    test = [row for row in read_rows(output / "demo" / "reference.csv") if row["split"] == "test"]
    wrong = sum(found[row["image_id"]] != row["grade"] for row in test)
    assert 100 * wrong / len(test) == pytest.approx(results["registered"]["test"]["error"])


@contextmanager
def mlflow_ui(installed, output):
    [port] = free_ports(1)
    ui, address = command(installed, "ui", "--output", output, "--port", port), f"http://127.0.0.1:{port}"
    with running(ui["args"], answers(f"{address}/health"), ui["env"]):
        yield address


def test_the_ui_opens_on_table_1(installed, demo):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    output, _, results = demo
    with mlflow_ui(installed, output) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1920, "height": 1600})
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(address, timeout=120_000)
        page.get_by_text("test_error").first.wait_for(timeout=120_000)
        shown = page.inner_text("body")
    for name, method in results["methods"].items():
        assert name in shown and str(method["test"]["error"]["mean"]).removesuffix(".0")[:6] in shown


def test_bad_input_exits_2_and_leaves_the_run_failed(installed, project):
    project.grades[0]["grade"] = "{{$.pipeline_job_name}}"
    project.settings["data"]["ungradable"] = ["{{$.inputs.parameters['x']}}"]
    finished = whosaid(installed, "run", project.write(), "--output", project.folder / "out")
    assert finished.returncode == 2
    assert "grades.csv, row 2: '{{$.pipeline_job_name}}'" in finished.stderr
    assert "Traceback" not in finished.stdout + finished.stderr
    client = MlflowClient(sqlite_uri(project.folder / "out"))
    [run] = client.search_runs([client.get_experiment_by_name("small").experiment_id])
    assert run.info.status == "FAILED"
    assert "unknown class" in run.data.tags["whosaid.failure"]
    assert not (project.folder / "out" / "results.json").exists()


def test_importing_a_stage_or_a_command_loads_no_tensorflow():
    commands = [f"whosaid.cli.{module.name}" for module in pkgutil.iter_modules(cli.__path__)]
    modules = [*(stage.module for stage in STAGES.values()), *commands, "whosaid.pipelines.local"]
    check = f"import sys, {', '.join(modules)}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nothing.yaml"], "nothing.yaml: cannot be opened"),
        (["ui"], "no mlflow.db here"),
        (["predict", ".", "images", "--output=p.csv"], "no whosaid model here"),
        (["predict", "models:/small/1", "images", "--output=p.csv"], "--tracking-uri"),
        (["compile", "config.yaml", "--output=p.yaml"], "needs tracking_uri"),
        (["rollback", "small"], "which MLflow holds it"),
    ],
)
def test_commands_explain_bad_arguments(project, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(project.write().parent)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_a_run_that_is_told_to_stop_ends_its_task_and_its_mlflow_run(installed, project):
    output = project.folder / "out"
    arguments = command(installed, "run", project.write(), "--output", output)
    with subprocess.Popen(**arguments, stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        next(line for line in run.stdout if "aggregate" in line)
        run.terminate()
        assert run.wait(timeout=120) == 1
    assert subprocess.run(["pgrep", "--pgroup", str(run.pid), "--runstates", "R,S,D"]).returncode == 1
    client = MlflowClient(sqlite_uri(output))
    assert [found.info.status for found in client.search_runs(["1"])] == ["KILLED"]
