"""What stages tell the person who runs them, through the logger `whosaid`."""

import logging
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from whosaid.core.errors import InputError, RunError

LOGGER = logging.getLogger("whosaid")
LOGGER.setLevel(logging.INFO)
STAGE = "stage"  # an attribute of the record that announces one
COSTS = logging.getLogger("whosaid.costs")  # for the log, and not the screen
CURVES = logging.getLogger("whosaid.curves")  # for MLflow alone
CURVES.propagate = False
EPOCH = "epoch"  # the attribute of its records
_QUESTION = ContextVar("question", default="")


class Epoch(NamedTuple):
    method: str
    replicate: int
    figures: dict[str, Any]  # a point of the learning curve
    question: str = ""  # where there are several


@contextmanager
def about(question: str) -> Iterator[None]:
    """Messages and expected errors begin with the question's name, unless that is empty."""
    before = _QUESTION.set(question)
    try:
        yield
    except (InputError, RunError) as error:
        error.args = (_named(str(error)),)
        raise
    finally:
        _QUESTION.reset(before)


def _named(text: str) -> str:
    return f"{_QUESTION.get()}: {text}" if _QUESTION.get() else text


def progress(text: str) -> None:
    LOGGER.info("%s", _named(text))


def warning(text: str) -> None:
    LOGGER.warning("%s", _named(text))


def epoch(finished: Epoch) -> None:
    CURVES.info("%s", finished, extra={EPOCH: finished._replace(question=_QUESTION.get())})


class Relay(logging.Handler):
    """Sends each record's plain fields to another process, which calls `replay`."""

    def __init__(self, send: Callable[[dict[str, Any]], object]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        fields = {name: value for name, value in vars(record).items() if isinstance(value, str | int | float)}
        self._send(fields | {"msg": record.getMessage()})


def replay(fields: dict[str, Any]) -> None:
    logging.getLogger(fields["name"]).handle(logging.makeLogRecord(fields))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Announce a stage, and log its cost."""
    LOGGER.info("%s", name, extra={STAGE: name})
    started = time.monotonic()
    yield
    kilobytes = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    COSTS.info("%s took %.1f s and at most %.0f MB", name, time.monotonic() - started, kilobytes * 1024 / 1e6)
