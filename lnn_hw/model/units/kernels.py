"""The units of a bank of kernels: short sums of earlier samples, pooled over a clip or a block.

The kernels are MiniRocket's in spirit (Dempster, Schmidt and Webb, 2021). Their weights are 1 or
-1, so they need no multiplier.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops, windows
from lnn_hw.graph.state import Count
from lnn_hw.model.tracer import Amount, Integer, Period, Tracer
from lnn_hw.model.truth import Truth
from lnn_hw.model.units.signals import Log2
from lnn_hw.rules.limits import MAX_DURATION, MAX_WINDOW

Statistic = Literal["share", "level", "peak", "value"]
Lag = Annotated[int, Check(ge=0, le=MAX_WINDOW)]

# A channel saturates at so many bits with its sign, and a feature is a truth value of so many.
CHANNEL_BITS, FEATURE_BITS = 13, 6
# Before its logarithm is taken, a total gains its count shifted by this, so that 0 is no outlier.
FLOOR_BITS = 4


@dataclass(frozen=True)
class Channel:
    """A signal that kernels read, with its last `length` values as the parts of this unit.

    It takes a value on the last of every `period` samples: the sum of the last `samples` values of
    `source`, less `centre`, times `2**exponent`. One that is `held` may also be read between them.
    """

    name: str
    source: str
    period: Period
    samples: Period
    centre: Integer
    exponent: Annotated[int, Check(ge=-48, le=16)]
    length: Lag
    held: bool = False
    kind: Literal["channel"] = "channel"

    def forward(self, g: Tracer) -> int:
        x, tick = g.names[self.source], g.ticks(self.period)
        if self.samples > 1:
            x = windows.window_sum(g, x, self.samples)
        gain, top = 1 << max(self.exponent, 0), 1 << CHANNEL_BITS - 1
        x = g.add(ops.Shift(max(-self.exponent, 0)), g.dot([(x, gain)], -self.centre * gain))
        x = g.add(ops.Clamp(-top, top - 1), x)
        if self.held and tick is not None:
            x = g.hold(x, tick)
        g.define(f"{self.name}[0]", earlier := x)
        for lag in range(1, self.length + 1):
            # A line that is read often moves each value on, and a held one is read only once.
            earlier = (
                windows.ago(g, x, lag, tick) if self.held else windows.ago(g, earlier, 1, tick)
            )
            g.define(f"{self.name}[{lag}]", earlier)
        return x


@dataclass(frozen=True)
class Pooling:
    """The samples on which kernels are computed for one result. Its value is their number.

    They are the last of every `stride` in a `block` of so many samples, or with none in the clip.
    The first `skipped` of them are left out, and so are all after the first `most`.
    """

    name: str
    stride: Period
    block: Period | None
    skipped: Lag
    most: Annotated[int, Check(ge=1, le=MAX_DURATION)]
    kind: Literal["pooling"] = "pooling"

    def forward(self, g: Tracer) -> int:
        tick = g.tick(self.stride)
        if self.block:
            goes_on = g.add(ops.Compare((self.skipped + 1) * self.stride), g.add(Count(self.block)))
            count = g.const(max(self.block // self.stride - self.skipped, 1))
        else:
            before, after = g.counter(self.most, self.stride, of_clip=True)
            tick = g.both(tick, g.dot([(g.add(ops.Compare(self.most), before), -1)], 1))
            goes_on = g.add(ops.Compare(self.skipped + 1), before)
            count = g.add(ops.Clamp(1, self.most), g.dot([(after, 1)], -self.skipped))
        floor = g.dot([(g.add(ops.Shift(FLOOR_BITS), count), 1)], 1)
        nodes = {"tick": tick, "goes on": goes_on, "floor": floor, "count": count}
        for part, node in nodes.items():
            g.define(f"{self.name}[{part}]", node)
        g.define(f"{self.name}[logarithm]", _logarithm(g, self.name, "count"))
        return count


@dataclass(frozen=True)
class Tap:
    """One term of a kernel: a channel's value of `lag` steps ago, times a weight."""

    channel: str
    lag: Lag
    weight: Integer


@dataclass(frozen=True)
class KernelFeature:
    """A fuzzy concept: how high a statistic of a kernel's response is.

    The response is the sum of the `taps`, less `offset`. Over the samples of `pooling`, the
    statistic is the `share` on which it is not negative, its mean magnitude (`level`), or its
    `peak`. Their totals saturate at `bits` bits, and count by their logarithm. A `value` is the
    response at the result itself. The truth is `(gain * statistic + bias) >> shift`, clamped.
    """

    name: str
    statistic: Statistic
    taps: Annotated[tuple[Tap, ...], Check(min_length=1)]
    offset: Integer
    pooling: str | None
    bits: Annotated[int, Check(ge=1, le=48)]
    gain: Integer
    bias: Integer
    shift: Amount
    kind: Literal["kernel feature"] = "kernel feature"

    def forward(self, g: Tracer) -> Truth:
        terms = ((g.names[f"{tap.channel}[{tap.lag}]"], tap.weight) for tap in self.taps)
        x = g.dot(terms, -self.offset)
        if self.statistic != "value":
            total = g.dot([(self._total(g, x), 1), (self._part(g, "floor"), 1)])
            g.define(f"{self.name}[total]", total)
            x = _logarithm(g, self.name, "total")
        if self.statistic in ("share", "level"):
            x = g.dot([(x, 1), (self._part(g, "logarithm"), -1)])
        line = g.dot([(x, self.gain)], self.bias)
        return g.truth(g.add(ops.Shift(self.shift), line), FEATURE_BITS)

    def _total(self, g: Tracer, response: int) -> int:
        bounds = ops.Range(0, (1 << self.bits) - 1)
        total = g.register(bounds)
        so_far = g.both(self._part(g, "goes on"), total)
        if self.statistic == "peak":
            value = g.extreme([so_far, response], largest=True)
        elif self.statistic == "level":
            value = g.dot([(so_far, 1), (g.magnitude(response), 1)])
        else:
            # A count stops with the pooling, so it needs no clamp if it has the bits for that.
            room = bounds if bounds.hi >= g.range(self._part(g, "count")).hi else None
            value = g.add(ops.Dot((1, 1)), so_far, g.add(ops.Compare(0), response), within=room)
        return g.update(total, value, self._part(g, "tick"))

    def _part(self, g: Tracer, part: str) -> int:
        return g.names[f"{self.pooling}[{part}]"]


def _logarithm(g: Tracer, owner: str, part: str) -> int:
    """The logarithm of one part of a unit.

    It gets an origin of its own, so that it is one loop of the engine for all its owners.
    """
    g.origin = f"the logarithm in {owner}"
    logarithm = Log2("", f"{owner}[{part}]").forward(g)
    g.origin = owner
    return logarithm
