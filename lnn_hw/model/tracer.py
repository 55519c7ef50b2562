"""The graph builder that units write onto, and the bounds on their parameters."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field as Check

from lnn_hw.graph import ops, wide, windows
from lnn_hw.graph.graph import MAX_VALUE_BITS, Builder
from lnn_hw.graph.state import BIT, Register
from lnn_hw.model.truth import Truth, complement, holds
from lnn_hw.rules.limits import MAX_MEMBER_BITS, MAX_WINDOW

# The weights of a sum may be far wider than a value, since it is then computed in limbs.
MAX_WEIGHT_BITS = 400

Bits = Annotated[int, Check(ge=1, le=MAX_MEMBER_BITS)]
Amount = Annotated[int, Check(ge=0, le=MAX_VALUE_BITS)]
Integer = Annotated[int, Check(ge=-(1 << MAX_VALUE_BITS), le=1 << MAX_VALUE_BITS)]
Weight = Annotated[int, Check(ge=-(1 << MAX_WEIGHT_BITS), le=1 << MAX_WEIGHT_BITS)]
LongAmount = Annotated[int, Check(ge=0, le=MAX_WEIGHT_BITS)]
Period = Annotated[int, Check(ge=1, le=MAX_WINDOW)]
# State moves on the last of every so many samples, or where the truth value of this name holds.
Clock = Period | str
Entries = Annotated[tuple[Integer, ...], Check(min_length=1)]
Names = Annotated[tuple[str, ...], Check(min_length=1)]


class Tracer(Builder):
    """A builder that also knows which named signals are truth values, and their bits.

    If the model `has_clips`, one of its units will call `end_clips`.
    """

    def __init__(self, inputs: list[int], has_clips: bool = False) -> None:
        super().__init__(inputs)
        # Whether a clip ended on the last sample, and for a slower clock, since its last tick.
        self._ended = {1: self.register(BIT)} if has_clips else {}
        # Once all the units are traced, this node is 1 where a result is sent.
        self.sent = -1
        self.truths: dict[str, Truth] = {}
        # For each interlock between results, whether it has tripped since the last one.
        self.trips: list[Truth] = []
        self._waiting: list[tuple[str, int, Callable[[], int], bool]] = []
        self._counters: dict[tuple[int, Clock, bool], tuple[int, int]] = {}
        self._started: dict[Clock, int] = {}
        self._divisions: dict[tuple[wide.WideSum, int], tuple[wide.WideSum, int]] = {}

    def define(self, name: str, value: int | Truth) -> None:
        if name in self.names:
            raise ValueError("a name is used twice")
        if isinstance(value, Truth):
            self.truths[name] = value
            value = value.node
        self.names[name] = value

    def at_decisions(self, register: int, value: Callable[[], int]) -> None:
        """Has a register store a value wherever a result is sent. `close` adds the update."""
        self._waiting.append((self.origin, register, value, True))

    def at_triggers(self, register: int, value: Callable[[], int]) -> None:
        """Has a register store a value wherever a result is computed, even if it is withheld."""
        self._waiting.append((self.origin, register, value, False))

    def close(self, trigger: int | None, sent: int | None = None) -> None:
        """Makes the updates that `at_decisions` and `at_triggers` asked for.

        Results are `sent` on every trigger, unless that node is given too.
        """
        sent = trigger if sent is None else sent
        if self._waiting:
            self.sent = self.const(1) if sent is None else sent
        for origin, register, value, only_sent in self._waiting:
            self.origin = origin
            self.update(register, value(), sent if only_sent else trigger)

    def end_clips(self, ends: int) -> None:
        """Names the bit that is 1 on the last sample of each clip."""
        self.update(self._ended[1], ends)

    def afresh(self, register: int, period: int = 1) -> int:
        """A register's value, or its initial one on the first tick of each clip."""
        if not self._ended:
            return register
        if period not in self._ended:
            pending = self.register(BIT)
            self._ended[period] = ended = self.extreme([pending, self._ended[1]], largest=True)
            self.update(pending, self.add(ops.Select(), self.tick(period), self.const(0), ended))
        op = self.nodes[register].op
        assert isinstance(op, Register)
        return self.add(ops.Select(), self._ended[period], self.const(op.initial), register)

    def ticks(self, clock: Clock) -> int | None:
        """The node that is 1 on a clock's ticks, or None if every sample is one."""
        if isinstance(clock, str):
            return self.crisp(clock)
        return self.tick(clock) if clock > 1 else None

    def crisp(self, name: str) -> int:
        """A node that is 1 where a truth value is over one half."""
        truth = self.truths[name]
        return truth.node if truth.bits == 1 else holds(self, truth)

    def both(self, a: int, b: int) -> int:
        """The `and` of two bits, in the form which shows that `b` matters only where `a` is 1."""
        return self.add(ops.Select(), a, b, self.const(0))

    def started(self, clock: Clock) -> int:
        """A node that is 1 from the first tick of a clock on."""
        if clock not in self._started:
            self._started[clock] = self.update(self.register(BIT), self.const(1), self.ticks(clock))
        return self._started[clock]

    def counter(self, most: int, clock: Clock, of_clip: bool = False) -> tuple[int, int]:
        """Two nodes that count a clock's ticks: before this sample, and up to and with it.

        Both stop at `most`. They count from the start of the stream, or with `of_clip` of the clip.
        """
        key = most, clock, of_clip and bool(self._ended)
        if key not in self._counters:
            before = register = self.register(ops.Range(0, most))
            if of_clip and isinstance(clock, int):
                before = self.afresh(register, clock)
            after = self.update(register, self.dot([(before, 1)], 1), self.ticks(clock))
            self._counters[key] = before, after
        return self._counters[key]

    def has_run(self, ticks: int, period: Clock) -> int:
        """A node that is 1 where at least so many ticks of the stream came before this sample."""
        return self.add(ops.Compare(ticks), self.counter(ticks, period)[0])

    def ago(self, x: int, ticks: int, period: Clock, from_zero: bool) -> int:
        """The node `x` so many ticks ago. Before the stream it had its first value, or 0."""
        delayed = windows.ago(self, x, ticks, self.ticks(period))
        if not from_zero or not ticks:
            return delayed
        return self.add(ops.Select(), self.has_run(ticks, period), delayed, self.const(0))

    def magnitude(self, x: int) -> int:
        least, most = self.range(x)
        if least >= 0:
            return x
        within = ops.Range(max(0, -most), max(most, -least))
        return self.add(ops.Extreme(largest=True), x, self.dot([(x, -1)]), within=within)

    def literal(self, name: str, negated: bool) -> Truth:
        return complement(self, self.truths[name]) if negated else self.truths[name]

    def wide_sum(self, weights: dict[str, int], bias: int) -> wide.WideSum:
        return wide.WideSum(tuple((self.names[name], w) for name, w in weights.items()), bias)

    def divided(self, total: wide.WideSum, bits: int) -> tuple[wide.WideSum, int]:
        """The result of `wide.divided`, computed only once for all the limbs of a sum."""
        if (total, bits) not in self._divisions:
            self._divisions[total, bits] = wide.divided(self, total, bits)
        return self._divisions[total, bits]

    def scaled_sum(self, weights: dict[str, int], bias: int, shift: int) -> int:
        return wide.shifted(self, self.wide_sum(weights, bias), shift)

    def slope(self, source: str, gain: int, bias: int, shift: int, top: int) -> int:
        """The node of `(gain * source + bias) >> shift`, clamped from 0 to `top`."""
        x = self.names[source]
        if gain and not wide.fits(self, wide.WideSum(((x, gain),), bias)):
            # Only the codes between the ends of the slope have to be multiplied.
            first, last = sorted((end - bias) // gain for end in (0, top << shift))
            x = self.add(ops.Clamp(*ops.Clamp(first - 1, last + 1).range(self.range(x))), x)
        line = wide.shifted(self, wide.WideSum(((x, gain),), bias), shift)
        return self.add(ops.Clamp(0, top), line)

    def truth(self, node: int, bits: int) -> Truth:
        """A node clamped to a truth value."""
        return Truth(self.add(ops.Clamp(0, (1 << bits) - 1), node), bits)

    def extreme(self, nodes: list[int], largest: bool) -> int:
        """The greatest or the least of some nodes, by a balanced tree."""
        if len(nodes) == 1:
            return nodes[0]
        halves = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
        return self.add(ops.Extreme(largest), *(self.extreme(half, largest) for half in halves))
