"""Sends all that tasks print to a log file, and only the stages' own messages to the person."""

import io
import re
import time
from typing import TextIO

from whosaid.core import messages
from whosaid.core.errors import InputError, RunError

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_BOOKKEEPING = ("close_run",)


class Console(io.TextIOBase):
    def __init__(self, log: TextIO, screen: TextIO) -> None:
        self._log, self._screen = log, screen
        self._started = time.monotonic()
        self._pending = ""
        self._shown: set[str] = set()
        self._stage = "start-up"
        self.working_stage = "The pipeline"  # the last one that was shown
        self._errors: dict[tuple[str, str], list[str]] = {}  # lines by stage and kind

    def write(self, text: str) -> int:
        self._log.write(_COLOUR.sub("", text))
        *lines, self._pending = (self._pending + text).split("\n")
        for line in lines:
            if parsed := messages.parse(line):
                self._show(*parsed)
        return len(text)

    def _show(self, kind: str, text: str) -> None:
        if kind == "stage":
            self._stage = text
            minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
            if text not in (*_BOOKKEEPING, *self._shown):  # groups of replicates run side by side
                self._shown.add(text)
                self.working_stage = text
                print(f"{minutes:3d}:{seconds:02d}  {text}", file=self._screen, flush=True)
        elif kind.endswith("error"):
            if text not in (lines := self._errors.setdefault((self._stage, kind), [])):
                lines.append(text)
        elif kind != "warning" or text not in self._shown:
            self._shown.add(text)
            print(f"          {text}", file=self._screen, flush=True)

    def first_error(self) -> InputError | RunError | None:
        for (_, kind), lines in self._errors.items():
            return (InputError if kind == "input-error" else RunError)("\n".join(lines))
        return None
