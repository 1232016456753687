"""What stages tell the person who runs them, through the logger `whosaid`."""

import logging
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager

LOGGER = logging.getLogger("whosaid")
LOGGER.setLevel(logging.INFO)
STAGE = "stage"  # an attribute of the record that announces one
COSTS = logging.getLogger("whosaid.costs")  # for the log, and not the screen


def progress(text: str) -> None:
    LOGGER.info("%s", text)


def warning(text: str) -> None:
    LOGGER.warning("%s", text)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Announce a stage, and log its cost."""
    LOGGER.info("%s", name, extra={STAGE: name})
    started = time.monotonic()
    yield
    kilobytes = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    COSTS.info("%s took %.1f s and at most %.0f MB", name, time.monotonic() - started, kilobytes * 1024 / 1e6)
