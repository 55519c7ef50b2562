"""Compiles a model's C with `model_driver.c`, and runs scripts on it."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DRIVER = "model_driver.c"
# A script that takes longer is taken to hang.
PATIENCE_SECONDS = 600

Bytes = NDArray[np.uint8]


class Command(IntEnum):
    """The first byte of each command in a script for `model_driver.c`."""

    SAMPLE, LAST_SAMPLE, POWER_UP, NEW_STREAM, WRITE, EXPECT, EXPECT_REFUSAL = range(7)


class Failed(Exception):
    """The error for C that does not compile, or does not run to its end."""


def tuning(command: Command, address: int, codes: Sequence[int] | NDArray) -> Bytes:
    """Returns a command for a tunable, as one row of bytes for each of the `codes`."""
    numbers = np.stack([np.full(len(codes), address), codes], 1).astype(np.uint64)
    return np.hstack([np.full((len(codes), 1), command, np.uint8), numbers.view(np.uint8)])


@dataclass(frozen=True)
class CBench:
    """A test bench for the C model in `folder`, whose names start with `prefix`."""

    folder: Path
    prefix: str
    sample_bytes: int
    result_bytes: int
    tunable: bool

    def compile(self, compiler: str, source: str, options: Sequence[str] = ("-O1",)) -> None:
        (self.folder / DRIVER).write_bytes((resources.files("lnn_hw.sim") / DRIVER).read_bytes())
        names = ["state", "reset", "restart", "step"]
        if self.tunable:
            names += ["set_tunable", "get_tunable"]
        macros = [f"-D{name.upper()}={self.prefix}_{name}" for name in names]
        macros += [f"-DSAMPLE_BYTES={self.sample_bytes}", f"-DRESULT_BYTES={self.result_bytes}"]
        command = [compiler, "-std=c99", *options, *macros, source, DRIVER, "-o", "driver"]
        self._call(command, "it does not compile")

    def run(self, script: bytes) -> tuple[NDArray[np.int64], Bytes]:
        """Runs a script. Returns the numbers of the samples that had a result, and the results."""
        (self.folder / "script").write_bytes(script)
        self._call([str(self.folder / "driver"), "script", "results"], "it stopped")
        records = np.fromfile(self.folder / "results", np.uint8).reshape(-1, 8 + self.result_bytes)
        return records[:, :8].copy().view(np.int64).ravel(), records[:, 8:]

    def _call(self, command: list[str], failure: str) -> None:
        try:
            done = subprocess.run(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Failed(f"{failure}: it had not ended after {PATIENCE_SECONDS} s") from None
        if done.returncode:
            lines = (done.stdout + done.stderr).splitlines()
            cause = [line for line in lines if "error" in line] or lines
            raise Failed(f"{failure}: {cause[0] if cause else f'status {done.returncode}'}")
