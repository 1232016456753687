"""Failures that are reported as a message, without a traceback."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

SHOWN_ITEMS = 10
Option = dict[str, Any]  # keys of the config that say how to read grades, with their values


class InputError(Exception):
    """Bad data or configuration. The message names the place, the cause and the cure."""


class Unclear(InputError):
    """Input that can be read in several ways. `data.suggestions` tries the `options`, and offers those that work."""

    def __init__(self, message: str, options: Sequence[Option] = ()) -> None:
        super().__init__(message)
        self.options = list(options)


class RunError(Exception):
    """A run that cannot go on although its input is well formed."""


@contextmanager
def explaining_a_full_disk() -> Iterator[None]:
    """For libraries that write files themselves."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(
            f"A file cannot be written ({error}). Free some space, as `whosaid clean` does, and start the run again."
        ) from error


class Problems(list[str]):
    """Faults of the input, gathered so that all can be told at once."""

    def __init__(self) -> None:
        self.options: list[Option] = []  # that may cure them

    @contextmanager
    def noting(self) -> Iterator[None]:
        """An InputError ends the block, and the caller goes on."""
        try:
            yield
        except InputError as error:
            if str(error) not in self:
                self.append(str(error))
                self.options += error.options if isinstance(error, Unclear) else []

    def raise_any(self) -> None:
        if len(self) > 1:
            raise InputError("\n".join([f"{len(self)} problems:", *(f"{n}. {text}" for n, text in enumerate(self, 1))]))
        if self:
            raise InputError(self[0])


def bullet_list(items: Sequence[str], total: int = 0) -> str:
    """The first few items, one an indented line, and how many more there are."""
    lines = [f"\n  {item}" for item in items[:SHOWN_ITEMS]]
    if (more := max(total, len(items)) - SHOWN_ITEMS) > 0:
        lines.append(f"\n  ... and {more:,} more")
    return "".join(lines)
