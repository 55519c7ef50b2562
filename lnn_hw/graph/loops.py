"""A graph as short loops over packed arrays, for any machine that does one thing at a time.

`rolling.py` makes a `LoopProgram`. It computes each sample like this:

1. The `readings` go into the first cells.
2. On a stream's first sample, each cell of `frame` becomes 0, and then `initial` is stored.
3. Each section runs, unless its guard's cell holds 0. It takes one turn of each loop in its
   `order`, and the turns of a loop are taken from first to last.
4. A turn computes its steps in order, and stores those that have a `cell`.

The turns of a loop differ only in their numbers: the constants of their operations, and the cells
that they read and write. So one body serves them all, and those numbers are its packed arrays.
A step's operation is one of the graph's, with the meaning that `apply` gives it, or one of those
here. The option that a `Select` does not choose may be a cell that holds anything.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lnn_hw.graph import ops
from lnn_hw.graph.ops import Array, Namespace, Op, Range
from lnn_hw.graph.rates import Need
from lnn_hw.graph.tapes import Tape

COPY = ops.Dot((1,))


@dataclass(frozen=True)
class Row(ops.Dot):
    """A row of a layer: a sum of cells, whose number of terms differs from turn to turn."""


@dataclass(frozen=True)
class Magnitude(ops.Pure):
    """The greater of a value and its negative."""

    def apply(self, xp: Namespace, *args: Array) -> Array:
        return ops.Extreme(largest=True).apply(xp, args[0], ops.Dot((-1,)).apply(xp, *args))

    def range(self, *args: Range) -> Range:
        least, most = args[0]
        return Range(max(least, -most, 0), max(most, -least))


@dataclass(frozen=True, eq=False)
class RingArray(Op):
    """A ring buffer of `length` words, which may hold anything at power-up.

    Its operands are `x`, `started`, `oldest` and `newest`. Its value is the word at `oldest` if
    `started` is 1, and `x` otherwise. Then it stores `x` at `newest`.
    """

    length: int
    bounds: Range

    def range(self, *args: Range) -> Range:
        return self.bounds


@dataclass(frozen=True)
class Output(Op):
    """A step that sends its operand. The outputs come in order, and the last ends the sample."""

    number: int

    def range(self, *args: Range) -> Range:
        return args[0]


@dataclass(frozen=True)
class InputCell(Op):
    """An `Input` without its low `dropped` bits, or the mark `First` or `Last`."""

    source: Op
    dropped: int = 0

    def range(self, *args: Range) -> Range:
        return ops.Shift(self.dropped).range(self.source.range())


@dataclass(frozen=True, slots=True)
class CellOperand:
    """An operand that is read from a cell."""

    number: int


@dataclass(frozen=True, slots=True)
class StepOperand:
    """An operand that an earlier step of the turn computed."""

    step: int


# The value of the last step of the turn before, which may belong to another loop of the section.
PREVIOUS = StepOperand(-1)

Operand = CellOperand | StepOperand | ops.Const


class LoopStep(NamedTuple):
    """One operation of one turn.

    `bounds` holds the range of each operand. `origin` names its rule or neuron, and `names` the
    model's signals that have its value.
    """

    op: Op
    args: tuple[Operand, ...]
    bounds: tuple[Range, ...]
    range: Range
    cell: int | None
    origin: str = ""
    names: tuple[str, ...] = ()


Turn = tuple[LoopStep, ...]
Loop = tuple[Turn, ...]


@dataclass(frozen=True)
class LoopSection:
    """Loops that run on the same samples: those of `need`, on which the cell `guard` holds 1."""

    need: Need
    guard: int | None
    loops: tuple[Loop, ...]
    order: tuple[int, ...]


@dataclass(frozen=True)
class LoopProgram:
    """A graph as loops, with all the cells, tables and rings that a machine needs to run them.

    `cells` has the range of each cell. The `readings` come first, then the tunable registers from
    `tuned` on, the `frame`, and last the cells that values share in turn. The frame holds the state
    and the operands of rows, in the order in which they are stored. `first` is the cell that is 1
    on a stream's first sample, if there is any state to set. Of the frame, only the cells of
    `state` are read before they are stored, so the others may be left as they are then.
    """

    readings: tuple[InputCell, ...]
    cells: tuple[Range, ...]
    tuned: int
    frame: range
    state: tuple[int, ...]
    first: int | None
    initial: Mapping[int, int]
    tables: tuple[ops.Table, ...]
    rings: tuple[RingArray, ...]
    sections: tuple[LoopSection, ...]
    tapes: tuple[Tape, ...] = ()
