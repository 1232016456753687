"""What stages tell the person who runs them, through the logger `whosaid`."""

import logging
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

LOGGER = logging.getLogger("whosaid")
LOGGER.setLevel(logging.INFO)
STAGE = "stage"  # an attribute of the record that announces one
COSTS = logging.getLogger("whosaid.costs")  # for the log, and not the screen
CURVES = logging.getLogger("whosaid.curves")  # for MLflow alone
CURVES.propagate = False
EPOCH = "epoch"  # the attribute of its records


class Epoch(NamedTuple):
    method: str
    replicate: int
    figures: dict[str, Any]  # a point of the learning curve


def progress(text: str) -> None:
    LOGGER.info("%s", text)


def warning(text: str) -> None:
    LOGGER.warning("%s", text)


def epoch(finished: Epoch) -> None:
    CURVES.info("%s", finished, extra={EPOCH: finished})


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
