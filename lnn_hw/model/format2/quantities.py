"""The products, sums and comparisons of formats 1 and 2."""

from dataclasses import replace
from fractions import Fraction
from functools import cached_property, reduce

from lnn_hw.model.compiler.builder import EXACT_BITS, Division
from lnn_hw.model.compiler.linear import Linear, Scaled, total
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.model.format2.features import FUNCTIONS
from lnn_hw.model.format2.waves import WIDEST_BITS, FixedWave, NarrowedRoot
from lnn_hw.model.units.basic import Combine, Sum
from lnn_hw.rules.elements import Arithmetic, Feature, Literal, Quantity
from lnn_hw.rules.features import FEATURES


class Format2Quantities(Quantities):
    """The compiler of quantities of formats 1 and 2.

    It cuts factors short, and its conditions start at their first value.
    """

    def excess(self, meaning: object, limit: Linear, owner: str) -> Linear | None:
        if isinstance(meaning, NarrowedRoot):
            return _squared(self, meaning, limit, owner)
        assert isinstance(meaning, Division)
        return _cross_multiplied(self, meaning, limit, owner)

    def starts_from_zero(self, quantity: Quantity | Literal) -> bool:
        return False

    def product(self, a: Linear, b: Linear, owner: str, bits: int = EXACT_BITS) -> Linear:
        """The product of two values, whose factors are cut so that it fits so many `bits`."""
        if not a.terms or not b.terms:
            return a.times(b.constant) if a.terms else b.times(a.constant)
        x, y = self.signal(a, owner), self.signal(b, owner)
        room = [max(bits // 2, bits - self.reach(z.name).bit_length()) for z in (y, x)]
        room = room if bits > EXACT_BITS else [bits // 2] * 2
        x, y = self._cut(x, room[0], owner), self._cut(y, room[1], owner)
        name = self.part(Combine("", "*", (x.name, y.name)), owner)
        return total(
            Linear({name: x.step * y.step}),
            x.linear.times(y.offset),
            Linear({y.name: y.step * x.offset}),
        )

    def _arithmetic(self, quantity: Arithmetic, owner: str) -> Linear:
        if quantity.op != "*":
            return super()._arithmetic(quantity, owner)
        operands = [self.linear(operand, owner) for operand in quantity.operands]
        exact = sum(bool(x.terms) for x in operands) > 1 and quantity in self._exact_products
        bits = WIDEST_BITS - 2 if exact else EXACT_BITS
        return reduce(lambda x, y: self.product(x, y, owner, bits), operands)

    @cached_property
    def _exact_products(self) -> set[Arithmetic]:
        """The products that a fact or an interlock reads, except those under a window.

        A window needs the spare bits for its sum.
        """
        theory = self.theory
        wanted = theory.inside(theory.exact())
        windows = theory.inside(part for part in theory.parts() if isinstance(part, Feature))
        products, summed = (
            {p for p in parts if isinstance(p, Arithmetic) and p.op == "*"}
            for parts in (wanted, windows)
        )
        return products - summed

    def _called(
        self, feature: Feature, values: list[Linear], owner: str, period: int, length: int | None
    ) -> Linear:
        signature = FEATURES[feature.op]
        signature = replace(signature, function=FUNCTIONS.get(feature.op, signature.function))
        waves = [FixedWave(self, value, owner, period) for value in values]
        return signature.call(waves, feature.settings, length).value

    def _weights(self, value: Linear, step: Fraction, owner: str) -> dict[str, int]:
        return {name: round(weight / step) for name, weight in value.terms.items()}

    def _cut(self, x: Scaled, bits: int, owner: str) -> Scaled:
        """A factor of at most so many bits, with any small offset of whole steps added in."""
        codes = x.offset / x.step
        bias = int(codes) if codes.denominator == 1 and abs(codes) <= self.reach(x.name) else 0
        shift = max(0, (self.reach(x.name) + abs(bias)).bit_length() - bits)
        if not bias and not shift:
            return x
        name = self.part(Sum("", {x.name: 1}, bias + (1 << shift >> 1), shift), owner)
        return Scaled(name, x.offset - bias * x.step, x.step * (1 << shift))


def _squared(q: Format2Quantities, root: NarrowedRoot, limit: Linear, owner: str) -> Linear | None:
    least = q.span(limit)[0]
    if least < 0 or (least == 0 and q.span(root.square)[0] < 0):
        return None
    square, bound = (FixedWave(q, x, owner, 1) for x in (root.square, limit))
    return (square - bound.times(bound)).value


def _cross_multiplied(
    q: Format2Quantities, ratio: Division, limit: Linear, owner: str
) -> Linear | None:
    signals = {*ratio.numerator.terms, *ratio.denominator.terms}
    if any(name in q.inexact or name in q.grids for name in signals):
        return None
    a, b, bound = (FixedWave(q, x, owner, 1) for x in (ratio.numerator, ratio.denominator, limit))
    (least, most), grain = q.span(b.value), b.value.grain
    if least < 0:
        a, b = a - a.times(b.negative()) * 2, abs(b)
    if least <= 0 <= most:
        # Zero becomes so little that 0 / 0 is 0, and any other ratio lies beyond the limit.
        halvings = int(bound.magnitude * grain / a.value.grain).bit_length()
        is_zero = FixedWave(q, b.value.plus(-grain / 2), owner, 1).negative()
        b += is_zero * Fraction(grain, 1 << halvings)
    return (a - bound.times(b)).value
