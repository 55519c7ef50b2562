"""A timing diagram from the changes that the bench recorded on the core's ports."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from lnn_hw import words
from lnn_hw.model.ports import Ports

MOST_COLUMNS = 22


@dataclass(frozen=True)
class WaveSegment:
    """Columns in which a wire holds one value. `text` is empty for a word that is not valid."""

    start: int
    length: int
    high: bool
    text: str


@dataclass(frozen=True)
class Diagram:
    """A timing diagram of the core's ports.

    A column is a clock cycle, or None where cycles in which nothing changes are left out.
    """

    cycles: list[int | None]
    wires: dict[str, list[WaveSegment]]
    transfers: dict[str, list[int]]


def draw(ports: Ports, recorded: Mapping[str, str]) -> Diagram:
    changes = {
        wire: [(int(cycle), bits) for cycle, bits in (c.split(":") for c in text.split())]
        for wire, text in recorded.items()
    }

    def at(wire: str, cycle: int) -> str:
        return changes[wire][bisect_right(changes[wire], cycle, key=lambda c: c[0]) - 1][1]

    def word(side: str, cycle: int) -> str:
        return at(f"{side}_axis_tdata", cycle) if at(f"{side}_axis_tvalid", cycle) == "1" else ""

    events = {
        cycle
        for wire, seen in changes.items()
        for cycle, _ in seen
        if not wire.endswith("tdata") or word(wire[0], cycle)
    }
    cycles: list[int | None] = []
    for cycle in sorted(events | {cycle - 1 for cycle in events if cycle > 1}):
        previous = cycles[-1] if cycles else None
        skipped = range(previous + 1, cycle) if previous else range(0)
        cycles += [*(skipped if len(skipped) < 2 else [None]), cycle]
    cycles = cycles[:MOST_COLUMNS]
    shown = [cycle or (cycles[k - 1] or 0) + 1 for k, cycle in enumerate(cycles)]

    wires = {}
    for wire in changes:
        side, is_word = wire[0], wire.endswith("tdata")
        runs, start = [], 0
        for bits, group in groupby(word(side, c) if is_word else at(wire, c) for c in shown):
            text = _result(ports, bits) if side == "m" and is_word and bits else bits
            runs.append(WaveSegment(start, length := len(list(group)), bits == "1", text))
            start += length
        wires[wire] = runs
    transfers = {
        side: [
            column
            for column, cycle in enumerate(cycles)
            if cycle and word(side, cycle) and at(f"{side}_axis_tready", cycle) == "1"
        ]
        for side in "sm"
    }
    return Diagram(cycles, wires, transfers)


def _result(ports: Ports, bits: str) -> str:
    codes = ports.outputs.unpack(words.from_ints([int(bits, 16)], ports.outputs.size))
    return ports.outputs.fields[0].shown(int(codes[0, 0]))
