"""A regrading queue through a real Label Studio: WHOSAID_LABEL_STUDIO=PATH/bin/label-studio make test"""

import json
import os

import pytest
import requests
from project import grade_rows
from servers import answers, free_ports, running

from whosaid import read_grades
from whosaid.cli.main import main

PROGRAM = os.environ.get("WHOSAID_LABEL_STUDIO")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="set WHOSAID_LABEL_STUDIO to a label-studio program")
USER = "ana@example.org"
OFFLINE = {"COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false", "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}
GRADES = "".join(f"eye {n}.jpg,x,mild\neye {n}.jpg,y,{'mild' if n > 3 else 'R&D <2>'}\n" for n in range(8))


@pytest.fixture
def api(tmp_path):
    [port] = free_ports(1)
    settings = OFFLINE | {
        "BASE_DATA_DIR": str(tmp_path / "server"),
        "LOCAL_FILES_SERVING_ENABLED": "true",
        "LOCAL_FILES_DOCUMENT_ROOT": str(tmp_path),
    }
    command = [PROGRAM, "start", "--no-browser", "--internal-host=127.0.0.1", f"--port={port}"]
    command += [
        f"--username={USER}",
        "--password=for-this-test",
        "--user-token=test-token",
        "--enable-legacy-api-token",
    ]

    def call(method, path, **options):
        headers = {"Authorization": "Token test-token"}
        response = requests.request(
            method, f"http://127.0.0.1:{port}/api/{path}", headers=headers, timeout=120, **options
        )
        assert response.ok, response.text[:1000]
        return response

    environment = {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}
    with running(command, answers(f"http://127.0.0.1:{port}/health"), environment | {"XDG_CONFIG_HOME": str(tmp_path)}):
        yield call


def test_a_queue_comes_back_as_grades(api, tmp_path):
    (tmp_path / "g.csv").write_text("image_id,grader_id,grade\n" + GRADES)
    queue = tmp_path / "queue.json"
    assert main(["regrade", str(tmp_path / "g.csv"), "--ungradable=blurred", "--budget=4", f"--output={queue}"]) == 0
    interface = queue.with_suffix(".xml").read_text()
    project = api("POST", "projects", json={"title": "Regrading", "label_config": interface}).json()
    offered = project["parsed_label_config"]["choice"]["labels"]
    assert sorted(offered) == ["R&D <2>", "blurred", "mild"]
    (stored := tmp_path / "stored").mkdir()
    storage = api("POST", "storages/export/localfiles", json={"project": project["id"], "path": str(stored)}).json()
    api("POST", f"projects/{project['id']}/import", json=json.loads(queue.read_text()))
    tasks = api("GET", "tasks", params={"project": project["id"]}).json()["tasks"]
    for task, answer in zip(tasks, ["mild", "R&D <2>", "blurred", None], strict=True):
        result = [{"from_name": "choice", "to_name": "image", "type": "choices", "value": {"choices": [answer]}}]
        annotation = {"result": result if answer else [], "was_cancelled": not answer, "lead_time": 2.5}
        api("POST", f"tasks/{task['id']}/annotations", json=annotation)
    api("POST", f"storages/export/localfiles/{storage['id']}/sync")

    exports = [stored]
    for kind, name in (("JSON", "full.json"), ("JSON_MIN", "min.json"), ("CSV", "flat.csv")):
        (tmp_path / name).write_bytes(
            api("GET", f"projects/{project['id']}/export", params={"exportType": kind}).content
        )
        exports.append(tmp_path / name)
    expected = sorted([(tasks[0]["data"]["image_id"], "mild"), (tasks[1]["data"]["image_id"], "R&D <2>")])
    for export in exports:
        grades = read_grades(export, ungradable=["blurred"])
        assert [(image, grade) for image, _, grade in grade_rows(grades)] == expected, export
        assert (grades.grader_ids in ([USER], ["1"]), grades.left_out["ungradable"]) == (True, 1)
        assert len(read_grades([tmp_path / "g.csv", export], ungradable=["blurred"]).image_ids) == 8
