"""The pipelines and the servers in their images. `make test-containers` builds those and runs this file.

PostgreSQL and SeaweedFS are programs on loopback, and every container is on this machine's network.
"""

import base64
import json
import os
import shutil
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import requests
import sqlalchemy
import yaml
from alembic import command as alembic
from alembic.script import ScriptDirectory
from distributed import Client
from docker.models.containers import ContainerCollection
from documented import block_with
from mlflow import MlflowClient
from mlflow.store.db.utils import _get_alembic_config
from mlflow.store.tracking.dbmodels.initial_models import Base
from project import FINETUNE, Project, digits, encoded, read_rows
from servers import ROOT, answers, free_ports, postgres, seaweedfs

from whosaid.cli.main import main
from whosaid.config.cluster_settings import Cluster
from whosaid.core import storage
from whosaid.core.code_version import code_version
from whosaid.core.formats import read_json
from whosaid.pipelines.containers import bytes_in, engine_client

INFRA = ROOT / "infra"
IMAGES = ("light", "beam", "training", "serving", "mlflow", "dataflow")
BY_GRPC = """
import grpc, json, sys
from mlserver.grpc import dataplane_pb2 as pb, dataplane_pb2_grpc as api
files = [open(path, "rb").read() for path in sys.argv[2:]]
image = {"name": "image", "datatype": "BYTES", "shape": [len(files)], "contents": {"bytes_contents": files}}
request = pb.ModelInferRequest(model_name="eyes", inputs=[image])
reply = api.GRPCInferenceServiceStub(grpc.insecure_channel(sys.argv[1])).ModelInfer(request)
print(json.dumps({out.name: [text.decode() for text in out.contents.bytes_contents] for out in reply.outputs}))
"""


@pytest.fixture(scope="module")
def engine():
    with engine_client() as client, closing(client.events()):  # podman ends its service when no connection is open
        yield client


@contextmanager
def server(engine, image, command, variables, ready=lambda: True, **options):
    """As the image's own user, with a read-only root."""
    scratch = {"tmpfs": {"/tmp": "mode=1777", "/home/whosaid": "mode=1777"}, "read_only": True}
    container = engine.containers.create(
        Cluster().image(image), command, environment=variables, network_mode="host", **scratch, **options
    )
    try:
        container.start()
        deadline = time.monotonic() + 600
        while True:
            with suppress(OSError):
                if ready():
                    break
            container.reload()
            assert container.status == "running" and time.monotonic() < deadline, container.logs().decode()[-3000:]
            time.sleep(0.5)
        yield container
    finally:
        container.remove(force=True)


def create_an_older_schema():
    """In the database that PG* name. MLflow's server refuses it unless its start upgrades it."""
    address = "postgresql+psycopg2://"
    Base.metadata.create_all(sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool))
    config = _get_alembic_config(address)
    alembic.upgrade(config, ScriptDirectory.from_config(config).get_revision("head").down_revision)


@pytest.fixture(scope="module")
def tracking(engine):
    """MLflow with Compose's command and variables, but for the addresses. Yields its own and the bucket's."""
    service, [port] = (
        yaml.safe_load((INFRA / "compose" / "compose.yaml").read_text())["services"]["mlflow"],
        free_ports(1),
    )
    command = [part.replace("0.0.0.0", "127.0.0.1").replace("5000", str(port)) for part in service["command"]]
    address = f"http://127.0.0.1:{port}"
    with seaweedfs() as s3, postgres() as database, patch.dict(os.environ, s3):
        with patch.dict(os.environ, database):
            create_an_older_schema()
        variables = service["environment"] | s3 | database | {"EXPIRE_AFTER_DAYS": "30"}
        with server(engine, "mlflow", [*command, "--workers=1"], variables, answers(f"{address}/health")):
            yield address, s3


@contextmanager
def dask_cluster(engine, variables):
    """The manifest's scheduler and two of its workers, which listen on loopback. Yields a client."""
    documents = yaml.safe_load_all((INFRA / "kubernetes" / "dask" / "dask.yaml").read_text())
    scheduler, worker = (
        own["spec"]["template"]["spec"]["containers"][0] for own in documents if own["kind"] == "Deployment"
    )
    [port] = free_ports(1)
    with ExitStack() as stack:
        for own in (scheduler, worker, worker):
            command = [part.replace("8786", str(port)).replace("whosaid-dask", "127.0.0.1") for part in own["command"]]
            command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
            limit = bytes_in(own["resources"]["limits"]["memory"])
            stack.enter_context(server(engine, "beam", command, variables, mem_limit=limit))
        client = stack.enter_context(Client(f"tcp://127.0.0.1:{port}", timeout=600, set_as_default=False))
        client.wait_for_workers(2, timeout=600)
        yield client


def run(project, name, *options):
    """Returns the exit status, and how the engine describes each task's container."""
    create, described = ContainerCollection.create, {}

    def creating(*arguments, **settings):
        container = create(*arguments, **settings)
        described[container.labels["whosaid.task"]] = container.attrs
        return container

    with patch.object(ContainerCollection, "create", creating):
        return main(["run", str(project.write()), f"--output={project.folder / name}", *options]), described


def assert_equal_to_a_local_run(project, *options):
    assert run(project, "local", *options) == (0, {})
    found, expected = (read_json(project.folder / name / "results.json") for name in ("contained", "local"))
    assert found["code_version"] == code_version()
    assert (found["methods"], found["registered"]) == (expected["methods"], expected["registered"])
    assert found["registered"]["test"]["error"] < 40  # two runs that learned nothing would be equal too
    found, expected = (read_rows(project.folder / name / "test_predictions.csv") for name in ("contained", "local"))
    assert found == expected


@pytest.fixture(scope="module")
def champion(engine, tracking, tmp_path_factory):
    """Frozen pictures, as on a cluster: in a bucket, with MLflow's server and Dask."""
    project, (address, s3) = Project(tmp_path_factory.mktemp("champion")), tracking
    project.settings |= {"name": "eyes", "methods": ["bn", "kernel-em"], "replicates": 1}
    storage.copy_folder(str(project.folder / "images"), "s3://whosaid/pictures")
    remote = [f"--set=tracking_uri={address}", "--set=cache_uri=s3://whosaid/pipeline/cache"]
    remote.append("--set=data.items=s3://whosaid/pictures")
    with dask_cluster(engine, s3) as dask:
        on_dask = f"--set=beam.options=[--runner=DaskRunner, --dask_client_address={dask.scheduler.address}]"
        status, tasks = run(project, "contained", "--containers", on_dask, *remote)
        workers = dask.run(
            lambda dask_worker: (dask_worker.memory_manager.memory_limit, dask_worker.state.executed_count)
        )
    assert status == 0
    return project, remote, tasks, list(workers.values())


def test_only_dataflows_image_runs_as_root(engine):
    users = {name: engine.images.get(Cluster().image(name)).attrs["Config"].get("User") or "root" for name in IMAGES}
    assert users == dict.fromkeys(IMAGES, "10001") | {"dataflow": "root"}


def test_each_task_has_its_image_its_memory_and_a_read_only_root(engine, champion):
    _, _, tasks, _ = champion
    for task, image, memory in (
        ("register", "light", 8e9),
        ("preprocess", "beam", 16e9),
        ("train_baseline", "training", 16e9),
    ):
        assert tasks[task]["Image"] == engine.images.get(Cluster().image(image)).id
        assert tasks[task]["HostConfig"]["Memory"] == memory
    assert all(own["HostConfig"]["ReadonlyRootfs"] for own in tasks.values())
    if os.getuid() == 0:  # another caller's tasks run as that caller
        assert {own["Config"]["User"] for own in tasks.values()} == {"10001:10001"}


def test_dasks_workers_may_use_their_whole_limit(champion):
    limits, executed = zip(*champion[3], strict=True)
    assert limits == (8 << 30, 8 << 30)
    assert sum(executed) > 0


def test_frozen_pictures_give_a_local_runs_figures(champion):
    assert_equal_to_a_local_run(champion[0])
    assert any(name.endswith("MLmodel") for name in storage.list_files("s3://whosaid/mlflow"))


def test_fine_tuned_pictures_give_a_local_runs_figures(project):
    project.settings |= {"methods": ["wdn"], "replicates": 1}
    options = [f"--set={setting}" for setting in (*FINETUNE, "training.epochs=10")]
    assert run(project, "contained", "--containers", *options)[0] == 0
    assert_equal_to_a_local_run(project, *options)
    [features] = project.folder.glob("contained/runs/*/*/preprocess/features")
    assert not any(b"\x89PNG" in (features / name).read_bytes() for name in storage.list_files(str(features)))


def test_texts_with_grades_in_a_database_give_a_local_runs_figures(project):
    texts = [" ".join(f"cell{index}" for index in np.flatnonzero(picture > 128)) for picture in digits()[0]]
    pd.DataFrame({"image_id": project.ids, "text": texts}).to_parquet(project.folder / "texts.parquet")
    with closing(sqlite3.connect(project.folder / "labels.db")) as database:
        pd.DataFrame(project.grades).to_sql("grades", database, index=False)
    grades = {"database": "sqlite:///labels.db", "query": "select * from grades"}
    project.settings["data"] |= {"items": "texts.parquet", "grades": grades}
    project.settings |= {"methods": ["kernel-em"], "replicates": 1}
    project.settings["backbone"] = {"name": "sentence-transformers/all-MiniLM-L6-v2"}
    assert run(project, "contained", "--containers")[0] == 0
    assert_equal_to_a_local_run(project)


def test_a_task_that_is_killed_for_memory_is_named_and_the_champion_stays(champion, tracking, capsys):
    project, remote, *_ = champion
    starved = ("--set=cluster.resources.beam.memory=40M", "--set=seed=1")
    status, tasks = run(project, "starved", "--containers", *remote, *starved)
    reason = "aggregate was killed, because it ran out of memory. Raise cluster.resources.beam.memory"
    assert (status, list(tasks)[-2:]) == (1, ["aggregate", "close_run"])
    assert reason in capsys.readouterr().err
    client = MlflowClient(tracking[0], tracking[0])
    newest, *_ = client.search_runs([client.get_experiment_by_name("eyes").experiment_id])
    assert (newest.info.status, reason in newest.data.tags["whosaid.failure"]) == ("FAILED", True)
    assert client.get_model_version_by_alias("eyes", "champion").version == "1"


def answers_of(project):
    """The training run's own answers, by item."""
    return {row["image_id"]: row for row in read_rows(project.folder / "contained" / "test_predictions.csv")}


def test_the_prediction_pipeline_answers_as_the_training_run_did(champion, tmp_path):
    project, remote, *_ = champion
    expected = answers_of(project)
    (tmp_path / "in").mkdir()
    for image_id in expected:
        shutil.copy(project.picture(image_id), tmp_path / "in")
    folders = (f"--set=prediction.items={tmp_path}/in", f"--set=prediction.output={tmp_path}/out")
    status, tasks = run(project, "contained", "--containers", "--pipeline=prediction", *remote, *folders)
    assert (status, list(tasks)) == (0, ["predict_batch", "monitor_batch", "close_batch"])
    [predictions] = tmp_path.glob("out/*/*/predictions.csv")
    assert [row["grade"] for row in read_rows(predictions)] == [row["grade"] for row in expected.values()]
    assert read_json(predictions.with_name("drift.json"))["drifted"] is False


def test_the_serving_image_answers_by_http_and_grpc(engine, champion, tracking, tmp_path):
    project, expected = champion[0], answers_of(champion[0])
    manifest = yaml.safe_load((INFRA / "kubernetes" / "serving" / "service.yaml").read_text())
    [own], ports = manifest["spec"]["predictor"]["containers"], free_ports(3)
    variables = {variable["name"]: variable["value"] for variable in own["env"]}
    variables |= {f"MLSERVER_{name}_PORT": port for name, port in zip(("HTTP", "GRPC", "METRICS"), ports, strict=True)}
    variables |= {"MLSERVER_HOST": "127.0.0.1", "MLFLOW_TRACKING_URI": tracking[0]}
    address = f"http://127.0.0.1:{ports[0]}"
    (tmp_path / "files").mkdir(0o755)
    shutil.copy(project.picture("im160"), tmp_path / "files" / "digit")
    (tmp_path / "files" / "large").write_bytes(
        encoded(np.random.default_rng(0).integers(256, size=(1300, 1300, 3), dtype=np.uint8))
    )
    (tmp_path / "files" / "junk").write_bytes(b"junk")
    assert (tmp_path / "files" / "large").stat().st_size > 4 << 20

    def ready():
        return requests.get(address + own["readinessProbe"]["httpGet"]["path"], timeout=30).ok

    def infer(body):
        return requests.post(f"{address}/v2/models/eyes/infer", body, headers={"Content-Type": "application/json"})

    limit, files = bytes_in(own["resources"]["limits"]["memory"]), [f"{tmp_path}/files:/files:ro"]
    with server(engine, "serving", None, variables, ready, mem_limit=limit, volumes=files) as container:
        request, ids = json.loads(block_with('"inputs"', "json")), [*expected, "bad"]
        cells = [base64.b64encode(project.picture(image_id).read_bytes()).decode() for image_id in expected]
        for given, data in zip(request["inputs"], (ids, [*cells, "größe"]), strict=True):
            given |= {"shape": [len(ids)], "data": data}
        reply = infer(json.dumps(request)).json()
        found = {output["name"]: output["data"] for output in reply["outputs"]}
        assert (reply["model_version"], found["image_id"]) == ("1", ids)
        assert found["grade"] == [*(row["grade"] for row in expected.values()), ""]
        assert found["confidence"][:-1] == pytest.approx(
            [float(row["confidence"]) for row in expected.values()], abs=1e-3
        )
        assert (found["confidence"][-1], found["refer"][-1], found["error"][-1]) == (None, True, "not valid base64")
        assert "column named 'image'" in infer(json.dumps({"inputs": request["inputs"][:1]})).json()["error"]
        for depth in (500, 50_000):
            nested = "[" * depth + "]" * depth
            in_a_cell = json.dumps({"inputs": [request["inputs"][1] | {"data": "HERE"}]}).replace('"HERE"', nested)
            assert {infer(body).status_code for body in (nested, in_a_cell)} <= {400, 422}, depth

        by_grpc = ["python", "-c", BY_GRPC, f"127.0.0.1:{ports[1]}", "/files/digit", "/files/large", "/files/junk"]
        status, printed = container.exec_run(by_grpc)
        assert status == 0, printed.decode()
        found = json.loads(printed.splitlines()[-1])
        assert (found["grade"][0], [bool(error) for error in found["error"]]) == (
            expected["im160"]["grade"],
            [False, False, True],
        )
