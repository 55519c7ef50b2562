"""Seeded random graphs, and ways to run their cores in Amaranth's simulator, and their C."""

import random

import numpy as np
from amaranth import ClockDomain, Module
from amaranth.sim import Simulator
from lnn_hw.sim.c_bench import CBench, Command

from lnn_hw import words
from lnn_hw.firmware import SOURCE
from lnn_hw.firmware.source import c_files
from lnn_hw.graph import ops, windows
from lnn_hw.graph.graph import Builder
from lnn_hw.graph.ops import Range
from lnn_hw.graph.reference import reference_decisions
from lnn_hw.graph.state import Count, Last
from lnn_hw.tools import c_compiler

STRICT_C = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Werror"
SANITISED = "-fsanitize=undefined", "-fno-sanitize-recover=all"


def unsigned(g, x):
    """A node moved so that its least value is zero."""
    return g.dot([(x, 1)], -g.range(x).lo)


def narrow(g, x, bits):
    """A node's top bits, within what `bits` bits hold."""
    return g.add(ops.Shift(max(0, g.range(x).width - bits)), unsigned(g, x))


def _dot(g, rng, pick):
    size = rng.choice([1, 3, 40, 300])
    terms = [(pick(), rng.randint(-size, size)) for _ in range(rng.randint(1, 5))]
    return g.dot(terms, rng.randint(-4 * size, 4 * size))


def _layer(g, rng, pick):
    operands = [pick() for _ in range(4)]
    sums = [g.dot([(x, rng.randint(-9, 9)) for x in operands], 3) for _ in range(6)]
    return g.dot((narrow(g, total, 4), 1) for total in sums)


def _clamp(g, rng, pick):
    x = pick()
    return g.add(
        ops.Clamp(*sorted(rng.randint(g.range(x).lo - 2, g.range(x).hi + 2) for _ in "ab")), x
    )


def _compare(g, rng, pick):
    x = pick()
    return g.add(ops.Compare(rng.randint(*g.range(x))), x)


def _t_norm(g, rng, pick):
    bits = rng.randint(1, 7)
    return g.add(ops.TNorm(bits), narrow(g, pick(), bits), narrow(g, pick(), bits))


def _table(g, rng, pick):
    x = g.dot([(narrow(g, pick(), rng.randint(1, 8)), 1)], rng.randint(-9, 9))
    entries = [rng.randint(-20, 40) for _ in range(g.range(x).hi - g.range(x).lo + 1)]
    return g.add(ops.Table(g.range(x).lo, tuple(rng.choice([sorted, list])(entries))), x)


def _divide(g, rng, pick):
    return g.add(ops.Divide(rng.randint(1, 5)), narrow(g, pick(), 9), narrow(g, pick(), 5))


# One maker for each operation: a new operation joins every property test by a line here.
MAKERS = {
    "dot": _dot,
    "layer": _layer,
    "multiply": lambda g, rng, pick: g.add(ops.Multiply(), pick(), pick()),
    "t-norm": _t_norm,
    "shift": lambda g, rng, pick: g.add(ops.Shift(rng.randint(0, 4)), pick()),
    "clamp": _clamp,
    "compare": _compare,
    "select": lambda g, rng, pick: g.add(ops.Select(), _compare(g, rng, pick), pick(), pick()),
    "extreme": lambda g, rng, pick: g.add(ops.Extreme(rng.random() < 0.5), pick(), pick()),
    "divide": _divide,
    "table": _table,
    "ago": lambda g, rng, pick: windows.ago(g, pick(), rng.choice([1, 2, 7, 16, 21])),
    "window sum": lambda g, rng, pick: windows.window_sum(g, pick(), rng.choice([2, 5, 16])),
    "window extreme": lambda g, rng, pick: windows.window_extreme(g, pick(), 6, rng.random() < 0.5),
    "exponential": lambda g, rng, pick: windows.exponential_sum(g, pick(), rng.randint(1, 3)),
}


def _when(g, rng, pick):
    """Every sample, a regular tick, or an event."""
    choices = [
        lambda: None,
        lambda: g.tick(rng.choice([2, 4])),
        lambda: g.tick(rng.choice([3, 4, 8])),
        lambda: _compare(g, rng, pick),
        lambda: g.add(ops.Multiply(), _compare(g, rng, pick), g.tick(4)),
    ]
    return rng.choice(choices)()


def _feedback(g, rng, pick):
    """Two registers in a loop, as in a biquad. One is read after it has been updated."""
    bounds, when = Range(rng.choice([-300, 0, 2]), rng.choice([9, 200])), _when(g, rng, pick)
    y1, y2 = (g.register(bounds, rng.randint(*bounds)) for _ in "ab")
    total = g.dot([(narrow(g, pick(), 6), 5), (y1, rng.randint(-14, 14)), (y2, -3)], 4)
    y = g.update(y1, g.add(ops.Shift(3), total), when)
    g.update(y2, y1, when)
    return g.dot([(y, 2), (rng.choice([y1, y2]), 1)])


def _swap(g, rng, pick):
    """Each register takes the other's value, so one must be copied first."""
    a, b, when = g.register(Range(0, 40), 7), g.register(Range(0, 40)), _when(g, rng, pick)
    g.update(a, b, when)
    g.update(b, a, when)
    return g.dot([(a, 1), (pick(), 1)])


def _slow_window(g, rng, pick):
    x, n, when = pick(), rng.choice([2, 4, 5, 8, 11, 17, 40]), _when(g, rng, pick)
    return rng.choice(
        [
            lambda: windows.ago(g, x, n, when),
            lambda: windows.window_sum(g, x, n, when),
            lambda: windows.window_extreme(g, x, n, rng.random() < 0.5, when),
            lambda: windows.exponential_sum(g, x, 2, when),
        ]
    )()


def _tunable(g, rng, pick):
    top = rng.choice([1, 9, 31, 200])
    k = g.register(Range(0, top), rng.randint(0, top), tunable=f"k{len(g.nodes)}")
    return g.dot([(k, 3), (pick(), -1)])


# The same for feedback and rates.
TIMED_MAKERS = {
    "feedback": _feedback,
    "swap": _swap,
    "hold": lambda g, rng, pick: g.hold(pick(), _when(g, rng, pick) or g.tick(3)),
    "slow window": _slow_window,
    "block": lambda g, rng, pick: g.hold(_slow_window(g, rng, pick), g.tick(8)),
    "count": lambda g, rng, pick: g.dot([(g.add(Count(rng.choice([2, 5, 8]))), 1), (pick(), 1)]),
    "last": lambda g, rng, pick: g.add(ops.Select(), g.add(Last()), pick(), pick()),
    "tunable": _tunable,
}


def random_graph(seed, kinds=None, widths=None, steps=8, timed=False):
    """A `timed` graph also has feedback, slow parts and results that are due only at times."""
    rng, makers = random.Random(seed), MAKERS | TIMED_MAKERS
    kinds = kinds or [*MAKERS, *2 * timed * list(TIMED_MAKERS)]
    g = Builder(widths or [rng.choice([1, 2, 4, 7, 10]) for _ in range(rng.choice([2, 3, 4, 11]))])
    inputs = [g.add(ops.Input(k, bits)) for k, bits in enumerate(g.inputs)]
    pool = [g.dot([(x, 1)], rng.choice([0, 0, -3, 5])) for x in inputs]

    def pick():
        if steps > 1 and rng.random() < 0.07:
            return g.const(rng.randint(-5, 20))
        x = pool[-rng.randint(1, min(len(pool), rng.choice([2, 99])))]
        return narrow(g, x, 12) if g.range(x).signed_width > 18 else x

    for step in range(steps):
        g.origin = f"step {step}"
        pool.append(makers[rng.choice(kinds)](g, rng, pick))
        g.names[g.origin] = pool[-1]
    outputs = rng.sample(pool[-3:], rng.randint(1, 3)) if steps > 1 else pool[-1:]
    due = g.tick(rng.choice([1, 1, 1, 1, 3])) if steps > 1 else None
    if timed:
        due = rng.choice([g.tick(8), g.tick(4), None, None])
        due = due or (g.add(Last()) if rng.random() < 0.3 else _when(g, rng, pick))
    return g.finish([unsigned(g, x) for x in outputs], due=due)


def tuned_graph():
    """A threshold, a gain whose range has a gap at the top, and a peak that the chip learns."""
    g = Builder([6])
    x, limit = g.add(ops.Input(0, 6)), g.register(Range(0, 63), 20, "limit")
    gain, peak = g.register(Range(0, 40), 3, "gain"), g.register(Range(0, 50), 9, "peak")
    peak = g.update(peak, g.dot([(g.add(ops.Extreme(largest=True), peak, x), 1)], -2), g.tick(2))
    over = g.add(ops.Compare(0), g.dot([(x, 1), (limit, -1)]))
    return g.finish([over, g.dot([(g.add(ops.Multiply(), x, gain), 1), (peak, 1)])])


def recurrent_graph(filters, cells, block, seed=0):
    """A bank of biquads, each one's sum over a block, and a pruned recurrent layer on those."""
    g, rng = Builder([8]), random.Random(seed)
    x, tick, levels = g.dot([(g.add(ops.Input(0, 8)), 1)], -128), g.tick(block), []
    for k in range(filters):
        g.origin = f"band {k}"
        y1, y2 = (g.register(Range(-2048, 2047)) for _ in "ab")
        total = g.dot([(x, 900 + k), (y1, rng.randint(-7000, 7000)), (y2, -3300 - k)], 2048)
        y = g.update(y1, g.add(ops.Shift(12), total))
        g.update(y2, y1)
        size = g.add(ops.Extreme(largest=True), y, g.dot([(y, -1)]))
        levels.append(g.add(ops.Shift(block.bit_length()), windows.window_sum(g, size, block)))
    curve = tuple(round(60 * np.tanh(k / 16)) for k in range(-32, 32))
    before, after = [g.register(Range(-60, 60)) for _ in range(cells)], []
    for k, register in enumerate(before):
        g.origin = f"cell {k}"
        terms = [(v, rng.randint(-60, 60)) for v in (*levels, *before) if rng.random() < 0.8]
        total = g.add(ops.Clamp(-32, 31), g.add(ops.Shift(9), g.dot(terms, rng.randint(-99, 99))))
        after.append(g.update(register, g.add(ops.Table(-32, curve), total), tick))
    g.origin = "score"
    return g.finish([unsigned(g, g.dot((h, k + 1) for k, h in enumerate(after)))], due=tick)


def output_widths(graph):
    return [max(1, graph.nodes[place].range.hi.bit_length()) for place in graph.outputs]


def random_codes(graph, rows, seed=0):
    rng, tops = np.random.default_rng(seed), (1 << np.array(graph.inputs)) - 1
    codes = rng.integers(0, tops + 1, (rows, len(tops)))
    return np.where(rng.random(codes.shape) < 0.3, tops * rng.integers(0, 2, codes.shape), codes)


def ends(codes):
    """The rows that end a recording, for a core that is told of them."""
    return np.isin(np.arange(len(codes)) % 23, [8, 9, 22])


def expected(graph, codes):
    return reference_decisions(graph, np, codes, last=ends(codes))[1]


def simulate(core, streams, stall=0.0, seed=0, accesses=None, pace=1):
    """The results of each stream of codes, and the cycles of the last one's transfers.

    Each stream follows a reset, which cuts off some samples that are still on their way. Samples
    are offered at least `pace` cycles apart. Given a list of `accesses`, it also reads and writes
    tunable registers at random, and notes the samples before each, its request and its reply.
    """
    m, rng = Module(), random.Random(seed)
    m.domains.sync = domain = ClockDomain()
    m.submodules.core = core
    results, taken, given = [], [], []
    drain = core.latency + core.backlog * core.interval + 2

    async def run(ctx, codes):
        samples, last = words.to_ints(words.pack(core.input_widths, codes)), ends(codes)
        got, cycle, offer, since, left, request = [], 0, None, -pace, drain, None
        watched = [core.samples.ready, core.results.valid, core.results.payload]
        if accesses is not None:
            port = core.tuning
            watched += [port.ready, port.value, port.refused]
        while left or request:
            more = len(taken) < len(samples)
            if offer is None and more and cycle >= since + pace and rng.random() >= stall:
                offer, since = len(taken), cycle
            ctx.set(core.samples.valid, offer is not None)
            ctx.set(core.samples.payload, rng.getrandbits(8) if offer is None else samples[offer])
            if core.framed:
                ctx.set(core.last, rng.getrandbits(1) if offer is None else bool(last[offer]))
            ctx.set(core.results.ready, ready := not more or rng.random() >= stall)
            if accesses is not None and not request:
                fields = port.write, port.address, port.data
                drawn = [rng.getrandbits(len(field)) for field in fields]
                request = more and rng.random() < 0.3 / core.interval and drawn
                ctx.set(port.valid, bool(request))
                for field, value in zip(fields, drawn, strict=True):
                    ctx.set(field, value)
            _, _, accepts, valid, payload, *reply = await ctx.tick().sample(*watched)
            if request and reply[0]:
                assert not (accepts and offer is not None), "a sample met an access"
                accesses.append((len(taken), *request, *reply[1:]))
                request = None
            if accepts and offer is not None:
                taken.append(cycle)
                offer = None
            if valid and ready:
                given.append(cycle)
                got.append(payload)
            cycle, left = cycle + 1, left - (not more and left > 0)
            assert cycle < 9 * ((len(samples) + 9) * max(core.interval, pace) + drain), "stuck"
        size = words.word_width(core.output_widths) // 8
        return words.unpack(core.output_widths, words.from_ints(got, size))

    async def bench(ctx):
        for codes in streams:
            taken.clear()
            given.clear()
            results.append(await run(ctx, codes))
            ctx.set(core.samples.valid, 1)
            await ctx.tick().repeat(rng.randint(1, core.latency + core.interval))
            ctx.set(domain.rst, 1)
            await ctx.tick()
            ctx.set(domain.rst, 0)

    simulator = Simulator(m)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return results, taken, given


def check_tuning(graph, core, codes, stall=0.3):
    """Compares a core with software while its registers are read and written between samples."""
    accesses, past, done, results = [], {}, 0, []
    (got,), *_ = simulate(core, [codes], stall, accesses=accesses)
    for row, write, address, data, value, refused in [*accesses, (len(codes), 0, 99, 0, 0, 1)]:
        rows = slice(done, done := row)
        results.append(
            reference_decisions(graph, np, codes[rows], None, past, ends(codes)[rows])[1]
        )
        known = address < len(graph.tunables) and graph.tunables[address]
        assert refused == (not known or (write and data > known.bounds.hi))
        assert not known or value == past[known.tunable]
        if write and not refused:
            past[known.tunable] = data
    np.testing.assert_array_equal(got, np.concatenate(results))
    return accesses


def run_c(graph, codes, folder, level="-O1", last=None):
    """The results of a graph's C, in which any warning or undefined behaviour is an error."""
    widths = output_widths(graph)
    for name, text in c_files(graph, widths).items():
        (folder / name).write_text(text)
    samples = words.pack(graph.inputs, codes)
    samples[:, -1] |= 0xFF00 >> (-sum(graph.inputs) % 8) & 0xFF  # The spare bits mean nothing.
    sizes = samples.shape[1], words.word_width(widths) // 8
    bench = CBench(folder, "lnn_core", *sizes, bool(graph.tunables))
    bench.compile(c_compiler.find(), SOURCE, [level, *STRICT_C, *SANITISED])
    script = np.c_[ends(codes) & graph.framed if last is None else last, samples].tobytes()
    _, results = bench.run(bytes([Command.POWER_UP]) + script)
    found = words.unpack(widths, results)
    assert (words.pack(widths, found) == results).all(), "a spare bit is not 0"
    return found
