"""Windows over the last samples of a stream. With `when`, their lengths count its ticks."""

from collections.abc import Callable

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder, Graph, gate, rewrite
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import BIT, Delay, First, Window

# Up to this many samples, adding the delayed values is cheaper than a running sum.
SHORT_WINDOW = 3


def ago(g: Builder, x: int, samples: int, when: int | None = None) -> int:
    return g.add(Delay(samples), x, *gate(when)) if samples else x


def window_sum(g: Builder, x: int, samples: int, when: int | None = None) -> int:
    """The sum of the last `samples` values."""
    return g.add(Window(samples, "sum"), x, *gate(when))


def window_extreme(g: Builder, x: int, samples: int, largest: bool, when: int | None = None) -> int:
    """The greatest or least of the last `samples` values."""
    return g.add(Window(samples, "max" if largest else "min"), x, *gate(when))


def exponential_sum(
    g: Builder, x: int, leak: int, when: int | None = None, from_zero: bool = False
) -> int:
    """`2**leak` times the exponential average in which each new value weighs `2**-leak`.

    It starts at the first value, or `from_zero`.
    """
    if not leak:
        return x
    if not from_zero:
        return _running(g, x, 1 << leak, lambda total: g.add(ops.Shift(leak), total), when)
    bounds = Range(*(end << leak for end in g.range(x) | Range(0, 0)))
    total = g.register(bounds)
    value = g.add(ops.Dot((1, 1, -1)), total, x, g.add(ops.Shift(leak), total), within=bounds)
    g.update(total, value, when)
    return value


def starting(g: Builder, when: int | None = None) -> int:
    """A node that is 1 up to and including the first tick of a stream."""
    if when is None:
        return g.add(First())
    if when not in g.waiting:
        g.waiting[when] = g.register(BIT, 1)
        g.update(g.waiting[when], g.const(0), when)
    return g.waiting[when]


def slide(g: Builder, window: Window, x: int, when: int | None = None) -> int:
    """Spells out a window so that it is right on every sample."""
    samples = window.samples
    if window.kind != "sum":
        # Each step doubles the window.
        covered = 1
        while covered < samples:
            reach = min(covered, samples - covered)
            x = g.add(ops.Extreme(window.kind == "max"), x, ago(g, x, reach, when))
            covered += reach
        return x
    if samples <= SHORT_WINDOW:
        return g.dot((ago(g, x, k, when), 1) for k in range(samples))
    return _running(g, x, samples, lambda _: ago(g, x, samples, when), when)


def sliding(graph: Graph) -> Graph:
    """The graph with each window spelt out for every sample."""
    g = Builder(graph.inputs)

    def write(place: int, args: list[int]) -> int | None:
        op = graph.nodes[place].op
        return slide(g, op, *args) if isinstance(op, Window) else None

    return rewrite(graph, g, write)


def _running(
    g: Builder, x: int, samples: int, leaving: Callable[[int], int], when: int | None
) -> int:
    """A sum that starts at `samples` times the first value, and stays within that many values."""
    bounds = Range(*(samples * end for end in g.range(x)))
    total = g.register(bounds, bounds.lo)
    moved = g.dot([(total, 1), (x, 1), (leaving(total), -1)])
    value = g.add(ops.Select(), starting(g, when), g.dot([(x, samples)]), moved, within=bounds)
    g.update(total, value, when)
    return value
