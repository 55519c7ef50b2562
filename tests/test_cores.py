"""Both styles of core against the integer meaning of the unoptimised graph."""

import itertools

import numpy as np
import pytest
from graphs import MAKERS, expected, narrow, output_widths, random_codes, random_graph, simulate

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.styles import make_core

BARE = {"rams": 0, "dsps": 0}
CORES = {
    "parallel": (Target(), None),
    "parallel, deep": (Target(120, dsps=0), None),
    "parallel, shallow": (Target(10, **BARE), None),
    "parallel, ECP5": (Target(120, ice40=False, speed=2), None),
    "folded": (Target(), 1),
    "folded, serial": (Target(dsps=0), 1),
    "folded, 3 lanes": (Target(), 3),
    "folded, 2 serial lanes": (Target(dsps=0), 2),
}


def check(style, graph, streams, stall=0.0):
    core = make_core(graph, output_widths(graph), *CORES[style])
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


@pytest.mark.parametrize("style", CORES)
@pytest.mark.parametrize("sizes", [(1,), (3, 1, 4)])
def test_the_search_of_examples(style, sizes):
    rng, g = np.random.default_rng(len(style)), Builder([4, 2, 5, 1])
    inputs = [g.add(ops.Input(k, bits)) for k, bits in enumerate(g.inputs)]
    features = [g.add(ops.Shift(1), g.dot([(x, 3)])) for x in inputs]
    found = []
    for k, size in enumerate(sizes):
        examples = tuple(map(tuple, rng.integers(0, [24, 5, 47, 2], (size, 4)).tolist()))
        found.append(g.add(ops.Nearest(examples, sum(sizes[:k]), 3), *features))
    graph = g.finish([*found, g.dot([(found[0], 3), (inputs[0], 1)])])
    streams = [random_codes(graph, 8, k) for k in range(2)]
    check(style, graph, streams, stall=0.3)
    core, taken, given = check(style, graph, streams[:1])
    assert set(np.subtract(given, taken)) == {core.latency}
    assert set(np.diff(taken)) == {core.interval}


def test_a_long_wait_goes_through_block_ram():
    g = Builder([12, 12])
    x, y = (g.add(ops.Input(k, 12)) for k in range(2))
    late = x
    for _ in range(4):
        late = narrow(g, g.add(ops.Multiply(), late, y), 7)
    graph = g.finish([late, x])
    core, *_ = check("parallel, deep", graph, [random_codes(graph, 80, k) for k in range(2)], 0.3)
    bare = make_core(graph, output_widths(graph), Target(120, **BARE))
    assert core.estimate.cells < bare.estimate.cells - 100
