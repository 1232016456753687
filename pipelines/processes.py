"""How `kfp.local` starts tasks here: an adapter in the place of its runner's handler, for which KFP has no public way.

KFP's own handlers go on to the other training tasks after one has failed, and leave their task running when they are
told to stop. The one for subprocesses starts a new Python for each task, and replaces `python3` in its arguments as
well as in its command, which corrupts any path or name that has it.
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, ClassVar, Protocol

from kfp import local
from kfp.local.status import Status
from kfp.local.subprocess_task_handler import SubprocessTaskHandler

from whosaid.components.task import RELAY_VARIABLE
from whosaid.core import messages
from whosaid.core.errors import InputError, RunError
from whosaid.pipelines.forkserver import ForkServer
from whosaid.stages.table import STAGES, Stage, following

_LAUNCHER = "kfp.dsl.executor_main"
_EVERY_TASK_IMPORTS = (_LAUNCHER, "whosaid.components.task")
_RELAYED = "\x1ewhosaid "


class Task(Protocol):
    status: int  # once its lines have ended

    def kill(self) -> None: ...

    def lines(self) -> Iterator[bytes]:
        """All that it prints."""


class Tasks:
    """`failure` says why the first task that failed did."""

    RUNNER: ClassVar[Any]
    HANDLER: ClassVar[Any]  # KFP's own for the runner

    def __init__(self, log: IO) -> None:
        self.failure: InputError | RunError | None = None
        self._log = log
        self._running: set[Task] = set()
        self._stopped = False
        self._lock = threading.Lock()

    def _start(self, name: str, command: list[str], variables: Mapping[str, str]) -> Task:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def run(self, command: list[str], variables: Mapping[str, str]) -> bool:
        """Returns whether the task succeeded."""
        name, task = command[command.index("--function_to_execute") + 1], None
        try:
            with self._lock:
                if self._stopped or (self.failure and not STAGES[name].on_exit):
                    return False
                task = self._start(name, command, {**variables, RELAY_VARIABLE: _RELAYED})
                self._running.add(task)
            self._follow(name, task)
        except (InputError, RunError) as error:
            self.failure = self.failure or error
            return False
        finally:
            self._running.discard(task)
        return True

    def _follow(self, name: str, task: Task) -> None:
        """Pass its log records to this process's loggers, and its other lines to the log. Raises what it raised."""
        error = None
        for line in task.lines():
            text, marker, record = line.partition(_RELAYED.encode())
            with suppress(OSError, ValueError):  # the task itself tells of a full disk, and a kill may cut a record
                os.write(self._log.fileno(), text)
                if marker:
                    fields = json.loads(record)
                    error = fields["msg"] if fields["levelname"] == "ERROR" else error
                    messages.replay(fields)
        if task.status < 0:
            raise RunError(f"{name} was ended by signal {-task.status}; 9 often means that memory ran out.")
        if task.status:
            unexpected = f"{name} failed unexpectedly. The cause is in {self._log.name}"
            raise (InputError if error and task.status == 2 else RunError)(error or unexpected)

    def stop(self, *_: object) -> None:
        self._stopped = True
        for task in list(self._running):
            task.kill()  # all that a task stores is written atomically
        raise KeyboardInterrupt


def _imports(stage: Stage | None, heavy: bool) -> list[str]:
    return [stage.module, *stage.late_imports, *(stage.network_imports if heavy else ())] if stage else []


class ForkedTasks(Tasks):
    RUNNER = local.SubprocessRunner(use_venv=False)
    HANDLER = SubprocessTaskHandler

    def __init__(self, environment: Mapping[str, str], log: IO, trains: Callable[[], bool]) -> None:
        """`trains` tells, once the news is known, whether it pays to import TensorFlow ahead of the tasks."""
        super().__init__(log)
        self._environment, self._trains = environment, trains
        self._servers = {False: ForkServer(environment, _EVERY_TASK_IMPORTS)}

    def _start(self, name: str, command: list[str], variables: Mapping[str, str]) -> Task:
        script = next(index for index, part in enumerate(command) if _LAUNCHER in part)
        heavy = bool(STAGES[name].network_imports) and self._trains()
        if heavy not in self._servers:
            self._servers[heavy] = ForkServer(self._environment, _EVERY_TASK_IMPORTS)
        imports = _imports(STAGES[name], heavy), _imports(following(name), heavy)
        return self._servers[heavy].start(command[script + 1 :], variables, *imports)

    def close(self) -> None:
        for server in self._servers.values():
            server.close()


@contextmanager
def running_with(tasks: Tasks) -> Iterator[None]:
    """`kfp.local` looks its handler up in that one's module for every task."""
    own = tasks.HANDLER

    class Handler(own):  # type: ignore[misc, valid-type]
        def run(self) -> Status:
            return Status.SUCCESS if tasks.run(self.full_command, self.env_vars) else Status.FAILURE

    handlers = {number: signal.signal(number, tasks.stop) for number in (signal.SIGINT, signal.SIGTERM)}
    setattr(sys.modules[own.__module__], own.__name__, Handler)
    try:
        yield
    finally:
        setattr(sys.modules[own.__module__], own.__name__, own)
        tasks.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)
