"""Keeps TensorFlow's start-up noise off the screen in commands that run it in their own process."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from whosaid.errors import InputError, RunError


@contextmanager
def held_back_stderr() -> Iterator[None]:
    """What is written, by native code too, is shown only if something unexpected goes wrong."""
    with tempfile.TemporaryFile() as noise:
        screen = os.dup(2)
        os.dup2(noise.fileno(), 2)
        try:
            yield
        except Exception as error:
            if not isinstance(error, InputError | RunError):
                noise.seek(0)
                os.write(screen, noise.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(screen, 2)
            os.close(screen)
