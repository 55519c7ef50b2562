"""The units of an integer network. Each one's forward pass is written once, onto a graph."""

from dataclasses import Field, dataclass
from fractions import Fraction
from functools import reduce
from typing import Annotated, Any, ClassVar, Literal, Protocol

from pydantic import Field as Check

from lnn_hw.graph import ops, windows
from lnn_hw.graph.graph import Builder
from lnn_hw.model.tracer import (
    Bits,
    Clock,
    Integer,
    LongAmount,
    Names,
    Tracer,
    Weight,
)
from lnn_hw.model.truth import Truth, complement, holds, t_conorm, t_norm, widen
from lnn_hw.rules.limits import MAX_WINDOW

# A fractional L-neuron keeps its coefficients, and its result, to this many bits.
BLEND_BITS = 8

Share = Annotated[Fraction, Check(ge=0, le=1)]


class Unit(Protocol):
    """One named step of a model, which writes its forward pass onto a graph.

    It is a frozen dataclass in any module of this package, whose `kind` names it in `model.json`.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str: ...

    def forward(self, g: Tracer) -> int | Truth: ...


@dataclass(frozen=True)
class Sum:
    """The weighted sum `(weights . signals + bias) >> shift`.

    It serves for arithmetic, for a score, and for a reading with fewer bits.
    """

    name: str
    weights: dict[str, Weight]
    bias: Weight = 0
    shift: LongAmount = 0
    kind: Literal["sum"] = "sum"

    def forward(self, g: Tracer) -> int:
        return g.scaled_sum(self.weights, self.bias, self.shift)


@dataclass(frozen=True)
class Combine:
    """The product, the least or the greatest of some signals, or the magnitude of the first."""

    name: str
    op: Literal["*", "min", "max", "abs"]
    sources: Names
    kind: Literal["combine"] = "combine"

    def forward(self, g: Tracer) -> int:
        sources = [g.names[name] for name in self.sources]
        if self.op == "abs":
            return g.magnitude(sources[0])
        if self.op == "*" and sources[1:] == sources[:1]:
            square = ops.Range(0, max(map(abs, g.range(sources[0]))) ** 2)
            return g.add(ops.Multiply(), *sources, within=square)
        if self.op == "*":
            return reduce(lambda a, b: g.add(ops.Multiply(), a, b), sources)
        return g.extreme(sources, largest=self.op == "max")


@dataclass(frozen=True)
class Recent:
    """A function of the last `length` samples. `ema` is `length` times the exponential average.

    The least, the greatest or an earlier value of a truth value is one too. With a `period`, it
    takes only the last of every so many samples, or those on which the truth value of that name
    holds. Before the stream began, its source had its first value, or was 0 if it starts
    `from_zero`.
    """

    name: str
    op: Literal["ago", "sum", "min", "max", "ema"]
    source: str
    length: Annotated[int, Check(ge=1, le=MAX_WINDOW)]
    period: Clock = 1
    from_zero: bool = False
    kind: Literal["recent"] = "recent"

    def forward(self, g: Tracer) -> int | Truth:
        x, when = g.names[self.source], g.ticks(self.period)
        match self.op:
            case "sum" if self.from_zero:
                return self._sum_from_zero(g, x, when)
            case "sum":
                return windows.window_sum(g, x, self.length, when)
            case "ema":
                leak = self.length.bit_length() - 1
                return windows.exponential_sum(g, x, leak, when, self.from_zero)
            case "ago":
                y = g.ago(x, self.length, self.period, self.from_zero)
            case _:
                y = windows.window_extreme(g, x, self.length, self.op == "max", when)
                if self.from_zero and self.length > 1:
                    with_zero = g.add(ops.Extreme(self.op == "max"), y, g.const(0))
                    y = g.add(ops.Select(), g.has_run(self.length - 1, self.period), y, with_zero)
        return Truth(y, g.truths[self.source].bits) if self.source in g.truths else y

    def _sum_from_zero(self, g: Tracer, x: int, when: int | None) -> int:
        """The sum of a window that held zeros before the stream.

        The graph's windows repeat their first value before the stream, so that value is kept out of
        the window and added apart.
        """
        started, zero = g.has_run(1, self.period), g.const(0)
        bounds = g.range(x) | g.range(zero)
        stored = g.register(bounds)
        first = g.add(ops.Select(), started, stored, x)
        g.update(stored, first, when)
        later = windows.window_sum(g, g.add(ops.Select(), started, x, zero), self.length, when)
        inside = g.add(ops.Select(), g.has_run(self.length, self.period), zero, first)
        return g.add(ops.Dot((1, 1)), later, inside, within=g.range(later))


@dataclass(frozen=True)
class Between:
    """A crisp concept: `least <= source <= most`, where either end may be open."""

    name: str
    source: str
    least: Integer | None = None
    most: Integer | None = None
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
    gain: Integer
    bias: Weight
    shift: LongAmount
    bits: Bits
    kind: Literal["ramp"] = "ramp"

    def forward(self, g: Tracer) -> Truth:
        true = (1 << self.bits) - 1
        return Truth(g.slope(self.source, self.gain, self.bias, self.shift, true), self.bits)


@dataclass(frozen=True)
class LNeuron:
    """The paper's L-neuron: the `and` or the `or` of some conditioned truth values.

    Each literal is a truth signal and its `n`: 0 passes it, 1 negates it, and 1/2 ignores it.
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
    return g.truth(total, bits)


@dataclass(frozen=True)
class AtLeast:
    """The truth that at least `count` literals hold: `sum(literals) - (count - 1)`, clamped.

    Each literal is a name and whether it is negated.
    """

    name: str
    literals: tuple[tuple[str, bool], ...]
    count: Integer
    kind: Literal["at least"] = "at least"

    def forward(self, g: Tracer) -> Truth:
        votes = [g.literal(*literal) for literal in self.literals]
        bits = max((vote.bits for vote in votes), default=1)
        true = (1 << bits) - 1
        total = g.dot([(widen(g, vote, bits).node, 1) for vote in votes], (1 - self.count) * true)
        return g.truth(total, bits)


@dataclass(frozen=True)
class Interlock:
    """A rule that forces a `Choice` to `code` where `source`, or its negation, holds."""

    source: str
    negated: bool
    code: Integer


@dataclass(frozen=True)
class Allowed:
    """A rule that limits a `Choice` to some `codes` where `source`, or its negation, holds."""

    source: str
    negated: bool
    codes: Annotated[tuple[Integer, ...], Check(min_length=1)]


@dataclass(frozen=True)
class Choice:
    """The number of the highest score, and the first of equals, unless an interlock holds.

    Scores that are all truth values are compared as such, whatever their bits. `firsts` decide
    as interlocks do, but only among the codes that are `allowed`. Where those leave none, the first
    that holds gives its first code.
    """

    name: str
    scores: Names
    interlocks: tuple[Interlock, ...] = ()
    firsts: tuple[Interlock, ...] = ()
    allowed: tuple[Allowed, ...] = ()
    kind: Literal["choice"] = "choice"

    def forward(self, g: Tracer) -> int:
        scores = [g.names[name] for name in self.scores]
        if all(name in g.truths for name in self.scores):
            bits = max(g.truths[name].bits for name in self.scores)
            scores = [widen(g, g.truths[name], bits).node for name in self.scores]
        limits = [(_crisp(g, limit), limit.codes) for limit in self.allowed]
        bans = [[test for test, codes in limits if k not in codes] for k in range(len(scores))]
        free = {k: complement(g, t_conorm(g, tests)) for k, tests in enumerate(bans) if tests}
        worst = min(g.range(score).lo for score in scores) - 1
        for k, test in free.items():
            scores[k] = g.add(ops.Select(), test.node, scores[k], g.const(worst))
        deciding = [(_crisp(g, lock), lock.code) for lock in self.interlocks]
        if len(free) == len(scores):
            stuck = complement(g, t_conorm(g, list(free.values())))
            deciding += [(t_norm(g, [stuck, test]), codes[0]) for test, codes in limits]
        for rule in self.firsts:
            tests = [_crisp(g, rule), *([free[rule.code]] if rule.code in free else [])]
            deciding.append((t_norm(g, tests), rule.code))
        _, choice = tournament(g, scores)
        for test, code in reversed(deciding):
            choice = g.add(ops.Select(), test.node, g.const(code), choice)
        return choice


def _crisp(g: Tracer, test: Interlock | Allowed) -> Truth:
    return Truth(holds(g, g.literal(test.source, test.negated)), 1)


def tournament(g: Builder, scores: list[int], first: int = 0) -> tuple[int, int]:
    """The highest score and its number, counted from `first`. Of equals, the earliest wins."""
    if len(scores) == 1:
        return scores[0], g.const(first)
    half = 1 << ((len(scores) - 1).bit_length() - 1)
    a, a_number = tournament(g, scores[:half], first)
    b, b_number = tournament(g, scores[half:], first + half)
    keeps = g.add(ops.Compare(0), g.dot([(a, 1), (b, -1)]))
    within = ops.Extreme(largest=True).range(g.range(a), g.range(b))
    best = g.add(ops.Select(), keeps, a, b, within=within)
    return best, g.add(ops.Select(), keeps, a_number, b_number)
