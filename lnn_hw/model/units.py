"""The units of an integer network. Each one's forward pass is written once, onto a graph."""

from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder
from lnn_hw.model.truth import Truth, complement, holds, t_conorm, t_norm, widen

MAX_TRUTH_BITS = 12
# A fractional L-neuron keeps its coefficients, and its result, to this many bits.
BLEND_BITS = 8

Bits = Annotated[int, Check(ge=1, le=MAX_TRUTH_BITS)]
Amount = Annotated[int, Check(ge=0, le=62)]
Share = Annotated[Fraction, Check(ge=0, le=1)]


class Tracer(Builder):
    """A builder that also knows which named signals are truth values, and their bits."""

    def __init__(self, inputs: list[int]) -> None:
        super().__init__(inputs)
        self.truths: dict[str, Truth] = {}

    def define(self, name: str, value: int | Truth) -> None:
        if isinstance(value, Truth):
            self.truths[name] = value
            value = value.node
        self.names[name] = value

    def literal(self, name: str, negated: bool) -> Truth:
        return complement(self, self.truths[name]) if negated else self.truths[name]

    def scaled_sum(self, weights: dict[str, int], bias: int, shift: int) -> int:
        total = self.dot([(self.names[name], w) for name, w in weights.items()], bias)
        return self.add(ops.Shift(shift), total)


@dataclass(frozen=True)
class Sum:
    """`(weights . signals + bias) >> shift`: arithmetic, a score, or a reading with fewer bits."""

    name: str
    weights: dict[str, int]
    bias: int = 0
    shift: Amount = 0
    kind: Literal["sum"] = "sum"

    def forward(self, g: Tracer) -> int:
        return g.scaled_sum(self.weights, self.bias, self.shift)


@dataclass(frozen=True)
class Combine:
    """The product, the least or the greatest of some signals."""

    name: str
    op: Literal["*", "min", "max"]
    sources: Annotated[tuple[str, ...], Check(min_length=1)]
    kind: Literal["combine"] = "combine"

    def forward(self, g: Tracer) -> int:
        op = ops.Multiply() if self.op == "*" else ops.Extreme(self.op == "max")
        return reduce(lambda a, b: g.add(op, a, b), (g.names[name] for name in self.sources))


@dataclass(frozen=True)
class Between:
    """A crisp concept: `least <= source <= most`, where either end may be open."""

    name: str
    source: str
    least: int | None = None
    most: int | None = None
    kind: Literal["between"] = "between"

    def forward(self, g: Tracer) -> Truth:
        def reaches(at: int) -> Truth:
            return Truth(g.add(ops.Compare(at), g.names[self.source]), 1)

        sides = [] if self.least is None else [reaches(self.least)]
        if self.most is not None:
            sides.append(complement(g, reaches(self.most + 1)))
        return t_norm(g, sides)


@dataclass(frozen=True)
class Ramp:
    """A fuzzy concept: `(gain * source + bias) >> shift`, clamped to a truth value."""

    name: str
    source: str
    gain: int
    bias: int
    shift: Amount
    bits: Bits
    kind: Literal["ramp"] = "ramp"

    def forward(self, g: Tracer) -> Truth:
        line = g.scaled_sum({self.source: self.gain}, self.bias, self.shift)
        return Truth(g.add(ops.Clamp(0, (1 << self.bits) - 1), line), self.bits)


@dataclass(frozen=True)
class LNeuron:
    """Each literal is a truth signal and its `n`: 0 passes it, 1 negates it, 1/2 ignores it.

    `alpha` is 1 for `and` and 0 for `or`. Other values of either cost more hardware.
    """

    name: str
    literals: tuple[tuple[str, Share], ...]
    alpha: Share
    kind: Literal["l-neuron"] = "l-neuron"

    def forward(self, g: Tracer) -> Truth:
        if self.alpha in (0, 1):
            return self._norm(g, int(self.alpha))
        both = [self._norm(g, 1), self._norm(g, 0)]
        return _mix(g, list(zip(both, (self.alpha, 1 - self.alpha), strict=True)))  # equation 11

    def _norm(self, g: Tracer, z: int) -> Truth:
        conditioned = [_condition(g, name, n, z) for name, n in self.literals if 2 * n != 1]
        return (t_norm if z else t_conorm)(g, conditioned)


def _condition(g: Tracer, name: str, n: Fraction, z: int) -> Truth:
    """Variable conditioning (equation 5), which for a given `n` and `z` is a straight line."""
    if n in (0, 1):
        return g.literal(name, n == 1)
    constant = (1 - 2 * n) ** 2 * n + 4 * n * (1 - n) * z
    return _mix(g, [(g.truths[name], -((2 * n - 1) ** 3))], constant)


def _mix(g: Tracer, terms: list[tuple[Truth, Fraction]], constant: Fraction = Fraction(0)) -> Truth:
    bits = max(BLEND_BITS, *(a.bits for a, _ in terms))
    true, one = (1 << bits) - 1, 1 << BLEND_BITS
    weights = [(a.node, round(w * one * true / a.true)) for a, w in terms]
    total = g.add(ops.Shift(BLEND_BITS), g.dot(weights, round(constant * one * true) + one // 2))
    return Truth(g.add(ops.Clamp(0, true), total), bits)


@dataclass(frozen=True)
class AtLeast:
    """`sum(literals) - (count - 1)`, clamped. Each literal is a name and whether it is negated."""

    name: str
    literals: tuple[tuple[str, bool], ...]
    count: int
    kind: Literal["at least"] = "at least"

    def forward(self, g: Tracer) -> Truth:
        votes = [g.literal(*literal) for literal in self.literals]
        bits = max((vote.bits for vote in votes), default=1)
        true = (1 << bits) - 1
        total = g.dot([(widen(g, vote, bits).node, 1) for vote in votes], (1 - self.count) * true)
        return Truth(g.add(ops.Clamp(0, true), total), bits)


@dataclass(frozen=True)
class Neuron:
    """An ordinary neuron: `table[((weights . signals + bias) >> shift) - first]`.

    Beyond its ends the table holds its first and last entries.
    """

    name: str
    weights: dict[str, int]
    bias: int
    shift: Amount
    first: int
    table: Annotated[tuple[int, ...], Check(min_length=1)]
    kind: Literal["neuron"] = "neuron"

    def forward(self, g: Tracer) -> int:
        total = g.scaled_sum(self.weights, self.bias, self.shift)
        index = g.add(ops.Clamp(self.first, self.first + len(self.table) - 1), total)
        return g.add(ops.Table(self.first, self.table), index)


@dataclass(frozen=True)
class Interlock:
    source: str
    negated: bool
    code: int


@dataclass(frozen=True)
class Choice:
    """The number of the highest score, and the first of equals, unless an interlock holds.

    Scores that are all truth values are compared as such, whatever their bits.
    """

    name: str
    scores: Annotated[tuple[str, ...], Check(min_length=1)]
    interlocks: tuple[Interlock, ...] = ()
    kind: Literal["choice"] = "choice"

    def forward(self, g: Tracer) -> int:
        scores = [g.names[name] for name in self.scores]
        if all(name in g.truths for name in self.scores):
            bits = max(g.truths[name].bits for name in self.scores)
            scores = [widen(g, g.truths[name], bits).node for name in self.scores]
        _, choice = _best(g, scores, 0)
        for lock in reversed(self.interlocks):
            tripped = holds(g, g.literal(lock.source, lock.negated))
            choice = g.add(ops.Select(), tripped, g.const(lock.code), choice)
        return choice


def _best(g: Builder, scores: list[int], first: int) -> tuple[int, int]:
    """The highest score and its number, by a tournament."""
    if len(scores) == 1:
        return scores[0], g.const(first)
    half = 1 << ((len(scores) - 1).bit_length() - 1)
    (a, a_number), (b, b_number) = (
        _best(g, scores[:half], first),
        _best(g, scores[half:], first + half),
    )
    keeps = g.add(ops.Compare(0), g.dot([(a, 1), (b, -1)]))
    within = ops.Extreme(largest=True).range(g.range(a), g.range(b))
    return g.add(ops.Select(), keeps, a, b, within=within), g.add(
        ops.Select(), keeps, a_number, b_number
    )


Unit = Annotated[
    Sum | Combine | Between | Ramp | LNeuron | AtLeast | Neuron | Choice,
    Check(discriminator="kind"),
]
