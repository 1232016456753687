"""What a person at a terminal sees: warnings and the stages' log records, without TensorFlow's start-up noise."""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from whosaid.core import messages
from whosaid.core.errors import InputError, RunError
from whosaid.stages.table import STAGES


def warn(*texts: str) -> None:
    """A command's own warnings, which stay out of its standard output."""
    for text in texts:
        print(f"warning: {text}", file=sys.stderr)


class _Console(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._screen, self._started = sys.stdout, time.monotonic()
        # Groups of replicates run side by side, and would say it all twice. Exit tasks are mere bookkeeping.
        self._shown = {name for name, stage in STAGES.items() if stage.on_exit}

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.name == messages.COSTS.name or record.levelno >= logging.ERROR:
            return  # an error reaches the command as an exception
        if text in self._shown:
            return
        if hasattr(record, messages.STAGE):
            minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
            lines = [f"{minutes:3d}:{seconds:02d}  {text}"]
        else:
            prefix = "warning: " if record.levelno == logging.WARNING else ""
            lines = [f"          {line}" for line in (prefix + text).splitlines()]
        if hasattr(record, messages.STAGE) or record.levelno == logging.WARNING:
            self._shown.add(text)
        print("\n".join(lines), file=self._screen, flush=True)


@contextmanager
def showing_messages() -> Iterator[None]:
    console = _Console()
    messages.LOGGER.addHandler(console)
    messages.LOGGER.propagate = False  # some libraries give the root logger a handler of their own
    try:
        yield
    finally:
        messages.LOGGER.propagate = True
        messages.LOGGER.removeHandler(console)


@contextmanager
def stderr_into(file: IO) -> Iterator[None]:
    """Also what native code writes."""
    screen = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(screen, 2)
        os.close(screen)


@contextmanager
def held_back_stderr() -> Iterator[None]:
    """What is written is shown only if something unexpected goes wrong."""
    with tempfile.TemporaryFile() as noise:
        try:
            with stderr_into(noise):
                yield
        except Exception as error:
            if not isinstance(error, InputError | RunError):
                noise.seek(0)
                os.write(2, noise.read())
            raise
