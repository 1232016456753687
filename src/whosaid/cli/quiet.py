"""Keeps TensorFlow's start-up noise off the screen in commands that run it in their own process."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from whosaid.core.errors import InputError, RunError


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
