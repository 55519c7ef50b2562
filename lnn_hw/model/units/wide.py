"""The units of multiple-precision and floating-point arithmetic."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops, wide
from lnn_hw.graph.graph import MAX_VALUE_BITS
from lnn_hw.graph.ops import Range
from lnn_hw.model.tracer import MAX_WEIGHT_BITS, Amount, Tracer, Weight

Width = Annotated[int, Check(ge=1, lt=MAX_VALUE_BITS - 1)]


@dataclass(frozen=True)
class Limb:
    """One digit of `weights . signals + bias` in base `2**bits`, with `place` 0 for the lowest.

    The `top` limb also holds the sign, and all the digits above its own.
    """

    name: str
    weights: dict[str, Weight]
    bias: Weight
    bits: Width
    place: Annotated[int, Check(ge=0, le=MAX_WEIGHT_BITS)]
    top: bool
    kind: Literal["limb"] = "limb"

    def forward(self, g: Tracer) -> int:
        total = g.wide_sum(self.weights, self.bias)
        for _ in range(self.place):
            total, _ = g.divided(total, self.bits)
        return wide.shifted(g, total, 0) if self.top else g.divided(total, self.bits)[1]


@dataclass(frozen=True)
class HasRoom:
    """A bit that is 1 where `source` fits so many `bits` and a sign."""

    name: str
    source: str
    bits: Width
    kind: Literal["has room"] = "has room"

    def forward(self, g: Tracer) -> int:
        return _has_room(g, g.names[self.source], self.bits)


@dataclass(frozen=True)
class Normalised:
    """One step of normalising a mantissa.

    Where `source` fits `bits` and a sign, this is `source * 2**shift + digit`. Elsewhere it is
    `source`. The signal `digit` has at most `shift` bits.
    """

    name: str
    source: str
    digit: str
    bits: Width
    shift: Width
    kind: Literal["normalised"] = "normalised"

    def forward(self, g: Tracer) -> int:
        x, room = g.names[self.source], 1 << self.bits
        small = _has_room(g, x, self.bits)
        low = g.add(ops.Select(), small, x, g.const(0), within=Range(-room, room - 1))
        moved = g.dot([(low, 1 << self.shift), (g.names[self.digit], 1)])
        return g.add(ops.Select(), small, moved, x)


@dataclass(frozen=True)
class BarrelShift:
    """The variable shift `source >> (stride * places)`. The signal `places` is not negative."""

    name: str
    source: str
    places: str
    stride: Amount
    kind: Literal["barrel shift"] = "barrel shift"

    def forward(self, g: Tracer) -> int:
        x, places = g.names[self.source], g.names[self.places]
        if g.range(places).lo < 0 or g.range(places).hi * self.stride > 2 * MAX_VALUE_BITS:
            raise ValueError(f"the shift of {self.name!r} makes no sense")
        for k in reversed(range(g.range(places).hi.bit_length())):
            far = g.add(ops.Compare(1 << k), places)
            places = g.add(ops.Dot((1, -1 << k)), places, far, within=Range(0, (1 << k) - 1))
            amount = min(self.stride << k, MAX_VALUE_BITS)
            x = g.add(ops.Select(), far, g.add(ops.Shift(amount), x), x)
        return x


def _has_room(g: Tracer, x: int, bits: int) -> int:
    above_least, too_large = (g.add(ops.Compare(end), x) for end in (-1 << bits, 1 << bits))
    return g.add(ops.Dot((1, -1)), above_least, too_large, within=Range(0, 1))
