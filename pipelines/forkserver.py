"""A process that imports the libraries once, and forks a copy of itself for each task.

Importing TensorFlow takes longer than most tasks work. Nothing runs in the server itself, so each task still starts
clean, and its memory ends with it. multiprocessing's own fork server allows only one set of libraries.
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
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing import connection
from multiprocessing.context import ForkProcess
from pathlib import Path

_ENDED = b"\x1eexit status "


class Forked:
    """Closing `line` ends the task, as the caller's death does."""

    def __init__(self, line: socket.socket) -> None:
        self._line, self.status = line, 1

    def kill(self) -> None:
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)

    def lines(self) -> Iterator[bytes]:
        with self._line, self._line.makefile("rb") as lines, suppress(OSError):  # cut off by a kill
            for line in lines:
                text, ended, status = line.partition(_ENDED)
                yield text
                if ended:
                    self.status = int(status)
                    return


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
        self, command: Sequence[str], variables: Mapping[str, str], needs: Sequence[str], next_needs: Sequence[str]
    ) -> Forked:
        """`command` is a compiled KFP component's source and its arguments.

        The server imports the modules `needs` before the task starts, and `next_needs` while it runs.
        """
        line, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [json.dumps([needs, next_needs]).encode()], [theirs.fileno()])
        line.sendall(json.dumps([variables, *command]).encode() + b"\n")
        return Forked(line)

    def close(self) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()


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
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller decides what Ctrl-C ends
    while True:
        _import(imports)
        message, descriptors, _, _ = socket.recv_fds(control, 1 << 16, 1)
        if not descriptors:
            return
        needs, imports = json.loads(message)
        _import(needs)
        with socket.socket(fileno=descriptors[0]) as line:
            ForkProcess(target=_watch, args=[line]).start()


def _watch(line: socket.socket) -> None:
    for stream in (1, 2):
        os.dup2(line.fileno(), stream)
    worker = ForkProcess(target=_work, args=json.loads(line.makefile("rb").readline()))
    worker.start()
    if worker.sentinel not in connection.wait([line, worker.sentinel]):
        worker.kill()
    worker.join()
    line.sendall(_ENDED + f"{worker.exitcode}\n".encode())


def _work(variables: dict[str, str], source: str, *arguments: str) -> None:
    from kfp.dsl.executor_main import executor_main

    os.environ.update(variables)
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(scratch, "ephemeral_component.py")
        module.write_text(source, encoding="utf-8")
        sys.argv[1:] = ["--component_module_path", str(module), *arguments]
        executor_main()


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]))
