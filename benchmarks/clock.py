"""The clocks of the benchmarks of software."""

import multiprocessing
import os
import resource
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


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


def isolated(function: Callable[..., Any], *arguments: object) -> tuple[Any, float, float]:
    """Calls a function in a new process. Returns its result, CPU seconds and peak memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, *arguments).result()


def _measured(function: Callable[..., Any], *arguments: object) -> tuple[Any, float, float]:
    result = function(*arguments)
    both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return result, cpu(), max(use.ru_maxrss for use in both) / 1024
