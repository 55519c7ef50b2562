"""The folded engine's instructions.

An instruction is an action and an address, which is a field of its word plus a base. It reads
memory in the cycle that issues it, and changes the accumulator or writes memory `lag` cycles later.
The numbers that differ between the turns of a loop are not in the program. They come from the
stream: a memory that is read from start to end, one symbol of a few bits in a cycle.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto

# One number for each time that an instruction runs in a sample.
Column = tuple[int, ...]
# A number in the stream and how many symbols it takes, the lowest first.
Packed = tuple[int, int]


class Base(IntEnum):
    """What an instruction's field is added to."""

    ZERO = 0
    POINTER = 1
    FRAME = 2
    ADVANCE = 3  # the frame, which a store then moves to its address


class Action(Enum):
    """What an instruction does.

    In the comments, `x` is the cell at the address. A weight is the next `width` symbols of the
    stream.
    """

    LOAD = auto()
    LOAD_IF = auto()  # if the flag is set
    LOAD_UNLESS = auto()
    LOAD_NEGATED = auto()
    ADD = auto()
    ADD_IF = auto()
    TEST = auto()  # the lowest bit of x becomes the flag
    SUBTRACT = auto()
    SCALE = auto()  # load x times a weight
    SCALE_IF = auto()
    SCALE_UNLESS = auto()
    TIMES = auto()  # load x times the factor, which has `width` symbols
    WEIGH = auto()  # add x times a weight
    FACTOR = auto()  # x becomes the factor
    ROW = auto()  # weigh each of the counted cells after the pointer
    SPARSE_ROW = auto()  # the same, with a gap in the stream before each weight
    VARIED_ROW = auto()  # a row in which a symbol tells how much shorter each weight is

    STORE = auto()
    STORE_AND_WAIT = auto()
    CLEAR = auto()  # store in each of the counted cells after the pointer
    INPUT = auto()  # the same, with the reading of each cell's number
    FRAME = auto()  # the address becomes the frame
    AIM = auto()  # the address becomes the pointer
    COUNT = auto()  # the next row or sweep takes one cell more than the address
    EMIT = auto()  # keep the accumulator as the output that the address numbers
    JUMP = auto()
    BRANCH = auto()  # jump if the next symbol is odd
    SKIP = auto()  # jump in the program and in the stream, if the cell just tested is even

    # These have no address. A field counts from 0 for one symbol or bit.
    SHIFT = auto()  # right, by the field
    ROUND = auto()  # the same, to the nearest
    SHIFT_BY_WIDTH = auto()
    ROUND_BY_WIDTH = auto()
    COMPARE = auto()  # the accumulator and the flag become 1 unless it is negative, else 0
    MAGNITUDE = auto()
    FLOOR = auto()  # the accumulator becomes 0 if it is negative
    CEILING = auto()  # the same, unless it is
    POINT = auto()  # the next symbols become the pointer, the highest first
    TAKE_WIDTH = auto()  # the same for the width
    WIDTH = auto()  # the field becomes the width
    INDEX = auto()  # the accumulator becomes the pointer
    NEGATE = auto()
    ACCEPT = auto()  # take the sample from the port
    END = auto()
    FINISH = auto()  # end, with the last output in the accumulator


_ACTIONS = list(Action)
_ADDRESSED = _ACTIONS.index(Action.SHIFT)
OPCODE_BITS = 7

READS = frozenset(_ACTIONS[: _ACTIONS.index(Action.STORE)])
ROWS = frozenset({Action.ROW, Action.SPARSE_ROW, Action.VARIED_ROW})
SCALES = frozenset({Action.SCALE, Action.SCALE_IF, Action.SCALE_UNLESS})
WEIGHS = SCALES | ROWS | {Action.WEIGH}
SWEEPS = frozenset({Action.CLEAR, Action.INPUT})
STORES = SWEEPS | {Action.STORE, Action.STORE_AND_WAIT}
ROUNDS = frozenset({Action.ROUND, Action.ROUND_BY_WIDTH})
SHIFTS = ROUNDS | {Action.SHIFT, Action.SHIFT_BY_WIDTH}
TAKES = frozenset({Action.POINT, Action.TAKE_WIDTH})
ENDS = frozenset({Action.END, Action.FINISH})
# These take a symbol of the stream in each of their cycles.
STREAMS = WEIGHS | TAKES | {Action.BRANCH}
# After these, nothing is issued until they have taken effect.
WAITS = SWEEPS | ENDS | {Action.STORE_AND_WAIT, Action.INDEX}
# A gap in a sparse row is a sum of symbols of at most this many bits. It goes on while they are
# all ones.
GAP_BITS = 4
# An engine that leaps shifts by two to this power in a cycle.
LEAP_BITS = 2


@dataclass(frozen=True)
class EngineParts:
    """The options of an engine's datapath. Each lane adds two bits of a weight a cycle.

    An engine that `leaps` is built for speed. It shifts by several bits in a cycle, and unrolls
    some of the loops that every sample runs.
    """

    lanes: int
    leaps: bool = False

    @property
    def symbol_bits(self) -> int:
        return 2 * self.lanes

    @property
    def gap_bits(self) -> int:
        return min(self.symbol_bits, GAP_BITS)

    @property
    def lag(self) -> int:
        return 2 + (self.lanes - 1).bit_length()

    def symbols(self, bits: int) -> int:
        return max(1, -(-bits // self.symbol_bits))

    def digits(self, weight: int) -> int:
        """The symbols of a weight, in two's complement."""
        return max(weight, ~weight).bit_length() // self.symbol_bits + 1

    def shift_cycles(self, amount: int) -> int:
        return 1 + sum(divmod(amount - 1, 1 << LEAP_BITS)) if self.leaps else amount


@dataclass(eq=False, slots=True)
class Instruction:
    """One word of the program, and what it does each time that it runs in a sample.

    It takes one cycle unless it has `cycles`. It reads or writes the `cells`, if those are known,
    and takes its `feed` from the stream. `goes` has the block that follows, or None for the next
    word. A `target` is a block whose address becomes its field.
    """

    action: Action
    base: Base = Base.ZERO
    field: int = 0
    cycles: Sequence[int] | None = None
    cells: Sequence[int] | None = None
    feed: Sequence[Sequence[Packed]] | None = None
    target: "BasicBlock | None" = None
    goes: "Sequence[BasicBlock | None] | None" = None

    @property
    def opcode(self) -> int:
        """The action and the base. Actions that have no address use the base's bits too."""
        number = _ACTIONS.index(self.action)
        if number < _ADDRESSED:
            return 4 * number + self.base
        return 4 * _ADDRESSED + number - _ADDRESSED


@dataclass(eq=False)
class BasicBlock:
    """A run of instructions that is entered only at the first, whose address is `start`."""

    code: list[Instruction] = field(default_factory=list)
    start: int = 0
