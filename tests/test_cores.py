"""Both styles of core against the integer meaning of the unoptimised graph."""

import itertools

import numpy as np
import pytest
from graphs import MAKERS, expected, output_widths, random_codes, random_graph, simulate

from lnn_hw.hdl.core import Target
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.parallel import ParallelCore

BARE = {"rams": 0, "dsps": 0}
CORES = {
    "parallel": lambda *args: ParallelCore(*args),
    "parallel, deep": lambda *args: ParallelCore(*args, Target(120, **BARE)),
    "parallel, shallow": lambda *args: ParallelCore(*args, Target(10, **BARE)),
    "folded": lambda *args: FoldedCore(*args),
    "folded, serial": lambda *args: FoldedCore(*args, Target(dsps=0)),
    "folded, 3 lanes": lambda *args: FoldedCore(*args, lanes=3),
    "folded, 2 serial lanes": lambda *args: FoldedCore(*args, Target(dsps=0), lanes=2),
}


def check(style, graph, streams, stall=0.0):
    core = CORES[style](graph, output_widths(graph))
    results, taken, given = simulate(core, streams, stall)
    for codes, got in zip(streams, results, strict=True):
        np.testing.assert_array_equal(got, expected(graph, codes))
    return core, taken, given


@pytest.mark.parametrize("style", ["parallel", "folded", "folded, serial"])
@pytest.mark.parametrize("kind", MAKERS)
def test_each_operation_on_every_input(kind, style):
    graph = random_graph(1, [kind], widths=[3, 3], steps=1)
    codes = np.array(list(itertools.product(range(8), range(8))))
    core, taken, given = check(style, graph, [np.random.default_rng(0).permutation(codes)])
    assert set(np.subtract(given, taken)) == {core.latency}
    assert set(np.diff(taken)) == {core.interval}


@pytest.mark.parametrize("style", CORES)
@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_with_stalls_and_resets(style, seed):
    graph = random_graph(seed + 100 * list(CORES).index(style))
    rows = 60 if "parallel" in style else 12
    check(style, graph, [random_codes(graph, rows, k) for k in range(2)], stall=0.3)
