"""The operations' meanings, their ranges, the passes and the fast evaluator."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from graphs import random_codes, random_graph

from lnn_hw.errors import LnnError
from lnn_hw.graph import evaluate as fast
from lnn_hw.graph import kernel, ops, state, windows
from lnn_hw.graph.graph import Builder
from lnn_hw.graph.ops import Range
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.reference import reference_decisions, reference_results, reference_values
from lnn_hw.graph.rounding import round_into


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
        (ops.NearestExample(((0, 0), (4, 2), (4, 2)), 1, 2), [[1, 5, 2], [0, 5, 1]], [5, 18, 13]),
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
    assert reference_results(graph, np, codes, np.arange(7) == 5)[:, 0].tolist() == result


def by_definition(graph, codes, first):
    """Every node on every sample, with each stateful operation taken from its docstring."""
    rows, stored = [], {}
    for sample, starts, ends in zip(codes, first, [*first[1:], True], strict=True):
        if starts or not rows:
            age, ticks = 0, defaultdict(list)
            stored = {op: value for op, value in stored.items() if op.tunable}
        rows.append(row := [])
        for place, node in enumerate(graph.nodes):
            op, args = node.op, [row[i] for i in node.args]
            match op:
                case state.First() | state.Last():
                    value = age == 0 if op == state.First() else ends
                case state.Count(period):
                    value = age % period
                case state.Register():
                    value = stored.get(op, op.initial)
                case state.Update():
                    value = stored[graph.nodes[node.args[0]].op] = args[all(args[2:])]
                case state.History(n):
                    line = [*ticks[place], args[0]]
                    line = [line[0]] * n + line
                    value = line[-1 - n]
                    if isinstance(op, state.Window):
                        value = {"sum": sum, "max": max, "min": min}[op.kind](line[-n:])
                    ticks[place] += args[:1] * all(args[1:])
                case _:
                    value = op.apply(np, *[np.array([x]) for x in args] or [sample[None]])[0]
            row.append(int(value))
        age += 1
    return np.array(rows)


@pytest.mark.parametrize("seed", range(40))
def test_the_reference_follows_the_definitions_of_state(seed):
    graph = random_graph(seed, steps=4, timed=True)
    codes, first = random_codes(graph, 70), np.arange(70) == 51
    values = np.stack(reference_values(graph, np, codes, first), 1)
    np.testing.assert_array_equal(values, by_definition(graph, codes, first))


@pytest.mark.parametrize("seed", range(100))
def test_passes_keep_outputs_names_and_ranges(seed):
    graph = random_graph(seed, steps=12, timed=seed % 2)
    codes = random_codes(graph, 300)
    before, (rows, results) = (
        reference_values(graph, np, codes),
        reference_decisions(graph, np, codes),
    )
    for candidate in (graph, optimise(graph, (ops.Divide, ops.Extreme, state.Count)[: seed % 4])):
        after = reference_values(candidate, np, codes)
        np.testing.assert_array_equal(np.stack(after, 1)[rows][:, candidate.outputs], results)
        if candidate.due is not None:
            np.testing.assert_array_equal(np.flatnonzero(after[candidate.due]), rows)
        for name, place in candidate.names.items():
            np.testing.assert_array_equal(after[place][rows], before[graph.names[name]][rows])
        for node, value in zip(candidate.nodes, after, strict=True):
            assert node.range.lo <= value.min() <= value.max() <= node.range.hi


@pytest.mark.parametrize("kind", ["sum", "max", "min", "ago"])
@pytest.mark.parametrize(("step", "block"), [(1, 16), (1, 21), (3, 48)])
def test_a_window_read_at_block_ends_needs_no_long_delay_line(kind, step, block):
    g, ticks = Builder([5]), block // step
    x, when = g.add(ops.Input(0, 5)), g.tick(step)
    lengths = [5, ticks - 1, ticks, ticks + 1, 2 * ticks, 3 * ticks - 1, 5 * ticks + 7]
    graph = g.finish(
        [
            g.add(state.Delay(n + 5) if kind == "ago" else state.Window(n, kind), shifted, when)
            for k, n in enumerate(lengths)
            for shifted in [g.dot([(x, k + 1)], 40 * k - 160)]
        ],
        due=g.tick(block),
    )
    codes, first = random_codes(graph, 30 * block), np.arange(30 * block) == 9 * block + 2
    assert max(n.op.samples for n in optimise(graph).nodes if type(n.op) is state.Delay) <= 6
    for got, want in zip(
        fast.decisions(graph, codes, first),
        reference_decisions(graph, np, codes, first),
        strict=True,
    ):
        np.testing.assert_array_equal(got, want)


def test_what_only_a_result_or_a_slow_register_reads_is_computed_only_then():
    g = Builder([8])
    x, total = g.add(ops.Input(0, 8)), g.register(Range(0, 9999))
    g.names["square"] = g.add(ops.Multiply(), x, x)
    g.names["held"] = g.update(total, g.dot([(total, 1), (g.names["square"], 1)]), g.tick(4))
    g.names["score"] = g.add(ops.Shift(3), g.names["held"])
    graph = optimise(g.finish([g.names["score"]], due=g.tick(64)))
    rates = NodeRates(graph)
    periods = {name: rates.period(rates.runs[place]) for name, place in graph.names.items()}
    assert periods == {"square": 4, "held": 4, "score": 64}


def test_a_tunable_register_outlives_streams_and_can_be_written_between_calls():
    g = Builder([4])
    x, peak = g.add(ops.Input(0, 4)), g.register(Range(0, 12), 5, tunable="peak")
    graph = g.finish([g.update(peak, g.add(ops.Extreme(largest=True), peak, x))])
    codes, past = np.array([[2], [7], [3], [15]]), {}
    assert fast.evaluate(graph, codes, np.ones(4, bool), past)[:, 0].tolist() == [5, 7, 7, 12]
    assert past["peak"] == 12
    assert fast.evaluate(graph, codes[:2], past=past | {"peak": 0})[:, 0].tolist() == [2, 7]
    with pytest.raises(LnnError, match="'peak' has codes from 0 to 12, not 13"):
        fast.evaluate(graph, codes, past={"peak": 13})


def test_a_search_of_examples_can_feed_state():
    g = Builder([4, 4])
    point = [g.add(ops.Input(k, 4)) for k in range(2)]
    found = g.add(ops.NearestExample(((0, 9), (4, 2), (4, 2), (15, 15)), 1, 3), *point)
    graph = g.finish([found, windows.ago(g, found, 1)])
    results = reference_results(graph, np, random_codes(graph, 99))
    np.testing.assert_array_equal(results[:-1, 0], results[1:, 1])


def test_a_sum_with_two_readers_is_computed_once_also_behind_an_identity():
    g = Builder([4, 4])
    x, y = (g.add(ops.Input(k, 4)) for k in range(2))
    score = g.add(ops.Shift(0), g.dot([(x, 3), (y, 5)]))
    graph = optimise(g.finish([g.dot([(score, 1), (x, 1)]), score]))
    assert [node.op for node in graph.nodes[2:]] == [ops.Dot((3, 5)), ops.Dot((1, 1))]


@pytest.mark.parametrize(("gain", "bias", "top"), [(1, -256, 7), (-3, 1500, 15), (1, 0, 99)])
def test_a_ramp_also_does_the_clamping_of_its_input(gain, bias, top):
    g = Builder([10])
    line = g.dot([(g.add(ops.Clamp(0, 700), g.add(ops.Input(0, 10))), gain)], bias)
    graph = g.finish([g.add(ops.Clamp(0, top), g.add(ops.Shift(6), line))])
    codes, small = np.arange(1024)[:, None], optimise(graph)
    np.testing.assert_array_equal(
        reference_results(small, np, codes), reference_results(graph, np, codes)
    )
    assert [n.range.width <= 4 for n in small.nodes if isinstance(n.op, ops.Clamp)] == [True]


def test_two_scores_become_the_sign_of_one_sum():
    g = Builder([4, 4])
    x, y = (g.add(ops.Input(k, 4)) for k in range(2))
    scores = g.dot([(x, 3), (y, 5)]), g.dot([(x, 7), (y, -1)], 2)
    graph = optimise(g.finish([g.add(ops.Compare(0), g.dot(zip(scores, (1, -1), strict=True)))]))
    assert [node.op for node in graph.nodes[2:]] == [ops.Dot((-4, 6), -2), ops.Compare(0)]


@pytest.mark.parametrize("seed", range(100))
def test_the_fast_evaluator_equals_the_reference_in_any_pieces(seed, monkeypatch):
    monkeypatch.setattr(fast, "BLOCK", 64)
    monkeypatch.setattr(fast, "OPTIMISED_ROWS", 50)
    monkeypatch.setattr(fast, "COMPILED_ROWS", 100)
    monkeypatch.setattr(kernel, "BLOCK", 64)
    graph, rng = random_graph(seed, steps=12, timed=seed % 3), np.random.default_rng(seed)
    codes, first = random_codes(graph, 600), rng.random(600) < 0.02
    rows, reference = reference_decisions(graph, torch, torch.from_numpy(codes), first)
    past, cut, last = {}, rng.integers(0, 100), np.append(first[1:], True)
    parts = slice(cut), slice(cut, None)
    early, late = (fast.decisions(graph, codes[s], first[s], past, last[s]) for s in parts)
    np.testing.assert_array_equal(np.concatenate([early[0], late[0] + cut]), rows)
    np.testing.assert_array_equal(np.concatenate([early[1], late[1]]), reference)
    if seed % 4 == 0:
        everywhere = reference_results(graph, np, codes, first)
        np.testing.assert_array_equal(fast.evaluate(graph, codes, first), everywhere)


def test_a_layer_may_read_one_value_twice_in_a_sum():
    g = Builder([4] * 4)
    inputs = [g.add(ops.Input(k, 4)) for k in range(4)]
    sums = [g.dot([*((x, k + 1) for x in inputs), (inputs[0], 10)]) for k in range(4)]
    assert fast.evaluate(g.finish(sums), np.ones((1, 4), int)).tolist() == [[14, 18, 22, 26]]


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int16, np.int32, np.int64])
def test_machine_code_reads_codes_of_any_type_and_layout(kind, monkeypatch):
    monkeypatch.setattr(fast, "COMPILED_ROWS", 0)
    g = Builder([7, 7, 7])
    x, y = g.add(ops.Input(0, 7)), g.add(ops.Input(2, 7))
    graph = g.finish([g.dot([(x, 300), (y, -7)]), g.add(ops.Multiply(), x, y)])
    codes = np.random.default_rng(0).integers(0, 128, (75, 3))
    by_columns = np.asfortranarray(codes, kind)
    for laid in (
        codes.astype(kind),
        by_columns,
        by_columns[5:],
        by_columns[::-2],
        by_columns[:, ::-1],
    ):
        wanted = reference_results(graph, np, laid.astype(np.int64))
        np.testing.assert_array_equal(fast.evaluate(graph, laid), wanted)


@pytest.mark.parametrize(("kind", "top"), [(np.int8, 127), (np.int16, 999), (np.int64, 2**32 - 1)])
def test_machine_code_rounds_readings_as_numpy_does_and_stops_at_any_out_of_range(kind, top):
    halves = np.r_[0, 2 * top, np.random.default_rng(0).integers(0, 2 * top, 318)]
    readings, codes = -3.3 + 0.05 * halves, np.empty(320, kind)
    assert round_into(codes, readings, -3.3, 0.1, top) == 320
    np.testing.assert_array_equal(codes, np.rint((readings + 3.3) / 0.1))
    for stray in (np.nan, np.inf, -3.36, -3.24 + 0.1 * top):
        spoilt = np.where(np.arange(320) == 301, stray, readings)
        assert 280 < round_into(codes, spoilt, -3.3, 0.1, top) <= 301


def test_a_value_too_wide_for_software_is_refused():
    g = Builder([32])
    g.origin, x = "square", g.add(ops.Input(0, 32))
    with pytest.raises(LnnError, match="'square' needs 65 bits"):
        g.add(ops.Multiply(), x, x)
