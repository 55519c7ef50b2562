"""The graph builder that units write onto, and the bounds on their parameters."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field as Check

from lnn_hw.graph import ops, wide, windows
from lnn_hw.graph.graph import MAX_VALUE_BITS, Builder
from lnn_hw.model.truth import Truth, complement
from lnn_hw.rules.limits import MAX_MEMBER_BITS, MAX_WINDOW

# The weights of a sum may be far wider than a value, since it is then computed in limbs.
MAX_WEIGHT_BITS = 400

Bits = Annotated[int, Check(ge=1, le=MAX_MEMBER_BITS)]
Amount = Annotated[int, Check(ge=0, le=MAX_VALUE_BITS)]
Integer = Annotated[int, Check(ge=-(1 << MAX_VALUE_BITS), le=1 << MAX_VALUE_BITS)]
Weight = Annotated[int, Check(ge=-(1 << MAX_WEIGHT_BITS), le=1 << MAX_WEIGHT_BITS)]
LongAmount = Annotated[int, Check(ge=0, le=MAX_WEIGHT_BITS)]
Period = Annotated[int, Check(ge=1, le=MAX_WINDOW)]
Entries = Annotated[tuple[Integer, ...], Check(min_length=1)]
Names = Annotated[tuple[str, ...], Check(min_length=1)]


class Tracer(Builder):
    """A builder that also knows which named signals are truth values, and their bits."""

    def __init__(self, inputs: list[int]) -> None:
        super().__init__(inputs)
        self.truths: dict[str, Truth] = {}
        # For each interlock between results, whether it has tripped since the last one.
        self.trips: list[Truth] = []
        self._waiting: list[tuple[str, int, Callable[[], int]]] = []
        self._counters: dict[tuple[int, int], tuple[int, int]] = {}
        self._divisions: dict[tuple[wide.WideSum, int], tuple[wide.WideSum, int]] = {}

    def define(self, name: str, value: int | Truth) -> None:
        if name in self.names:
            raise ValueError("a name is used twice")
        if isinstance(value, Truth):
            self.truths[name] = value
            value = value.node
        self.names[name] = value

    def at_decisions(self, register: int, value: Callable[[], int]) -> None:
        """Has a register store a value wherever a result is due, once the model is whole."""
        self._waiting.append((self.origin, register, value))

    def close(self, due: int | None) -> None:
        """Makes the updates that `at_decisions` asked for."""
        for origin, register, value in self._waiting:
            self.origin = origin
            self.update(register, value(), due)

    def ticks(self, period: int) -> int | None:
        """The `when` of state that moves on the last of every so many samples."""
        return self.tick(period) if period > 1 else None

    def counter(self, most: int, period: int) -> tuple[int, int]:
        """The ticks before this sample, and those up to and with it. Both stop at `most`."""
        if (most, period) not in self._counters:
            before = self.register(ops.Range(0, most))
            after = self.update(before, self.dot([(before, 1)], 1), self.ticks(period))
            self._counters[most, period] = before, after
        return self._counters[most, period]

    def has_run(self, ticks: int, period: int) -> int:
        """1 where at least so many ticks of the stream came before this sample."""
        return self.add(ops.Compare(ticks), self.counter(ticks, period)[0])

    def ago(self, x: int, ticks: int, period: int, from_zero: bool) -> int:
        """`x` so many ticks ago. Before the stream it had its first value, or starts from zero."""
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
        """`wide.divided`, computed only once for all the limbs of a sum."""
        if (total, bits) not in self._divisions:
            self._divisions[total, bits] = wide.divided(self, total, bits)
        return self._divisions[total, bits]

    def scaled_sum(self, weights: dict[str, int], bias: int, shift: int) -> int:
        return wide.shifted(self, self.wide_sum(weights, bias), shift)

    def slope(self, source: str, gain: int, bias: int, shift: int, top: int) -> int:
        """`(gain * source + bias) >> shift`, clamped from 0 to `top`."""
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
