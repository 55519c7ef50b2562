"""Exact arithmetic of any width, which is split into limbs only where one value is too narrow."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from lnn_hw.model.compiler.builder import UnitBuilder
from lnn_hw.model.compiler.floating import Floating
from lnn_hw.model.compiler.linear import Linear, total
from lnn_hw.model.units.basic import Combine, Sum, Unit
from lnn_hw.model.units.signals import Clamped
from lnn_hw.model.units.wide import HasRoom, Limb, Normalised

# The bits, without a sign, of the widest signal, and of the widest product that needs no limbs.
WORD_BITS, PRODUCT_BITS = 58, 60
# A mantissa takes in this many bits of a wider number at a time.
LIMB_BITS = 32


@dataclass(frozen=True)
class Exact:
    """A sum of signals of any width, on which arithmetic rounds nothing.

    Its units are parts of `owner`. Before the stream began it had its first value, or 0 if it
    starts `from_zero`.
    """

    q: UnitBuilder
    value: Linear
    owner: str
    from_zero: bool = False

    @property
    def reach(self) -> int:
        """The greatest magnitude of the value, in steps of its grain."""
        return math.ceil(max(map(abs, self.q.span(self.value))) / self.value.grain)

    @property
    def bits(self) -> int:
        return self.reach.bit_length()

    def __add__(self, other: "Exact") -> "Exact":
        from_zero = self.from_zero and other.from_zero
        return replace(self, value=total(self.value, other.value), from_zero=from_zero)

    def __sub__(self, other: "Exact") -> "Exact":
        return self + other * -1

    def __mul__(self, other: "Exact | Fraction | int") -> "Exact":
        if not isinstance(other, Exact):
            return replace(self, value=self.value.times(other))
        if not other.value.terms:
            return self * other.value.constant
        if not self.value.terms:
            return other * self.value.constant
        narrow, wide = sorted((self, other), key=lambda x: x.bits)
        sizes = narrow.bits, wide.bits
        if narrow.reach * wide.reach > 1 << PRODUCT_BITS:
            limbs = math.ceil(narrow.bits / (PRODUCT_BITS // 2))
            size = math.ceil(narrow.bits / limbs)
            sizes = size, size if self.value == other.value else min(PRODUCT_BITS - size, WORD_BITS)
        products = (
            Linear({self._add(Combine("", "*", tuple(sorted((a, b))))): a_weight * b_weight})
            for a, a_weight in narrow.limbs(sizes[0]).items()
            for b, b_weight in wide.limbs(sizes[1]).items()
        )
        return replace(self, value=total(*products), from_zero=self.from_zero or other.from_zero)

    def limbs(self, bits: int, top_bits: int = 0, padding: int = 0) -> dict[str, Fraction]:
        """Splits the value into signals of so many `bits`. Returns them with their weights.

        The lowest limb comes first, and ends in `padding` zeros. The last has the sign, and may be
        as wide as `top_bits`.
        """
        grain = self.value.grain / (1 << padding)
        weights, bias = self._integer_terms(grain)
        lower = max(math.ceil((self.bits + padding - (top_bits or bits)) / max(bits, 1)), 0)
        if not lower:
            is_one_signal = not bias and list(weights.values()) == [1]
            return {min(weights) if is_one_signal else self._add(Sum("", weights, bias)): grain}
        return {
            self._add(Limb("", weights, bias, bits, place, place == lower)): grain
            * (1 << place * bits)
            for place in range(lower + 1)
        }

    def fitted(self, bits: int = WORD_BITS) -> Linear:
        """The value rounded to at most so many bits."""
        if (excess := self.bits - bits) <= 0:
            return self.value
        weights, bias = self._integer_terms(self.value.grain)
        name = self._add(Sum("", weights, bias + (1 << (excess - 1)), excess))
        return Linear({name: self.value.grain * (1 << excess)})

    def sign(self) -> Linear:
        """A value that fits one signal, and is below, at or above zero just where this is."""
        grain, constant = Linear(self.value.terms).grain, self.value.constant
        # Any constant between two multiples of the grain gives the same signs.
        between = (constant // grain - -constant // grain) * grain / 2
        simple = replace(self, value=Linear(self.value.terms, between))
        return Linear({simple.leading(1).mantissa: Fraction(1)})

    def leading(self, bits: int, signed: bool = True) -> Floating:
        """The value with a mantissa that is exact, or keeps at least so many leading `bits`.

        Its exponent is a multiple of `LIMB_BITS`. If it is not `signed`, it is 0 below zero.
        """
        top_bits = self.bits if self.bits <= WORD_BITS else bits + LIMB_BITS
        # With a full top limb, the range of the result is no wider than that of this value.
        padding = (top_bits - self.bits) % LIMB_BITS
        *lower, (name, step) = self.limbs(LIMB_BITS, top_bits, padding).items()
        if not signed and self.q.range(name)[0] < 0:
            name = self._add(Clamped("", name, 0, self.q.range(name)[1]))
        exponent = Linear()
        for digit, _ in reversed(lower):
            name, exponent = self._normalised(name, exponent, digit, bits, LIMB_BITS)
        return Floating(self.q, self.owner, name, 1, step, exponent)

    def floating(self, bits: int, stride: int = 2, signed: bool = True) -> Floating:
        """The value in floating point, with a mantissa of `bits` to `bits + stride - 1` bits.

        Its exponent is a multiple of `stride`, which is a power of two up to `LIMB_BITS`.
        """
        x, zero = self.leading(bits, signed), self._add(Sum("", {}))
        # The mantissa has `width` bits, of which up to `zeros` may be leading zeros.
        width = x.most.bit_length()
        name, step, exponent, zeros = x.mantissa, x.step, x.exponent, width - 1
        while zeros >= stride:
            shift = stride << ((zeros // stride).bit_length() - 1)
            name, exponent = self._normalised(name, exponent, zero, width - shift, shift)
            zeros = shift - 1
            if (excess := width - bits - zeros) > 0:
                name = self._add(Sum("", {name: 1}, 0, excess))
                width, step = width - excess, step * (1 << excess)
        least = 1 << (width - zeros - 1)
        return Floating(self.q, self.owner, name, least, step, exponent).with_bits(bits)

    def _normalised(
        self, name: str, exponent: Linear, digit: str, bits: int, shift: int
    ) -> tuple[str, Linear]:
        """Shifts `digit` into a mantissa where that fits `bits`. Returns it and its exponent."""
        moves = self._add(HasRoom("", name, bits))
        moved = self._add(Normalised("", name, digit, bits, shift))
        return moved, total(exponent, Linear({moves: Fraction(-shift)}))

    def _integer_terms(self, grain: Fraction) -> tuple[dict[str, int], int]:
        """The weights and the constant as integer multiples of a grain that divides them all."""
        weights = {name: int(weight / grain) for name, weight in self.value.terms.items()}
        return weights, int(self.value.constant / grain)

    def _add(self, unit: Unit) -> str:
        return self.q.part(unit, self.owner)
