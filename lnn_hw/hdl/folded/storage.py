"""Where the folded engine keeps its cells, constants, tables and rings.

The near memory is as wide as the widest cell. Long arrays of narrower words go into a far memory of
their own if that is smaller, and have negative addresses there. Captured tapes are the whole
far memory, which then lies outside the engine.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from operator import or_

from amaranth import Shape

from lnn_hw.graph import ops
from lnn_hw.graph.loops import LoopProgram, RingArray
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import Register
from lnn_hw.graph.tapes import Tape
from lnn_hw.hdl.core import Resources, Target
from lnn_hw.hdl.memories import SPRAM_BITS, SPRAM_WORDS

Array = ops.Table | RingArray | Tape

# The near memory may grow to a multiple of this width, to hold a constant.
WORD_BITS = 16
# What a far memory adds to an engine, beside a cell for each bit of its words.
FAR_CELLS = 30


@dataclass(frozen=True)
class Far:
    """The arrays of a far memory, which is block RAM or else the UP5K's single-port RAM."""

    arrays: tuple[Array, ...] = ()
    single_port: bool = False

    @property
    def captured(self) -> bool:
        return any(isinstance(array, Tape) and array.captured for array in self.arrays)

    @property
    def length(self) -> int:
        return sum(map(_length, self.arrays))

    @property
    def address_bits(self) -> int:
        return max(1, (self.length - 1).bit_length())

    @property
    def shape(self) -> Shape:
        bounds = reduce(or_, map(_bounds, self.arrays), Range(0, 1))
        return Shape.cast(range(bounds.lo, bounds.hi + 1))

    def resources(self, target: Target) -> Resources:
        if not self.arrays:
            return Resources()
        width = self.shape.width
        if self.captured:
            return Resources(FAR_CELLS + width)
        if self.single_port:
            blocks = -(-self.length // SPRAM_WORDS) * -(-width // SPRAM_BITS)
            return Resources(FAR_CELLS + width, sprams=blocks)
        return Resources(FAR_CELLS + width, target.blocks(self.length, width))


class EngineStorage:
    """The layout and the initial contents of an engine's memories.

    The near memory holds the program's cells, then arrays, then constants and scratch cells.
    """

    def __init__(self, program: LoopProgram, tunables: Sequence[Register], far: Far) -> None:
        self.far, self.length = far, len(program.cells)
        self.bits = max([2, *(bounds.signed_width for bounds in program.cells)])
        self.contents = {program.tuned + k: register.initial for k, register in enumerate(tunables)}
        self.bases: dict[Array, int] = {}
        start = -1 << far.address_bits
        for array in far.arrays:
            self.bases[array], start = start, start + _length(array)
        for array in _arrays(program):
            if array not in self.bases:
                self.bases[array] = self._reserve(_length(array))
                self.holds(_bounds(array))
        for table in program.tables:
            self.contents |= zip(count(self.bases[table]), table.entries)
        self._constants: dict[int, int] = {}
        self._scratch: list[int] = []

    @property
    def extras(self) -> int:
        return len(self._constants) + len(self._scratch)

    def holds(self, bounds: Range) -> None:
        """Widens the near memory, if need be, to hold values within `bounds`."""
        self.bits = max(self.bits, bounds.signed_width)

    def has_room_for(self, value: int) -> bool:
        """Whether a constant fits a cell, in the blocks that the cells take anyway."""
        return Range(value, value).signed_width <= -(-self.bits // WORD_BITS) * WORD_BITS

    def has(self, value: int) -> bool:
        return value in self._constants

    def constant(self, value: int) -> int:
        if value not in self._constants:
            self._constants[value] = cell = self._reserve(1)
            self.contents[cell] = value
            self.holds(Range(value, value))
        return self._constants[value]

    def scratch(self, number: int) -> int:
        """A cell for a value that does not outlive its turn."""
        while len(self._scratch) <= number:
            self._scratch.append(self._reserve(1))
        return self._scratch[number]

    def _reserve(self, length: int) -> int:
        self.length += length
        return self.length - length


def choose_far(program: LoopProgram, extras: int, target: Target) -> Far:
    """The far memory that gives the least size in all, with `extras` more cells in the near one."""
    arrays = _arrays(program)
    if captured := [tape for tape in program.tapes if tape.captured]:
        # With the longest first, each starts at a multiple of its length.
        return Far(tuple(sorted(captured, key=_length, reverse=True)))

    def size(far: Far) -> tuple[int, float]:
        near = [array for array in arrays if array not in far.arrays]
        length = len(program.cells) + extras + sum(map(_length, near))
        bits = max([2, *(bounds.signed_width for bounds in (*program.cells, *map(_bounds, near)))])
        needs = far.resources(target) + Resources(0, target.blocks(length, bits))
        return max(needs.sprams - target.sprams, 0), target.size(needs)

    return min(_splits(arrays, target), key=size)


def _splits(arrays: list[Array], target: Target) -> Iterator[Far]:
    """Yields the candidates for a far memory: none, and the arrays up to each width."""
    yield Far()
    for widest in sorted({_bounds(array).signed_width for array in arrays}):
        narrow = [array for array in arrays if _bounds(array).signed_width <= widest]
        unsigned = [array for array in narrow if _bounds(array).lo >= 0]
        for chosen in (narrow, unsigned):
            yield Far(tuple(chosen))
            if target.sprams:
                # A single-port RAM has no contents at power-up, so it cannot hold a table.
                yield Far(
                    tuple(x for x in chosen if not isinstance(x, ops.Table)), single_port=True
                )


def _arrays(program: LoopProgram) -> list[Array]:
    return [*program.tables, *program.rings, *program.tapes]


def _length(array: Array) -> int:
    if isinstance(array, Tape):
        return 2 * array.samples if array.captured else array.samples
    return array.length if isinstance(array, RingArray) else len(array.entries)


def _bounds(array: Array) -> Range:
    if isinstance(array, RingArray | Tape):
        return array.bounds
    return Range(min(array.entries), max(array.entries))
