"""The fixed-point steps that the statistics of formats 1 and 2 were made of."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from lnn_hw.model.compiler.builder import Division
from lnn_hw.model.compiler.filters import biquads
from lnn_hw.model.compiler.floating import decimal
from lnn_hw.model.compiler.linear import Linear, Scaled
from lnn_hw.model.compiler.waves import Wave
from lnn_hw.model.units.basic import Sum
from lnn_hw.model.units.signals import LOG_STEPS, Clamped, Log2, Ratio, SquareRoot
from lnn_hw.rules.elements import RECORDING

# The fewest and the most bits that go into a filter, and into a square root.
FILTER_BITS, ROOT_BITS = (12, 20), (24, 32)
# A coarser signal is given finer steps, since its moments are taken about a whole step.
CENTRED_LEAST_BITS = 8
# A ratio reaches this many bits below and above the ratio of its operands' greatest magnitudes.
RATIO_BITS = 12
# The bits below its operand's step that the mean of a recording keeps.
MEAN_EXTRA_BITS = 4
WIDEST_BITS, OPERAND_BITS = 60, 37


@dataclass(frozen=True)
class NarrowedRoot:
    """A rounded signal's meaning: the root of `square`, counted in `step`s.

    The root was taken of the signal `narrowed`.
    """

    square: Linear
    narrowed: Scaled
    step: Fraction


class FixedWave(Wave):
    """A wave that is cut to a fixed number of bits before it is multiplied or divided."""

    q: Any

    @property
    def step(self) -> Fraction:
        return abs(self.signal().step)

    @property
    def magnitude(self) -> Fraction:
        return max(map(abs, self.q.span(self.value)))

    def times(self, other: Wave) -> "FixedWave":
        return self._like(self.q.product(self.value, other.value, self.owner, WIDEST_BITS))

    def sum(self, n: int) -> "FixedWave":
        x = self.signal()
        return self._coded(self._window("sum", x.name, n), x.step) + self.count(n) * x.offset

    def mean(self, n: int) -> "FixedWave":
        x = self.signal()
        codes = self._coded(x.name, x.step)
        means = codes.sum(n) * Fraction(1, n) if n else codes.sum(n).averaged(n, codes.magnitude)
        return self._like(means.value.plus(x.offset))

    def averaged(self, n: int, most: Fraction) -> "FixedWave":
        """A total over a window, divided by its count. The result is known not to exceed `most`."""
        if n != RECORDING:
            return self * Fraction(1, n)
        x, count = self.narrowed(WIDEST_BITS).signal(), self.count(n).signal()
        shift = min(MEAN_EXTRA_BITS, WIDEST_BITS - self.q.reach(x.name).bit_length())
        step = x.step / (1 << shift)
        bits = max(1, math.ceil(most / abs(step)).bit_length())
        return self._coded(self._add(Ratio("", x.name, count.name, shift, bits)), step)

    def narrowed(self, bits: int, least: int = 0, base: int = 2) -> "FixedWave":
        """The value as a signal of a sign and `least` to `bits` bits, exact if it fits.

        That signal has no offset.

        Its step is changed only by powers of `base`, which cost nothing.
        """
        size, step = self.magnitude, self.value.grain
        if size > step * (1 << bits):
            terms = self.value.terms.items()
            _, step = max(((abs(w) * self.q.reach(k), abs(w)) for k, w in terms), default=(0, size))
            least = bits
        while 0 < size * base <= step * (1 << least):
            step /= base
        while size > step * (1 << bits):
            step *= base
        return self.rounded(step)

    def middled(self, bits: int) -> "FixedWave":
        """The value narrowed, after a constant has moved the middle of its range to zero."""
        x = self.signal()
        middle = (sum(self.q.range(x.name)) + 1) // 2
        moved = self._coded(x.name, x.step, -middle * x.step)
        return moved.narrowed(bits, min(bits, CENTRED_LEAST_BITS))

    def clipped(self, least: Fraction | int, most: Fraction | int) -> "FixedWave":
        x = self.signal()
        low, high = sorted((Fraction(end) - x.offset) / x.step for end in (least, most))
        reach = self.q.reach(x.name)
        ends = max(math.floor(low), -reach), min(math.ceil(high), reach)
        return self._like(replace(x, name=self._add(Clamped("", x.name, *ends))).linear)

    def divided(self, other: Any, most: int = 0, bits: int = 0) -> "FixedWave":
        """A ratio of so many `bits` that saturates at `most` or above.

        If `most` is 0, both are chosen from the ranges of the operands.
        """
        # A divider starts with the denominator moved up by all the bits of the result.
        a = self.narrowed(WIDEST_BITS if most else OPERAND_BITS).signal()
        b = other.narrowed(WIDEST_BITS - 1 - (bits or 2 * RATIO_BITS)).signal()
        above, below = (max(self.q.reach(x.name), 1) for x in (a, b))
        if most:
            shift = math.floor(math.log2((1 << bits) * a.step / b.step / most))
        else:
            shift = RATIO_BITS - math.floor(math.log2(above / below))
            low, high = self.q.range(b.name)
            greatest = math.ceil(above * Fraction(2) ** shift / max(low, -high, 1))
            bits = min(2 * RATIO_BITS, greatest.bit_length())
        if (excess := above.bit_length() + shift - WIDEST_BITS) > 0:
            b, shift = other.rounded(b.step * (1 << excess)).signal(), shift - excess
        step = a.step / b.step / Fraction(2) ** shift
        ratio = self._inexact(Ratio("", a.name, b.name, shift, bits), step)
        if not most:
            self.q.meanings[ratio.signal().name] = Division(self.value, other.value, step)
        return ratio

    def sqrt(self) -> "FixedWave":
        x = self.narrowed(ROOT_BITS[1], ROOT_BITS[0], base=4).signal()
        step = Fraction(math.isqrt(x.step.numerator), math.isqrt(x.step.denominator))
        step = step if step**2 == x.step else decimal(math.sqrt(x.step))
        root = self._inexact(SquareRoot("", x.name), step)
        self.q.meanings[root.signal().name] = NarrowedRoot(self.value, x, step)
        return root

    def log(self) -> "FixedWave":
        value = self.q.expanded(self.value)
        for name, weight in value.terms.items():
            root = self.q.meanings.get(name)
            if isinstance(root, NarrowedRoot) and weight > 0 and value == Linear({name: weight}):
                # The logarithm of a root needs no root.
                half = self._like(root.narrowed.linear).log() * Fraction(1, 2)
                return self._like(half.value.plus(decimal(math.log(weight / root.step))))
        x = self.narrowed(OPERAND_BITS).signal()
        step, offset = decimal(math.log(2) / LOG_STEPS), decimal(math.log(x.step))
        return self._inexact(Log2("", x.name), step, offset)

    def filtered(self, sections: Sequence[Sequence[float]], finer: int = 0) -> "FixedWave":
        """The signal after the second-order sections of a filter that SciPy designed."""
        x = self.signal()
        width = self.q.tracer.range(self.q.tracer.names[x.name]).width
        finer, coarser = max(FILTER_BITS[0] - width, 0), max(width - FILTER_BITS[1], 0)
        name = self._add(Sum("", {x.name: 1 << finer}, 1 << coarser >> 1, coarser))
        gain, stages = 1.0, biquads(sections)
        for unit, step_ratio in stages:
            name, gain = (
                self._add(replace(unit, source=name, period=self.period)),
                gain * step_ratio,
            )
        self.q.inexact.add(name)
        step = x.step * Fraction(2) ** (coarser - finer) * decimal(gain)
        passes_dc = all(unit.through for unit, _ in stages)
        return self._coded(name, step, x.offset if passes_dc else 0)
