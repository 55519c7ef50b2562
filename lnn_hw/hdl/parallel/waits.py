"""Moves long waits between stages out of flip-flops and into spare block RAMs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from amaranth import Module, Signal, Value
from amaranth.lib.memory import Memory

RAM_WIDTH = 16
LONGEST = 255
# A block RAM has to save this many cells.
RAM_PRICE = 24


@dataclass(frozen=True)
class Conveyor:
    """A block RAM that delays some nets by `length` stages, in place of as many registers.

    Each of the `taps` is a net, and the stage in which it enters.
    """

    length: int
    taps: tuple[tuple[int, int], ...]

    @property
    def saving(self) -> int:
        return len(self.taps) * self.length - 2 * self.length.bit_length()

    def build(self, m: Module, name: str, moves: Value) -> tuple[Signal, Signal]:
        """Adds the RAM to a module, and returns the signals that enter it and leave it."""
        bits = self.length.bit_length()
        attrs = {"ram_style": "block", "no_rw_check": 1}
        m.submodules[name] = ram = Memory(
            shape=len(self.taps), depth=1 << bits, init=[], attrs=attrs
        )
        write, read = ram.write_port(), ram.read_port()
        head = Signal(bits, name=f"{name}_head", init=self.length - 1)
        tail = Signal(bits, name=f"{name}_tail")
        with m.If(moves):
            m.d.sync += [head.eq(head + 1), tail.eq(tail + 1)]
        m.d.comb += [write.addr.eq(head), write.en.eq(moves), read.addr.eq(tail), read.en.eq(moves)]
        return write.data, read.data


def conveyors(stops: Mapping[int, Sequence[int]], rams: int) -> list[Conveyor]:
    """Chooses up to `rams` block RAMs for the waits on which they save the most cells.

    `stops` holds, for each net, the stage that makes it and those that read it, in order. A wait
    keeps a flip-flop at either end, since a block RAM lies far from the logic.
    """
    waits = [
        (end - start - 2, net, start + 1)
        for net, stages in stops.items()
        for start, end in pairwise(stages)
        if end - start > 3
    ]
    chosen: list[Conveyor] = []
    while waits and len(chosen) < rams:
        waits.sort(reverse=True)
        longest = waits[:RAM_WIDTH]
        taps = tuple((net, stage) for _, net, stage in longest)
        options = (Conveyor(min(w[0], LONGEST), taps[: k + 1]) for k, w in enumerate(longest))
        best = max(options, key=lambda conveyor: conveyor.saving)
        if best.saving < RAM_PRICE:
            break
        chosen.append(best)
        for k, (length, net, stage) in enumerate(longest[: len(best.taps)]):
            waits[k] = length - best.length - 1, net, stage + best.length + 1
        waits = [wait for wait in waits if wait[0] > 1]
    return chosen
