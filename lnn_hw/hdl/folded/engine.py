"""The folded core: a sequencer, a memory of values, lanes that weigh them, and an accumulator."""

from collections.abc import Sequence

from amaranth import C, Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.ops import Range
from lnn_hw.graph.passes import optimise
from lnn_hw.hdl.core import Core, Probe, Resources, Target
from lnn_hw.hdl.folded.compiler import Compiler
from lnn_hw.hdl.folded.machine import WORD_BITS
from lnn_hw.hdl.folded.program import COMPLEMENT, DOUBLE, Action, Keep
from lnn_hw.hdl.memories import filled, read_only
from lnn_hw.hdl.units import pick, register, tree_sum
from lnn_hw.words import positions


class FoldedCore(Core):
    """Works on one sample at a time, and takes it from the port once it has read every input.

    Each lane has a multiplier block if the target has enough of them. Otherwise the lanes are
    serial: they add one signed digit of a weight a cycle.
    """

    def __init__(
        self,
        graph: Graph,
        output_widths: Sequence[int],
        target: Target | None = None,
        lanes: int = 1,
    ) -> None:
        super().__init__(graph, output_widths)
        self.target, self.lanes = target or Target(), lanes
        graph = optimise(graph, decompose=(ops.Divide,))
        self._compile(graph, serial=self.target.usable_dsps < lanes)
        if self.estimate.dsps > self.target.usable_dsps:
            self._compile(graph, serial=True)
        code = self._code
        self.latency, self.interval = code.ended + 1 - code.accepted, code.ended + 4
        self.lead = code.accepted + 2
        mask = (1 << self._accumulator_bits) - 1
        self.probes = {
            name: Probe("accumulator", code.moments[p][0] - code.accepted, code.moments[p][1], mask)
            for name, p in graph.names.items()
            if p in code.moments
        }

    def _compile(self, graph: Graph, serial: bool) -> None:
        self.serial, self._code = serial, Compiler(graph, self.lanes, serial)
        machine, program = self._code.machine, self._code.program
        used = set(program.actions.values())
        self._actions = [action for action in Action if action in used]
        weights = [w for lane in program.weights for w in lane.values()]
        weight_bits = Range(min([*weights, DOUBLE]), max([*weights, 1])).signed_width
        self._memory_bits = (machine.bottom + machine.top - 1).bit_length()
        address_bits = (max(machine.bottom, len(self.output_widths)) - 1).bit_length()
        self._accumulator_bits = max(
            machine.accumulator_bits, machine.cell_bits, self._memory_bits, *self.output_widths
        )
        lane = data.StructLayout({"address": address_bits, "weight": signed(weight_bits)})
        self._word = data.StructLayout(
            {
                "action": len(self._actions).bit_length(),
                "keep": 2,
                "lanes": data.ArrayLayout(lane, self.lanes),
            }
        )
        # The deepest shape of block needs the fewest multiplexers, but may waste the most bits.
        length = self._code.ended + 2
        for bank in (2048, 1024, 512):
            banks = -(-length // bank)
            self._depth = min(1 << (length - 1).bit_length(), banks * bank)
            self.estimate = self._estimate(weight_bits, banks)
            if self.estimate.rams <= self.target.rams:
                break

    def _estimate(self, weight_bits: int, banks: int) -> Resources:
        code, lanes, wide = self._code, self.lanes, self._accumulator_bits
        cell_bits, uses = code.machine.cell_bits, self._actions.__contains__
        read = [
            1 if r.index is None else self.input_widths[r.index] - r.dropped for r in code.readings
        ]
        widest = max(read, default=0)
        cells = (
            (self._depth - 1).bit_length() + len(self._actions) + 17  # sequencer
            + self._word.size * (banks - 1) * (1 if banks < 3 else 0.7)
            + 0.9 * (sum(read) - widest) + 1.5 * widest + 5 * (code.wait - 1)  # port
            + self._memory_bits * (uses(Action.FETCH) + 2 * uses(Action.PUT))
            + 2 * wide  # accumulator
            + (wide + (lanes - 1) * (cell_bits + 1) if self.serial else 0)
            + (lanes - 1) * (wide - 1)
            + 2 * code.factor_bits + (code.program.lag + 2) * uses(Action.IF_ODD)
            + sum(width + 1 for width in self.output_widths[:-1])
            + 2 * (self.stride - 1).bit_length()
        )  # fmt: skip
        rams = self.target.blocks(self._depth, self._word.size)
        rams += lanes * self.target.blocks(1 << self._memory_bits, cell_bits)
        factors = [weight_bits] * lanes
        factors[0] = max(weight_bits, code.factor_bits)
        dsps = sum(-(-bits // WORD_BITS) for bits in factors) * -(-cell_bits // WORD_BITS)
        return Resources(round(cells), rams, 0 if self.serial else dsps)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word, does, keep = self._sequencer(m)
        acc = Signal(signed(self._accumulator_bits), name="accumulator", reset_less=True)
        values = self._memory(m, word, does, acc)
        total = self._lanes(m, word, does, values, acc)

        odd = values[0][0]
        for stage in range(self._code.program.lag + 1):
            odd = register(m, odd, f"odd{stage}")
        kept = acc & keep[Keep.ALL].as_signed() | acc.shift_right(1) & keep[Keep.HALF].as_signed()
        zero = Mux(acc[-1], does[Action.ZERO_IF_NEGATIVE], does[Action.ZERO_UNLESS_NEGATIVE])
        changes = ~does[Action.IF_ODD] | odd
        m.d.sync += acc.eq(Mux(changes, Mux(zero, 0, kept + total), acc))

        outputs = []
        for number, width in enumerate(self.output_widths[:-1]):
            select = word.lanes[0].address[: (len(self.output_widths) - 2).bit_length()] == number
            outputs.append(register(m, acc[:width], f"output{number}", does[Action.EMIT] & select))
        m.d.comb += self.results.payload.eq(Cat(*outputs, acc[: self.output_widths[-1]]))
        return m

    def _sequencer(self, m: Module) -> tuple[data.View, dict[Action, Value], dict[Keep, Value]]:
        """The program's word for this cycle, and the decoded fields of the one before."""
        word = Signal(self._word, name="word")
        running, valid = Signal(name="running"), Signal(name="finished")
        counter = Signal(range(self._depth), name="counter")
        m.d.comb += word.eq(
            read_only(m, "schedule", self._words(), self._word.size, self.target, counter)
        )

        does: dict[Action, Value] = dict.fromkeys(Action, C(0, 1))
        for code, action in enumerate(self._actions, 1):
            does[action] = Signal(name=f"does_{action.name.lower()}")
            m.d.sync += does[action].eq(running & (word.action == code))
        keep = {k: register(m, word.keep == k, f"keep_{k.name.lower()}") for k in list(Keep)[:2]}

        ends, goes_on = does[Action.END], running & ~does[Action.END]
        m.d.sync += [
            running.eq(goes_on | ~running & self.samples.valid & ~valid),
            counter.eq(Mux(goes_on, counter + 1, 0)),
            valid.eq(ends & self._is_due(m, ends) | valid & ~self.results.ready),
        ]
        m.d.comb += [self.samples.ready.eq(does[Action.ACCEPT]), self.results.valid.eq(valid)]
        return word, does, dict(keep)

    def _words(self) -> list[int]:
        program, layout = self._code.program, self._word
        words = [0] * self._depth

        def fill(field: data.Field, base: int, values: dict[int, int], early: int = 0) -> None:
            for cycle, value in values.items():
                words[cycle - early] |= value % (1 << field.width) << base + field.offset

        actions = {cycle: self._actions.index(a) + 1 for cycle, a in program.actions.items()}
        fill(layout["action"], 0, actions, early=1)
        fill(layout["keep"], 0, dict(program.keeps), early=1)
        for number, lane in layout["lanes"].shape:
            base = layout["lanes"].offset + lane.offset
            fill(lane.shape["address"], base, program.addresses[number])
            fill(lane.shape["weight"], base, program.weights[number])
        return words

    def _memory(
        self, m: Module, word: data.View, does: dict[Action, Value], acc: Signal
    ) -> list[Value]:
        """What each lane has read. A lane never uses a cell in the cycle that writes it."""
        machine, depth = self._code.machine, 1 << self._memory_bits
        init = [machine.contents.get(k, machine.contents.get(k - depth, 0)) for k in range(depth)]
        memory = filled(m, "values", init, machine.cell_bits, self.target)
        address, pointed = word.lanes[0].address, acc[: self._memory_bits]
        write, reads = memory.write_port(), [memory.read_port() for _ in range(self.lanes)]
        written = Mux(does[Action.LOAD], self._reading(m, address, does), acc)
        pointer = register(m, pointed, "pointer", does[Action.FETCH])
        m.d.comb += [
            write.addr.eq(Mux(does[Action.PUT], pointer, address)),
            write.data.eq(written[: machine.cell_bits]),
            write.en.eq(does[Action.LOAD] | does[Action.STORE] | does[Action.PUT]),
            reads[0].addr.eq(Mux(does[Action.FETCH], pointed, address)),
            *(reads[k].addr.eq(word.lanes[k].address) for k in range(1, self.lanes)),
        ]
        values = [Signal(len(port.data), name=f"read{k}") for k, port in enumerate(reads)]
        m.d.comb += [value.eq(port.data) for value, port in zip(values, reads, strict=True)]
        return [value[: machine.cell_bits].as_signed() for value in values]

    def _reading(self, m: Module, address: Value, does: dict[Action, Value]) -> Value:
        """The input that the address selected `wait` cycles ago."""
        started = Signal(name="started")
        m.d.sync += started.eq(started | does[Action.ACCEPT])
        starts = positions(self.input_widths)
        fields: list[Value | int] = []
        for reading in self._code.readings:
            if (k := reading.index) is None:
                fields.append(~started)
            else:
                field = self.samples.payload[starts[k] : starts[k] + self.input_widths[k]]
                fields.append(field[reading.dropped :])
        select = address[: (len(fields) - 1).bit_length()]
        if self._code.wait > 1:
            select = register(m, select, "select")
        return register(m, pick(select, fields or [0]), "reading")

    def _lanes(
        self,
        m: Module,
        word: data.View,
        does: dict[Action, Value],
        values: list[Value],
        acc: Signal,
    ) -> Value:
        """The sum of the weighed values, `lag` cycles after they were read."""
        terms = []
        for k, value in enumerate(values):
            weight = word.lanes[k].weight
            if self.serial:
                choices = {1: value, COMPLEMENT: ~value} | ({DOUBLE: acc} if k == 0 else {})
                product: Value = C(0, signed(1))
                for code, choice in choices.items():
                    product |= choice & (weight == code).as_signed()
            else:
                if k == 0 and Action.TIMES in self._actions:
                    previous = register(m, value[: self._code.factor_bits].as_signed(), "previous")
                    weight = Mux(does[Action.TIMES], previous, weight)
                product = register(m, value, f"value{k}") * register(m, weight, f"weight{k}")
            terms.append(register(m, product[: len(acc)].as_signed(), f"product{k}"))
        return tree_sum(m, terms, len(acc), "sum")
