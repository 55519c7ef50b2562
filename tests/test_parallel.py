"""What is special to the parallel style: its loops, and the savings in sums of rules."""

import functools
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
from lnn_hw.hdl.parallel import ParallelCore, pipeline
from lnn_hw.hdl.parallel.choices import DesignChoices
from lnn_hw.model.units.basic import tournament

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


@pytest.mark.slow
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


class RandomChoices(DesignChoices):
    def __init__(self, seed):
        super().__init__()
        self.rng = random.Random(seed)

    def pick(self, name, options):
        return self.rng.choice(options)


def classifier(seed, labels, bits=5):
    """Its scores are dense, sparse, constant or repeated, so that some often tie."""
    rng, g = random.Random(seed), Builder([bits] * 4)
    inputs, scores = [g.add(ops.Input(k, bits)) for k in range(4)], []
    for _ in range(labels):
        weights = [(x, rng.randint(-3, 3)) for x in rng.sample(inputs, rng.choice([0, 2, 4, 4, 4]))]
        bias = rng.randint(-2, 2) - sum(weight for _, weight in weights) * 2 ** (bits - 1)
        repeats = scores and rng.random() < 0.1
        scores.append(rng.choice(scores) if repeats else g.dot(weights, bias))
    return g.finish([tournament(g, scores)[1]])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_every_layout_of_an_argmax_picks_the_first_of_the_highest_scores(seed, monkeypatch):
    monkeypatch.setattr(pipeline, "search", lambda build, *_: build(RandomChoices(seed)))
    rng = np.random.default_rng(seed)
    # Around the middle of the inputs' range the scores are close.
    codes = np.r_[rng.integers(15, 18, (60, 4)), rng.integers(0, 32, (40, 4)), [[0] * 4, [31] * 4]]
    checked(classifier(seed, 3 + seed % 6), [ONE_STAGE, Target(100, rams=0)][seed // 6 % 2], codes)


def test_a_part_that_all_scores_share_costs_nothing():
    def cells(common):
        g = Builder([6] * 6)
        inputs = [g.add(ops.Input(k, 6)) for k in range(6)]
        shared = list(zip(inputs[3:], common, strict=False))
        scores = [g.dot([(x, 3), *shared]) for x in inputs[:3]]
        return ParallelCore(g.finish([tournament(g, scores)[1]]), [2], ONE_STAGE).estimate.cells

    assert cells([11, -13, 21]) <= cells([]) + 10


@pytest.mark.slow
def test_the_search_of_a_deep_pipeline_saves_cells(monkeypatch):
    graph, target = classifier(1, 4), Target(100, rams=0)
    searched = checked(graph, target).estimate.cells
    monkeypatch.setattr(pipeline, "EFFORT", 0)
    assert searched < ParallelCore(graph, [2], target).estimate.cells


@pytest.mark.parametrize("seed", range(4))
def test_labels_whose_rules_exclude_each_other_are_numbered_on_every_input(seed):
    rng, g = random.Random(seed), Builder([4] * 4)
    inputs = [g.add(ops.Input(k, 4)) for k in range(4)]
    polls, rules = [g.add(ops.Compare(8), x) for x in inputs], []
    # Some patterns of the polls have no label, and get the first.
    for pattern in rng.sample(range(16), 3 + 3 * seed):
        literals = [x if pattern >> k & 1 else g.dot([(x, -1)], 1) for k, x in enumerate(polls)]
        rules.append(functools.reduce(functools.partial(g.add, ops.TNorm(1)), literals))
    codes = np.array(list(itertools.product([7, 8], repeat=4)))
    checked(g.finish([tournament(g, rules)[1]]), ONE_STAGE, codes)


def vote(weights, bound):
    """Each vote is a comparison of one LUT."""
    g = Builder([4] * len(weights))
    votes = [g.add(ops.Compare(5), g.add(ops.Input(k, 4))) for k in range(len(weights))]
    return g.finish([g.add(ops.Compare(bound), g.dot(zip(votes, weights, strict=True)))])


@pytest.mark.parametrize("seed", range(12))
def test_a_count_of_votes_is_right_on_every_pattern(seed):
    rng = random.Random(seed)
    weights = [rng.choice([1, 1, 1, -1, 2, 3]) for _ in range(rng.randint(5, 7))]
    bound = rng.randint(1 + sum(w for w in weights if w < 0), sum(w for w in weights if w > 0))
    codes = np.array(list(itertools.product([4, 5], repeat=len(weights))))
    checked(vote(weights, bound), ONE_STAGE, codes)


@pytest.mark.parametrize(("votes", "luts"), [(4, 1), (5, 3), (7, 6), (11, 12), (15, 19)])
def test_a_majority_takes_few_luts(votes, luts):
    def cells(graph):
        return ParallelCore(graph, [1], ONE_STAGE).estimate.cells

    control = cells(vote([1], 1)) - 1
    assert cells(vote([1] * votes, votes // 2 + 1)) - control <= votes + luts
