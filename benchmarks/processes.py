"""Commands as whole processes, with their time and peak memory. This module imports nothing heavy."""

import argparse
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from whosaid.evaluation.results import aligned

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
WHOSAID = (sys.executable, "-m", "whosaid")


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float  # of all its processes
    megabytes: float  # of the largest process
    output: str
    status: int

    @property
    def figures(self) -> list[float]:
        """The numbers of the last line printed."""
        return [float(word) for word in self.output.splitlines()[-1].split()]


def measure(*command: object, check: bool = True) -> Measured:
    peak, cpu, done = 0.0, {}, threading.Event()

    def watch(process: psutil.Process) -> None:
        # getrusage misses forked tasks, and starts from this process's own size.
        nonlocal peak
        while not done.wait(0.1):
            with suppress(psutil.Error, OSError):
                for found in (process, *process.children(recursive=True)):
                    sizes = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{found.pid}/status").read_text())
                    peak = max([peak, *(int(size) * 1024 / 1e6 for size in sizes)])
                    cpu[found.pid] = sum(found.cpu_times()[:2])

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        threading.Thread(target=watch, args=[psutil.Process(process.pid)], daemon=True).start()
        status, seconds = process.wait(), time.perf_counter() - started
        done.set()
        output.seek(0), errors.seek(0)
        if check and status:
            raise SystemExit(f"{command} failed:\n{output.read()[-2000:]}{errors.read()[-4000:]}")
        return Measured(seconds, sum(cpu.values()), peak, output.read(), status)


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


def job(name: str, *arguments: object) -> Measured:
    return measure(sys.executable, ROOT / "benchmarks" / "jobs.py", name, *arguments)


def chosen(parts: dict[str, Callable[[Path], None]], description: str) -> None:
    """Run the parts that the command line names, or all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    parser.add_argument("--output", type=Path, help="keeps the runs; it must be empty (default: a temporary folder)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts:
            folder = (arguments.output or Path(scratch)).absolute() / name
            folder.mkdir(parents=True)
            parts[name](folder)


def print_ratio(work: str, ours: float, theirs: float, *runs: Measured) -> None:
    memory = " and ".join(f"{run.megabytes:,.0f}" for run in runs)
    print(f"{work}: {ours:.4g} s against {theirs:.4g} s, {ours / theirs:.3f} times; {memory} MB", flush=True)


def print_cpu_ratio(work: str, ours: Measured, theirs: Measured) -> None:
    print_ratio(f"{work}, in CPU time", ours.cpu_seconds, theirs.cpu_seconds, ours, theirs)


def print_table(rows: list[list[str]]) -> None:
    print("\n".join(aligned(rows)), flush=True)
