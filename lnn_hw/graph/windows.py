"""Windows over the last samples of a stream, built from the stateful operations."""

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import Accumulate, Delay, First

# Up to this many samples, adding the delayed values is cheaper than a running sum.
SHORT_WINDOW = 3


def ago(g: Builder, x: int, samples: int) -> int:
    return g.add(Delay(samples), x) if samples else x


def window_sum(g: Builder, x: int, samples: int) -> int:
    """The sum of the last `samples` values."""
    if samples <= SHORT_WINDOW:
        return g.dot((ago(g, x, k), 1) for k in range(samples))
    change = g.dot([(x, 1), (ago(g, x, samples), -1)])
    return _running(g, x, samples, change, leak=None)


def window_extreme(g: Builder, x: int, samples: int, largest: bool) -> int:
    """The greatest or least of the last `samples` values, by doubling the window."""
    covered = 1
    while covered < samples:
        reach = min(covered, samples - covered)
        x = g.add(ops.Extreme(largest), x, ago(g, x, reach))
        covered += reach
    return x


def exponential_sum(g: Builder, x: int, leak: int) -> int:
    """`2**leak` times the exponential average in which each new value weighs `2**-leak`."""
    return _running(g, x, 1 << leak, x, leak) if leak else x


def _running(g: Builder, x: int, samples: int, change: int, leak: int | None) -> int:
    """A sum that starts at `samples` times the first value, and stays within that many values."""
    bounds = Range(*(samples * end for end in g.range(x)))
    step = g.add(ops.Select(), g.add(First()), g.dot([(x, samples)]), change)
    return g.add(Accumulate(bounds, leak), step)
