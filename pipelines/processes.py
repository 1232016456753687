"""How `kfp.local` starts tasks here: an adapter in the place of its subprocess handler.

KFP's own starts a new Python for each task. It replaces `python3` in a task's arguments as well as in its command,
which corrupts any path or name that has it. It goes on to the other training tasks after one has failed. And it leaves
its task running when it is told to stop.
"""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO

from kfp.local import status, subprocess_task_handler

from whosaid.core.errors import InputError, RunError
from whosaid.pipelines.forkserver import ForkServer, Task
from whosaid.stages.table import STAGES, Stage, following

_LAUNCHER = "kfp.dsl.executor_main"
_EVERY_TASK_IMPORTS = (_LAUNCHER, "whosaid.components.task")


def _imports(stage: Stage | None, heavy: bool) -> list[str]:
    return [stage.module, *stage.late_imports, *(stage.network_imports if heavy else ())] if stage else []


class Tasks:
    """`failure` says why the first task that failed did."""

    def __init__(self, environment: Mapping[str, str], log: IO, trains: Callable[[], bool]) -> None:
        """`trains` tells, once the news is known, whether it pays to import TensorFlow ahead of the tasks."""
        self.failure: InputError | RunError | None = None
        self._environment, self._log, self._trains = environment, log, trains
        self._servers = {False: ForkServer(environment, _EVERY_TASK_IMPORTS)}
        self._running: set[Task] = set()
        self._stopped = False
        self._lock = threading.Lock()

    def run(self, command: list[str], variables: Mapping[str, str]) -> bool:
        """Returns whether the task succeeded."""
        script = next(index for index, part in enumerate(command) if _LAUNCHER in part)
        source, *arguments = command[script + 1 :]
        name = arguments[arguments.index("--function_to_execute") + 1]
        stage = STAGES[name]
        with self._lock:
            if self._stopped or (self.failure and not stage.on_exit):
                return False
            heavy = bool(stage.network_imports) and self._trains()
            if heavy not in self._servers:
                self._servers[heavy] = ForkServer(self._environment, _EVERY_TASK_IMPORTS)
            imports = _imports(stage, heavy), _imports(following(name), heavy)
            task = self._servers[heavy].start(source, arguments, variables, self._log, *imports)
            self._running.add(task)
        try:
            exit_status = task.wait()
            if exit_status < 0:
                raise RunError(f"{name} was ended by signal {-exit_status}; 9 often means that memory ran out.")
            if exit_status:
                raise RunError(f"{name} failed unexpectedly. The cause is in {self._log.name}")
        except (InputError, RunError) as error:
            self.failure = self.failure or error
            return False
        finally:
            self._running.discard(task)
        return True

    def stop(self, *_: object) -> None:
        self._stopped = True
        for task in list(self._running):
            task.kill()  # all that a task stores is written atomically
        raise KeyboardInterrupt

    def close(self) -> None:
        for server in self._servers.values():
            server.close()


@contextmanager
def running_with(tasks: Tasks) -> Iterator[None]:
    """`kfp.local` has no way to name a handler, but looks this one up in its module for every task."""
    own = subprocess_task_handler.SubprocessTaskHandler

    class ForkedTaskHandler(own):  # type: ignore[misc, valid-type]
        def run(self) -> status.Status:
            return status.Status.SUCCESS if tasks.run(self.full_command, self.env_vars) else status.Status.FAILURE

    handlers = {number: signal.signal(number, tasks.stop) for number in (signal.SIGINT, signal.SIGTERM)}
    subprocess_task_handler.SubprocessTaskHandler = ForkedTaskHandler
    try:
        yield
    finally:
        subprocess_task_handler.SubprocessTaskHandler = own
        tasks.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)
