"""The units of memberships, of defuzzification and of numeric outputs."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.model.tracer import Amount, Bits, Entries, Integer, Names, Tracer
from lnn_hw.model.truth import Truth, holds, t_conorm, widen
from lnn_hw.rules.limits import MAX_FIELD_BITS

Top = Annotated[int, Check(ge=1, lt=1 << (MAX_FIELD_BITS + 8))]


@dataclass(frozen=True)
class Edge:
    """`(gain * x + bias) >> shift`, clamped to `0 .. abs(rise)`, with the sign of `rise`."""

    gain: Integer
    bias: Integer
    shift: Amount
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
            line = g.scaled_sum({self.source: edge.gain}, edge.bias, edge.shift)
            terms.append((g.add(ops.Clamp(0, abs(edge.rise)), line), 1 if edge.rise > 0 else -1))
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
        x = g.dot([(g.scaled_sum({self.source: 1}, 0, self.shift), 1)], -self.first)
        x = g.add(ops.Clamp(0, (len(self.knots) - 1) << self.spacing), x)
        index = g.add(ops.Shift(self.spacing), x)
        base = g.add(ops.Table(0, self.knots), index)
        if not self.spacing:
            return g.truth(base, self.bits)
        gap = 1 << self.spacing
        along = g.add(ops.Dot((1, -gap)), x, index, within=ops.Range(0, gap - 1))
        rise = g.add(ops.Table(0, (*(b - a for a, b in pairwise(self.knots)), 0)), index)
        total = g.dot([(base, gap), (g.add(ops.Multiply(), rise, along), 1)], gap // 2)
        return g.truth(g.add(ops.Shift(self.spacing), total), self.bits)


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
    """`numerator / denominator`, rounded to the nearest and clamped to `0 .. top`."""

    name: str
    numerator: str
    denominator: str
    top: Top
    kind: Literal["quotient"] = "quotient"

    def forward(self, g: Tracer) -> int:
        return _quotient(g, g.names[self.numerator], g.names[self.denominator], self.top)


def _quotient(g: Tracer, numerator: int, denominator: int, top: int) -> int:
    def positive(x: int) -> int:
        return g.add(ops.Clamp(0, max(g.range(x).hi, 0)), x)

    below = positive(denominator)
    above = positive(g.dot([(numerator, 1), (g.add(ops.Shift(1), below), 1)]))
    return g.add(ops.Clamp(0, top), g.add(ops.Divide(top.bit_length()), above, below))


@dataclass(frozen=True)
class Centroid:
    """The centre of gravity, in `0 .. top`, of the shapes that rules of some `strengths` imply.

    Each shape is sampled in the middles of equal cells. Strengths and samples have `bits` bits.
    """

    name: str
    strengths: Names
    shapes: tuple[Entries, ...]
    implication: Literal["min", "product"]
    aggregation: Literal["max", "sum", "bounded sum", "or"]
    bits: Bits
    top: Top
    kind: Literal["centroid"] = "centroid"

    def forward(self, g: Tracer) -> int:
        strengths = [g.truth(g.names[name], self.bits) for name in self.strengths]
        cells = [
            self._height(g, [(a, h) for a, h in zip(strengths, heights, strict=True) if h > 0])
            for heights in zip(*self.shapes, strict=True)
        ]
        # Laid out as a square, each cell is added twice in place of being multiplied by its index.
        side = 1 << (math.isqrt(len(cells)).bit_length() - 1)
        rows = [g.dot((x, 1) for x in cells[k : k + side]) for k in range(0, len(cells), side)]
        columns = [g.dot((x, 1) for x in cells[k::side]) for k in range(side)]
        area = g.dot((x, 1) for x in rows)
        by_row = [(x, 2 * side * k) for k, x in enumerate(rows)]
        moment = g.dot([*by_row, *((x, 2 * k) for k, x in enumerate(columns)), (area, 1)])
        return _quotient(g, g.dot([(moment, self.top)]), g.dot([(area, 2 * len(cells))]), self.top)

    def _height(self, g: Tracer, rules: list[tuple[Truth, int]]) -> int:
        if not rules:
            return g.const(0)
        if self.implication == "min":
            implied = [Truth(g.add(ops.Clamp(0, h), a.node), a.bits) for a, h in rules]
        else:
            # True times 2**bits + 1 is true in twice the bits, so nothing is rounded away.
            scaled = ((a, min(h, a.true) * (a.true + 2) // a.true) for a, h in rules)
            implied = [Truth(g.dot([(a.node, h)]), 2 * a.bits) for a, h in scaled]
        if self.aggregation == "max":
            return g.extreme([a.node for a in implied], largest=True)
        if self.aggregation == "or":
            return t_conorm(g, implied).node
        total = g.dot((a.node, 1) for a in implied)
        return total if self.aggregation == "sum" else g.truth(total, implied[0].bits).node


@dataclass(frozen=True)
class Override:
    """Where the truth value `when` holds, or always, sets or bounds a number by `value`."""

    op: Literal["is", "<=", ">="]
    value: str
    when: tuple[str, bool] | None = None


@dataclass(frozen=True)
class Number:
    """A code from 0 to `top`: `source`, unless overridden. The first override has the last word."""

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
