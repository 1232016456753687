"""What a run's tasks record of themselves in the cache, for the exit task.

Kubeflow cannot say how a run ended. Its exit task is told RUNNING after a skipped condition, and after a task that ran
out of memory.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from pydantic import BaseModel

from whosaid.core import storage
from whosaid.core.errors import InputError, RunError

LAST_TASK_VARIABLE = "WHOSAID_LAST_TASK"
_COMPLETE = "complete"


class TaskRecords(BaseModel):
    run_key: str
    cache_uri: str

    def _address(self, name: str) -> str:
        return storage.join(self.cache_uri, "task-records", f"{self.run_key}@{name}")

    def _names(self) -> list[str]:
        files = storage.list_files(storage.join(self.cache_uri, "task-records"))
        return [name.partition("@")[2] for name in files if name.startswith(f"{self.run_key}@")]

    @contextmanager
    def attempt(self, task: str) -> Iterator[None]:
        """Leaves no record if it succeeds. The first record is for an attempt that never gets to write another."""
        address = self._address(f"{task}-{uuid.uuid4().hex[:8]}")
        storage.write_bytes(
            address, f"{task} was killed, perhaps because memory ran out or its node was lost.".encode()
        )
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, InputError | RunError) else repr(error)
            with suppress(InputError):  # the first failure is the one to report
                storage.write_bytes(address, f"{task} failed: {cause}".encode(errors="backslashreplace"))
            raise
        storage.remove(address)

    def complete(self) -> None:
        """The run has nothing left to do."""
        storage.write_bytes(self._address(_COMPLETE), b"")

    def outcome(self, state: str, message: str | None) -> tuple[Literal["FINISHED", "FAILED", "KILLED"], str | None]:
        """MLflow's status and the reason for it, given the platform's own state and message."""
        try:
            names = self._names()
            reasons = [storage.read_bytes(self._address(name)).decode() for name in names if name != _COMPLETE]
        except InputError as error:
            names, reasons = [], [str(error)]
        if _COMPLETE in names:
            return "FINISHED", None
        if state.upper().startswith("CANCEL"):
            return "KILLED", message
        reason = "\n".join(dict.fromkeys(filter(None, [*reasons, message])))
        return "FAILED", reason or "The run stopped between two tasks. The platform's page of the run says why."

    def clear(self) -> None:
        with suppress(InputError):  # the outcome has said so
            for name in self._names():
                storage.remove(self._address(name))
