"""What every pipeline task does around its stage."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from whosaid.components.run_form import config_text
from whosaid.components.secrets import load_secrets
from whosaid.components.task_records import LAST_TASK_VARIABLE, TaskRecords
from whosaid.config import Config
from whosaid.core import messages
from whosaid.core.errors import InputError, RunError, explaining_a_full_disk
from whosaid.registry.tracking.curves import streaming_curves

_RECORDS = "task_records"  # beside the config's own keys


def task_config(settings: Config, records: TaskRecords) -> str:
    """The `config` that tasks are given. It also says where they record their outcome."""
    return config_text(settings.model_dump(mode="json") | {_RECORDS: records.model_dump()})


def _records(config_json: str) -> TaskRecords | None:
    given = json.loads(config_json).get(_RECORDS)
    return TaskRecords(**given) if given else None


def complete_run(config_json: str) -> None:
    if records := _records(config_json):
        records.complete()


@contextmanager
def task(name: str, config_json: str) -> Iterator[Config]:
    records = _records(config_json)
    with attempt(name, records):
        given = json.loads(config_json)
        config = Config.model_validate({key: value for key, value in given.items() if key != _RECORDS})
        with streaming_curves(config, records.run_key) if records else nullcontext():
            yield config
        if os.environ.get(LAST_TASK_VARIABLE):
            complete_run(config_json)


@contextmanager
def attempt(name: str, records: TaskRecords | None) -> Iterator[None]:
    """An expected failure ends the task with a message and the command line's exit status, and is that exit's cause."""
    try:
        with messages.stage(name):
            load_secrets()
            with records.attempt(name) if records else nullcontext(), explaining_a_full_disk():
                yield
    except (InputError, RunError) as error:
        messages.LOGGER.error("%s", error)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from error


def folders(*artifacts: Any) -> tuple[Path, ...]:
    """Where the task's artifacts lie on its own disk."""
    return tuple(Path(artifact.path) for artifact in artifacts)


def collected(*groups: list[Any] | None) -> tuple[Path, ...]:
    """The folders of artifacts gathered from parallel tasks. A family that was not trained gives None."""
    return folders(*(artifact for group in groups for artifact in group or ()))


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]
