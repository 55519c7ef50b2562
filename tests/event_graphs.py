"""Seeded random graphs whose results come on events, and signals with bursts of those."""

import random

import numpy as np
from graphs import narrow, unsigned

from lnn_hw.graph import ops, windows
from lnn_hw.graph.graph import Builder, Pacing
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import Last

BITS = 6
# A sample of at least this code asks for an event.
LOUD = 56


def _size(g, x):
    most = max(map(abs, g.range(x)))
    return g.add(ops.Extreme(largest=True), x, g.dot([(x, -1)]), within=Range(0, most))


def feature(g, rng, signals, reach):
    """A tap, a window or a template over the past of one signal, in one of many spellings."""
    x, when = rng.choice(signals)
    lag, n = rng.randint(0, reach // 2), rng.randint(2, reach // 2)
    kind = rng.choice(["tap", "window", "window", "window", "late window", "template"])
    if kind == "template":
        taps = [(windows.ago(g, x, k, when), rng.randint(-5, 5) or 1) for k in range(lag, lag + 13)]
        return g.dot(taps, 3)
    inside = rng.random() < 0.5 and kind != "late window"
    x = windows.ago(g, x, lag, when) if inside else x
    if rng.random() < 0.4:
        x = g.dot([(x, 1), (windows.ago(g, x, rng.randint(1, 3), when), -1)])
    x = rng.choice([x, x, g.dot([(x, rng.choice([-1, -3, 2]))], 5)])
    x = rng.choice([x, x, _size(g, x), _size(g, x), g.add(ops.Multiply(), x, x)])
    if kind == "tap":
        return windows.ago(g, x, n, when)
    x = x if inside or kind == "late window" else windows.ago(g, x, lag, when)
    if (fold := rng.choice(["sum", "max", "min"])) == "sum":
        x = windows.window_sum(g, x, n, when)
    else:
        x = windows.window_extreme(g, x, n, fold == "max", when)
    return windows.ago(g, g.add(ops.Shift(1), x), lag, when) if kind == "late window" else x


def _signals(g, rng):
    code = g.add(ops.Input(0, BITS))
    x, tick = g.dot([(code, 1)], -32), g.tick(2)
    smooth = g.add(ops.Shift(1), windows.exponential_sum(g, x, 1))
    choices = [(x, None), (x, None), (smooth, None), (g.hold(smooth, tick), tick)]
    return code, rng.sample(choices, rng.randint(1, 2))


def event_graph(seed, spacing=0, queue=1, features=2, reach=16):
    """With a `spacing`, a token bucket takes the events, and an output counts those it lost.

    Some graphs withhold results, look back over earlier events, or have a tunable.
    """
    g, rng = Builder([BITS]), random.Random(seed)
    (code, signals), zero = _signals(g, rng), g.const(0)
    event = offered = g.add(ops.Compare(LOUD), code)
    outputs = []
    if spacing:
        backlog = g.register(Range(0, (queue + 1) * spacing - 1))
        has_room = g.dot([(g.add(ops.Compare(queue * spacing + 1), backlog), -1)], 1)
        event = g.add(ops.Select(), offered, has_room, zero)
        g.update(backlog, g.dot([(backlog, 1), (event, spacing)], -1))
        lost = g.register(Range(0, 7))
        outputs.append(g.add(ops.Dot((1,)), lost))
        g.update(lost, g.add(ops.Select(), event, zero, g.dot([(lost, 1), (offered, 1)])))
    for number in range(features):
        g.origin = f"feature {number}"
        outputs.append(unsigned(g, feature(g, rng, signals, reach)))
    g.origin, latest, due = "context", narrow(g, outputs[-1], 8), event
    if rng.random() < 0.6:
        outputs.append(g.hold(windows.window_sum(g, latest, rng.choice([2, 5]), event), event))
    if seed % 3 == 1:
        limit = g.register(Range(0, 20), 7, tunable="limit")
        outputs.append(g.dot([(latest, 1), (limit, 1)]))
    if rng.random() < 0.6:
        odd = g.dot([(latest, 1), (g.add(ops.Shift(1), latest), -2)])
        due = g.add(ops.Select(), event, g.add(ops.Compare(1), odd), zero)
        outputs.append(previous := g.register(g.range(latest), g.range(latest).lo))
        g.update(previous, latest, due)
    return g.finish(outputs, due, event, Pacing(spacing, queue + 1) if spacing else None)


def clip_graph(seed, longest, spacing):
    """A sum over each clip, and features of its end. Only the top bits of the input are read."""
    g, rng = Builder([BITS + 3]), random.Random(seed)
    x = g.add(ops.Shift(3), g.add(ops.Input(0, BITS + 3)))
    total = g.register(Range(0, 4095))
    outputs = [g.update(total, g.dot([(total, 1), (x, 1)]))]
    signals = [(x, None), (g.hold(x, g.tick(2)), g.tick(2))]
    outputs.append(unsigned(g, feature(g, rng, signals, 16)))
    return g.finish(outputs, g.add(Last()), pacing=Pacing(spacing, 1, longest))


def bursts(rows, gap, seed=0):
    """Quiet noise with loud samples in bursts, about `gap` apart. The first comes at the start."""
    rng = np.random.default_rng(seed)
    codes, start = rng.integers(0, LOUD, (rows, 1)), int(rng.integers(0, 4))
    while start < rows:
        places = start + np.cumsum(rng.integers(1, rng.choice([2, 9]), rng.integers(1, 5))) - 1
        places = places[places < rows]
        codes[places, 0] = rng.integers(LOUD, 1 << BITS, len(places))
        start += int(rng.integers(gap // 4, 2 * gap))
    return codes
