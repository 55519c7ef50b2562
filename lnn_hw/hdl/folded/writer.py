"""Writes instructions that run several times in a sample, each time with other numbers.

A number that is the same each time goes into the program or into a constant's cell. One that
differs goes into the stream, in as few symbols as it needs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lnn_hw.graph.ops import Range
from lnn_hw.hdl.folded.instructions import (
    Action,
    Base,
    BasicBlock,
    Column,
    EngineParts,
    Instruction,
)
from lnn_hw.hdl.folded.storage import EngineStorage

# A word of the program is worth this many symbols of the stream.
WORD_SYMBOLS = 4
SCALED = {
    Action.LOAD: Action.SCALE,
    Action.LOAD_IF: Action.SCALE_IF,
    Action.LOAD_UNLESS: Action.SCALE_UNLESS,
    Action.ADD: Action.WEIGH,
}


@dataclass
class Machine:
    """What all routines share, and the bits that each of the engine's registers needs for them."""

    path: EngineParts
    storage: EngineStorage
    accumulator_bits: int = 2
    factor_bits: int = 0
    width_bits: int = 0
    left_bits: int = 0


def is_uniform(column: Sequence[int]) -> bool:
    return column.count(column[0]) == len(column)


def minus(a: Column, b: Column) -> Column:
    return tuple(x - y for x, y in zip(a, b, strict=True))


def highest_first(number: int, symbols: int, path: EngineParts) -> list[tuple[int, int]]:
    return [(number >> k * path.symbol_bits, 1) for k in reversed(range(symbols))]


class InstructionWriter:
    """A writer of instructions that run `passes` times in a sample.

    It appends to the last of its `blocks`. `frame`, `pointer` and `width` are what those registers
    hold in each pass, or None where that is not known.
    """

    def __init__(self, machine: Machine, passes: int, frame: Column | None = None) -> None:
        self.machine, self.path, self.storage = machine, machine.path, machine.storage
        self.passes, self.blocks = passes, [BasicBlock()]
        self.frame = frame
        self.pointer: Column | None = None
        self.width: Column | None = None

    def same(self, number: int) -> Column:
        return (number,) * self.passes

    def emit(self, action: Action, base: Base = Base.ZERO, field: int = 0) -> Instruction:
        self.blocks[-1].code.append(instruction := Instruction(action, base, field))
        return instruction

    def reach(self, cells: Column) -> tuple[Base, int] | None:
        """The base and the field that give some addresses without the pointer."""
        if is_uniform(cells):
            return Base.ZERO, cells[0]
        if self.frame and is_uniform(offsets := minus(cells, self.frame)):
            return Base.FRAME, offsets[0]
        return None

    def at(self, action: Action, cells: Column) -> Instruction:
        """Emits an instruction on one cell in each pass, and sets the pointer first if need be."""
        if (address := self.reach(cells)) is None:
            if self.pointer is None or not is_uniform(minus(cells, self.pointer)):
                self.pointer = minus(cells, self.same(min(cells)))
                self._take(Action.POINT, self.pointer)
            address = Base.POINTER, cells[0] - self.pointer[0]
        instruction = self.emit(action, *address)
        instruction.cells = cells
        return instruction

    def advance(self, cells: Column) -> None:
        """Stores the accumulator in the next cell of the frame."""
        assert self.frame and minus(cells, self.frame) == self.same(1)
        self.emit(Action.STORE, Base.ADVANCE, 1).cells = self.frame = cells

    def span(self, firsts: Column, counts: Column) -> None:
        """Prepares a row or a sweep of so many cells."""
        self.machine.left_bits = max(self.machine.left_bits, (max(counts) - 1).bit_length())
        self.at(Action.COUNT, minus(counts, self.same(1)))
        self.at(Action.AIM, minus(firsts, self.same(1)))
        self.pointer = None

    def widen(self, needs: Column) -> Column:
        """Makes the width at least what each pass `needs`, in the way that costs least."""
        most = max(needs)
        fixed = self.passes * (most + 1) + WORD_SYMBOLS
        taken = sum(needs) + self.passes * self.path.symbols((most - 1).bit_length()) + WORD_SYMBOLS
        enough = self.width and min(minus(self.width, needs)) >= 0
        if self.width and enough and sum(self.width) <= min(fixed, taken):
            return self.width
        return self.set_width(needs if taken < fixed else self.same(most))

    def set_width(self, width: Column) -> Column:
        if width != self.width:
            self.width = width
            self.machine.width_bits = max(self.machine.width_bits, (max(width) - 1).bit_length())
            if is_uniform(width):
                self.emit(Action.WIDTH, field=width[0] - 1)
            else:
                self._take(Action.TAKE_WIDTH, minus(width, self.same(1)))
        return width

    def weigh(self, action: Action, cells: Column, weights: Column) -> None:
        width = self.widen(tuple(map(self.path.digits, weights)))
        instruction = self.at(action, cells)
        instruction.cycles = width
        instruction.feed = [(pair,) for pair in zip(weights, width, strict=True)]

    def number(self, action: Action, numbers: Column) -> None:
        """Loads or adds a number."""
        storage, value = self.storage, numbers[0]
        if not is_uniform(numbers) or not storage.has_room_for(value):
            self.weigh(SCALED[action], self.same(storage.constant(1)), numbers)
        elif action == Action.ADD and storage.has(-value):
            self.at(Action.SUBTRACT, self.same(storage.constant(-value)))
        else:
            self.at(action, self.same(storage.constant(value)))

    def shift(self, amounts: Column, rounds: bool) -> None:
        if is_uniform(amounts):
            instruction = self.emit(Action.ROUND if rounds else Action.SHIFT, field=amounts[0] - 1)
        else:
            self.set_width(amounts)
            instruction = self.emit(Action.ROUND_BY_WIDTH if rounds else Action.SHIFT_BY_WIDTH)
        instruction.cycles = tuple(map(self.path.shift_cycles, amounts))

    def exact(self, ranges: Iterable[Range]) -> None:
        """Widens the accumulator for values whose sign matters. Sums may wrap on the way."""
        widest = max(bounds.signed_width for bounds in ranges)
        self.machine.accumulator_bits = max(self.machine.accumulator_bits, widest)

    def _take(self, action: Action, numbers: Column) -> None:
        symbols = self.path.symbols(max(numbers).bit_length())
        instruction = self.emit(action, field=symbols - 1)
        instruction.cycles = self.same(symbols)
        instruction.feed = [highest_first(number, symbols, self.path) for number in numbers]
