"""The steps that features are made of, each of which appends integer units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

from lnn_hw.errors import LnnError
from lnn_hw.model.compiler.builder import Division, Root, UnitBuilder
from lnn_hw.model.compiler.exact import PRODUCT_BITS, WORD_BITS, Exact
from lnn_hw.model.compiler.filters import biquads
from lnn_hw.model.compiler.floating import Floating, decimal
from lnn_hw.model.compiler.linear import Linear, Scaled, total
from lnn_hw.model.units.basic import Between, Recent, Sum, Unit
from lnn_hw.model.units.events import Interval
from lnn_hw.model.units.memory import Since
from lnn_hw.model.units.order import Median, Peak
from lnn_hw.model.units.signals import (
    LOG_STEPS,
    Log2,
    Ratio,
    Running,
    Sampled,
)
from lnn_hw.rules.elements import RECORDING
from lnn_hw.rules.limits import MAX_WINDOW

# An exponential average stalls within one step of its input, so the steps are made this fine.
EMA_EXTRA_BITS, EMA_LEAST_BITS = 3, 10
# A filter's input gets at least this many bits, and is cut to at most this many.
FILTER_BITS = 12, 32
# A filter's state has guard bits, and may be this many bits wider still than its input.
FILTER_HEADROOM = 3
# An offset that is not a whole number of steps is kept to this many bits below a step.
OFFSET_BITS = 8
# A square is normalised in strides of 16 bits, to 17 or more. That leaves its root within 0.2%.
SQUARE_BITS, SQUARE_STRIDE, LEAST_SQUARE_BITS = 17, 16, 24
# A root keeps this many bits below the least one that is not zero, and at most this many in all.
ROOT_FRACTION_BITS, MOST_ROOT_BITS = 9, 48
# A ratio has this many significant bits. Up to the second number, it is a plain long division.
RATIO_BITS, LONG_DIVISION_BITS = 14, 24
# A ratio reaches at most this many bits below and above that of its operands' greatest magnitudes.
RATIO_REACH = 24
# The mean of a recording keeps this many bits below its operand's step, and this many in all.
MEAN_EXTRA_BITS, MEAN_LEAST_BITS = 4, 16


@dataclass(frozen=True)
class Wave:
    """A quantity that is being compiled, with the steps that features are made of.

    Its units are parts of `owner`. It changes only on the last of every `period` samples.

    Lengths count those changes. Before the stream began it had its first value, or 0 if it starts
    `from_zero`. If it names a truth value of `events`, lengths count those instead, and a window
    means something only on them. It `has_period` if it is made of a time between events.
    """

    q: UnitBuilder
    value: Linear
    owner: str
    period: int
    from_zero: bool = False
    events: str = ""
    has_period: bool = False

    @property
    def clock(self) -> int | str:
        return self.events or self.period

    @property
    def rate(self) -> Fraction:
        if self.q.rate is None:
            raise LnnError("a filter needs the sample rate. Add a line such as 'rate 100 Hz'.")
        return self.q.rate / self.period

    def __add__(self, other: "Wave") -> Self:
        return self._like(total(self.value, other.value))

    def __sub__(self, other: "Wave") -> Self:
        return self + other * -1

    def __mul__(self, factor: Fraction | int) -> Self:
        return self._like(self.value.times(factor))

    def __abs__(self) -> Self:
        return self._like(self.q.absolute(self.value, self.owner))

    def ago(self, n: int) -> Self:
        return self._picked("ago", n)

    def extreme(self, n: int, largest: bool) -> Self:
        return self._picked("max" if largest == (self.signal().step > 0) else "min", n)

    def median(self, n: int) -> Self:
        x = self.signal()
        middles = 2 - n % 2
        name = self._add(Median("", x.name, n, self.clock, self.from_zero))
        name = self._slowed(name, x.name, middles)
        if x.name in self.q.grids and middles == 1:
            self.q.grids[name] = self.q.grids[x.name]
        return self._coded(name, x.step / middles, x.offset)

    def peak(self, n: int) -> Self:
        """A peak follower on this signal's grid, so the two are equal wherever it is pushed up."""
        x = self._fitted(WORD_BITS - n.bit_length())
        sign, zero = 1 if x.step > 0 else -1, round(-x.offset / x.step)
        height = self._add(Sum("", {x.name: sign}, -sign * zero))
        name = self._add(Peak("", height, n.bit_length() - 1, self.clock))
        return self._coded(name, abs(x.step), x.offset + zero * x.step)

    def exact(self) -> Exact:
        """The value as a whole number of steps, for arithmetic that rounds nothing more."""
        if not self.value.terms:
            return Exact(self.q, self.value, self.owner)
        x = self.signal()
        grain, finest = x.linear.grain, abs(x.step) / (1 << OFFSET_BITS)
        offset = x.offset if grain >= finest else round(x.offset / finest) * finest
        return self._exact(replace(x, offset=offset).linear)

    def centred(self) -> Exact:
        """The exact value minus a constant that moves the middle of its range to zero."""
        x = self.signal()
        middle = 0 if self.from_zero else (sum(self.q.range(x.name)) + 1) // 2
        return self._exact(Linear({x.name: x.step}, -middle * x.step))

    def total(self, term: Exact, n: int) -> Exact:
        """The sum of a term over a window of this signal's samples."""
        room = WORD_BITS - (self.most_samples(n) - 1).bit_length()
        wave = replace(self, from_zero=term.from_zero)
        sums = (Linear({wave._window("sum", k, n): w}) for k, w in term.limbs(room).items())
        return replace(term, value=total(*sums))

    def sum(self, n: int) -> Self:
        x = self.signal()
        codes = self.total(self._exact(Linear({x.name: x.step})), n)
        return self._like(codes.fitted()) + self.count(n) * x.offset

    def mean(self, n: int) -> Self:
        x = self.signal()
        codes = self.mean_of(self._exact(Linear({x.name: x.step})), n)
        return self._like(codes.value.plus(x.offset))

    def mean_of(self, term: Exact, n: int) -> Self:
        """The mean of a term over a window of this signal's samples."""
        window_sum = self.total(term, n)
        if n != RECORDING:
            return self._like(window_sum.fitted()) * Fraction(1, n)
        count, grain = self.count(n), term.value.grain
        shift = max(MEAN_EXTRA_BITS, MEAN_LEAST_BITS - term.bits)
        if term.bits + shift + count.exact().bits < PRODUCT_BITS:
            ((name, _),) = window_sum.limbs(WORD_BITS).items()
            ratio = Ratio("", name, count.signal().name, shift, max(term.bits, 1) + shift)
            mean = self._coded(self._add(ratio), grain / (1 << shift))
        else:
            a, b = (x.floating(SQUARE_BITS) for x in (window_sum, count.exact()))
            finest = grain * Fraction(2) ** max(-MEAN_EXTRA_BITS, term.bits + 8 - WORD_BITS)
            mean = self.fixed(a.divided(b, SQUARE_BITS), finest, term.reach * grain)
        signal = mean.signal()
        self.q.means[signal.name] = Division(window_sum.value, count.value, signal.step)
        return mean

    def fixed(self, x: Floating, finest: Fraction, most: Fraction | None = None) -> Self:
        """A floating-point number as a wave that saturates at `most`, in steps up to `finest`."""
        signal = x.fixed(finest, most)
        self.q.inexact.add(signal.name)
        return self._like(signal.linear)

    def ema(self, n: int) -> Self:
        x = self._fitted(WORD_BITS - EMA_EXTRA_BITS - n.bit_length())
        extra = max(EMA_EXTRA_BITS, EMA_LEAST_BITS - self.q.reach(x.name).bit_length())
        fine = self._add(Sum("", {x.name: 1 << extra}))
        return self._coded(self._window("ema", fine, n), x.step / (n << extra), x.offset)

    def count(self, n: int) -> Self:
        """How many samples a window holds."""
        if n != RECORDING:
            return self._like(Linear({}, Fraction(n)))
        return self._coded(self._window("count", self._add(Sum("", {})), n))

    def most_samples(self, n: int) -> int:
        return -(-self.q.longest // self.period) if n == RECORDING else n

    def since(self, most: int) -> Self:
        true = replace(self, value=Linear({}, Fraction(1, 2)), from_zero=False) - self
        return self._coded(self._add(Since("", true.negative().signal().name, most)))

    def interval(self, most: int) -> Self:
        """The time between the last two of its `events`."""
        samples = self._add(Interval("", self.events, most))
        return self._coded(samples, 1 / (self.q.rate or Fraction(1)))

    def negative(self) -> Self:
        """A wave that is 1 where this one is below zero, and 0 elsewhere."""
        x = self.signal()
        reach = Fraction(self.q.reach(x.name) + 1)
        zero = min(max(self.q.on_grid(x, Fraction(0)), -reach), reach)
        ends = (None, math.ceil(zero) - 1) if x.step > 0 else (math.floor(zero) + 1, None)
        return self._coded(self._add(Between("", x.name, *ends)))

    def rounded(self, step: Fraction) -> Self:
        """The value rounded to a whole number of steps, within 5/8 of a step."""
        return self._coded(self._add(self.q.rounding(self.value.times(1 / step))), step)

    def divided(self, other: "Wave") -> Self:
        """The ratio to `RATIO_BITS` significant bits, however small its operands are.

        A division by zero saturates, but 0 / 0 is 0.
        """
        a, b = self.exact(), other.exact()
        low, high = (end / b.value.grain for end in self.q.span(b.value))
        above, below = max(a.reach, 1), max(b.reach, 1)
        # In units of the ratio of their grains, these are the greatest result and its step.
        nominal = Fraction(above, below)
        smallest = Fraction(1, 2) if low <= 0 <= high else min(abs(low), abs(high))
        most: Fraction = min(above / smallest, nominal * (1 << RATIO_REACH))
        finest = max(Fraction(1, below << RATIO_BITS), nominal / (1 << RATIO_REACH))
        if self.has_period or other.has_period:
            # A period is seldom anywhere near its limit, so the nominal ratio says nothing.
            most = above / smallest
            finest = max(Fraction(1, below << RATIO_BITS), most / (1 << 2 * RATIO_REACH))
        shift, unit = math.ceil(-math.log2(finest)), a.value.grain / b.value.grain
        bits = math.ceil(most * Fraction(2) ** shift).bit_length()
        if bits <= LONG_DIVISION_BITS and max(a.bits + shift, b.bits + bits) < WORD_BITS:
            names = (min(x.limbs(WORD_BITS)) for x in (a, b))
            step = unit / Fraction(2) ** shift
            ratio = self._inexact(Ratio("", next(names), next(names), shift, bits), step)
        else:
            divisor = b.floating(RATIO_BITS)
            quotient = a.floating(RATIO_BITS).divided(divisor, RATIO_BITS)
            if low <= 0 <= high:
                by_zero = Linear({self._add(Between("", divisor.mantissa, 0, 0)): Fraction(64)})
                quotient = replace(quotient, exponent=total(quotient.exponent, by_zero))
            ratio = self.fixed(quotient, finest * unit, most * unit)
        signal = ratio.signal()
        self.q.meanings[signal.name] = Division(self.value, other.value, signal.step)
        return ratio

    def root_of(self, square: Exact, divisor: Exact | None = None) -> Self:
        """The root of a square, which is 0 below zero.

        A `divisor` makes the square a mean, whose root is within the magnitude of this signal.
        """
        by = Linear({}, Fraction(1)) if divisor is None else divisor.value
        greatest: Fraction
        most: Fraction | None = None
        if divisor is not None and by.terms:
            mean = square.floating(SQUARE_BITS, signed=False)
            mean = mean.divided(divisor.floating(SQUARE_BITS), SQUARE_BITS)
            result = mean.sqrt(LEAST_SQUARE_BITS)
            greatest = most = max(abs(end) for end in self.q.span(self.value))
        else:
            mean = (square * (1 / by.constant)).floating(SQUARE_BITS, SQUARE_STRIDE, signed=False)
            result = mean.sqrt(LEAST_SQUARE_BITS)
            greatest = Fraction(math.sqrt(abs(self.q.span(square.value)[1]) / by.constant))
        smallest = Fraction(math.sqrt(square.value.grain / self.q.span(by)[1]))
        finest = max(smallest / (1 << ROOT_FRACTION_BITS), greatest / (1 << MOST_ROOT_BITS))
        root = self.fixed(result, finest, most)
        signal = root.signal()
        self.q.meanings[signal.name] = Root(square.value, by, signal.step)
        return root

    def log(self) -> Self:
        value = self.q.expanded(self.value)
        for name, weight in value.terms.items():
            if weight <= 0 or value != Linear({name: weight}):
                break
            if mean := self.q.means.get(name):
                # The logarithm of a mean needs no division.
                window_sum, count = (Exact(self.q, x, self.owner) for x in mean[:2])
                ratio = self._log_of(window_sum) - self._log_of(count)
                return self._like(ratio.value.plus(decimal(math.log(weight / mean.step))))
            if isinstance(root := self.q.meanings.get(name), Root):
                # The logarithm of a root needs no root, and no division.
                square, divisor = (Exact(self.q, x, self.owner) for x in root[:2])
                half = (self._log_of(square) - self._log_of(divisor)) * Fraction(1, 2)
                return self._like(half.value.plus(decimal(math.log(weight / root.step))))
        return self._log_of(self.exact())

    def filtered(self, sections: Sequence[Sequence[float]], finer: int = 0) -> Self:
        """The signal after the second-order sections of a filter that SciPy designed.

        The result has about the step of this signal, and so many `finer` bits.
        """
        x, stages = self.signal(), biquads(sections)
        width = self.q.tracer.range(self.q.tracer.names[x.name]).width
        room = WORD_BITS - FILTER_HEADROOM - max(unit.guard for unit, _ in stages)
        bits = min(max(width + finer, FILTER_BITS[0]), FILTER_BITS[1], room)
        finer, coarser = max(bits - width, 0), max(width - bits, 0)
        name = self._add(Sum("", {x.name: 1 << finer}, 1 << coarser >> 1, coarser))
        gain = 1.0
        for unit, step_ratio in stages:
            stage = replace(unit, source=name, period=self.period, from_zero=self.from_zero)
            name, gain = self._add(stage), gain * step_ratio
        self.q.inexact.add(name)
        step = x.step * Fraction(2) ** (coarser - finer) * decimal(gain)
        passes_dc = all(unit.through for unit, _ in stages)
        return self._coded(name, step, x.offset if passes_dc else 0)

    def decimated(self, factor: int) -> Self:
        """The mean of each block of samples, from the end of that block."""
        x, period = self._fitted(WORD_BITS - factor.bit_length()), self.period * factor
        if period > MAX_WINDOW:
            raise LnnError(f"this is slower than one sample in {MAX_WINDOW}. Use a smaller factor.")
        block = self._add(Recent("", "sum", x.name, factor, self.period))
        held = self._add(Sampled("", block, self._early(x.name, factor), period))
        return self._coded(held, x.step / factor, x.offset)

    def _log_of(self, x: Exact) -> Self:
        if not x.value.terms:
            positive = x.value.constant if x.value.constant > 0 else Fraction(1, 2)
            return self._like(Linear({}, decimal(math.log(positive))))
        leading = x.leading(LOG_STEPS.bit_length() + 1)
        codes = Linear({self._add(Log2("", leading.mantissa)): Fraction(1)})
        steps = self.q.rounding(total(codes, leading.exponent.times(LOG_STEPS)))
        step, offset = decimal(math.log(2) / LOG_STEPS), decimal(math.log(leading.step))
        return self._inexact(steps, step, offset)

    def _window(self, op: Any, source: str, n: int) -> str:
        if n == RECORDING:
            return self._add(Running("", op, source, self.most_samples(n), self.period))
        name = self._add(Recent("", op, source, n, self.clock, self.from_zero))
        return self._slowed(name, source, n if op in ("sum", "ema") else 1)

    def _slowed(self, window: str, source: str, times: int) -> str:
        """Holds a window of a slower signal between its values. It sums `times` of them."""
        if self.period == 1:
            return window
        return self._add(Sampled("", window, self._early(source, times), self.period))

    def _early(self, source: str, times: int) -> str:
        """The signal that stands in for a slower one until its first value."""
        return self._add(Sum("", {} if self.from_zero else {source: times}))

    def _picked(self, op: str, n: int) -> Self:
        """One of the samples in a window, which lies on the same grid as they all do."""
        x = self.signal()
        name = self._window(op, x.name, n)
        if x.name in self.q.grids:
            self.q.grids[name] = self.q.grids[x.name]
        return self._coded(name, x.step, x.offset)

    def signal(self) -> Scaled:
        """The value as one scaled signal."""
        if self.from_zero and self.value.constant:
            # A window puts the code 0 before the stream, so that code has to mean 0.
            (unit,), step = self.q.together([self.value], self.owner)
            return Scaled(self._add(unit), Fraction(0), step)
        return self.q.signal(self.value, self.owner)

    def _fitted(self, bits: int) -> Scaled:
        """The value as one signal, rounded to at most so many bits."""
        x = self.signal()
        codes = self._exact(Linear({x.name: x.step})).fitted(bits)
        return self._like(codes.plus(x.offset)).signal()

    def _exact(self, value: Linear) -> Exact:
        return Exact(self.q, value, self.owner, self.from_zero)

    def _add(self, unit: Unit) -> str:
        return self.q.part(unit, self.owner)

    def _inexact(self, unit: Unit, step: Fraction, offset: Fraction = Fraction(0)) -> Self:
        self.q.inexact.add(name := self._add(unit))
        return self._coded(name, step, offset)

    def _coded(self, name: str, step: Fraction | int = 1, offset: Fraction | int = 0) -> Self:
        return self._like(Linear({name: Fraction(step)}, Fraction(offset)))

    def _like(self, value: Linear) -> Self:
        return replace(self, value=value)
