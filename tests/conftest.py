import os
import shutil
from functools import cache

# The tests run side by side, one to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Keras would look for TensorFlow.
os.environ.setdefault("KERAS_BACKEND", "torch")

import pytest
from folders import ROOM, TIMED, make_folder

from lnn_hw.flow.folder import Folder
from lnn_hw.host.lines import compile_top
from lnn_hw.tools import conda

RECIPES = {
    "parallel": (ROOM, {"style": "parallel"}),
    "folded": (ROOM, {"style": "folded", "name": "other"}),
    "timed": (TIMED, {"style": "parallel"}),
}


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """The folder of one of `RECIPES`. Use `copy_of` for one that a test may change."""

    @cache
    def make(name):
        rules, options = RECIPES[name]
        return make_folder(tmp_path_factory.mktemp(name), rules, **options)

    return make


@pytest.fixture
def copy_of(generated, tmp_path):
    return lambda name: shutil.copytree(generated(name), tmp_path / f"a {name} model")


@pytest.fixture(scope="session")
def cxx():
    """A C++ compiler, which the code under test then finds too."""
    os.environ["CXX"] = shutil.which("c++") or str(conda.program("g++", "gxx"))
    return os.environ["CXX"]


@pytest.fixture(scope="session")
def top_of(generated, tmp_path_factory, cxx):
    """The ports of one of `RECIPES`, and the command that simulates it behind its UART."""

    @cache
    def make(name):
        here, work = Folder(generated(name)), tmp_path_factory.mktemp("top")
        module = here.require("core")["name"]
        return here.ports, compile_top(work, here.ports, module, here.verilog())

    return make


@pytest.fixture
def few_learners(monkeypatch):
    """Trains only the written rules and the one-input tables, which is quicker."""
    from lnn_hw.learn import gather
    from lnn_hw.learn.learners.weighted.learner import one_input_tables

    written, others, *_ = gather.stages()
    tables = [entry for entry in others if entry.learn is one_input_tables]
    monkeypatch.setattr(gather, "stages", lambda: [written, tables])
