"""A short run of benchmarks/fuzz.py."""

import runpy
from pathlib import Path

import pytest

FUZZ = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "fuzz.py"))
SLOW_READERS = {"onnx-exports", "tflite", "keras"}


@pytest.mark.slow
@pytest.mark.parametrize("name", FUZZ["READERS"])
def test_a_damaged_file_is_refused_or_works(name):
    outcomes = set()
    for seed in range(40):
        outcomes.add(FUZZ["accepts"](FUZZ["READERS"][name], seed))
        # An export holds the paths of its sources, so which damage is harmless varies by machine.
        if name in SLOW_READERS and seed >= 5 and len(outcomes) == 2:
            break
    assert outcomes == {True, False}


def test_a_list_of_labels_whose_name_holds_a_line_break_is_refused():
    assert not FUZZ["accepts"](FUZZ["READERS"]["lists"], 6903)
