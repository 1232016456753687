"""How `kfp.local` starts tasks, with four of its habits changed.

It starts a new Python for each task. It replaces `python3` in a task's arguments as well as in its command, which
corrupts any path or name that has it. It goes on to the other training tasks after one has failed. And it leaves its
task running when it is told to stop.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from kfp.local import subprocess_task_handler

from whosaid.pipelines.forkserver import ForkServer, Task

_LAUNCHER = "kfp.dsl.executor_main"
_EXIT_TASK = "close_run"
_HEAVY_TASKS = ("aggregate", "preprocess", "train_", "fit_")
# Each server imports its second list while its first task runs: MLflow during ingest, TensorFlow during aggregate.
_LIGHT_IMPORTS = (
    [_LAUNCHER, "whosaid.stages.ingest"],
    ["whosaid.stages.check_news", "mlflow.store.tracking.sqlalchemy_store"],
)
_HEAVY_IMPORTS = ([_LAUNCHER, "whosaid.stages.aggregate"], ["whosaid.stages.preprocess", "whosaid.stages.train"])


class _Tasks:
    def __init__(self) -> None:
        self._servers = {False: ForkServer(*_LIGHT_IMPORTS)}
        self._running: set[Task] = set()
        self._failed = self._stopped = False
        self._lock = threading.Lock()

    def run(self, full_command: list[str], env_vars: dict[str, str] | None = None) -> int:
        script = next(index for index, part in enumerate(full_command) if _LAUNCHER in part)
        source, *arguments = full_command[script + 1 :]
        name = arguments[arguments.index("--function_to_execute") + 1]
        with self._lock:
            if self._stopped or (self._failed and name != _EXIT_TASK):
                return 1
            if (heavy := name.startswith(_HEAVY_TASKS)) not in self._servers:
                self._servers[heavy] = ForkServer(*_HEAVY_IMPORTS)
            self._running.add(task := self._servers[heavy].start(source, arguments, env_vars or {}))
        for line in task.output:
            with self._lock:
                print(line, end="")
        status = task.wait()
        self._running.discard(task)
        if status < 0:
            print(f"The task was ended by signal {-status}; 9 often means that memory ran out.")
        self._failed |= status != 0
        return status

    def stop(self, *_: object) -> None:
        self._stopped = True
        for task in list(self._running):
            task.kill()  # all that a task stores is written atomically
        raise KeyboardInterrupt

    def close(self) -> None:
        for server in self._servers.values():
            server.close()


@contextmanager
def managed_tasks() -> Iterator[None]:
    tasks = _Tasks()
    handlers = {number: signal.signal(number, tasks.stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with patch.multiple(
            subprocess_task_handler,
            replace_python_executable=lambda command, _: command,
            run_local_subprocess=tasks.run,
        ):
            yield
    finally:
        tasks.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)
