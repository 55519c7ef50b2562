"""The units that follow the median or the peaks of a signal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.graph.ops import Range
from lnn_hw.model.tracer import Amount, Clock, Tracer
from lnn_hw.rules.limits import MAX_MEDIAN


@dataclass(frozen=True)
class Median:
    """The middle one of the last `length` values, or for an even length the sum of the middle two.

    Its values are taken as those of `Recent` are.
    """

    name: str
    source: str
    length: Annotated[int, Check(ge=1, le=MAX_MEDIAN)]
    period: Clock = 1
    from_zero: bool = False
    kind: Literal["median"] = "median"

    def forward(self, g: Tracer) -> int:
        x, n = g.names[self.source], self.length
        values = [g.ago(x, k, self.period, self.from_zero) for k in range(n)]
        # The optimiser drops the comparisons that do not lead to the middle.
        for low, high in _sorting_network(n):
            pair = values[low], values[high]
            values[low], values[high] = (g.add(ops.Extreme(top), *pair) for top in (False, True))
        return g.dot((values[k], 1) for k in sorted({(n - 1) // 2, n // 2}))


def _sorting_network(n: int) -> Iterator[tuple[int, int]]:
    """The pairs of places that Batcher's odd-even merge sort puts in order."""
    run = 1
    while run < n:
        gap = run
        while gap:
            for start in range(gap % run, n - gap, 2 * gap):
                for low in range(start, min(start + gap, n - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap
            gap //= 2
        run *= 2


@dataclass(frozen=True)
class Peak:
    """A peak follower. It jumps up to its source, and otherwise loses `2**-leak` of itself a tick.

    It starts at 0 and never falls below that.
    """

    name: str
    source: str
    leak: Amount
    period: Clock = 1
    kind: Literal["peak"] = "peak"

    def forward(self, g: Tracer) -> int:
        x, cut = g.names[self.source], ops.Shift(self.leak)
        bounds = Range(0, max(g.range(x).hi, 1) << self.leak)
        total = g.register(bounds)
        decayed = g.add(ops.Dot((1, -1)), total, g.add(cut, total), within=bounds)
        value = g.extreme([decayed, g.dot([(x, 1 << self.leak)])], largest=True)
        return g.add(cut, g.update(total, value, g.ticks(self.period)))
