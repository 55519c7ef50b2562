"""The units that remember a condition, an earlier result, or a number that the host wrote."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import BIT, Count, Last
from lnn_hw.model.tracer import Clock, Integer, Period, Tracer
from lnn_hw.model.truth import Truth, holds
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_DURATION, MAX_FIELD_BITS

Duration = Annotated[int, Check(ge=1, le=MAX_DURATION)]


@dataclass(frozen=True)
class Lasting:
    """A bit that is 1 if a truth value was over one half on the last `length` samples.

    With `decisions`, the length counts the samples on which a result is computed.
    """

    name: str
    source: str
    length: Duration
    decisions: bool = False
    kind: Literal["lasting"] = "lasting"

    def forward(self, g: Tracer) -> Truth:
        now, no = holds(g, g.truths[self.source]), g.const(0)
        run = g.register(Range(0, max(self.length - 1, 1)))
        longer = g.add(ops.Select(), now, g.dot([(run, 1)], 1), no)
        if self.decisions:
            g.at_triggers(run, lambda: longer)
        else:
            g.update(run, longer)
        return Truth(g.add(ops.Select(), now, g.add(ops.Compare(self.length - 1), run), no), 1)


@dataclass(frozen=True)
class Since:
    """The number of samples since a truth value was last over one half.

    It starts at `most`, and saturates there.
    """

    name: str
    source: str
    most: Duration
    kind: Literal["since"] = "since"

    def forward(self, g: Tracer) -> int:
        age, now = g.register(Range(0, self.most), self.most), holds(g, g.truths[self.source])
        return g.update(age, g.add(ops.Select(), now, g.const(0), g.dot([(age, 1)], 1)))


@dataclass(frozen=True)
class SetReset:
    """A latch, which starts clear. Where both literals are over one half, it is set."""

    name: str
    set: tuple[str, bool]
    clear: tuple[str, bool]
    kind: Literal["latch"] = "latch"

    def forward(self, g: Tracer) -> Truth:
        state = g.register(BIT)
        unless_cleared = g.add(ops.Select(), holds(g, g.literal(*self.clear)), g.const(0), state)
        value = g.add(ops.Select(), holds(g, g.literal(*self.set)), g.const(1), unless_cleared)
        return Truth(g.update(state, value), 1)


@dataclass(frozen=True)
class Tripped:
    """The condition of an interlock, at its most true since its block of `period` samples began.

    Where a stream is known to end within a block, this makes a result due.
    """

    name: str
    source: str
    period: Period
    kind: Literal["tripped"] = "tripped"

    def forward(self, g: Tracer) -> Truth:
        x, bits = g.truths[self.source]
        so_far = g.register(Range(0, (1 << bits) - 1))
        goes_on = g.add(ops.Compare(1), g.add(Count(self.period)))
        in_block = g.add(ops.Select(), goes_on, so_far, g.const(0))
        g.trips.append(Truth(g.update(so_far, g.extreme([in_block, x], largest=True)), bits))
        return g.trips[-1]


@dataclass(frozen=True)
class Demanded:
    """The value that an interlock demanded of a number where it tripped in this block.

    That is the tightest `value` of a bound, and the latest of an `is`. A block has `period`
    samples, or with none is the whole recording. Where a trip waits for its turn instead, `period`
    names the truth value that says so. Before a trip, the result means nothing.
    """

    name: str
    op: Literal["is", "<=", ">="]
    value: str
    when: tuple[str, bool]
    top: Integer
    period: Clock | None
    kind: Literal["demanded"] = "demanded"

    def forward(self, g: Tracer) -> int:
        value = g.add(ops.Clamp(0, self.top), g.names[self.value])
        loosest = g.range(value).hi if self.op == "<=" else g.range(value).lo
        in_block = so_far = g.register(g.range(value), loosest)
        if self.op != "is":
            if isinstance(self.period, str):
                in_block = g.add(ops.Select(), g.crisp(self.period), so_far, g.const(loosest))
            elif self.period:
                goes_on = g.add(ops.Compare(1), g.add(Count(self.period)))
                in_block = g.add(ops.Select(), goes_on, so_far, g.const(loosest))
            value = g.extreme([in_block, value], largest=self.op == ">=")
        return g.update(
            so_far, g.add(ops.Select(), holds(g, g.literal(*self.when)), value, in_block)
        )


@dataclass(frozen=True)
class Earlier:
    """An output's code at the latest result before this sample, or `initial` until there is one."""

    name: str
    output: str
    top: Integer
    initial: Integer
    kind: Literal["earlier"] = "earlier"

    def forward(self, g: Tracer) -> int:
        code = g.register(Range(0, self.top), self.initial)
        g.at_decisions(code, lambda: g.names[self.output])
        return code


@dataclass(frozen=True)
class LastSample:
    """A bit that is 1 on the last sample of a recording."""

    name: str
    kind: Literal["last sample"] = "last sample"

    def forward(self, g: Tracer) -> Truth:
        return Truth(g.add(Last()), 1)


@dataclass(frozen=True)
class Setting:
    """A tunable number: a code that the host may write, which means `low + step * code`."""

    name: str
    low: Fraction
    high: Fraction
    step: Fraction
    unit: str
    default: Integer
    kind: Literal["setting"] = "setting"

    @property
    def field(self) -> Field:
        span = self.low, self.high, self.step
        return Field(self.name, self.name, "number", (), *span, "step", self.unit)

    def forward(self, g: Tracer) -> int:
        if not 0 < self.step <= self.high - self.low or self.field.width > MAX_FIELD_BITS:
            raise ValueError(f"the range of {self.name!r} makes no sense")
        return g.register(Range(0, self.field.top), self.default, tunable=self.name)
