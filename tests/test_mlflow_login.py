"""The registry's lock, and a real MLflow with basic authentication and no default permission."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow import MlflowClient, MlflowException
from project import Project
from servers import mlflow_with_logins

from whosaid.cli.main import main
from whosaid.core.errors import InputError, RunError
from whosaid.core.mlflow_address import existing_registry
from whosaid.registry import lock
from whosaid.registry.tracking.client import connect, reaching_mlflow
from whosaid.registry.tracking.runs import PipelineRun


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_with_logins(tmp_path_factory.mktemp("logins"), "nightly", "stranger") as found:
        yield found


@pytest.fixture
def client(server, monkeypatch):
    address, password = server
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "nightly")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    return MlflowClient(address, address)


def test_the_first_run_of_a_user_who_is_no_admin(client, tmp_path):
    with pytest.raises(MlflowException, match="403"):
        client.get_registered_model("small")
    client.create_registered_model("small.lock", description="the user's own")
    project = Project(tmp_path)
    project.settings |= {"methods": ["bn"], "replicates": 1, "tracking_uri": client.tracking_uri}
    assert main(["run", str(project.write()), f"--output={tmp_path}/out"]) == 0
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    model = client.get_registered_model("small")
    assert int(model.aliases["challenger"]) == 1
    assert not [tag for tag in model.tags if "lock" in tag]
    assert {run.info.status for run in client.search_runs([results["mlflow"]["experiment_id"]])} == {"FINISHED"}
    assert client.get_registered_model("small.lock").description == "the user's own"


def test_somebody_elses_model_and_a_wrong_password_are_told_before_training(client, project, monkeypatch):
    client.create_registered_model("taken")
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "stranger")
    with pytest.raises(RunError, match="MANAGE on the registered model"), reaching_mlflow():
        PipelineRun(project.config("name=taken"), "key").open()
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "wrong")
    with pytest.raises(RunError, match="Check MLFLOW_TRACKING_USERNAME"):
        PipelineRun(project.config(), "key")


def test_the_lock_lets_one_in_at_a_time(client):
    inside, most, start = [], [], threading.Barrier(4)

    def hold(holder):
        start.wait()
        with lock.locked(client, "contended", holder):
            inside.append(holder)
            time.sleep(0.2)
            most.append(len(inside))
            inside.remove(holder)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hold, "abcd"))
    assert most == [1] * 4


def test_a_dead_holder_is_outwaited_and_a_missing_model_can_stay_missing(client, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.5)
    client.create_registered_model("abandoned", {"whosaid.lock.dead": "dead 0"})
    began = time.monotonic()
    with lock.locked(client, "abandoned", "alive"):
        assert time.monotonic() - began > 0.5
        assert [value.split()[0] for value in client.get_registered_model("abandoned").tags.values()] == ["alive"]
    with lock.locked(client, "misspelt", "person", create=False):
        assert "misspelt" not in [model.name for model in client.search_registered_models()]


def test_a_slow_holder_keeps_the_lock_beyond_the_lease(client, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.1)

    def enter():
        with lock.locked(client, "slow", "second"):
            return time.monotonic()

    with ThreadPoolExecutor(1) as pool, lock.locked(client, "slow", "first"):
        entered = pool.submit(enter)
        time.sleep(3)
        left = time.monotonic()
    assert entered.result() > left


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused(uri):
    for reach in (connect, lambda uri: existing_registry(uri, "eyes")):
        with pytest.raises(InputError, match="Databricks is not supported"):
            reach(uri)
