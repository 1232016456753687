"""Commands as whole processes, with their time and peak memory. This module imports nothing heavy."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from whosaid.evaluation.table import aligned

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
WHOSAID = (sys.executable, "-m", "whosaid")


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float  # of the largest process
    output: str
    status: int


def measure(*command: object, check: bool = True) -> Measured:
    peak, done = 0.0, threading.Event()

    def watch(process: psutil.Process) -> None:
        # Forked tasks are not the command's direct children, so its own resource usage misses them.
        nonlocal peak
        while not done.wait(0.25):
            with suppress(psutil.Error):
                peak = max(peak, *(p.memory_info().rss / 1e6 for p in (process, *process.children(recursive=True))))

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        threading.Thread(target=watch, args=[psutil.Process(process.pid)], daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        done.set()
        output.seek(0), errors.seek(0)
        if check and status:
            raise SystemExit(f"{command} failed:\n{output.read()[-2000:]}{errors.read()[-4000:]}")
        return Measured(seconds, max(peak, usage.ru_maxrss * 1024 / 1e6), output.read(), process.returncode)


@cache
def _peer_python() -> Path:
    python = ROOT / ".venv-peers" / "bin" / "python"
    if not python.exists():
        subprocess.run(["make", "peers"], cwd=ROOT, check=True)
    return python


def peer(script: str, *arguments: object) -> Measured:
    """Run one of benchmarks/peers in the peers' environment."""
    return measure(_peer_python(), ROOT / "benchmarks" / "peers" / f"{script}.py", *arguments)


def print_table(rows: list[list[str]]) -> None:
    print("\n".join(aligned(rows)), flush=True)
