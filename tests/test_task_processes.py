"""The adapter that starts kfp.local's tasks, against the installed KFP."""

import importlib.util
import os
import pkgutil

import pytest
from kfp import local
from kfp.local import subprocess_task_handler
from servers import stand_in

from whosaid import components
from whosaid.cli.main import main
from whosaid.components.stage import component
from whosaid.core import messages
from whosaid.core.errors import InputError
from whosaid.pipelines.processes import ForkedTasks, running_with
from whosaid.stages.table import STAGES, Stage


@component
def speak(text: str) -> str:
    import sys

    from whosaid.components.task import attempt
    from whosaid.core import messages
    from whosaid.core.errors import InputError

    with attempt("speak", None):
        print("error: a library's noise", end="")
        messages.warning(f"two\nlines of {text}")
        if text == "bad":
            raise InputError("row 3\nis bad")
    return f"{text}, forked: {sys.argv[0].endswith('forkserver.py')}"


def test_tasks_are_forked_and_their_records_and_errors_arrive_as_such(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(messages.LOGGER, "handlers", [caplog.handler])  # KFP replaces the root logger's
    monkeypatch.setitem(STAGES, "speak", Stage("whosaid.core.messages", on_exit=True))
    own = subprocess_task_handler.SubprocessTaskHandler
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(tmp_path))
    with (tmp_path / "log").open("a") as log:
        tasks = ForkedTasks(os.environ | {"PYTHONUNBUFFERED": "1"}, log, trains=lambda: False)
        with running_with(tasks):
            assert speak(text="python3").output == "python3, forked: True"
            assert tasks.failure is None
            with pytest.raises(RuntimeError):
                speak(text="bad")
    assert (type(tasks.failure), str(tasks.failure)) == (InputError, "row 3\nis bad")
    assert ("whosaid", 30, "two\nlines of python3") in caplog.record_tuples
    assert "a library's noise" in (tmp_path / "log").read_text()
    assert subprocess_task_handler.SubprocessTaskHandler is own


def test_the_stage_table_has_every_component_and_names_modules_that_exist():
    modules = [
        importlib.import_module(f"whosaid.components.{m.name}") for m in pkgutil.iter_modules(components.__path__)
    ]
    assert {name for module in modules for name, own in vars(module).items() if hasattr(own, "python_func")} == {
        *STAGES
    }
    named = {name for stage in STAGES.values() for name in (stage.module, *stage.late_imports, *stage.network_imports)}
    assert [name for name in named if not importlib.util.find_spec(name)] == []


@pytest.mark.parametrize(("reply", "cure"), [(None, "apt install podman"), (404, "make images ENGINE=docker")])
def test_without_an_engine_or_the_images_the_command_that_makes_them_is_named(
    project, monkeypatch, capsys, reply, cure
):
    monkeypatch.setattr("whosaid.pipelines.containers._DOCKERS_SOCKET", project.folder / "docker.sock")
    monkeypatch.setenv("PATH", str(project.folder))
    with stand_in(
        lambda _, path, *__: (
            (200, {"ApiVersion": "1.41"}) if path.endswith("/version") else (reply, {"message": "No such image"})
        )
    ) as address:
        monkeypatch.setenv("DOCKER_HOST", address if reply else "")
        assert main(["run", str(project.write()), "--containers", f"--output={project.folder}/out"]) == 2
    assert cure in capsys.readouterr().err
    assert not (project.folder / "out").exists()
