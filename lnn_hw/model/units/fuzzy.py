"""The units of memberships and of numeric outputs."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.model.tracer import Amount, Bits, Entries, Integer, LongAmount, Tracer, Weight
from lnn_hw.model.truth import Truth, holds, widen
from lnn_hw.model.units.neurons import Knots
from lnn_hw.rules.limits import MAX_FIELD_BITS

Top = Annotated[int, Check(ge=1, lt=1 << (MAX_FIELD_BITS + 8))]


@dataclass(frozen=True)
class Edge:
    """One slope of a `Polyline`.

    It is `(gain * x + bias) >> shift`, clamped to `0 .. abs(rise)`, with the sign of `rise`.
    """

    gain: Integer
    bias: Weight
    shift: LongAmount
    rise: Integer


@dataclass(frozen=True)
class Polyline:
    """A membership made of straight lines: `start` plus each of its edges."""

    name: str
    source: str
    start: Integer
    edges: tuple[Edge, ...]
    bits: Bits
    kind: Literal["polyline"] = "polyline"

    def forward(self, g: Tracer) -> Truth:
        terms = []
        for edge in self.edges:
            line = g.slope(self.source, edge.gain, edge.bias, edge.shift, abs(edge.rise))
            terms.append((line, 1 if edge.rise > 0 else -1))
        return g.truth(g.dot(terms, self.start), self.bits)


@dataclass(frozen=True)
class Curve:
    """A smooth membership: a table with a knot every `2**spacing` of `source >> shift`.

    The first knot is at `first`. Values between knots are interpolated.
    """

    name: str
    source: str
    shift: Amount
    first: Integer
    spacing: Amount
    knots: Entries
    bits: Bits
    kind: Literal["curve"] = "curve"

    def forward(self, g: Tracer) -> Truth:
        x = g.scaled_sum({self.source: 1}, 0, self.shift)
        return g.truth(Knots(self.first, self.spacing, self.knots).at(g, x), self.bits)


@dataclass(frozen=True)
class Logarithm:
    """The negative logarithm of a literal, which tells how far it is from true.

    It counts `octave` for each doubling that brings the literal over one half. To that `table` adds
    an entry for the leading bits of the doubled value. Its first entry is for false.
    """

    name: str
    literal: tuple[str, bool]
    octave: Integer
    table: Entries
    kind: Literal["logarithm"] = "logarithm"

    def forward(self, g: Tracer) -> int:
        x, bits = g.literal(*self.literal)
        terms, most = [], 0
        for k in (1 << k for k in reversed(range((bits - 1).bit_length()))):
            large = g.add(ops.Compare(1 << (bits - k)), x)
            doubled = g.dot([(g.add(ops.Clamp(0, (1 << (bits - k)) - 1), x), 1 << k)])
            x = g.add(ops.Select(), large, x, doubled)
            terms.append((large, -k * self.octave))
            most += k * self.octave
        size = len(self.table) - 1
        leading = g.add(ops.Shift(max(0, bits - size.bit_length())), x)
        index = g.add(ops.Clamp(size - 1, 2 * size - 1), leading)
        return g.dot([*terms, (g.add(ops.Table(size - 1, self.table), index), 1)], most)


@dataclass(frozen=True)
class Zadeh:
    """The least or the most true of some literals, each a name and whether it is negated."""

    name: str
    op: Literal["min", "max"]
    literals: Annotated[tuple[tuple[str, bool], ...], Check(min_length=1)]
    kind: Literal["zadeh"] = "zadeh"

    def forward(self, g: Tracer) -> Truth:
        truths = [g.literal(*literal) for literal in self.literals]
        bits = max(truth.bits for truth in truths)
        return Truth(g.extreme([widen(g, a, bits).node for a in truths], self.op == "max"), bits)


@dataclass(frozen=True)
class Quotient:
    """The quotient of two signals, rounded to the nearest and clamped to `0 .. top`."""

    name: str
    numerator: str
    denominator: str
    top: Top
    kind: Literal["quotient"] = "quotient"

    def forward(self, g: Tracer) -> int:
        return quotient(g, g.names[self.numerator], g.names[self.denominator], self.top)


def quotient(g: Tracer, numerator: int, denominator: int, top: int) -> int:
    def positive(x: int) -> int:
        return g.add(ops.Clamp(0, max(g.range(x).hi, 0)), x)

    below = positive(denominator)
    above = positive(g.dot([(numerator, 1), (g.add(ops.Shift(1), below), 1)]))
    return g.add(ops.Clamp(0, top), g.add(ops.Divide(top.bit_length()), above, below))


@dataclass(frozen=True)
class Override:
    """A rule that sets or bounds a `Number` by `value`: where `when` holds, or else always."""

    op: Literal["is", "<=", ">="]
    value: str
    when: tuple[str, bool] | None = None


@dataclass(frozen=True)
class Number:
    """A numeric output's code from 0 to `top`, which is `source` unless it is overridden.

    Of overrides that conflict, the first wins.
    """

    name: str
    source: str
    top: Top
    overrides: tuple[Override, ...] = ()
    kind: Literal["number"] = "number"

    def forward(self, g: Tracer) -> int:
        def code(name: str) -> int:
            return g.add(ops.Clamp(0, self.top), g.names[name])

        result = code(self.source)
        for override in reversed(self.overrides):
            value = code(override.value)
            if override.op != "is":
                value = g.extreme([result, value], largest=override.op == ">=")
            if override.when:
                value = g.add(ops.Select(), holds(g, g.literal(*override.when)), value, result)
            result = value
        return result
