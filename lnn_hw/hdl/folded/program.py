"""The folded engine's whole program: its routines, the jumps between them, and their timing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from lnn_hw.graph import loops, ops
from lnn_hw.graph.ops import Range
from lnn_hw.graph.rates import Need
from lnn_hw.hdl.folded.arithmetic import Moment, Routine
from lnn_hw.hdl.folded.instructions import (
    OPCODE_BITS,
    READS,
    STREAMS,
    WAITS,
    Action,
    Base,
    BasicBlock,
    Instruction,
)
from lnn_hw.hdl.folded.writer import InstructionWriter, Machine, highest_first

# A routine gets a branch to each routine that follows it at least this often. If this many or more
# follow it less often, it takes their addresses from the stream.
OFTEN = 3
# A sweep that clears the state leaves out a gap of more than this many cells.
LONGEST_GAP = 12
# With a field of so many bits, a word is as wide as a block RAM. A program that is too long for it
# jumps to even addresses only.
FIELD_BITS = 16 - OPCODE_BITS


class MachineCode:
    """The engine's instructions for a program of loops, and their timing.

    The cycles are those of a sample that skips nothing. It is taken from the port in the cycle
    `accepted`, and its last instruction is issued in the cycle `ended`. `restart` is the cycles
    that only a stream's first sample takes.

    `skips` lists the parts that can be left out, each with its need, the cycle at which it ends and
    the cycles that it takes. The stream has `length` symbols, and `seeks` gives the position in it
    for each word on which a skip lands. `signals` gives, for each named signal, the cycle in which
    the accumulator holds it, and the offset that is missing from it then.
    """

    def __init__(self, program: loops.LoopProgram, machine: Machine, outputs: int) -> None:
        self.program, self.machine, self.path = program, machine, machine.path
        self._last_output = outputs - 1
        self._blocks: list[BasicBlock] = []
        self._moments: list[Moment] = []
        self._dispatches: list[tuple[Instruction, list[BasicBlock]]] = []
        self._needs: dict[Instruction, Need] = {}
        self._frame = program.frame.start - 1
        self._start()
        for section in program.sections:
            self._section(section)
        if program.sections[-1].guard is not None:
            self._blocks[-1].code.append(Instruction(Action.END))
        self.words = self._place()
        self._trace = list(self._walk())
        self._separate()
        self._time()

    @property
    def field_bits(self) -> int:
        counts = (word.field for word in self.words if word.base == Base.ZERO)
        starts = (block.start >> self.alignment for _, goes in self._dispatches for block in goes)
        most = max(self.machine.storage.length - 1, *counts, *starts)
        return most.bit_length()

    @property
    def word_bits(self) -> int:
        return OPCODE_BITS + self.field_bits

    def stream(self) -> list[int]:
        """The symbols that a sample takes, in order."""
        bits = self.path.symbol_bits
        feeds = (word.feed[turn] for word, turn, _ in self._trace if word.feed)
        return [
            (number >> k * bits) % (1 << bits)
            for number, symbols in chain.from_iterable(feeds)
            for k in range(symbols)
        ]

    def _start(self) -> None:
        """Reads the inputs, sets the state on a stream's first sample, and accepts the sample."""
        program, writer = self.program, self._writer()
        writer.number(Action.LOAD, (0,))
        self._sweep(writer, Action.INPUT, range(len(program.readings)))
        if program.first is not None:
            landing = self._guard(program.first, None)
            for cells in _runs(program.state):
                self._sweep(self._writer(), Action.CLEAR, cells)
            turns = [
                (loops.LoopStep(loops.COPY, (ops.Const(x),), (Range(x, x),), Range(x, x), cell),)
                for cell, x in program.initial.items()
            ]
            if turns:
                routine = Routine(self.machine, tuple(turns), (0,) * len(turns), range(0), 0)
                self._link([routine], [0] * len(turns), landing)
            self._blocks.append(landing)
        self._writer().emit(Action.ACCEPT)

    def _writer(self) -> InstructionWriter:
        writer = InstructionWriter(self.machine, 1)
        self._blocks += writer.blocks
        return writer

    def _sweep(self, writer: InstructionWriter, action: Action, cells: range) -> None:
        if cells:
            writer.span((cells.start,), (len(cells),))
            writer.emit(action, Base.POINTER).cycles = (len(cells),)

    def _guard(self, cell: int, need: Need) -> BasicBlock:
        """Skips what follows unless a cell holds 1. Returns the block on which that lands."""
        writer, landing = self._writer(), BasicBlock()
        writer.emit(Action.TEST, field=cell)
        skip = writer.emit(Action.SKIP)
        skip.target, self._needs[skip] = landing, need
        return landing

    def _section(self, section: loops.LoopSection) -> None:
        landing = (
            BasicBlock() if section.guard is None else self._guard(section.guard, section.need)
        )
        cells, before = self.program.frame, self._frame
        frames: list[list[int]] = [[] for _ in section.loops]
        for number in section.order:
            turn = section.loops[number][len(frames[number])]
            frames[number].append(self._frame)
            self._frame += sum(step.cell is not None and step.cell in cells for step in turn)
        routines = [
            Routine(self.machine, loop, tuple(frame), cells, self._last_output)
            for loop, frame in zip(section.loops, frames, strict=True)
        ]
        words = (word for routine in routines for block in routine.blocks for word in block.code)
        # The word on which a skip lands must take no symbol, and this one takes none.
        if self._needs or any(word.base in (Base.FRAME, Base.ADVANCE) for word in words):
            self._writer().emit(Action.FRAME, field=before)
        self._link(routines, section.order, landing)
        self._blocks.append(landing)

    def _link(self, routines: Sequence[Routine], order: Sequence[int], landing: BasicBlock) -> None:
        """Ends each routine with the jumps to the routines that follow its turns."""
        entries = [*(routine.blocks[0] for routine in routines), landing]
        successors: list[list[BasicBlock]] = [[] for _ in routines]
        for number, following in pairwise([*order, -1]):
            successors[number].append(entries[following])
        for routine, goes, below in zip(routines, successors, entries[1:], strict=True):
            self._moments += routine.moments
            self._blocks += [*routine.blocks, BasicBlock(self._exit(goes, below))]

    def _exit(self, goes: list[BasicBlock], below: BasicBlock) -> list[Instruction]:
        """The branches to the block that follows each turn, with the commonest first.

        `below` is the next block in the program, which needs no jump.
        """
        counts, code = Counter(goes), []
        targets = [block for block, _ in counts.most_common()]
        rare = [block for block in targets if counts[block] < OFTEN]
        if len(rare) < OFTEN:
            rare = [below if below in counts else targets[-1]]
        for target in targets:
            if target not in rare:
                taken = [block if block is target else None for block in goes]
                feed = [((0 if block is None else 1, 1),) for block in taken]
                code.append(Instruction(Action.BRANCH, feed=feed, target=target, goes=taken))
                goes = [block for block in goes if block is not target]
        if len(rare) > 1:
            code += [Instruction(Action.POINT), Instruction(Action.JUMP, Base.POINTER, goes=goes)]
            self._dispatches.append((code[-2], goes))
        elif rare != [below]:
            code.append(Instruction(Action.JUMP, target=rare[0], goes=goes))
        return code

    def _place(self) -> list[Instruction]:
        """Lays out the blocks. Those that are jumped to may have to be aligned."""
        code = [word for block in self._blocks for word in block.code]
        targets = {word.target for word in code}.union(*(goes for _, goes in self._dispatches))
        reach = max(FIELD_BITS, (self.machine.storage.length - 1).bit_length())
        self.alignment = shift = 1 if len(code) > 1 << reach else 0
        words: list[Instruction] = []
        for block in self._blocks:
            if shift and len(words) % 2 and block in targets:
                words.append(Instruction(Action.COUNT))
            block.start = len(words)
            words += block.code
        for word in words:
            if word.target:
                word.field = word.target.start >> shift
        for point, goes in self._dispatches:
            starts = [block.start >> shift for block in goes]
            symbols = self.path.symbols(max(starts).bit_length())
            point.field, point.cycles = symbols - 1, [symbols] * len(goes)
            point.feed = [highest_first(start, symbols, self.path) for start in starts]
        return words

    def _walk(self) -> Iterator[tuple[Instruction, int, int]]:
        """Each word as it runs, with how often it has run before, and the cycles that it takes."""
        turns, at = [0] * len(self.words), 0
        while True:
            word, turn = self.words[at], turns[at]
            turns[at] += 1
            cycles = word.cycles[turn] if word.cycles else 1
            if word.goes and (target := word.goes[turn]):
                at, cycles = target.start, cycles + 1
            else:
                at += 1
            yield word, turn, cycles
            if word.action == Action.FINISH:
                return

    def _separate(self) -> None:
        """Makes a store wait if its cell may be read before the store takes effect."""
        now, lag = 0, self.path.lag
        recent: list[tuple[int, int, Instruction]] = []
        for word, turn, cycles in self._trace:
            if recent and word.action in READS:
                recent = [store for store in recent if now - store[0] <= lag]
                for _, cell, store in recent:
                    if word.cells is None or word.cells[turn] == cell:
                        store.action = Action.STORE_AND_WAIT
            elif word.action == Action.STORE and word.cells:
                recent.append((now, word.cells[turn], word))
            now += cycles + (lag if word.action in WAITS else 0)

    def _time(self) -> None:
        lag, now, symbols = self.path.lag, 0, 0
        self.skips: list[tuple[Need, int, int]] = []
        self.seeks: dict[int, int] = {}
        done = defaultdict[Instruction, list[int]](list)
        skipped: tuple[Instruction, int] | None = None
        for word, turn, cycles in self._trace:
            if skipped and word is self.words[skipped[0].field << self.alignment]:
                self._land(*skipped, now, symbols)
                skipped = None
            if word.action == Action.SKIP:
                skipped = word, now
            elif word.action == Action.ACCEPT:
                self.accepted = now + lag
            if word.action in STREAMS:
                symbols += word.cycles[turn] if word.cycles else 1
            self.ended = now
            done[word].append(now + cycles + lag)
            now += cycles + (lag if word.action in WAITS else 0)
        if skipped:
            self._land(*skipped, self.ended, symbols)
        self.length = symbols
        self.restart = 0 if self.program.first is None else self.skips.pop(0)[2]
        self.signals = {
            name: (cycle, offset)
            for word, steps, pending in self._moments
            for step, cycle, offset in zip(steps, done[word], pending, strict=True)
            for name in step.names
        }

    def _land(self, skip: Instruction, issued: int, now: int, symbols: int) -> None:
        """Records the cycles that a skip saves. Taking it costs two cycles, as any jump does."""
        self.skips.append((self._needs[skip], now, now - issued - 2))
        self.seeks[skip.field] = symbols


def _runs(cells: Sequence[int]) -> list[range]:
    """Ranges that cover some cells, which are in order."""
    runs: list[range] = []
    for cell in cells:
        if runs and cell - runs[-1].stop <= LONGEST_GAP:
            runs[-1] = range(runs[-1].start, cell + 1)
        else:
            runs.append(range(cell, cell + 1))
    return runs
