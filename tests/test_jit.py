"""Compiled code is kept between runs, but never outlives its source."""

import subprocess
import sys

import pytest

CALLER = """
from callee import amount
from lnn_hw.jit import cached_njit

@cached_njit()
def total():
    return amount()

print(total(), len(total.stats.cache_hits))
"""


@pytest.mark.slow
def test_the_cache_serves_a_second_run_until_a_called_function_changes(tmp_path):
    def run(amount):
        callee = f"from numba import njit\namount = njit(lambda: {amount})\n"
        (tmp_path / "callee.py").write_text(callee)
        command = [sys.executable, "-B", "caller.py"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    (tmp_path / "caller.py").write_text(CALLER)
    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
