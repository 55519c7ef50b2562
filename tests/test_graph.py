"""The operations' meanings, their ranges, the passes and the fast evaluator."""

import numpy as np
import pytest
import torch
from graphs import random_codes, random_graph

from lnn_hw.errors import LnnError
from lnn_hw.graph import evaluate as fast
from lnn_hw.graph import ops, windows
from lnn_hw.graph.graph import Builder
from lnn_hw.graph.passes import optimise


@pytest.mark.parametrize(
    ("op", "args", "result"),
    [
        (ops.Dot((3, -2), 1), [[0, 4], [5, 1]], [-9, 11]),
        (ops.Multiply(), [[-3, 4], [5, -1]], [-15, -4]),
        (ops.TNorm(4), [[15, 0, 8, 1], [9, 15, 8, 1]], [9, 0, 4, 1]),
        (ops.Shift(2), [[7, -1, -5]], [1, -1, -2]),
        (ops.Clamp(-1, 2), [[-4, 0, 3]], [-1, 0, 2]),
        (ops.Compare(3), [[2, 3, 4]], [0, 1, 1]),
        (ops.Select(), [[1, 0], [5, 6], [7, 8]], [5, 8]),
        (ops.Extreme(largest=False), [[1, -2], [0, 3]], [0, -2]),
        (ops.Divide(3), [[13, 99, 0, 5], [4, 2, 0, 6]], [3, 7, 7, 0]),
        (ops.Nearest(((0, 0), (4, 2), (4, 2)), 1, 2), [[1, 5, 2], [0, 5, 1]], [5, 18, 13]),
        (ops.Table(-1, (4, 0, 9)), [[1, -1]], [9, 4]),
    ],
)
@pytest.mark.parametrize("xp", [np, torch])
def test_values_worked_out_by_hand(op, args, result, xp):
    assert op.apply(xp, *map(xp.asarray, args)).tolist() == result


@pytest.mark.parametrize(
    ("window", "result"),
    [
        (lambda g, x: windows.ago(g, x, 2), [4, 4, 4, 8, 0, 6, 6]),
        (lambda g, x: windows.window_sum(g, x, 4), [16, 20, 16, 14, 11, 24, 21]),
        (lambda g, x: windows.window_extreme(g, x, 3, True), [4, 8, 8, 8, 2, 6, 6]),
        (lambda g, x: windows.exponential_sum(g, x, 1), [8, 12, 6, 5, 4, 12, 9]),
    ],
)
def test_windows_start_from_the_first_value_of_each_recording(window, result):
    g = Builder([4])
    graph = g.finish([window(g, g.add(ops.Input(0, 4)))])
    codes = np.array([[4], [8], [0], [2], [1], [6], [3]])
    assert graph.results(np, codes, np.arange(7) == 5)[:, 0].tolist() == result


@pytest.mark.parametrize("seed", range(150))
def test_passes_keep_outputs_names_and_ranges(seed):
    graph = random_graph(seed, steps=12)
    codes = random_codes(graph, 300)
    before = graph.values(np, codes)
    for candidate in (graph, optimise(graph), optimise(graph, (ops.Divide, ops.Extreme))):
        after = candidate.values(np, codes)
        np.testing.assert_array_equal(candidate.results(np, codes), graph.results(np, codes))
        for name, place in candidate.names.items():
            np.testing.assert_array_equal(after[place], before[graph.names[name]])
        for node, value in zip(candidate.nodes, after, strict=True):
            assert node.range.lo <= value.min() <= value.max() <= node.range.hi


def test_two_scores_become_the_sign_of_one_sum():
    g = Builder([4, 4])
    x, y = (g.add(ops.Input(k, 4)) for k in range(2))
    scores = g.dot([(x, 3), (y, 5)]), g.dot([(x, 7), (y, -1)], 2)
    graph = optimise(g.finish([g.add(ops.Compare(0), g.dot(zip(scores, (1, -1), strict=True)))]))
    assert [node.op for node in graph.nodes[2:]] == [ops.Dot((-4, 6), -2), ops.Compare(0)]


@pytest.mark.parametrize("seed", range(100))
def test_the_fast_evaluator_equals_the_reference_in_any_pieces(seed, monkeypatch):
    monkeypatch.setattr(fast, "BLOCK", 64)
    graph, rng = random_graph(seed, steps=12), np.random.default_rng(seed)
    codes, first = random_codes(graph, 600), rng.random(600) < 0.02
    reference = graph.results(torch, torch.from_numpy(codes), first).numpy()
    past, cut = {}, rng.integers(0, 100)
    pieces = [
        fast.evaluate(graph, codes[s], first[s], past) for s in (slice(cut), slice(cut, None))
    ]
    np.testing.assert_array_equal(np.concatenate(pieces), reference)


def test_a_value_too_wide_for_software_is_refused():
    g = Builder([32])
    g.origin, x = "square", g.add(ops.Input(0, 32))
    with pytest.raises(LnnError, match="'square' needs 65 bits"):
        g.add(ops.Multiply(), x, x)
