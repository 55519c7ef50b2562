"""The unit that turns the strengths of Mamdani rules into a number."""

import math
from dataclasses import dataclass, fields
from itertools import accumulate, pairwise
from typing import Literal

from lnn_hw.graph import ops
from lnn_hw.model.tracer import Bits, Entries, Integer, Names, Tracer
from lnn_hw.model.truth import Truth, t_conorm
from lnn_hw.model.units.fuzzy import Top, quotient

# A strength times a sample keeps this many bits, unless the least difference decides a maximum.
PRODUCT_BITS = 24


@dataclass(frozen=True)
class _Implied:
    """The fields of a unit that reads the shape which some Mamdani rules imply.

    Each rule has a strength, and a shape sampled in equal cells. Both have `bits` bits.
    """

    name: str
    strengths: Names
    shapes: tuple[Entries, ...]
    implication: Literal["min", "product"]
    aggregation: Literal["max", "sum", "bounded sum", "or"]
    bits: Bits
    top: Top


@dataclass(frozen=True)
class Defuzzifier(_Implied):
    """A place in the shape that the rules imply, from 0 at its start to `top` at its end.

    A `bisector` and a `maximum` are the number of a cell. Of equal maxima, the first in `order`
    wins. If the signal `boost` tells how often faint strengths were doubled, the samples that clip
    them are doubled as often: each is then a mantissa, halved as often as `exponents` says.
    """

    op: Literal["centroid", "bisector", "mean of maxima", "middle of first plateau", "maximum"]
    order: tuple[Integer, ...] = ()
    boost: str | None = None
    exponents: tuple[Entries, ...] = ()
    kind: Literal["defuzzifier"] = "defuzzifier"

    def __post_init__(self) -> None:
        sizes = [len(shape) for shape in self.shapes]
        unordered = self.op == "maximum" and sorted(self.order) != [*range(max(sizes, default=1))]
        if not sizes or unordered or (self.boost and [*map(len, self.exponents)] != sizes):
            raise ValueError("the cells of a defuzzifier do not match")

    def forward(self, g: Tracer) -> int:
        heights = self._heights(g)
        if self.op == "bisector":
            return _bisector(g, heights)
        if self.op == "maximum":
            return _maximum(g, heights, self.order)
        if self.op != "centroid":
            peak = g.extreme(heights, largest=True)
            heights = [g.add(ops.Compare(0), g.dot([(x, 1), (peak, -1)])) for x in heights]
        if self.op == "middle of first plateau":
            heights = _first_run(g, heights)
        return _centre(g, heights, self.top)

    def _heights(self, g: Tracer) -> list[int]:
        strengths = [g.truth(g.names[name], self.bits) for name in self.strengths]
        heights = []
        for cell, samples in enumerate(zip(*self.shapes, strict=True)):
            rules = enumerate(zip(strengths, samples, strict=True))
            implied = [self._implied(g, a, h, rule, cell) for rule, (a, h) in rules if h > 0]
            heights.append(self._joined(g, implied) if implied else g.const(0))
        return heights

    def _implied(self, g: Tracer, a: Truth, sample: int, rule: int, cell: int) -> Truth:
        if self.implication == "product":
            # True times 2**bits + 1 is true in twice the bits, so nothing is rounded away.
            product = g.dot([(a.node, min(sample, a.true) * (a.true + 2) // a.true)])
            exact = self.op not in ("centroid", "bisector") and self.aggregation != "or"
            dropped = 0 if exact else max(0, 2 * a.bits - PRODUCT_BITS)
            return Truth(g.add(ops.Shift(dropped), product), 2 * a.bits - dropped)
        if self.boost is None:
            return Truth(g.add(ops.Clamp(0, sample), a.node), a.bits)
        halvings = g.dot([(g.names[self.boost], -1)], self.exponents[rule][cell])
        halved = ops.Table(0, tuple(sample >> k for k in range(a.bits + 1)))
        ceiling = g.add(halved, g.add(ops.Clamp(0, a.bits), halvings))
        return Truth(g.extreme([a.node, ceiling], largest=False), a.bits)

    def _joined(self, g: Tracer, implied: list[Truth]) -> int:
        if self.aggregation == "max":
            return g.extreme([a.node for a in implied], largest=True)
        if self.aggregation == "or":
            return t_conorm(g, implied).node
        total = g.dot((a.node, 1) for a in implied)
        return total if self.aggregation == "sum" else g.truth(total, implied[0].bits).node


@dataclass(frozen=True)
class Centroid(_Implied):
    """The only defuzzifier of format 1."""

    kind: Literal["centroid"] = "centroid"

    def forward(self, g: Tracer) -> int:
        shared = {field.name: getattr(self, field.name) for field in fields(_Implied)}
        return Defuzzifier(**shared, op="centroid").forward(g)


def _centre(g: Tracer, cells: list[int], top: int) -> int:
    # Laid out as a square, each cell is added twice in place of being multiplied by its index.
    side = 1 << (math.isqrt(len(cells)).bit_length() - 1)
    rows = [g.dot((x, 1) for x in cells[k : k + side]) for k in range(0, len(cells), side)]
    columns = [g.dot((x, 1) for x in cells[k::side]) for k in range(side)]
    area = g.dot((x, 1) for x in rows)
    by_row = [(x, 2 * side * k) for k, x in enumerate(rows)]
    moment = g.dot([*by_row, *((x, 2 * k) for k, x in enumerate(columns)), (area, 1)])
    return quotient(g, g.dot([(moment, top)]), g.dot([(area, 2 * len(cells))]), top)


def _bisector(g: Tracer, cells: list[int]) -> int:
    """The first cell by whose end half of the area is reached."""
    *areas, total_area = accumulate(cells, lambda a, b: g.dot([(a, 1), (b, 1)]))
    half = g.add(ops.Shift(1), g.dot([(total_area, 1)], 1))
    return g.dot((g.add(ops.Compare(1), g.dot([(half, 1), (x, -1)])), 1) for x in areas)


def _maximum(g: Tracer, cells: list[int], order: tuple[int, ...]) -> int:
    """The number of the highest cell. Each cell's rank fills the low bits, to settle ties."""
    bits, ranked = len(order).bit_length(), order[::-1]
    best = g.extreme([g.dot([(cells[k], 1 << bits)], rank) for rank, k in enumerate(ranked)], True)
    height, ranks = g.add(ops.Shift(bits), best), ops.Range(0, len(order) - 1)
    return g.add(
        ops.Table(0, ranked), g.add(ops.Dot((1, -(1 << bits))), best, height, within=ranks)
    )


def _first_run(g: Tracer, bits: list[int]) -> list[int]:
    """Clears the bits that follow the first run of ones."""
    ended, run = g.const(0), bits[:1]
    for before, here in pairwise(bits):
        falls = g.add(ops.Compare(1), g.dot([(before, 1), (here, -1)]))
        ended = g.extreme([ended, falls], largest=True)
        run.append(g.add(ops.Select(), ended, g.const(0), here))
    return run
