"""Sums as heaps of bits, which rounds of carry chains compress into one row."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lnn_hw.graph.ops import Range
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.digits import signed_digits
from lnn_hw.hdl.parallel import cells, logic
from lnn_hw.hdl.parallel.netlist import FALSE, TRUE, Bit, Netlist, OffsetWord
from lnn_hw.hdl.parallel.offsets import OffsetConstraint

Add = Callable[[Sequence[Bit], Sequence[Bit], Bit, int], list[Bit]]
# A bit, the round from which it is ready, and whether the heap made it.
Entry = tuple[int, Bit, bool]
# In a heap of more bits than this, adders always gain by taking a third bit as their carry.
LARGE = 64
# Gates take fewer cells than carry chains to count up to this many bits of one column.
SMALL_COUNT = 64
# A comparison that ripples through LUTs may take this share of a clock period.
RIPPLE_SHARE = 1 / 3
# One more row of a product is chained for each so many nanoseconds of the period. With more, the
# operands would wait in registers.
ROW_TIME = 10


def longest_chain(target: Target) -> int:
    """The most columns that an adder can have within a clock period."""
    # Other chips pay more to enter a carry chain, and less for each bit of it.
    carry_bit = cells.CARRY_BIT if target.ice40 else cells.CARRY_BIT / 3
    return max(4, int((target.period - cells.CLOCK_TO_OUTPUT - cells.CARRY_ENTRY) / carry_bit))


def adders_in_a_stage(target: Target) -> int:
    """How many adders of a byte can follow each other within a clock period."""
    room = target.period - cells.CLOCK_TO_OUTPUT
    return max(1, int(room // (cells.CARRY_ENTRY + 8 * cells.CARRY_BIT)))


class Heap:
    """A sum, whose value is `constant` plus each bit of `columns[k]` times `2**k`.

    Its adders follow the plan that seems cheapest or, given a `rank`, a later one in that order.
    """

    def __init__(self, netlist: Netlist, target: Target, constant: int = 0) -> None:
        self.netlist, self.target, self.constant = netlist, target, constant
        self.columns: dict[int, dict[Bit, None]] = {}
        self.rank = 0

    def put(self, bit: Bit, column: int, sign: int = 1) -> None:
        if sign < 0:  # -x = not x - 1
            bit ^= 1
            self.constant -= 1 << column
        bits = self.columns.setdefault(column, {})
        if bit <= TRUE:
            self.constant += bit << column
        elif bit in bits:
            del bits[bit]
            self.put(bit, column + 1)
        elif bit ^ 1 in bits:
            del bits[bit ^ 1]
            self.constant += 1 << column
        else:
            bits[bit] = None

    def add(self, word: OffsetWord, weight: int = 1) -> None:
        self.constant += weight * word.offset
        for position, sign in signed_digits(weight):
            for k, bit in enumerate(word.bits):
                self.put(bit, position + k, sign)

    def multiply(self, a: Sequence[Bit], b: Sequence[Bit]) -> None:
        """Adds the product of two unsigned numbers, as one row for each bit of the shorter.

        Where gated adders can be had, each adds a row for one cell a bit in place of two.
        """
        netlist, (short, long) = self.netlist, sorted((a, b), key=len)
        distinct = len({bit >> 1 for bit in (*a, *b)} - {0}) == len(a) + len(b)
        gated = self.target.ice40 and distinct and 2 < len(long) <= longest_chain(self.target)
        rows = 1 + int(self.target.period / ROW_TIME) if gated else 1
        for start in range(0, len(short), rows):
            total = [netlist.both(short[start], bit) for bit in long]
            for k, gate in enumerate(short[start + 1 : start + rows], 1):
                kind = cells.GatedAdder(len(long), len(long) + 1, fed=False)
                total[k:] = netlist.cell(kind, [*total[k:], FALSE][: len(long)], long, [gate])
            for column, bit in enumerate(total, start):
                self.put(bit, column)

    def suits_gates(self, lone_bits: bool) -> bool:
        """Whether `reaches` takes fewer cells than carry chains would, and meets the clock.

        That is so for a small count of `lone_bits`, and on a slow clock for two numbers.
        """
        heights = [len(column) for column in self.columns.values() if column]
        if lone_bits:
            return sum(heights) * len(heights) <= SMALL_COUNT
        ripple = len(heights) * cells.LUT
        return max(heights, default=0) <= 2 and ripple <= RIPPLE_SHARE * self.target.period

    def reaches(self, bound: int) -> Bit:
        """Whether the sum is `bound` or more, in gates alone."""
        columns = [list(self.columns.get(k, ())) for k in range(max(self.columns, default=0) + 1)]
        return logic.sum_at_least(self.netlist, columns, bound - self.constant)

    def word(
        self, bounds: Range, constraint: OffsetConstraint | None = None, together: bool = False
    ) -> OffsetWord:
        """The sum, which is right wherever it lies within `bounds`.

        The constant stays in the offset unless the constraint needs it in the bits. With `together`
        the bits that come early wait for the rest.
        """
        # Where no constant would be added otherwise, one more bit is the lesser cost.
        spare, constraint = (0, constraint) if constraint else (1, OffsetConstraint(0, 0))
        offset, tight = constraint.nearest(self.constant), constraint.nearest(bounds.lo)
        width, least = ((bounds.hi - start).bit_length() for start in (offset, tight))
        if offset > bounds.lo or width > least + spare:
            offset, width = tight, least
        return OffsetWord(self.bits(offset, width, constraint.dropped, together), offset)

    def bits(
        self, offset: int, width: int, dropped: int = 0, together: bool = False
    ) -> tuple[Bit, ...]:
        """The sum less `offset`, modulo `2**width`. No one reads its low `dropped` bits."""
        netlist = self.netlist
        rows = [list(self.columns.get(k, ())) for k in range(width)]
        floor = max(map(netlist.level, rows), default=0) - 1 if together else 0
        columns = [
            [(math.ceil(max(floor, netlist.levels[bit >> 1])), bit, False) for bit in row]
            for row in rows
        ]
        constant = (self.constant - offset) % (1 << width)
        longest, per_stage = longest_chain(self.target), adders_in_a_stage(self.target)

        def run(plan: _AdderPlan, add: Add) -> tuple[float, tuple[Bit, ...]]:
            return _Compression(plan, add, netlist.shared, columns, dropped).run(constant)

        tall = sum(map(len, rows)) > LARGE
        feed_options = (True,) if tall else (True, False)
        plans = [
            _AdderPlan(longest, 1 / per_stage, not self.target.ice40, runs_on, feeds)
            for runs_on in (True, False)
            for feeds in feed_options
        ]
        if max(map(len, rows), default=0) + (1 if constant else 0) > 2:
            plans.sort(key=lambda plan: run(plan, lambda a, b, c, n: [_UNMADE | a[0] & 1] * n)[0])
        return run(plans[min(self.rank, len(plans) - 1)], netlist.add)[1]


# Stands for the results of adders in a plan that is only being priced.
_UNMADE = 1 << 62


@dataclass(frozen=True)
class _AdderPlan:
    """One way to cut a heap into adders. Which is cheapest depends on the heap's shape."""

    longest: int
    wait_cost: float  # cells for each round that a bit waits
    apart: bool  # whether complements stay among themselves to the end, as inverting is dear
    runs_on: bool  # whether an adder goes on through columns of one bit
    feeds: bool  # whether an adder takes a third bit as its carry


class _Compression:
    """One run of a plan, which adds up a heap's columns round by round, and counts the cost."""

    def __init__(
        self, plan: _AdderPlan, add: Add, shared: set[int], columns: list[list[Entry]], dropped: int
    ) -> None:
        self.plan, self.add, self.shared, self.dropped = plan, add, shared, dropped
        self.columns = [list(column) for column in columns]
        self.now = min((entry[0] for column in columns for entry in column), default=0)
        self.cost, self.marks_results = 0.0, True

    def run(self, constant: int) -> tuple[float, tuple[Bit, ...]]:
        """Returns the cells that the plan takes, and the bits of the sum."""
        for k, column in enumerate(self.columns):
            if constant >> k & 1:
                column.append((self.now, TRUE, False))
        while any(len(column) > 1 for column in self.columns):
            self._round()
            self.now += 1
        for column in self.columns[self.dropped :]:
            self._charge(column)
        return self.cost, tuple(column[0][1] if column else FALSE for column in self.columns)

    def _round(self) -> None:
        now, plan = self.now, self.plan
        # An adder takes its operands in one polarity, and shared sums have only one to give.
        complements: list[list[Entry]] = [[] for _ in self.columns]
        others: list[list[Entry]] = [[] for _ in self.columns]
        for k, column in enumerate(self.columns):
            self.columns[k] = []
            for entry in sorted(column, key=_order):
                heap = complements if self._negated(entry) else others
                (self.columns if entry[0] > now else heap)[k].append(entry)
        alone = not any(self.columns) and not any(complements)
        heights = [len(column) for column in others if len(column) > 1]
        if alone and heights[0] <= 3 and max(heights[1:], default=0) <= 2:
            self._sweep(others, runs_on=True, feeds=True, last=True)
        else:
            self.marks_results = not plan.apart
            self._sweep(complements, plan.runs_on, plan.feeds)
            self.marks_results = True
            self._sweep(others, plan.runs_on, plan.feeds)
            if alone and not any(self.columns):
                self._sweep(others, runs_on=True, feeds=True)
        # A complement that has waited a round was inverted on the way, in its flip-flop's LUT.
        joins = not plan.apart or not any(self._negated(e) for c in self.columns for e in c)
        for column, left, rest in zip(self.columns, complements, others, strict=True):
            column += [(ready, bit, joins) for ready, bit, _ in left] + rest

    def _negated(self, entry: Entry) -> bool:
        _, bit, from_heap = entry
        rigid = bit > TRUE if self.plan.apart else bit >> 1 in self.shared
        return rigid and bit & 1 == 1 and not from_heap

    def _sweep(
        self, ready: list[list[Entry]], runs_on: bool, feeds: bool, last: bool = False
    ) -> None:
        """Makes adders from the lowest column up. All but the `last` ones must remove a bit."""
        width, start = len(ready), 0
        while start < width:
            if len(ready[start]) < 2:
                start += 1
                continue
            third = len(ready[start]) > 2
            # A constant carry is free, and a signal lengthens the chain.
            free = third and ready[start][0][1] == TRUE
            fed = third and feeds and not free
            enters = fed or ready[start][-2][1] == TRUE
            longest = self.plan.longest - 2 if enters else self.plan.longest
            limit, end = min(width, start + longest), start + 1
            # Synthesis would break the chain at a column that holds only a constant.
            while end < limit and ready[end] and ready[end][-1][1] != TRUE:
                end += 1
            while not runs_on and len(ready[end - 1]) < 2:
                end -= 1
            pairs = sum(len(column) > 1 for column in ready[start:end])
            carries_in, carries_out = 1 if fed or free else 0, 1 if end < width else 0
            if pairs + carries_in <= carries_out and not last:
                start += 1
                continue
            carry = [ready[start].pop(0 if free else -1)] if fed or free else []
            self._adder(ready, start, end, carry)

    def _adder(self, ready: list[list[Entry]], start: int, end: int, carry: list[Entry]) -> None:
        a = [column.pop() for column in ready[start:end]]
        b = [column.pop() if column else (self.now, FALSE, False) for column in ready[start:end]]
        carry_bit = carry[0][1] if carry else FALSE
        width = min(end + 1, len(ready)) - start
        total = self.add([e[1] for e in a], [e[1] for e in b], carry_bit, width)
        self._charge(a + b + carry)
        self.cost += width + (1 if carry_bit > TRUE and end - start > 1 else 0)
        for k, bit in enumerate(total, start):
            if bit != FALSE:
                self.columns[k].append((self.now + 1, bit, self.marks_results))

    def _charge(self, entries: list[Entry]) -> None:
        """Adds the cost of the registers in which some bits have waited.

        Other cells often need the heap's operands delayed too, so their waiting costs less.
        """
        waits = (
            (self.now - t) * (1 if from_heap else 0.3)
            for t, bit, from_heap in entries
            if bit > TRUE
        )
        self.cost += self.plan.wait_cost * sum(waits)


def _order(entry: Entry) -> tuple[bool, bool]:
    """The sort key of a column's bits, from whose end the adders take.

    They take the bits that the heap made first, and constants last, since those wait for free.
    """
    return entry[1] > TRUE, entry[2]
