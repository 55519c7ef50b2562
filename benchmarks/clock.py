"""The clocks of the benchmarks of software."""

import os
import resource
import subprocess
import sys
from pathlib import Path


def cpu() -> float:
    """CPU seconds of this process and of the programs that it has run."""
    both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(use.ru_utime + use.ru_stime for use in both)


def command(*arguments: object) -> tuple[float, float]:
    """Runs `lnn-hw`, and returns its CPU seconds and its peak memory in MB."""
    line = [str(part) for part in (Path(sys.executable).with_name("lnn-hw"), *arguments)]
    _, status, use = os.wait4(subprocess.Popen(line, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(line)}")
    return use.ru_utime + use.ru_stime, use.ru_maxrss / 1024
