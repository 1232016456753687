"""Commands as whole processes, with their time and peak memory. This module imports nothing heavy."""

import re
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
        # getrusage misses forked tasks, and starts from this process's own size.
        nonlocal peak
        while not done.wait(0.1):
            with suppress(psutil.Error, OSError):
                for found in (process, *process.children(recursive=True)):
                    sizes = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{found.pid}/status").read_text())
                    peak = max([peak, *(int(size) * 1024 / 1e6 for size in sizes)])

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        threading.Thread(target=watch, args=[psutil.Process(process.pid)], daemon=True).start()
        status, seconds = process.wait(), time.perf_counter() - started
        done.set()
        output.seek(0), errors.seek(0)
        if check and status:
            raise SystemExit(f"{command} failed:\n{output.read()[-2000:]}{errors.read()[-4000:]}")
        return Measured(seconds, peak, output.read(), status)


@cache
def _peer_python() -> Path:
    python = ROOT / ".venv-peers" / "bin" / "python"
    if not python.exists():
        subprocess.run(["make", "peers"], cwd=ROOT, check=True)
    return python


def peer_command(script: str) -> list[Path]:
    """One of benchmarks/peers, in the peers' environment."""
    return [_peer_python(), ROOT / "benchmarks" / "peers" / f"{script}.py"]


def peer(script: str, *arguments: object) -> Measured:
    return measure(*peer_command(script), *arguments)


def print_table(rows: list[list[str]]) -> None:
    print("\n".join(aligned(rows)), flush=True)
