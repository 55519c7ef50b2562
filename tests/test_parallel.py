"""What is special to the parallel style: its loops, and the savings in sums of rules."""

import itertools
import random

import numpy as np
import pytest
from graphs import expected, output_widths, random_codes, simulate, unsigned

from lnn_hw.graph import ops, windows
from lnn_hw.graph.graph import Builder
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import Last
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.parallel import ParallelCore

ONE_STAGE = Target(mhz=1, rams=0, dsps=0)


def checked(graph, target, codes=None, stall=0.0):
    core = ParallelCore(graph, output_widths(graph), target)
    codes = random_codes(graph, 92) if codes is None else codes
    (got,), taken, _ = simulate(core, [codes], stall)
    np.testing.assert_array_equal(got, expected(graph, codes))
    assert stall or set(np.diff(taken)) == {core.interval}
    return core


def biquad(period, framed=False):
    g = Builder([10])
    x, when = g.add(ops.Input(0, 10)), g.tick(period)
    y1, y2 = (g.register(Range(-8000, 8000), 5) for _ in "ab")
    y = g.update(y1, g.add(ops.Shift(8), g.dot([(x, 91), (y1, 429), (y2, -213)])), when)
    g.update(y2, y1, when)
    return g.finish([unsigned(g, y), *([g.add(Last())] if framed else [])])


def test_a_loop_that_is_too_slow_for_the_clock_spaces_the_samples():
    intervals = [checked(biquad(1), Target(mhz)).interval for mhz in (5, 48, 100)]
    assert intervals[0] == 1 < intervals[1] < intervals[2]


@pytest.mark.parametrize("framed", [False, True])
@pytest.mark.parametrize("period", [2, 3, 4, 8])
def test_a_loop_at_a_lower_rate_is_spread_over_its_samples(period, framed):
    tight = ParallelCore(biquad(1), [14], Target(60)).interval
    core = checked(biquad(period, framed), Target(60))
    # Only a tight loop has its constants moved out of it, so this one is a little longer.
    assert core.interval <= -(-(tight + 3) // (period - framed))
    checked(biquad(period, framed), Target(60), stall=0.3)


@pytest.mark.parametrize(
    ("window", "size"), [(windows.window_sum, 64), (windows.exponential_sum, 6)]
)
def test_running_sums_take_a_sample_every_cycle_at_the_default_clock(window, size):
    g = Builder([12])
    assert checked(g.finish([window(g, g.add(ops.Input(0, 12)), size)]), Target()).interval == 1


def conjunction(g, inputs, tests):
    """Each test is an input's number, a threshold, and whether the input lies below it."""
    truth = g.const(1)
    for k, at, below in tests:
        above = g.add(ops.Compare(at), inputs[k])
        truth = g.add(ops.TNorm(1), truth, g.dot([(above, -1)], 1) if below else above)
    return truth


def argmax(g, scores):
    best, number = scores[0], g.const(0)
    for k, score in enumerate(scores[1:], 1):
        keeps = g.add(ops.Compare(0), g.dot([(best, 1), (score, -1)]))
        best = g.add(ops.Select(), keeps, best, score)
        number = g.add(ops.Select(), keeps, number, g.const(k))
    return number


@pytest.mark.parametrize("seed", range(16))
def test_sums_of_rules_and_their_argmax_are_right_on_every_input(seed):
    rng, g = random.Random(seed), Builder([3, 3, 2])
    inputs = [g.add(ops.Input(k, bits)) for k, bits in enumerate(g.inputs)]
    # Bits that are always 0 here keep the whole from becoming one table.
    g.inputs += (12,)
    spare = g.add(ops.Input(3, 12))

    def rule():
        chosen = rng.choices(range(3), k=rng.choice([1, 1, 2, 3]))
        tests = [(k, rng.randint(1, g.range(inputs[k]).hi), rng.random() < 0.5) for k in chosen]
        return conjunction(g, inputs, tests), rng.randint(-9, 9) * rng.choice([1, 1, 1, 20])

    scores = [
        g.dot([(spare, rng.choice([0, 0, 1, k])), *(rule() for _ in range(rng.randint(1, 14)))], k)
        for k in range(rng.randint(2, 5))
    ]
    total = g.dot([(spare, 1), *(rule() for _ in range(20))])
    graph = g.finish([argmax(g, scores), unsigned(g, total)])
    codes = np.array(list(itertools.product(range(8), range(8), range(4), [0])))
    checked(graph, [ONE_STAGE, Target(90)][seed % 2], codes)


def test_the_leaves_of_a_tree_cost_less_than_rules_that_may_hold_together():
    def cells(tree):
        g = Builder([8] * 4)
        inputs = [g.add(ops.Input(k, 8)) for k in range(4)]
        paths = itertools.product([False, tree], repeat=4)
        rules = (
            conjunction(
                g, inputs, [(k, 80 + 16 * (n >> k & 1) * (not tree), b) for k, b in enumerate(path)]
            )
            for n, path in enumerate(paths)
        )
        graph = g.finish([g.dot((rule, 1 + n * 5 % 7) for n, rule in enumerate(rules))])
        return ParallelCore(graph, output_widths(graph), ONE_STAGE).estimate.cells

    assert cells(tree=True) < 0.6 * cells(tree=False)
