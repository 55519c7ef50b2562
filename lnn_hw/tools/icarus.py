"""Icarus Verilog, alone or under a cocotb bench."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from lnn_hw.errors import LnnError
from lnn_hw.tools import conda
from lnn_hw.tools.process import capture

WAVES = "waves.vcd"
_COMPILED = "design.vvp"


def find() -> Path:
    return conda.program("iverilog", "iverilog >=12")


def version() -> str:
    banner = capture([find(), "-V"]).stdout
    return banner.split("version ")[1].split()[0]


def compile_design(
    folder: Path, sources: Sequence[str], top: str, options: Sequence[str] = ("-g2005",)
) -> None:
    """Compiles files of a folder. A run with `waves` then writes `WAVES` there."""
    (folder / "dump.v").write_text(
        f'module lnn_hw$dump; initial if ($test$plusargs("waves")) begin $dumpfile("{WAVES}");\n'
        f"$dumpvars(0, {top}); end endmodule\n"
    )
    (folder / "options.f").write_text("+timescale+1ns/1ps\n")
    command = [find(), *options, "-f", "options.f", "-o", _COMPILED, "-s", top, "-s", "lnn_hw$dump"]
    done = capture([*command, "dump.v", *sources], folder)
    if done.returncode:
        faults = done.stdout.strip().splitlines()[:8]
        raise LnnError("\n  ".join(["Icarus Verilog cannot compile the design:", *faults]))


def run(
    folder: Path,
    options: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    seconds: float | None = None,
    waves: bool = False,
) -> subprocess.CompletedProcess[str]:
    """Runs the compiled design to its end."""
    command = [find().with_stem("vvp"), "-n", *options, _COMPILED]
    if waves:
        command.append("+waves")
    try:
        return capture(command, folder, env, seconds)
    except subprocess.TimeoutExpired:
        raise LnnError(
            f"The simulation did not end in {seconds:.0f} s. Look for a loop with no register."
        ) from None


def run_cocotb(
    folder: Path,
    top: str,
    bench: str,
    *,
    only: str = "",
    waves: bool = False,
    seconds: float | None = None,
) -> str:
    """Runs the cocotb module `bench` on the compiled design, and returns its log.

    `only` is a pattern for the names of its tests.
    cocotb's own runner would need Icarus on this process's PATH, and acts otherwise under pytest.
    """
    try:
        from cocotb_tools import config
        from find_libpython import find_libpython
    except ImportError:
        raise LnnError(
            "cocotb is not installed. Run `pip install 'cocotb>=2.1,<3'`. It has no wheel for Arm "
            "Linux, where that needs a C++ compiler and Python's headers (on Debian and Ubuntu: "
            "`apt install g++ python3-dev`)."
        ) from None

    libpython = os.environ.get("LIBPYTHON_LOC") or find_libpython()
    if not libpython:
        raise LnnError(
            "cocotb needs Python's shared library, and this Python has none. Install it (on Debian "
            "and Ubuntu: `apt install python3-dev`), or set LIBPYTHON_LOC."
        )
    env = {name: value for name, value in os.environ.items() if not name.startswith("COCOTB_")} | {
        "GPI_USERS": f"{libpython};{config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": bench,
        "COCOTB_TEST_FILTER": only,
        "COCOTB_REWRITE_ASSERTION_FILES": "",
    }
    return run(folder, ["-m", config.lib_entry("vpi", "icarus")], env, seconds, waves).stdout
