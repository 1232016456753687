"""Messages from a stage to the person who runs it, marked so that they can be picked out of the libraries' noise."""

import re
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from whosaid.core.errors import InputError, RunError

_MARKED_LINE = re.compile(r"\[whosaid:(stage|progress|warning|input-error|run-error)\] (.*)")


def _say(kind: str, text: str) -> None:
    sys.stdout.write("".join(f"[whosaid:{kind}] {line}\n" for line in text.splitlines()))
    sys.stdout.flush()


def progress(text: str) -> None:
    _say("progress", text)


def warning(text: str) -> None:
    _say("warning", f"warning: {text}")


def parse(line: str) -> tuple[str, str] | None:
    """The kind and text of a marked line of a task's output."""
    found = _MARKED_LINE.search(line)
    return (found[1], found[2]) if found else None


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Announce a stage, log its cost, and turn its expected failures into a message and an exit status."""
    _say("stage", name)
    started = time.monotonic()
    try:
        yield
        kilobytes = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        print(f"{name} took {time.monotonic() - started:.1f} s and at most {kilobytes * 1024 / 1e6:.0f} MB")
    except InputError as error:
        _say("input-error", str(error))
        raise SystemExit(2) from error
    except RunError as error:
        _say("run-error", str(error))
        raise SystemExit(1) from error
