"""What this process may use of its machine."""

import math
import os
from pathlib import Path

_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """A container sees all of its node's cores, and is throttled to its own limit."""
    cores = len(os.sched_getaffinity(0))
    if not _CPU_LIMIT.is_file():
        return cores
    quota, period = _CPU_LIMIT.read_text().split()
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))
