"""Floating-point numbers, built from integer units.

A root, a ratio or a logarithm needs only the leading bits of its operands. Finding those first
gives a quiet signal the same relative error as a loud one, with no wider a divider or root.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from lnn_hw.model.compiler.builder import UnitBuilder
from lnn_hw.model.compiler.linear import Linear, Scaled, total
from lnn_hw.model.units.basic import Combine, Sum, Unit
from lnn_hw.model.units.signals import Clamped, Ratio, SquareRoot
from lnn_hw.model.units.wide import BarrelShift
from lnn_hw.rules.spelling import shortest


@dataclass(frozen=True)
class Floating:
    """The floating-point number `mantissa * step * 2**exponent`, whose units are `owner`'s.

    `mantissa` names a signal, whose magnitude is 0 or at least `least`. `exponent` is whole.
    """

    q: UnitBuilder
    owner: str
    mantissa: str
    least: int
    step: Fraction
    exponent: Linear

    @property
    def most(self) -> int:
        """The greatest magnitude of the mantissa."""
        return max(self.q.reach(self.mantissa), 1)

    def __mul__(self, other: "Floating") -> "Floating":
        name = self._add(Combine("", "*", (self.mantissa, other.mantissa)))
        exponent = total(self.exponent, other.exponent)
        least, step = self.least * other.least, self.step * other.step
        return replace(self, mantissa=name, least=least, step=step, exponent=exponent)

    def with_bits(self, bits: int) -> "Floating":
        """The same number, shifted so that its mantissa's least magnitude has so many bits."""
        return self._moved(bits - self.least.bit_length())

    def divided(self, other: "Floating", bits: int) -> "Floating":
        """A quotient of at least so many `bits`. 0 / 0 is 0."""
        shift = bits - 1 + math.ceil(math.log2(other.most / self.least))
        scale = Fraction(2) ** shift
        greatest = math.floor(self.most * scale / other.least)
        name = self._add(Ratio("", self.mantissa, other.mantissa, shift, greatest.bit_length()))
        exponent = total(self.exponent, other.exponent.times(-1))
        step = self.step / other.step / scale
        return replace(self, mantissa=name, least=1 << (bits - 1), step=step, exponent=exponent)

    def sqrt(self, bits: int = 0) -> "Floating":
        """The root of a number whose exponent is even. Its mantissa first gets at least `bits`."""
        x = self._moved(max(bits - self.most.bit_length(), 0))
        if _exact_root(x.step) is None and _exact_root(2 * x.step) is not None:
            x = x._moved(1)
        step = _exact_root(x.step) or decimal(math.sqrt(x.step))
        name, exponent = x._add(SquareRoot("", x.mantissa)), x.exponent.times(Fraction(1, 2))
        return replace(x, mantissa=name, least=math.isqrt(x.least), step=step, exponent=exponent)

    def fixed(self, finest: Fraction, most: Fraction | None = None) -> Scaled:
        """The number in fixed point, exact or with a step of at most `finest`.

        It saturates at `most`.
        """
        stride = math.gcd(*(int(weight) for weight in self.exponent.terms.values())) or 1
        lowest, highest = map(int, self.q.span(self.exponent))
        # Beyond these exponents, every mantissa saturates or vanishes.
        while most and highest > lowest and self._value(self.least, highest - stride) > most:
            highest -= stride
        while lowest < highest and self._value(self.most, lowest + stride) < finest:
            lowest += stride
        finer = math.ceil(math.log2(self._value(1, highest) / finest))
        finer = min(max(finer, 0), highest - lowest)
        name = self._moved(finer).mantissa
        if lowest < highest:
            below = self.exponent.times(-1).plus(highest).times(Fraction(1, stride))
            places = self._add(self.q.rounding(below))
            places = self._add(Clamped("", places, 0, (highest - lowest) // stride))
            name = self._add(BarrelShift("", name, places, stride))
        step = self._value(1, highest - finer)
        if (coarser := math.floor(math.log2(finest / step))) > 0:
            name = self._add(Sum("", {name: 1}, 1 << (coarser - 1), coarser))
            step *= 1 << coarser
        if most:
            end = min(math.ceil(most / step), self.q.reach(name))
            name = self._add(Clamped("", name, -end, end))
        return Scaled(name, Fraction(0), step)

    def _value(self, mantissa: int, exponent: int) -> Fraction:
        return mantissa * self.step * Fraction(2) ** exponent

    def _moved(self, places: int) -> "Floating":
        """The same number with its mantissa shifted left, or right if `places` is negative."""
        if not places:
            return self
        left, right = max(places, 0), max(-places, 0)
        name = self._add(Sum("", {self.mantissa: 1 << left}, 0, right))
        step = self.step / Fraction(2) ** places
        return replace(self, mantissa=name, least=self.least << left >> right, step=step)

    def _add(self, unit: Unit) -> str:
        return self.q.part(unit, self.owner)


def decimal(value: float) -> Fraction:
    """Rounds a scale that has no exact form to seven decimal digits."""
    return shortest(value, abs(value) * 1e-7)


def _exact_root(square: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(square.numerator), math.isqrt(square.denominator))
    return root if root**2 == square else None
