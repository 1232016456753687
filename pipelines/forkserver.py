"""A process that imports the libraries once, and forks a copy of itself for each task.

Importing TensorFlow takes longer than most tasks work. Nothing runs in the server itself, so each task still starts
clean, and its memory ends with it. multiprocessing's fork server allows only one set of libraries.
"""

import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn

from whosaid.core import messages
from whosaid.core.errors import InputError, RunError


class Task:
    """Closing `line` ends the task, as the caller's death does."""

    def __init__(self, line: socket.socket) -> None:
        self._line = line

    def kill(self) -> None:
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)

    def wait(self) -> int:
        """Pass the task's log records to this process's loggers. Returns its exit status, or raises what it raised."""
        status, failure = 1, None
        with self._line, self._line.makefile("rb") as events, suppress(OSError, ValueError):  # cut off by a kill
            for event in filter(bytes.strip, events):
                kind, content = json.loads(event)
                if kind == "record":
                    messages.replay(content)
                elif kind == "status":
                    status = content
                    break
                else:
                    failure = (InputError if kind == InputError.__name__ else RunError)(content)
        if failure:
            raise failure
        return status


class ForkServer:
    def __init__(self, environment: Mapping[str, str], imports: Sequence[str]) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, json.dumps(imports)],
                env={**environment, "_KFP_RUNTIME": "true"},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # a module that cannot be imported fails again in its task, and is heard
            )

    def start(
        self,
        source: str,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        output: IO,
        needs: Sequence[str],
        next_needs: Sequence[str],
    ) -> Task:
        """`source` and `arguments` are those of a compiled KFP component. All that it prints goes to `output`.

        The server imports the modules `needs` before the task starts, and `next_needs` while it runs.
        """
        line, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(
                self._control, [json.dumps([needs, next_needs]).encode()], [output.fileno(), theirs.fileno()]
            )
        line.sendall(json.dumps([source, arguments, environment]).encode() + b"\n")
        return Task(line)

    def close(self) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()


def _tell(line: socket.socket, kind: str, content: object) -> None:
    line.sendall(b"\n" + json.dumps([kind, content]).encode() + b"\n")


def _import(modules: list[str]) -> None:
    """The collector would search the libraries again and again, and make each task copy their memory."""
    gc.disable()
    for name in modules:
        with suppress(Exception):
            importlib.import_module(name)
    gc.freeze()
    gc.enable()


def _serve(imports: list[str]) -> None:
    control = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller decides what Ctrl-C ends
    while True:
        _import(imports)
        message, descriptors, _, _ = socket.recv_fds(control, 1 << 16, 2)
        if not descriptors:
            return
        needs, imports = json.loads(message)
        _import(needs)
        if not os.fork():
            _watch(descriptors[0], socket.socket(fileno=descriptors[1]))
        for descriptor in descriptors:
            os.close(descriptor)


def _watch(output: int, line: socket.socket) -> NoReturn:
    try:
        request = json.loads(line.makefile("rb").readline())
        if not (worker := os.fork()):
            _work(output, line, *request)
        os.close(output)

        def end_with_the_caller() -> None:
            with suppress(OSError):
                line.recv(1)
            os.kill(worker, signal.SIGKILL)

        threading.Thread(target=end_with_the_caller, daemon=True).start()
        _tell(line, "status", os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
    finally:
        os._exit(0)


def _work(output: int, line: socket.socket, source: str, arguments: list[str], environment: dict[str, str]) -> NoReturn:
    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.environ.update(environment)
        messages.LOGGER.addHandler(messages.Relay(lambda fields: _tell(line, "record", fields)))
        from kfp.dsl.executor_main import executor_main

        with tempfile.TemporaryDirectory() as scratch:
            module = Path(scratch, "ephemeral_component.py")
            module.write_text(source, encoding="utf-8")
            sys.argv[1:] = ["--component_module_path", str(module), *arguments]
            executor_main()
        status = 0
    except SystemExit as stopped:
        traceback.print_exc()
        status = stopped.code if isinstance(stopped.code, int) else 1
        if isinstance(cause := stopped.__cause__, InputError | RunError):
            _tell(line, InputError.__name__ if isinstance(cause, InputError) else RunError.__name__, str(cause))
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]))
