"""C expressions from an operation's own meaning.

`Expressions` stands in for `numpy`, and `CExpression`s for arrays, so that `apply` writes C instead
of computing. An expression knows its range, and each operator is done in a type that holds its
operands and its result. So no signed value overflows, and nothing depends on the width of `int`.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from lnn_hw.graph.ops import Range


class CType(NamedTuple):
    """An integer type of C."""

    bits: int
    signed: bool

    def __str__(self) -> str:
        return f"{'' if self.signed else 'u'}int{self.bits}_t"

    def holds(self, bounds: Range) -> bool:
        if self.signed:
            return bounds.signed_width <= self.bits
        return bounds.lo >= 0 and bounds.hi.bit_length() <= self.bits


BYTE, INT32, INT64 = CType(8, False), CType(32, True), CType(64, True)
# The terms of a sum may be wider than the sum. They are kept modulo 2**64, which keeps it exact.
WRAPPING = CType(64, False)
_STORED = BYTE, CType(8, True), CType(16, False), CType(16, True), INT32, INT64

# The levels of precedence, from a name or a cast down to a comparison or a `?:`.
ATOM, PRODUCT, SUM, LOOSE = range(4)


def stored_type(bounds: Range) -> CType:
    """The narrowest type for an element of an array."""
    return next((ctype for ctype in _STORED if ctype.holds(bounds)), WRAPPING)


def working_type(bounds: Range) -> CType:
    """The type to compute in. A 32-bit processor is no quicker with fewer bits."""
    return next((ctype for ctype in (INT32, INT64) if ctype.holds(bounds)), WRAPPING)


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return Range(min(lows), max(highs))


def literal(value: int) -> str:
    if not INT64.holds(Range(value, value)):
        return f"{value % (1 << 64)}u"
    # C reads these two as the negatives of numbers that are too large for their types.
    return {-1 << 31: "INT32_MIN", -1 << 63: "INT64_MIN"}.get(value, str(value))


@dataclass(frozen=True, eq=False)
class CExpression:
    """An expression of C, with a range for each time that it runs, or one range for all times.

    `ctype` is None where C picks the type, as for a literal or a comparison. An expression
    remembers if it is a `difference`, or a value that is `gated` by a bit, so that
    `b + bit * (a - b)` can be written as `bit ? a : b`.
    """

    text: str
    ctype: CType | None
    ranges: Sequence[Range]
    binding: int = ATOM
    difference: tuple["CExpression", "CExpression"] | None = None
    gated: tuple["CExpression", "CExpression"] | None = None

    dtype = None

    @cached_property
    def bounds(self) -> Range:
        return hull(self.ranges)

    @property
    def constant(self) -> int | None:
        return self.bounds.lo if self.bounds.lo == self.bounds.hi else None

    def cast(self, ctype: CType, binding: int = ATOM) -> str:
        """Its text as an operand of that type, in brackets if it is looser than `binding`."""
        if self.constant is not None:
            return literal(self.constant)
        if self.ctype != ctype:
            return f"({ctype}){self._bracketed(ATOM)}"
        return self._bracketed(binding)

    def assigned(self, ctype: CType) -> str:
        """Its text as the value of a variable. Widening needs no cast."""
        widens = ctype.signed and (self.ctype is None or self.ctype.bits < ctype.bits)
        return self.text if widens and self.constant is None else self.cast(ctype, LOOSE)

    def __add__(self, other: "Operand") -> "CExpression":
        other = symbol(other)
        if self.constant == 0 or other.constant == 0:
            return other if self.constant == 0 else self
        bit, term = other.gated or (None, other)
        if term.difference and term.difference[1] is self:
            return term.difference[0] if bit is None else choice(bit, term.difference[0], self)
        return _arithmetic(self, "+", other, _corners(operator.add, self, other), SUM)

    def __sub__(self, other: "Operand") -> "CExpression":
        other = symbol(other)
        if other.constant == 0:
            return self
        result = _arithmetic(self, "-", other, _corners(operator.sub, self, other), SUM)
        return replace(result, difference=(self, other))

    def __mul__(self, other: "Operand") -> "CExpression":
        other = symbol(other)
        if self.constant == 1 or other.constant == 1:
            return other if self.constant == 1 else self
        for bit, value in (self, other), (other, self):
            if bit.bounds.lo >= 0 and bit.bounds.hi <= 1:
                return replace(choice(bit, value, symbol(0)), gated=(bit, value))
        return _arithmetic(self, "*", other, _corners(operator.mul, self, other), PRODUCT)

    def __rmul__(self, other: int) -> "CExpression":
        return symbol(other) * self

    def __rshift__(self, amount: "Operand") -> "CExpression":
        ctype = _signed_type(self)
        amount = Expressions.minimum(amount, ctype.bits - 1)
        return _shift(self, ">>", amount, ctype, _corners(operator.rshift, self, amount))

    def __lshift__(self, amount: "Operand") -> "CExpression":
        assert self.bounds.lo >= 0, "C does not define the left shift of a negative number"
        ranges = _corners(operator.lshift, self, symbol(amount))
        return _shift(self, "<<", symbol(amount), working_type(hull(ranges)), ranges)

    def __rlshift__(self, other: int) -> "CExpression":
        return symbol(other) << self

    def __or__(self, other: "Operand") -> "CExpression":
        """The bitwise OR of two operands, neither of which may be negative."""
        other = symbol(other)
        if self.constant == 0 or other.constant == 0:
            return self + other
        ranges = [Range(max(a.lo, b.lo), a.hi + b.hi) for a, b in _pairs(self, other)]
        return _arithmetic(self, "|", other, ranges, LOOSE)

    def __ge__(self, other: "Operand") -> "CExpression":
        other = symbol(other)
        ctype = _signed_type(self, other)
        text = f"{self.cast(ctype, SUM)} >= {other.cast(ctype, SUM)}"
        return CExpression(text, None, _corners(lambda a, b: int(a >= b), self, other), LOOSE)

    def __abs__(self) -> "CExpression":
        greater = Expressions.maximum(self, symbol(0) - self)
        return replace(greater, ranges=[Range(max(lo, 0), hi) for lo, hi in greater.ranges])

    def clip(self, lo: "Operand", hi: "Operand") -> "CExpression":
        return Expressions.minimum(Expressions.maximum(self, lo), hi)

    def masked(self, ones: "Operand") -> "CExpression":
        """The expression's low bits. The mask `ones` is one less than a power of two."""
        ones = symbol(ones)
        if all(x.lo >= 0 and x.hi <= mask.lo for x, mask in _pairs(self, ones)):
            return self
        if self.constant is not None and ones.constant is not None:
            return symbol(self.constant & ones.constant)
        return _arithmetic(self, "&", ones, [Range(0, mask.hi) for mask in ones.ranges], LOOSE)

    def _bracketed(self, binding: int) -> str:
        return self.text if self.binding <= binding else f"({self.text})"


Operand = CExpression | int


def symbol(x: Operand) -> CExpression:
    return x if isinstance(x, CExpression) else CExpression(literal(x), None, [Range(x, x)])


def choice(bit: CExpression, a: CExpression, b: CExpression) -> CExpression:
    """`a` where the bit is 1, and `b` where it is 0. The other one is not read."""
    if bit.constant is not None:
        return a if bit.constant else b
    ranges = [x | y for x, y in _pairs(a, b)]
    ctype = working_type(hull(ranges))
    text = f"{bit._bracketed(ATOM)} ? {a.cast(ctype, SUM)} : {b.cast(ctype, SUM)}"
    both_literal = a.constant is not None and b.constant is not None
    return CExpression(text, None if both_literal else ctype, ranges, LOOSE)


class Elements(NamedTuple):
    """The part of an array from `start` on, with the ranges of what is read from it."""

    name: str
    ctype: CType
    start: CExpression
    ranges: Sequence[Range]

    def at(self, index: Operand = 0) -> CExpression:
        place = self.start + index
        text = place.text if place.constant is None else place.constant
        return CExpression(f"{self.name}[{text}]", self.ctype, self.ranges)


class Expressions:
    """A stand-in for the functions of `numpy` that operations call. It builds C expressions."""

    @staticmethod
    def asarray(values: Any, dtype: object) -> Any:
        return values if isinstance(values, CExpression | Elements) else np.array(values, object)

    @staticmethod
    def stack(values: Sequence[CExpression]) -> Any:
        return np.array([[x] for x in values], object)

    @staticmethod
    def take(entries: Elements, index: CExpression) -> CExpression:
        return entries.at(index)

    @staticmethod
    def maximum(a: Operand, b: Operand) -> CExpression:
        return _extreme(max, symbol(a), symbol(b))

    @staticmethod
    def minimum(a: Operand, b: Operand) -> CExpression:
        return _extreme(min, symbol(a), symbol(b))


def _pairs(a: CExpression, b: CExpression) -> Iterable[tuple[Range, Range]]:
    if 1 in (len(a.ranges), len(b.ranges)):
        return product(a.ranges, b.ranges)
    return zip(a.ranges, b.ranges, strict=True)


def _corners(function: Callable[[int, int], int], a: CExpression, b: CExpression) -> list[Range]:
    """The ranges of a function that is monotonic in each operand."""
    corners = ([function(x, y) for x in left for y in right] for left, right in _pairs(a, b))
    return [Range(min(values), max(values)) for values in corners]


def _signed_type(*operands: CExpression) -> CType:
    ctype = working_type(hull(x.bounds for x in operands))
    assert ctype.signed, "only a sum or a product may wrap"
    return ctype


def _arithmetic(
    a: CExpression, sign: str, b: CExpression, ranges: list[Range], binding: int
) -> CExpression:
    ctype = working_type(a.bounds | b.bounds | hull(ranges))
    left, right = {PRODUCT: (PRODUCT, ATOM), SUM: (SUM, PRODUCT), LOOSE: (ATOM, ATOM)}[binding]
    return CExpression(
        f"{a.cast(ctype, left)} {sign} {b.cast(ctype, right)}", ctype, ranges, binding
    )


def _shift(
    x: CExpression, sign: str, amount: CExpression, ctype: CType, ranges: list[Range]
) -> CExpression:
    if amount.constant == 0:
        return x
    # A shift takes its type from the left operand alone, so even a literal needs a cast.
    left = x.cast(ctype) if x.constant is None else f"({ctype}){literal(x.constant)}"
    return CExpression(f"{left} {sign} {amount.cast(amount.ctype or INT32)}", ctype, ranges, LOOSE)


def _extreme(function: Callable[[int, int], int], a: CExpression, b: CExpression) -> CExpression:
    """A call of `max32`, `min64` or the like, unless the ranges tell which operand it gives."""
    for lower, upper in (a, b), (b, a):
        if all(x.hi <= y.lo for x, y in _pairs(lower, upper)):
            return upper if function is max else lower
    ctype = _signed_type(a, b)
    text = f"{function.__name__}{ctype.bits}({a.assigned(ctype)}, {b.assigned(ctype)})"
    return CExpression(text, ctype, _corners(function, a, b))
