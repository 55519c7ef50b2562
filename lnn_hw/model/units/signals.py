"""The units of signal processing: filters, slower rates, roots, logarithms and ratios."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field as Check

from lnn_hw.graph import ops, wide
from lnn_hw.graph.graph import MAX_VALUE_BITS
from lnn_hw.graph.ops import Range
from lnn_hw.model.tracer import Amount, Clock, Integer, Period, Tracer, Weight
from lnn_hw.model.truth import Truth
from lnn_hw.rules.limits import MAX_DURATION

# A logarithm counts in this many steps an octave, from a table of twice as many entries.
LOG_STEPS = 64
# A filter's response must have died down after this many samples.
MAX_RINGING = 1 << 22
# SciPy is slow to load, so a response up to this long is computed without it.
SHORT_RINGING = 1 << 18


@dataclass(frozen=True)
class Running:
    """The sum, the least, the greatest or the count of the samples since the stream or clip began.

    A sum and a count stop after the `longest` number of samples.
    """

    name: str
    op: Literal["sum", "min", "max", "count"]
    source: str
    longest: Annotated[int, Check(ge=1, le=MAX_DURATION)]
    period: Period = 1
    kind: Literal["running"] = "running"

    def forward(self, g: Tracer) -> int | Truth:
        x, when = g.names[self.source], g.ticks(self.period)
        least, most = g.range(x)
        if self.op in ("min", "max"):
            best = g.register(g.range(x), least if self.op == "max" else most)
            so_far = g.afresh(best, self.period)
            y = g.update(best, g.extreme([so_far, x], largest=self.op == "max"), when)
            return Truth(y, g.truths[self.source].bits) if self.source in g.truths else y
        before, after = g.counter(self.longest, self.period, of_clip=True)
        if self.op == "count":
            return after
        bounds = Range(min(least, 0) * self.longest, max(most, 0) * self.longest)
        term = g.add(ops.Select(), g.add(ops.Compare(self.longest), before), g.const(0), x)
        total = g.register(bounds)
        so_far = g.afresh(total, self.period)
        return g.update(total, g.add(ops.Dot((1, 1)), so_far, term, within=bounds), when)


@dataclass(frozen=True)
class Sampled:
    """A sample-and-hold: `source` at the latest tick of a clock, and `early` until the first."""

    name: str
    source: str
    early: str
    period: Clock
    kind: Literal["sampled"] = "sampled"

    def forward(self, g: Tracer) -> int:
        x, tick = g.names[self.source], g.ticks(self.period)
        if tick is None:
            return x
        return g.add(ops.Select(), g.started(self.period), g.hold(x, tick), g.names[self.early])


@dataclass(frozen=True)
class Biquad:
    """A second-order filter section, in direct form I, that is at rest on a constant input.

    It starts at rest on its first value, or `from_zero`.

    Its state is `(b . (x, x1, x2) - a . (y1, y2)) >> shift`, rounded to the nearest, where `b` sums
    to zero. Its value is that less the `guard` lowest bits, plus `x` if it lets that `through`.

    Each rounding is off by at most one half, so the state is never further from the exact filter's
    than half of `noise_gain`, and the guard bits hide that. So the value is within 1 of the exact
    filter's, stays in the range that the impulse response gives, and settles exactly.
    """

    name: str
    source: str
    b: tuple[Weight, Weight, Weight]
    a: tuple[Integer, Integer]
    shift: Amount
    guard: Amount
    through: bool
    period: Period = 1
    from_zero: bool = False
    kind: Literal["biquad"] = "biquad"

    def forward(self, g: Tracer) -> int:
        one, x, when = 1 << self.shift, g.names[self.source], g.ticks(self.period)
        noise = noise_gain(self.a, self.shift)
        if sum(self.b) or not any(self.b) or noise >= 1 << self.guard:
            raise ValueError(f"the filter {self.name!r} could overflow or ring")
        least, most = g.range(x) | Range(0, 0) if self.from_zero else g.range(x)
        reach = math.ceil((_gain(self.b, self.a, self.shift) * (most - least) + noise) / 2)
        bounds = Range(-reach, reach)
        newer, older = g.register(bounds), g.register(bounds)
        # Filters of one kind on one signal share this sum, unless it is too wide for a value.
        common = math.gcd(*self.b) * (1 if self.b[0] > 0 else -1)
        taps = [
            (g.ago(x, k, self.period, self.from_zero), b // common)
            for k, b in enumerate(self.b)
            if b
        ]
        if wide.fits(g, wide.WideSum(tuple(taps), 0)):
            taps = [(g.dot(taps), 1)]
        terms = *((tap, b * common) for tap, b in taps), (newer, -self.a[0]), (older, -self.a[1])
        state = g.update(
            newer, wide.shifted(g, wide.WideSum(terms, one >> 1), self.shift, bounds), when
        )
        g.update(older, newer, when)
        y = g.add(ops.Shift(self.guard), g.dot([(state, 1)], 1 << self.guard >> 1))
        if not self.through:
            return y
        through_b = tuple(
            b + (a << self.guard) for b, a in zip(self.b, (one, *self.a), strict=True)
        )
        gain = _gain(through_b, self.a, self.shift) / (1 << self.guard)
        over = math.ceil((gain - 1) * (most - least) / 2) + 1
        return g.add(ops.Dot((1, 1)), x, y, within=Range(least - over, most + over))


def noise_gain(a: tuple[int, int], shift: int) -> float:
    """The most by which the feedback magnifies an error, or infinity if it rings too long."""
    return _gain((1 << shift, 0, 0), a, shift)


@cache
def _gain(b: tuple[int, ...], a: tuple[int, int], shift: int) -> float:
    """An upper bound on the sum of the magnitudes of an impulse response."""
    a1, a2 = (k / (1 << shift) for k in a)
    radius = max(abs(-a1 + sign * complex(a1 * a1 - 4 * a2) ** 0.5) / 2 for sign in (1, -1))
    if (1 - radius) * MAX_RINGING < 24:
        return math.inf
    length, taps = math.ceil(24 / (1 - radius)), [k / (1 << shift) for k in b]
    if length <= SHORT_RINGING:
        total = newer = older = 0.0
        for n in range(length):
            newer, older = (taps[n] if n < 3 else 0) - a1 * newer - a2 * older, newer
            total += abs(newer)
        margin = 1e-6
    else:
        from scipy.signal import lfilter

        response = lfilter(taps, [1, a1, a2], np.arange(length) == 0)
        total, (older, newer) = float(abs(response).sum()), response[-2:].tolist()
        # The feedback magnifies the rounding of floating point too.
        margin = 1e-3
    # The rest is the response to the last two values, and each pole's gain is 1 / (1 - radius).
    return (total + 3 * (abs(newer) + abs(older)) / (1 - radius) ** 2) * (1 + margin)


@dataclass(frozen=True)
class SquareRoot:
    """A square root, found a bit at a time and rounded to the nearest. It is 0 below zero."""

    name: str
    source: str
    kind: Literal["square root"] = "square root"

    def forward(self, g: Tracer) -> int:
        most = max(g.range(g.names[self.source]).hi, 0)
        rest, root, top = (
            g.add(ops.Clamp(0, most), g.names[self.source]),
            g.const(0),
            math.isqrt(most),
        )
        for k in reversed(range(top.bit_length())):
            less = g.dot([(rest, 1), (root, -2 << k)], -(1 << 2 * k))
            fits = g.add(ops.Compare(0), less)
            left = Range(0, (2 * top + (1 << k)) << k)
            rest = g.add(ops.Select(), fits, less, rest, within=left)
            root = g.add(ops.Dot((1, 1 << k)), root, fits, within=Range(0, top))
        return g.dot([(root, 1), (g.add(ops.Compare(1), g.dot([(rest, 1), (root, -1)])), 1)])


@dataclass(frozen=True)
class Log2:
    """The logarithm to base 2, in `LOG_STEPS` an octave. Below 1 it is that of one half."""

    name: str
    source: str
    kind: Literal["log2"] = "log2"

    def forward(self, g: Tracer) -> int:
        x = g.names[self.source]
        x, octaves = g.add(ops.Clamp(0, max(g.range(x).hi, 0)), x), []
        while (excess := (g.range(x).hi // (2 * LOG_STEPS)).bit_length()) > 0:
            shift = 1 << (excess.bit_length() - 1)
            large = g.add(ops.Compare(LOG_STEPS << shift), x)
            left = Range(0, max((LOG_STEPS << shift) - 1, g.range(x).hi >> shift))
            x = g.add(ops.Select(), large, g.add(ops.Shift(shift), x), x, within=left)
            octaves.append((large, shift * LOG_STEPS))
        return g.dot([(g.add(_LOGARITHMS, x), 1), *octaves])


def _logarithm(entry: int) -> int:
    """One entry of the table of logarithms.

    An index in the upper half may have lost low bits, so it stands for the middle of a step.
    """
    halves = max(2 * entry + 1 if entry >= LOG_STEPS else 2 * entry, 1)
    return (halves ** (2 * LOG_STEPS)).bit_length() // 2 - LOG_STEPS


_LOGARITHMS = ops.Table(0, tuple(map(_logarithm, range(2 * LOG_STEPS))))


@dataclass(frozen=True)
class Ratio:
    """The quotient `numerator * 2**shift / denominator`, rounded toward zero.

    It saturates at `bits` bits and a sign. 0 / 0 is 0.
    """

    name: str
    numerator: str
    denominator: str
    shift: Annotated[int, Check(ge=-MAX_VALUE_BITS, le=MAX_VALUE_BITS)]
    bits: Annotated[int, Check(ge=1, lt=MAX_VALUE_BITS)]
    kind: Literal["ratio"] = "ratio"

    def forward(self, g: Tracer) -> int:
        a, b = g.names[self.numerator], g.names[self.denominator]
        size, below = g.magnitude(a), g.magnitude(b)
        above = g.add(ops.Shift(max(-self.shift, 0)), g.dot([(size, 1 << max(self.shift, 0))]))
        y = g.add(ops.Divide(self.bits), above, below)
        if not g.range(below).lo:
            y = g.add(ops.Select(), g.add(ops.Compare(1), size), y, g.const(0))
        for x in (a, b):
            if g.range(x).lo < 0:
                y = g.add(ops.Select(), g.add(ops.Compare(0), x), y, g.dot([(y, -1)]))
        return y


@dataclass(frozen=True)
class Clamped:
    """A signal that is held within `least .. most`."""

    name: str
    source: str
    least: Integer
    most: Integer
    kind: Literal["clamped"] = "clamped"

    def forward(self, g: Tracer) -> int:
        return g.add(ops.Clamp(self.least, max(self.least, self.most)), g.names[self.source])
