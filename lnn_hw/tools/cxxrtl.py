"""Verilog compiled to a program, by Yosys's CXXRTL and a C++ compiler."""

import os
import shutil
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from lnn_hw.errors import LnnError
from lnn_hw.tools import yowasp
from lnn_hw.tools.process import capture


def compile_design(folder: Path, sources: Sequence[str], top: str, driver: str | Path) -> Path:
    """Builds a program around the module `top`. `driver` is C++: a path, or a file of `sim`."""
    names = os.environ.get("CXX", ""), "c++", "g++", "clang++"
    cxx = next(filter(None, map(shutil.which, names)), None)
    if not cxx:
        raise LnnError(
            "Simulating a board needs a C++ compiler. Install g++ or clang++, or set CXX."
        )
    script = [
        *map(yowasp.read, sources),
        f"hierarchy -check -top {top}",
        "rename -top top",
        "proc; flatten; opt -fast -nodffe -nosdff; wreduce; splitnets -driver; opt_clean -purge",
        "write_cxxrtl -g0 design.h",
    ]
    yowasp.yosys("\n".join(script), folder)
    source = driver if isinstance(driver, Path) else resources.files("lnn_hw.sim") / driver
    (folder / source.name).write_bytes(source.read_bytes())
    runtime = yowasp.share("include/backends/cxxrtl/runtime")
    options = "-std=c++17", "-O1", "-DNDEBUG", "-w"
    done = capture([cxx, *options, "-I", runtime, source.name, "-o", "driver"], folder)
    if done.returncode:
        raise yowasp.failure(cxx, done.stdout)
    return folder / "driver"
