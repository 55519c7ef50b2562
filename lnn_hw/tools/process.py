"""Running another program."""

import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path


def capture(
    command: Iterable[object],
    folder: Path | None = None,
    env: Mapping[str, str] | None = None,
    seconds: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end. Both of its output streams are in the result's `stdout`."""
    return subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=env,
        timeout=seconds,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
