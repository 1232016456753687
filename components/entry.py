"""What every pipeline task does around its stage."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from whosaid.components.secrets import load_secrets
from whosaid.config import Config
from whosaid.core import messages
from whosaid.core.errors import InputError, RunError


@contextmanager
def task(name: str, config_json: str) -> Iterator[Config]:
    """An expected failure ends the task with a message and the command line's exit status, and is that exit's cause."""
    try:
        with messages.stage(name):
            load_secrets()
            yield Config.model_validate_json(config_json)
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
