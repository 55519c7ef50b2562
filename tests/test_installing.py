"""What installing asks for, and what it says, on computers other than this one."""

import runpy
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from lnn_hw import LnnError
from lnn_hw.tools import computer, icarus

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("system", "machine", "wanted"),
    [
        ("linux", "x86_64", {"cocotb", "xgboost-cpu"}),
        ("linux", "aarch64", {"xgboost-cpu"}),
        ("darwin", "arm64", {"cocotb", "xgboost"}),
        ("win32", "AMD64", {"cocotb", "xgboost-cpu"}),
    ],
)
def test_a_package_is_asked_for_only_where_it_has_a_wheel(system, machine, wanted):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    listed = map(Requirement, project["dependencies"] + project["optional-dependencies"]["test"])
    where = {"sys_platform": system, "platform_machine": machine}
    names = {each.name for each in listed if not each.marker or each.marker.evaluate(where)}
    assert names & {"cocotb", "xgboost", "xgboost-cpu"} == wanted


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        (("Linux", "aarch64", 64), ""),
        (("Windows", "AMD64", 64), ""),
        (("Darwin", "arm64", 64, "15.1"), ""),
        (("Darwin", "arm64", 64, "13.6"), "macOS 14"),
        (("Darwin", "x86_64", 64, "15.1"), "Intel Macs"),
        (("Windows", "ARM64", 64), "WSL"),
        (("Linux", "armv7l", 32), "32-bit"),
    ],
)
def test_a_computer_with_no_pytorch_is_told_why(description, cause):
    said = computer.obstacle(*description)
    assert cause in said if cause else not said


def test_pip_stops_at_once_on_an_intel_mac(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    with pytest.raises(SystemExit, match=r"cannot be installed here.*Intel Macs"):
        runpy.run_path("setup.py")


def test_a_missing_cocotb_comes_with_its_remedy(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cocotb_tools", None)
    with pytest.raises(LnnError, match=r"pip install 'cocotb.*python3-dev"):
        icarus.run_cocotb(tmp_path, "top", "bench")
