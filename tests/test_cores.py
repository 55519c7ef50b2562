"""Both styles of core against the integer meaning of the unoptimised graph."""

import itertools

import numpy as np
import pytest
from graphs import (
    MAKERS,
    TIMED_MAKERS,
    check_tuning,
    ends,
    expected,
    narrow,
    output_widths,
    random_codes,
    random_graph,
    recurrent_graph,
    simulate,
    tuned_graph,
)

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder
from lnn_hw.graph.reference import reference_decisions
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.folded.instructions import EngineParts
from lnn_hw.hdl.queue import QueuedCore
from lnn_hw.hdl.styles import make_core

pytestmark = pytest.mark.slow
BARE = {"rams": 0, "dsps": 0}
CORES = {
    "parallel": (Target(), None),
    "parallel, deep": (Target(120, dsps=0), None),
    "parallel, shallow": (Target(10, **BARE), None),
    "parallel, ECP5": (Target(120, ice40=False, speed=2), None),
    "folded": (Target(), 1),
    "folded, leaping": (Target(cycles=1), 1),
    "folded, 3 lanes": (Target(), 3),
    "folded, 2 lanes": (Target(), 2),
}


def make(style, graph):
    return make_core(graph, output_widths(graph), *CORES[style])


def check(core, graph, streams, stall=0.0):
    """Compares the results. With no stalls it also holds the core to its stated timing."""
    results, taken, given = simulate(core, streams, stall, pace=1 if stall else core.interval)
    for codes, got in zip(streams, results, strict=True):
        np.testing.assert_array_equal(got, expected(graph, codes))
    if stall:
        return
    rows, _ = reference_decisions(graph, np, streams[-1], last=ends(streams[-1]))
    latencies = np.subtract(given, np.take(taken, rows))
    if core.steady:
        assert set(latencies) <= {core.latency} and set(np.diff(taken)) == {core.interval}
    else:
        assert all(latencies <= core.latency)
        assert all(taken <= core.interval * np.arange(len(taken)) + core.lead)


@pytest.mark.parametrize("style", ["parallel", "folded", "folded, 2 lanes"])
@pytest.mark.parametrize("kind", MAKERS | TIMED_MAKERS)
def test_each_operation_on_every_input(kind, style):
    graph = random_graph(1, [kind], widths=[3, 3], steps=1)
    codes = np.array(list(itertools.product(range(8), range(8))))
    check(make(style, graph), graph, [np.random.default_rng(0).permutation(codes)])


@pytest.mark.parametrize("style", CORES)
@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_with_stalls_and_resets(style, seed):
    timed = seed % 2
    graph = random_graph(seed + 100 * list(CORES).index(style), steps=8 - 4 * timed, timed=timed)
    rows = [60, 60] if "parallel" in style else [3, 18 if timed else 9]
    check(make(style, graph), graph, [random_codes(graph, n, n) for n in rows], stall=0.3)


@pytest.mark.parametrize("style", ["parallel", "parallel, deep", "folded", "folded, queued"])
def test_tunable_registers_are_read_and_written_between_samples(style):
    graph = tuned_graph()
    core = make(style.removesuffix(", queued"), graph)
    core = QueuedCore(graph, core) if "queued" in style else core
    accesses = check_tuning(graph, core, random_codes(graph, 70))
    assert {(write, refused) for _, write, *_, refused in accesses} >= {(0, 0), (1, 0), (1, 1)}


@pytest.mark.parametrize("path", [(1, False), (2, True), (8, False)])
def test_a_bank_and_a_layer_run_as_loops(path):
    graph = recurrent_graph(filters=5, cells=8, block=4)
    core = FoldedCore(graph, output_widths(graph), Target(), EngineParts(*path))
    assert max(len(loop) for s in core.plan.program.sections for loop in s.loops) >= 5
    check(core, graph, [random_codes(graph, rows, rows) for rows in (1, 9)])


def test_a_queue_spreads_the_slow_part_over_the_block():
    graph = recurrent_graph(filters=1, cells=8, block=8)
    plain = make("folded", graph)
    core = make_core(graph, output_widths(graph), Target(cycles=plain.interval // 3), 1)
    assert core.interval <= plain.interval // 3 and core.backlog > 0
    check(core, graph, [random_codes(graph, 33)])
    check(core, graph, [random_codes(graph, rows, rows) for rows in (7, 25)], stall=0.1)


def test_a_filter_bank_and_a_layer_of_3000_weights_fit_an_up5k_at_8_khz():
    graph = recurrent_graph(filters=12, cells=56, block=256)
    core = make_core(graph, output_widths(graph), Target(cycles=12_000_000 // 8000), 1)
    assert sum(len(n.args) for n in graph.nodes if isinstance(n.op, ops.Dot)) > 3000
    assert core.interval <= 1500 and core.estimate.rams <= 13 and core.estimate.cells < 500


@pytest.mark.parametrize("style", CORES)
@pytest.mark.parametrize("sizes", [(1,), (3, 1, 4)])
def test_the_search_of_examples(style, sizes):
    rng, g = np.random.default_rng(len(style)), Builder([4, 2, 5, 1])
    inputs = [g.add(ops.Input(k, bits)) for k, bits in enumerate(g.inputs)]
    features = [g.add(ops.Shift(1), g.dot([(x, 3)])) for x in inputs]
    found = []
    for k, size in enumerate(sizes):
        examples = tuple(map(tuple, rng.integers(0, [24, 5, 47, 2], (size, 4)).tolist()))
        found.append(g.add(ops.NearestExample(examples, sum(sizes[:k]), 3), *features))
    graph = g.finish([*found, g.dot([(found[0], 3), (inputs[0], 1)])])
    streams = [random_codes(graph, 8, k) for k in range(2)]
    check(make(style, graph), graph, streams, stall=0.3)
    check(make(style, graph), graph, streams[:1])


def test_a_long_wait_goes_through_block_ram():
    g = Builder([12, 12])
    x, y = (g.add(ops.Input(k, 12)) for k in range(2))
    late = x
    for _ in range(4):
        late = narrow(g, g.add(ops.Multiply(), late, y), 7)
    graph = g.finish([late, x])
    core = make("parallel, deep", graph)
    check(core, graph, [random_codes(graph, 80, k) for k in range(2)], 0.3)
    bare = make_core(graph, output_widths(graph), Target(120, **BARE))
    assert core.estimate.cells < bare.estimate.cells - 100
