"""The routine of a loop: each of its steps as instructions for the accumulator."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from lnn_hw.graph import ops
from lnn_hw.graph.loops import (
    CellOperand,
    Loop,
    LoopStep,
    Magnitude,
    Output,
    RingArray,
    Row,
    StepOperand,
)
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import BIT, Stateful
from lnn_hw.graph.tapes import Scan, Tape
from lnn_hw.hdl.folded.instructions import Action, Base, Column, Instruction
from lnn_hw.hdl.folded.rows import add_rows
from lnn_hw.hdl.folded.scanning import add_scans, fetch, point_at
from lnn_hw.hdl.folded.writer import InstructionWriter, Machine, is_uniform, minus


@dataclass(frozen=True)
class Cells:
    """An operand that is read from memory, with its cell in each turn."""

    column: Column


@dataclass(frozen=True)
class Numbers:
    """An operand that is a constant, with its value in each turn."""

    column: Column


# An operand in all turns: the number of an earlier step, or a cell or a number for each turn.
Value = int | Cells | Numbers


class Moment(NamedTuple):
    """The point at which the accumulator holds a step's value less what is `pending`.

    That is once the `instruction` has run.
    """

    instruction: Instruction
    steps: Sequence[LoopStep]
    pending: Column


class Routine(InstructionWriter):
    """The instructions for one loop, which run once for each of its turns.

    While they are written, the accumulator holds the value `current` less the constant `pending`,
    which is added only when needed. `position` is the number of the step that is being written.
    `frame` is the frame's latest cell before each turn, and `cells` are all of the frame's. The
    output `last` ends the sample.
    """

    def __init__(
        self, machine: Machine, loop: Loop, frame: Column, cells: range, last: int
    ) -> None:
        super().__init__(machine, len(loop), frame)
        self.steps: list[Sequence[LoopStep]] = list(zip(*loop, strict=True))
        self.args = [_operands(steps) for steps in self.steps]
        self.unread = Counter(arg for args in self.args for arg in args)
        self.stored_in: dict[Value, Column] = {}
        self.scratch: dict[Value, int] = {}
        self.current: Value | None = -1
        self.flag: Value | None = None
        self.pending = self.same(0)
        self.moments: list[Moment] = []
        self.last = last
        self.deferred = [n for n in range(len(self.steps) - 1) if self._is_added_if(n)]
        for number, steps in enumerate(self.steps):
            if number in self.deferred:
                continue
            self.position = number
            self._compute(steps, self.args[number])
            self.current = number
            self._finish(steps, cells)
        self._flush()

    def _is_added_if(self, number: int) -> bool:
        """Whether a step chooses between a cell and 0, just for the sum after it to add that."""
        (step, *_), args, sums = self.steps[number], self.args[number], self.steps[number + 1]
        if not isinstance(step.op, ops.Select) or step.cell is not None or self.unread[number] > 1:
            return False
        is_simple_sum = all(isinstance(s.op, ops.Dot) and s.op.weights == (1, 1) for s in sums)
        stored = all(isinstance(arg, Cells) for arg in args[:2])
        return (
            is_simple_sum
            and stored
            and args[2] == Numbers(self.same(0))
            and number in self.args[number + 1]
        )

    def _finish(self, steps: Sequence[LoopStep], frame: range) -> None:
        """Stores a step's value, and frees the scratch cells that it was the last to read."""
        number = self.position
        for arg in self.args[number]:
            self.unread[arg] -= 1
            if not self.unread[arg]:
                self.scratch.pop(arg, None)
        if steps[0].cell is not None:
            self._flush()
            self.stored_in[number] = cells = tuple(step.cell or 0 for step in steps)
            if cells[0] in frame:
                self.advance(cells)
            else:
                self.at(Action.STORE, cells)
        if self.blocks[-1].code:
            self.moments.append(Moment(self.blocks[-1].code[-1], steps, self.pending))

    def _compute(self, steps: Sequence[LoopStep], args: list[Value]) -> None:
        def column(name: str) -> Any:
            return tuple(getattr(step.op, name) for step in steps)

        match op := steps[0].op:
            case Row():
                self._row(steps, column("weights"))
                self.pending = column("bias")
            case ops.Dot():
                self._dot(steps, args, list(zip(*column("weights"), strict=True)))
                self._add_later(column("bias"))
            case ops.Shift():
                self._load_operand(args[0])
                self._shift(column("amount"), _ranges(steps, 0))
            case ops.Clamp():
                self._load_operand(args[0])
                self._clamp(steps, column("lo"), column("hi"))
            case ops.Compare():
                self._load_operand(args[0])
                self._by_sign(Action.COMPARE, _ranges(steps, 0), column("at"))
                self.flag, self.pending = self.position, self.same(0)
            case Magnitude():
                self._load_operand(args[0])
                self._by_sign(Action.MAGNITUDE, _ranges(steps, 0), self.same(0))
            case ops.Select():
                self._select(*args)
            case ops.Extreme(largest):
                self._extreme(steps, args, largest)
            case ops.TNorm(1):
                a, b = args if args[1] == self.current and args[1] != self.flag else args[::-1]
                self._select(a, b, Numbers(self.same(0)))
            case ops.TNorm():
                self._multiply(steps, args)
                self.pending = tuple((1 << bits) - 1 for bits in column("bits"))
                tops = zip(steps, self.pending, strict=True)
                sums = [Range(0, s.bounds[0].hi * s.bounds[1].hi + true) for s, true in tops]
                self._shift(column("bits"), sums)
            case ops.Multiply():
                self._multiply(steps, args)
            case ops.Table():
                self._load_operand(args[0])
                bases = minus(self._bases(steps), column("first"))
                self.emit(Action.LOAD, Base.POINTER, self._index(bases, _ranges(steps, 0)))
            case RingArray():
                self._ring(steps, *args)
            case Tape():
                self._record(op, *args)
            case Scan():
                self._scan([step.op for step in steps if isinstance(step.op, Scan)], args[0])
            case Output(number):
                self._load_operand(args[0])
                self._flush()
                if number == self.last:
                    self.emit(Action.FINISH)
                else:
                    self.emit(Action.EMIT, field=number)
            case _:
                raise TypeError(f"the folded style has no instructions for {op}")

    def _row(self, steps: Sequence[LoopStep], weights: Sequence[Column]) -> None:
        self._load_operand(None)
        self.number(Action.LOAD, self.same(0))
        cells = (
            [arg.number for arg in step.args if isinstance(arg, CellOperand)] for step in steps
        )
        add_rows(self, [list(zip(*row, strict=True)) for row in zip(cells, weights, strict=True)])

    def _dot(self, steps: Sequence[LoopStep], args: list[Value], weights: list[Column]) -> None:
        terms, ones = list(range(len(args))), (self.same(1), self.same(-1))
        if self.position - 1 in self.deferred:
            condition, value, _ = self.args[self.position - 1]
            self._load_operand(args[0] if args[1] == self.position - 1 else args[1])
            self._test(condition)
            self._read(Action.ADD_IF, value)
            return
        in_accumulator = next(
            (k for k in terms if args[k] == self.current and weights[k] in ones), None
        )
        if in_accumulator is None:
            self._load_operand(None)
        else:
            terms.remove(in_accumulator)
            self._load_operand(args[in_accumulator])
            if weights[in_accumulator] != self.same(1):
                self.emit(Action.NEGATE)
                self.pending = minus(self.same(0), self.pending)
        fresh = in_accumulator is None
        # What was stored last is read last, by when the store has taken effect.
        terms.sort(key=lambda k: (self._is_gate(steps, k, weights[k]), args[k] == self.current))
        weighed = [k for k in terms if weights[k] not in ones]
        weighed = [k for k in weighed if not self._is_gate(steps, k, weights[k])]
        if len(weighed) > 1:
            turns = zip(*(weights[k] for k in weighed), strict=True)
            self.widen(tuple(max(map(self.path.digits, turn)) for turn in turns))
        for k in terms:
            if k in weighed:
                self.weigh(
                    Action.SCALE if fresh else Action.WEIGH, self._cells(args[k]), weights[k]
                )
            elif weights[k] == self.same(1):
                self._read(Action.LOAD if fresh else Action.ADD, args[k])
            elif weights[k] == self.same(-1):
                self.at(Action.LOAD_NEGATED if fresh else Action.SUBTRACT, self._cells(args[k]))
            else:
                if fresh:
                    self.number(Action.LOAD, self.same(0))
                self._test(args[k])
                self.at(Action.ADD_IF, self.same(self.storage.constant(weights[k][0])))
            fresh = False

    def _is_gate(self, steps: Sequence[LoopStep], term: int, weights: Column) -> bool:
        """Whether a term is a bit that adds the same constant in many turns."""
        if self.passes == 1 or abs(weights[0]) == 1 or not is_uniform(weights):
            return False
        bits = all(bounds | BIT == BIT for bounds in _ranges(steps, term))
        return bits and self.storage.has_room_for(weights[0])

    def _shift(self, amounts: Column, ranges: Sequence[Range]) -> None:
        """Shifts the accumulator right.

        The pending constant stays pending if it is a multiple of `2**amount`. So it does if it is
        that and a half, and the shift then rounds.
        """
        pairs = list(zip(self.pending, amounts, strict=True))
        rounds = all(pending % (1 << k) == 1 << k - 1 for pending, k in pairs)
        divides = all(pending % (1 << k) == 0 for pending, k in pairs)
        self._settle(ranges, self.pending if rounds or divides else self.same(0))
        self.shift(amounts, rounds)
        self.pending = tuple(x >> k for x, k in zip(self.pending, amounts, strict=True))

    def _clamp(self, steps: Sequence[LoopStep], lows: Column, highs: Column) -> None:
        if not is_uniform(lows):
            lows = tuple(step.range.lo for step in steps)
        if not is_uniform(highs):
            highs = tuple(step.range.hi for step in steps)
        ranges = _ranges(steps, 0)
        if any(bounds.lo < low for bounds, low in zip(ranges, lows, strict=True)):
            self._by_sign(Action.FLOOR, ranges, lows)
            ranges = [
                ops.Clamp(low, max(x.hi, low)).range(x) for x, low in zip(ranges, lows, strict=True)
            ]
        if any(bounds.hi > high for bounds, high in zip(ranges, highs, strict=True)):
            self._by_sign(Action.CEILING, ranges, highs)

    def _select(self, condition: Value, yes: Value, no: Value) -> None:
        loaded, other, action = no, yes, Action.LOAD_IF
        if yes == self.current:
            loaded, other, action = yes, no, Action.LOAD_UNLESS
        self._load_operand(loaded)
        self._flush()
        self._test(condition)
        self._read(action, other)

    def _extreme(self, steps: Sequence[LoopStep], args: list[Value], largest: bool) -> None:
        loaded = 1 if args[1] == self.current else 0
        self._load_operand(args[loaded])
        cells = self._cells(args[1 - loaded])
        self.at(Action.SUBTRACT, cells)
        gaps = [ops.Dot((1, -1)).range(s.bounds[loaded], s.bounds[1 - loaded]) for s in steps]
        self._by_sign(Action.FLOOR if largest else Action.CEILING, gaps, self.same(0))
        self.at(Action.ADD, cells)

    def _multiply(self, steps: Sequence[LoopStep], args: list[Value]) -> None:
        self._load_operand(None)
        widths = [max(bounds.signed_width for bounds in _ranges(steps, k)) for k in (0, 1)]
        factor = widths.index(min(widths))
        self.machine.factor_bits = max(self.machine.factor_bits, widths[factor])
        self.at(Action.FACTOR, self._cells(args[factor]))
        width = self.widen(tuple(self.path.symbols(x.signed_width) for x in _ranges(steps, factor)))
        self.at(Action.TIMES, self._cells(args[1 - factor])).cycles = width

    def _ring(
        self, steps: Sequence[LoopStep], x: Value, started: Value, oldest: Value, newest: Value
    ) -> None:
        """Reads a ring buffer's oldest word into the accumulator, and writes `x` as its newest.

        A word that was never written is read, but never reaches the accumulator.
        """
        self._load_operand(None)
        if self.reach(cells := self._cells(x)) is None:
            self.at(Action.LOAD, cells)
            cells = self._save(x, _ranges(steps, 0))
        self._test(started)
        self._read(Action.LOAD, oldest)
        offset = self._index(self._bases(steps), _ranges(steps, 2))
        self.at(Action.LOAD, cells)
        self.emit(Action.LOAD_IF, Base.POINTER, offset)
        delayed = self._save(self.position, _ranges(steps, 0))
        self._read(Action.LOAD, newest)
        offset = self._index(self._bases(steps), _ranges(steps, 3))
        self.at(Action.LOAD, cells)
        self.emit(Action.STORE_AND_WAIT, Base.POINTER, offset)
        self.at(Action.LOAD, delayed)

    def _record(self, tape: Tape, x: Value, age: Value) -> None:
        self._load_operand(None)
        self._read(Action.LOAD, age)
        point_at(self, tape, next(self._free_cells()))
        self._read(Action.LOAD, x)
        self.emit(Action.STORE_AND_WAIT, Base.POINTER)
        self._read(Action.LOAD, age)
        self.flag = None

    def _scan(self, scans: Sequence[Scan], age: Value) -> None:
        self._load_operand(age)
        first = scans[0]
        self._add_later(tuple(-scan.lag if first.is_tap else 1 - scan.lag for scan in scans))
        self._flush()
        if first.is_tap:
            fetch(self, first.tape, next(self._free_cells()))
            self.pending = tuple(scan.bias for scan in scans)
        else:
            add_scans(self, scans, self._free_cells())
        self.flag = None

    def _free_cells(self) -> Iterator[int]:
        """Scratch cells that hold nothing, for use within one step."""
        return (self.storage.scratch(k) for k in count() if k not in self.scratch.values())

    def _bases(self, steps: Sequence[LoopStep]) -> Column:
        arrays = (step.op for step in steps if isinstance(step.op, ops.Table | RingArray))
        return tuple(self.storage.bases[array] for array in arrays)

    def _index(self, bases: Column, ranges: Sequence[Range]) -> int:
        """Sets the pointer from the index in the accumulator. Returns the field to add to it."""
        offset = 0
        if is_uniform(bases) and bases[0] >= 0:
            # A negative pointer would be taken for an address in the far memory.
            left = self.pending[0] if is_uniform(self.pending) else 0
            if not self.storage.far.arrays or min(bounds.lo for bounds in ranges) >= left:
                offset = bases[0] + left
        self._settle(ranges, minus(self.same(offset), bases))
        self.emit(Action.INDEX)
        self.pointer, self.pending = None, self.same(0)
        return offset

    def _by_sign(self, action: Action, ranges: Sequence[Range], at: Column) -> None:
        self._settle(ranges, at)
        self.emit(action)

    def _settle(self, ranges: Sequence[Range], leaving: Column) -> None:
        """Makes the accumulator exactly its value less `leaving`. The value lies in `ranges`."""
        self._flush(leaving)
        self.exact(Range(x.lo - k, x.hi - k) for x, k in zip(ranges, leaving, strict=True))

    def _add_later(self, numbers: Column) -> None:
        self.pending = tuple(map(sum, zip(self.pending, numbers, strict=True)))

    def _flush(self, leaving: Column | None = None) -> None:
        """Adds to the accumulator all that is pending but `leaving`."""
        leaving = leaving or self.same(0)
        if self.pending != leaving:
            self.number(Action.ADD, minus(self.pending, leaving))
        self.pending = leaving

    def _load_operand(self, value: Value | None) -> None:
        """Loads an operand, if one is given, after saving any value that is still needed."""
        current = self.current
        if isinstance(current, int) and current not in self.stored_in:
            reads = self.unread[current] - (1 if value == current else 0)
            if reads and not self._stays_in_flag(current):
                self._save(current, self._ranges_of(current))
        if value != current:
            self.pending = self.same(0)
            if value is not None:
                self._read(Action.LOAD, value)

    def _stays_in_flag(self, value: int) -> bool:
        """Whether only choices read a comparison, before anything else takes the flag."""
        if self.flag != value or self.deferred:
            return False
        reads = self.unread[value]
        for steps, args in zip(
            self.steps[self.position :], self.args[self.position :], strict=True
        ):
            op = steps[0].op
            if isinstance(op, ops.Select) and args[0] == value and value not in args[1:]:
                if not (reads := reads - 1):
                    return True
            elif value in args or not self._keeps_flag(steps):
                return False
        return False

    def _keeps_flag(self, steps: Sequence[LoopStep]) -> bool:
        if isinstance(steps[0].op, ops.Dot):
            return all(bounds | BIT != BIT for bounds in steps[0].bounds)
        return not isinstance(
            steps[0].op, ops.Select | ops.Compare | ops.TNorm | RingArray | Stateful
        )

    def _ranges_of(self, value: int) -> list[Range]:
        pairs = zip(self.steps, self.args, strict=True)
        return next(_ranges(steps, args.index(value)) for steps, args in pairs if value in args)

    def _save(self, value: Value, ranges: Sequence[Range]) -> Column:
        """Stores the accumulator in a scratch cell."""
        self._flush()
        for bounds in ranges:
            self.storage.holds(bounds)
        number = min({*range(len(self.scratch) + 1)} - {*self.scratch.values()})
        self.scratch[value], cells = number, self.same(self.storage.scratch(number))
        if isinstance(value, int):
            self.stored_in[value] = cells
        self.at(Action.STORE, cells)
        return cells

    def _cells(self, value: Value) -> Column:
        if isinstance(value, Numbers):
            return tuple(map(self.storage.constant, value.column))
        return value.column if isinstance(value, Cells) else self.stored_in[value]

    def _read(self, action: Action, value: Value) -> None:
        if isinstance(value, Numbers):
            self.number(action, value.column)
        else:
            self.at(action, self._cells(value))

    def _test(self, value: Value) -> None:
        if self.flag != value:
            self.at(Action.TEST, self._cells(value))
            self.flag = value


def _operands(steps: Sequence[LoopStep]) -> list[Value]:
    if isinstance(steps[0].op, Row):
        return []
    values: list[Value] = []
    for args in zip(*(step.args for step in steps), strict=True):
        if isinstance(args[0], StepOperand):
            values.append(args[0].step)
        elif isinstance(args[0], CellOperand):
            values.append(Cells(tuple(arg.number for arg in args)))
        else:
            values.append(Numbers(tuple(arg.value for arg in args)))
    return values


def _ranges(steps: Sequence[LoopStep], operand: int) -> list[Range]:
    return [step.bounds[operand] for step in steps]
