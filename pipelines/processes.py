"""How `kfp.local` starts tasks, with three of its habits changed.

It replaces `python3` in a task's arguments as well as in its command, which corrupts any path or name that has it.
It goes on to the other training tasks after one has failed. And it leaves its task running when it is told to stop.
"""

import shlex
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from kfp.local import subprocess_task_handler

_LAUNCHER = "_KFP_RUNTIME=true python3 -m"
_EXIT_TASK = "close_run"


class _Tasks:
    def __init__(self) -> None:
        self._running: subprocess.Popen[str] | None = None
        self._failed = self._stopped = False

    def with_python(self, command: list[str], executable: str) -> list[str]:
        launcher = f"exec env _KFP_RUNTIME=true {shlex.quote(executable)} -m"
        script = next(index for index, part in enumerate(command) if _LAUNCHER in part)
        return [*command[:script], command[script].replace(_LAUNCHER, launcher), *command[script + 1 :]]

    def run(self, full_command: list[str], env_vars: dict[str, str] | None = None) -> int:
        if self._stopped or (self._failed and full_command[-1] != _EXIT_TASK):
            return 1
        command = ["env", *(f"{name}={value}" for name, value in (env_vars or {}).items()), *full_command]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace"
        ) as process:
            self._running = process
            for line in process.stdout or ():
                print(line, end="")
        if process.returncode < 0:
            print(f"The task was ended by signal {-process.returncode}; 9 often means that memory ran out.")
        self._failed |= process.returncode != 0
        return process.returncode

    def stop(self, *_: object) -> None:
        self._stopped = True
        if self._running:
            self._running.kill()  # all that a task stores is written atomically
        raise KeyboardInterrupt


@contextmanager
def managed_tasks() -> Iterator[None]:
    tasks = _Tasks()
    handlers = {number: signal.signal(number, tasks.stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with patch.multiple(
            subprocess_task_handler, replace_python_executable=tasks.with_python, run_local_subprocess=tasks.run
        ):
            yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
