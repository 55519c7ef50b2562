"""The operations of the graph: each one's integer meaning and range, written once.

`apply` takes `xp`, which is `numpy` or `torch`, and one array of integers for each operand. Given
the `NativeValue`s of `native.py` instead, it writes the operation's machine code.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

Array = Any
Namespace = Any


class Range(NamedTuple):
    """The least and the greatest value that a node can take."""

    lo: int
    hi: int

    @property
    def width(self) -> int:
        """The number of bits that tell the values of the range apart."""
        return (self.hi - self.lo).bit_length()

    @property
    def signed_width(self) -> int:
        """The number of bits of a two's complement number that holds the range."""
        return max(self.hi, ~self.lo, 0).bit_length() + 1

    def __and__(self, other: "Range") -> "Range":
        return Range(max(self.lo, other.lo), min(self.hi, other.hi))

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.lo, other.lo), max(self.hi, other.hi))


class Op(ABC):
    """An operation of the graph, which knows the range of its value from those of its operands."""

    @abstractmethod
    def range(self, *args: Range) -> Range: ...


class Pure(Op):
    """An operation whose value follows from the present sample alone."""

    @abstractmethod
    def apply(self, xp: Namespace, *args: Array) -> Array: ...


@dataclass(frozen=True)
class Input(Pure):
    """The column `index` of the samples. Any pattern of its `bits` may arrive."""

    index: int
    bits: int

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return args[0][:, self.index]

    def range(self, *args: Range) -> Range:
        return Range(0, (1 << self.bits) - 1)


@dataclass(frozen=True)
class Const(Pure):
    """A constant integer."""

    value: int

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return xp.full((len(args[0]),), self.value)

    def range(self, *args: Range) -> Range:
        return Range(self.value, self.value)


@dataclass(frozen=True)
class Dot(Pure):
    """A sum with constant weights. The complement of a truth value is one too."""

    weights: tuple[int, ...]
    bias: int = 0

    def apply(self, xp: Namespace, *args: Array) -> Array:
        terms = [x if w == 1 else w * x for w, x in zip(self.weights, args, strict=True)]
        return sum(terms[1:], terms[0] + self.bias)

    def range(self, *args: Range) -> Range:
        ends = [(w * x.lo, w * x.hi) for w, x in zip(self.weights, args, strict=True)]
        return Range(self.bias + sum(map(min, ends)), self.bias + sum(map(max, ends)))


@dataclass(frozen=True)
class Multiply(Pure):
    """The product of two operands."""

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return args[0] * args[1]

    def range(self, *args: Range) -> Range:
        corners = [a * b for a in args[0] for b in args[1]]
        return Range(min(corners), max(corners))


@dataclass(frozen=True)
class TNorm(Pure):
    """The product of two truth values of `bits` bits (equation 10), exact at false and true."""

    bits: int

    def _product(self, a: Array, b: Array) -> Array:
        return (a * b + ((1 << self.bits) - 1)) >> self.bits

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return self._product(*args)

    def range(self, *args: Range) -> Range:
        return Range(*map(self._product, *args))


@dataclass(frozen=True)
class Shift(Pure):
    """Division by `2**amount`, rounded down."""

    amount: int

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return args[0] >> self.amount

    def range(self, *args: Range) -> Range:
        return Range(*(end >> self.amount for end in args[0]))


@dataclass(frozen=True)
class Clamp(Pure):
    """The operand, held within `lo .. hi`."""

    lo: int
    hi: int

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return args[0].clip(self.lo, self.hi)

    def range(self, *args: Range) -> Range:
        return Range(*(min(max(end, self.lo), self.hi) for end in args[0]))


@dataclass(frozen=True)
class Compare(Pure):
    """A comparison with a constant: 1 where the operand is `at` or more, else 0."""

    at: int

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return xp.asarray(args[0] >= self.at, dtype=args[0].dtype)

    def range(self, *args: Range) -> Range:
        return Range(*(int(end >= self.at) for end in args[0]))


@dataclass(frozen=True)
class Select(Pure):
    """The second operand where the first is 1, and the third where it is 0."""

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return args[2] + args[0] * (args[1] - args[2])

    def range(self, *args: Range) -> Range:
        return args[1] | args[2]


@dataclass(frozen=True)
class Extreme(Pure):
    """The larger or the smaller of two operands."""

    largest: bool

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return (xp.maximum if self.largest else xp.minimum)(*args)

    def range(self, *args: Range) -> Range:
        return Range(*map(max if self.largest else min, *args))


@dataclass(frozen=True)
class Divide(Pure):
    """The quotient `a // b` of values that are not negative, saturated at `bits` bits."""

    bits: int

    def apply(self, xp: Namespace, *args: Array) -> Array:
        a, b = args
        ones = (1 << self.bits) - 1
        return xp.where(b > 0, (a // b.clip(1, None)).clip(0, ones), ones)

    def range(self, *args: Range) -> Range:
        a, b = args
        ones = (1 << self.bits) - 1
        least, most = (
            min(x // y, ones) if y > 0 else ones for x, y in zip(a, b[::-1], strict=True)
        )
        return Range(least, most)


@dataclass(frozen=True)
class Table(Pure):
    """The table entry `entries[x - first]`. The entries cover the operand's whole range."""

    first: int
    entries: tuple[int, ...]

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return xp.take(xp.asarray(self.entries, dtype=args[0].dtype), args[0] - self.first)

    def range(self, *args: Range) -> Range:
        reached = self.entries[args[0].lo - self.first : args[0].hi - self.first + 1]
        return Range(min(reached), max(reached))


@dataclass(frozen=True)
class NearestExample(Pure):
    """The closest example, as `distance << number_bits | number`. Of equals, the first wins.

    An example has a value for each operand, none of them negative, and the distance is the sum of
    the differences. The examples are numbered from `first`.
    """

    examples: tuple[tuple[int, ...], ...]
    first: int
    number_bits: int

    def key(self, distance: Array, number: Array) -> Array:
        return distance << self.number_bits | number

    def apply(self, xp: Namespace, *args: Array) -> Array:
        point = xp.stack(args)
        examples = xp.asarray(self.examples, dtype=point.dtype)[:, :, None]
        keys = (
            self.key(abs(point - example).sum(0, dtype=point.dtype), number)
            for number, example in enumerate(examples, self.first)
        )
        return reduce(xp.minimum, keys)

    def range(self, *args: Range) -> Range:
        columns = zip(args, *self.examples, strict=True)
        farthest = sum(max(operand.hi, *values) for operand, *values in columns)
        return Range(0, self.key(farthest, self.first + len(self.examples) - 1))
