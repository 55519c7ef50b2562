"""The folded engine's control: its program, its stream, and the registers that give addresses."""

from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

from amaranth import C, Cat, Module, Mux, Signal, Value

from lnn_hw.hdl.core import Target
from lnn_hw.hdl.folded.instructions import (
    ENDS,
    LEAP_BITS,
    OPCODE_BITS,
    ROWS,
    STORES,
    STREAMS,
    SWEEPS,
    TAKES,
    WAITS,
    WEIGHS,
    Action,
    Base,
)
from lnn_hw.hdl.folded.program import MachineCode
from lnn_hw.hdl.memories import padded, read_only
from lnn_hw.hdl.units import register

BY_FIELD = TAKES | {Action.SHIFT, Action.ROUND}
BY_WIDTH = WEIGHS | {Action.TIMES, Action.SHIFT_BY_WIDTH, Action.ROUND_BY_WIDTH}


def decoded(word: Value, cases: Mapping[int, bool]) -> Value:
    """Logic that gives `cases[word]` from the fewest bits. The word takes no other values."""
    ones = [code for code, case in cases.items() if case]
    zeros = [code for code, case in cases.items() if not case]
    if not ones or not zeros:
        return C(bool(ones), 1)
    for count in range(1, len(word) + 1):
        for bits in combinations(range(len(word)), count):
            mask = sum(1 << bit for bit in bits)
            seen = {code & mask for code in ones}
            if seen.isdisjoint(code & mask for code in zeros):
                chosen = Cat(word[bit] for bit in bits)
                codes = (sum((code >> b & 1) << k for k, b in enumerate(bits)) for code in seen)
                return Cat(chosen == code for code in sorted(codes)).any()
    raise ValueError("the word is too narrow for its cases")


class InstructionSequencer:
    """The control logic that fetches, decodes and issues the engine's instructions.

    The first is issued two cycles after `starts`, which may rise only while it is `idle`. While it
    is idle, `address` is `lent`, the address of a tunable. An instruction that takes several cycles
    is `first` in one and `last` in another, and a row is `first` again for each of its weights.
    `far` tells that the address is `pointer`, in the far memory. `tested` is the lowest bit of the
    cell last read.
    """

    def __init__(
        self,
        m: Module,
        code: MachineCode,
        target: Target,
        acc: Value,
        tested: Value,
        lent: Value | None,
    ) -> None:
        self.m, self.code, self.path = m, code, code.path
        self._actions = {word.opcode: word.action for word in code.words}
        self._fetched, self._fetches = (
            Signal(code.word_bits, name="fetched"),
            Signal(name="fetches"),
        )
        word = register(m, self._fetched, "instruction", self._fetches)
        self._opcode, self.field = word[:OPCODE_BITS], word[OPCODE_BITS:]
        self._decoded_actions: dict[frozenset[Action], Value] = {}
        self._delayed: dict[tuple[frozenset[Action], int], Value] = {}
        self.address = Signal(code.field_bits, name="address")
        self.symbol = Signal(self.path.symbol_bits, name="symbol")
        self.starts, self.idle = Signal(name="starts"), Signal(name="idle")
        self.issuing, self.running = Signal(name="issuing"), Signal(name="running")
        self.first, self.last = Signal(name="first", init=1), Signal(name="last_cycle")
        self.gapping, self.leaping = Signal(name="gapping"), Signal(name="leaping")
        self.far = Signal(name="far")
        self.addresses: list[Value] = [self.address]
        for stage in range(1, self.path.lag + 1):
            self.addresses.append(register(m, self.addresses[-1], f"address{stage}"))
        self._address(acc, lent)
        self._count()
        self._flow(target, tested)

    def uses(self, actions: Iterable[Action]) -> bool:
        return not set(actions).isdisjoint(self._actions.values())

    def holds(self, actions: Collection[Action]) -> Value:
        """Whether the present word has one of some actions, though it may not be issued yet.

        That is decoded as the word is fetched, since the next fetch depends on it.
        """
        if not self.uses(actions):
            return C(0, 1)
        if (key := frozenset(actions)) not in self._decoded_actions:
            name, fetched = (
                f"is_{_name(key)}{len(self._decoded_actions)}",
                self._fetched[:OPCODE_BITS],
            )
            self._decoded_actions[key] = register(
                self.m, self._is(fetched, key), name, self._fetches
            )
        return self._decoded_actions[key]

    def does(self, actions: Collection[Action], ago: int = 0) -> Value:
        """Whether one of some actions was issued so many cycles ago."""
        if not self.uses(actions):
            return C(0, 1)
        if not ago:
            return self.issuing & self.holds(actions)
        if (key := (frozenset(actions), ago)) not in self._delayed:
            issued = self.issuing & self._is(self._opcode, actions)
            before = issued if ago == 1 else self.does(actions, ago - 1)
            self._delayed[key] = self.later(before, f"did_{_name(actions)}{len(self._delayed)}_")
        return self._delayed[key]

    def _is(self, opcode: Value, actions: Collection[Action]) -> Value:
        return decoded(opcode, {code: action in actions for code, action in self._actions.items()})

    def later(self, value: Value, name: str, cycles: int = 1) -> Value:
        """Delays a control signal by some cycles, in registers that a reset clears."""
        for stage in range(cycles):
            value, before = Signal(len(value), name=f"{name}{stage + 1}"), value
            self.m.d.sync += value.eq(before)
        return value

    def _address(self, acc: Value, lent: Value | None) -> None:
        m, storage = self.m, self.code.machine.storage
        near_bits = max(1, (storage.length - 1).bit_length())
        jumps = any(w.action == Action.JUMP and w.base == Base.POINTER for w in self.code.words)
        bits = max(len(self.field) if jumps else near_bits, storage.far.address_bits)
        self.pointer = pointer = Signal(bits, name="pointer", reset_less=True)
        frame = Signal(near_bits, name="frame", reset_less=True)

        base: Value = Mux(self._opcode[0], pointer[: len(self.field)], 0)
        if self.uses({Action.FRAME}):
            base = Mux(self._opcode[1], frame, base)
            with m.If(self.does({Action.FRAME}) | self.does(STORES) & self._opcode[:2].all()):
                m.d.sync += frame.eq(self.address)
        moves = ROWS | SWEEPS
        step: Value = self.holds(moves) & self.first & ~self.gapping
        if self.uses({Action.SPARSE_ROW}):
            gap = self.symbol[: self.path.gap_bits]
            step |= Mux(self.gapping & self.holds({Action.SPARSE_ROW}), gap, 0)
        address = base + (self.field | step)
        self._target = base | self.field if jumps else self.field
        m.d.comb += self.address.eq(address if lent is None else Mux(self.idle, lent, address))

        is_far = Signal(name="is_far", reset_less=True)
        points, sets = self.holds({Action.POINT}), self.does({Action.POINT, Action.AIM} | moves)
        with m.If(self.does({Action.INDEX}, self.path.lag)):
            m.d.sync += [pointer.eq(acc), is_far.eq(acc[-1])]
        with m.Elif(sets):
            shifted = Cat(self.symbol, Mux(self.first, 0, pointer))
            m.d.sync += pointer.eq(Mux(points, shifted, self.address))
            m.d.sync += is_far.eq(0)
        if storage.far.arrays:
            m.d.comb += self.far.eq(is_far & (self._opcode[:2] == Base.POINTER))

    def _count(self) -> None:
        """Counts the cycles of a shift, a number or a weight, and finds an instruction's last."""
        m, words = self.m, self.code.words
        width = Signal(max(1, self.code.machine.width_bits), name="width", reset_less=True)
        takes = self.holds({Action.TAKE_WIDTH})
        with m.If(self.does({Action.WIDTH, Action.TAKE_WIDTH})):
            shifted = Cat(self.symbol, Mux(self.first, 0, width))
            m.d.sync += width.eq(Mux(takes, shifted, self.field))

        longest = max([1, *(word.field for word in words if word.action in BY_FIELD)])
        count = Signal(max(len(width), longest.bit_length()), name="count")
        field = self.field[: len(count)]
        following: Value = count + 1
        if self.path.leaps and len(count) > LEAP_BITS:
            by_field = self.holds({Action.SHIFT, Action.ROUND})
            by_width = self.holds({Action.SHIFT_BY_WIDTH, Action.ROUND_BY_WIDTH})
            short = [count[LEAP_BITS:] != end[LEAP_BITS:] for end in (field, width)]
            m.d.comb += self.leaping.eq(by_field & short[0] | by_width & short[1])
            following = count + Mux(self.leaping, 1 << LEAP_BITS, 1)

        # Whether to count on is worked out a cycle ahead, since the next fetch depends on it.
        opcode, bound = self._fetched[:OPCODE_BITS], self._fetched[OPCODE_BITS:][: len(count)]
        long = register(m, self._is(opcode, BY_FIELD) & bound.any(), "long", self._fetches)
        bound = Mux(self.holds(BY_FIELD), field, width)
        unfinished = register(m, following[: len(count)] != bound, "unfinished")
        counts_on = Mux(self.first, long | self.holds(BY_WIDTH) & width.any(), unfinished)

        # These rows have a cycle or more for what comes before each weight.
        if self.uses(prefixed := {Action.SPARSE_ROW, Action.VARIED_ROW}):
            varied = self.holds({Action.VARIED_ROW})
            weighing = Signal(name="weighing")
            m.d.comb += self.gapping.eq(self.holds(prefixed) & ~weighing)
            with m.If(self.issuing):
                arrived = varied | ~self.symbol[: self.path.gap_bits].all()
                m.d.sync += weighing.eq(Mux(self.gapping, arrived, weighing & counts_on))
                with m.If(self.gapping & varied):
                    m.d.sync += count.eq(self.symbol[: self.path.gap_bits])
        with m.If(self.issuing & ~self.gapping):
            m.d.sync += [count.eq(Mux(counts_on, following, 0)), self.first.eq(~counts_on)]

        left = Signal(max(1, self.code.machine.left_bits), name="left", reset_less=True)
        closes = self.does(ROWS | SWEEPS) & ~counts_on & ~self.gapping
        sets = self.does({Action.COUNT})
        with m.If(sets | closes):
            m.d.sync += left.eq(Mux(sets, self.address, left - 1))
        self._final = register(m, (left[0] == closes) & ~left[1:].any(), "final")
        moves_on = self.holds(ROWS | SWEEPS) & ~self._final
        m.d.comb += self.last.eq(~(counts_on | moves_on | self.gapping))

    def _flow(self, target: Target, tested: Value) -> None:
        """Fetches the next word and the next symbol."""
        m, code = self.m, self.code
        skips = self.does({Action.SKIP}) & ~tested
        jumps = self.does({Action.JUMP}) | self.does({Action.BRANCH}) & self.symbol[0] | skips
        ends = self.does(ENDS)
        # Of the instructions that wait, only sweeps take more than a cycle.
        waits = self.does(WAITS) & (self._final | ~self.holds(SWEEPS))
        waiting = Signal(self.path.lag, name="waiting")
        runs = self.running & ~ends
        # After a jump, the word that was fetched meanwhile is dropped, as all are while it is idle.
        dropping = Signal(name="dropping", init=1)
        m.d.sync += [
            dropping.eq(jumps | ~runs),
            waiting.eq(Cat(waits, waiting)),
            self.running.eq(self.starts | runs),
            self.issuing.eq(runs & ~jumps & ~waits & ~waiting[:-1].any()),
        ]
        m.d.comb += self.idle.eq(~self.running & ~waiting.any())

        words = [w.opcode | w.field % (1 << code.field_bits) << OPCODE_BITS for w in code.words]
        words = padded([*words, *words[:2]], code.word_bits, target)
        counter = Signal(range(len(code.words) + 2), name="counter", reset_less=True)
        at, fetches = Signal.like(counter, name="following"), self._fetches
        following = Mux(jumps, self._target.shift_left(code.alignment), counter + 1)
        m.d.comb += [
            fetches.eq(self.issuing & self.last | dropping),
            at.eq(Mux(self.running, following, 0)),
            self._fetched.eq(read_only(m, "program", words, code.word_bits, target, at, fetches)),
        ]
        with m.If(fetches):
            m.d.sync += counter.eq(at)

        if not code.length:
            return
        cursor = Signal(range(code.length + 1), name="cursor")
        # The word on which a skip lands takes no symbol, which leaves time to fetch the first.
        seeks = self.later(skips, "seeks")
        takes = self.does(STREAMS) | self.later(seeks | self.starts, "refills")
        landings = code.seeks.items()
        seek = Cat(
            decoded(self.addresses[1], {word: bool(to >> bit & 1) for word, to in landings})
            for bit in range(len(cursor))
        )
        with m.If(~self.running):
            m.d.sync += cursor.eq(0)
        with m.Elif(seeks):
            m.d.sync += cursor.eq(seek)
        with m.Elif(takes):
            m.d.sync += cursor.eq(cursor + 1)
        symbols = padded([*code.stream(), 0], len(self.symbol), target)
        m.d.comb += self.symbol.eq(
            read_only(m, "stream", symbols, len(self.symbol), target, cursor, takes)
        )


def _name(actions: Iterable[Action]) -> str:
    return min(actions, key=lambda action: action.value).name.lower()
