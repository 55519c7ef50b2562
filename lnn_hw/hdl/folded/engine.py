"""The folded core: a sequencer, an accumulator, and the memories of its values."""

import math
from collections.abc import Sequence

from amaranth import C, Cat, Module, Mux, Signal, Value, signed

from lnn_hw.graph import ops, state
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.passes import optimise
from lnn_hw.hdl.core import WIDE_SAMPLE, Core, SignalProbe, Target
from lnn_hw.hdl.folded.accumulator import accumulate
from lnn_hw.hdl.folded.instructions import READS, STORES, Action, EngineParts
from lnn_hw.hdl.folded.plan import EnginePlan, choose
from lnn_hw.hdl.folded.sequencer import InstructionSequencer
from lnn_hw.hdl.memories import filled, padded, scratch
from lnn_hw.hdl.units import pick, register
from lnn_hw.words import positions

# Above this many readings, the multiplexer on the port has a register behind it.
FEW_READINGS = 4


class FoldedCore(Core):
    """A core that runs a program on one accumulator, for one sample at a time.

    It takes a sample from the port once it has read every input. `lanes` is the number of lanes, or
    else all the `EngineParts`. See `EnginePlan` for `pace` and `burst`. A tunable register is read
    or written in `access` cycles, while the core is `idle`.

    Captured tapes lie outside the core. It raises `reads_captured` with a `captured_address`, and
    takes the `captured_word` a cycle later.
    """

    def __init__(
        self,
        graph: Graph,
        output_widths: Sequence[int],
        target: Target | None = None,
        lanes: int | EngineParts = 1,
    ) -> None:
        super().__init__(graph, output_widths)
        self.target, self.idle = target or Target(), Signal(name="resting")
        graph = optimise(graph)
        if isinstance(lanes, EngineParts):
            self.plan = plan = EnginePlan(graph, self.output_widths, self.target, lanes)
        else:
            self.plan = plan = choose(graph, self.output_widths, self.target, lanes)
        code, rates, lag = plan.code, plan.rates, plan.path.lag
        self.estimate, self.pace, self.burst = plan.estimate, plan.pace, plan.burst
        self.latency, self.interval = code.ended + lag - code.accepted, plan.longest
        self.lead, self.steady, self.access = code.accepted + 2, not code.seeks, lag + 1

        if (far := plan.storage.far).captured:
            self.captured_address = Signal(far.address_bits, name="captured_address")
            self.captured_word = Signal(far.shape, name="captured_word")
            self.reads_captured = Signal(name="reads_captured")
        self.can_ask = len(plan.program.readings) > FEW_READINGS
        if sum(graph.inputs) >= WIDE_SAMPLE and self.can_ask:
            self.ask_for_fields()

        # Past a part that may be skipped on a sample that is due, the cycle of a value varies.
        due = rates.ticks(graph.due)
        unsure = [end - cycles for need, end, cycles in code.skips if not rates.covers(need, due)]
        mask = (1 << plan.accumulator_bits) - 1
        self.probes = {
            name: SignalProbe("accumulator", cycle - code.accepted, offset, mask)
            for name, (cycle, offset) in sorted(code.signals.items(), key=lambda item: item[1][0])
            if cycle < min(unsure, default=math.inf)
        }

    def ask_for_fields(self) -> Signal:
        """Gives a core that `can_ask` its port `asked`, and returns that."""
        self.asked = Signal(range(len(self.input_widths)), name="asked_for")
        return self.asked

    @property
    def mean_interval(self) -> int:
        return min(self.interval, self.pace)

    @property
    def response(self) -> int:
        return self.interval + 1

    def elaborate(self, platform: object) -> Module:
        return self.build(Module())

    def build(self, m: Module) -> Module:
        """Adds the engine to a module."""
        plan, lag = self.plan, self.plan.path.lag
        acc = Signal(signed(plan.accumulator_bits), name="accumulator", reset_less=True)
        near = Signal(signed(plan.storage.bits), name="near")
        lent = plan.program.tuned + self.tuning.address if self.tunables else None
        control = InstructionSequencer(m, plan.code, self.target, acc, near[0], lent)
        self._handshake(m, control)
        self._near_memory(m, control, acc, near)
        value: Value = near
        if plan.storage.far.arrays:
            far = self._far_memory(m, control, acc)
            value = Mux(control.later(control.does(READS) & control.far, "read_far"), far, near)
        accumulate(m, control, value, acc)

        outputs, emits = [], control.does({Action.EMIT}, lag)
        for number, width in enumerate(self.output_widths[:-1]):
            chosen = control.addresses[lag][: (len(self.output_widths) - 2).bit_length()] == number
            outputs.append(register(m, acc[:width], f"output{number}", emits & chosen))
        m.d.comb += self.results.payload.eq(Cat(*outputs, acc[: self.output_widths[-1]]))
        return m

    def _handshake(self, m: Module, control: InstructionSequencer) -> None:
        valid, lag = Signal(name="finished"), self.plan.path.lag
        starts = control.idle & self.samples.valid & ~valid
        if self.tunables:
            starts &= ~self.tuning.valid
        m.d.sync += valid.eq(control.does({Action.FINISH}, lag - 1) | valid & ~self.results.ready)
        m.d.comb += [
            control.starts.eq(starts),
            self.idle.eq(control.idle),
            self.samples.ready.eq(control.does({Action.ACCEPT}, lag)),
            self.results.valid.eq(valid),
        ]

    def _near_memory(
        self, m: Module, control: InstructionSequencer, acc: Signal, near: Signal
    ) -> None:
        """Adds the memory `values`. The program never reads a cell in the cycle that writes it."""
        storage, lag = self.plan.storage, self.plan.path.lag
        cells = [storage.contents.get(cell, 0) for cell in range(storage.length)]
        memory = filled(
            m, "values", padded(cells, storage.bits, self.target), storage.bits, self.target
        )
        write, read = memory.write_port(), memory.read_port()
        # The accumulator is 0 while the inputs are read.
        written = acc[: storage.bits] | self._reading(m, control)
        writes, reads = (
            control.later(control.does(STORES) & ~control.far, "writes", lag),
            control.does(READS),
        )
        if self.tunables:
            # The idle engine lends its memory to the host.
            port, asked = self.tuning, Signal(lag, name="asked")
            asks = port.valid & control.idle
            m.d.sync += asked.eq(Mux(asks & ~port.ready, Cat(1, asked), 0))
            m.d.comb += [port.ready.eq(asked[-1]), port.value.eq(near)]
            written = Mux(port.ready, port.data, written)
            writes |= port.ready & port.write & ~self._refuses(m)
            reads |= asks
        m.d.comb += [
            write.addr.eq(control.addresses[lag]),
            write.data.eq(written),
            write.en.eq(writes),
            read.addr.eq(control.address),
            read.en.eq(reads),
            near.eq(read.data),
        ]

    def _far_memory(self, m: Module, control: InstructionSequencer, acc: Signal) -> Value:
        """Adds or connects the far memory, and returns the word that is read from it.

        A store here always waits, so one address serves for reading and writing.
        """
        storage, far = self.plan.storage, self.plan.storage.far
        if far.captured:
            m.d.comb += self.captured_address.eq(control.pointer)
            m.d.comb += self.reads_captured.eq(control.does(READS) & control.far)
            return self.captured_word
        if any(isinstance(array, ops.Table) for array in far.arrays):
            start = -1 << far.address_bits
            words = [storage.contents.get(start + k, 0) for k in range(far.length)]
            words = padded(words, far.shape.width, self.target)
            memory = filled(m, "arrays", words, far.shape.width, self.target)
        else:
            memory = scratch(m, "arrays", far.length, far.shape.width, self.target, far.single_port)
        read, word = memory.read_port(), Signal(far.shape, name="far_word")
        writes: Value = C(0, 1)
        if not all(isinstance(array, ops.Table) for array in far.arrays):
            stores = control.does({Action.STORE_AND_WAIT}) & control.far
            write, writes = (
                memory.write_port(),
                control.later(stores, "writes_far", control.path.lag),
            )
            m.d.comb += [
                write.addr.eq(control.pointer),
                write.data.eq(acc[: far.shape.width]),
                write.en.eq(writes),
            ]
        m.d.comb += [
            read.addr.eq(control.pointer),
            read.en.eq(control.does(READS) & control.far & ~writes),
            word.eq(read.data),
        ]
        return word

    def _reading(self, m: Module, control: InstructionSequencer) -> Value:
        """The input for the cell that is being written, or 0 unless inputs are being read."""
        started, readings = Signal(name="started"), self.plan.program.readings
        with m.If(self.samples.ready):
            m.d.sync += started.eq(~self.last if self.framed else 1)
        starts, fields = positions(self.input_widths), list[Value | int]()
        for reading in readings:
            if isinstance(op := reading.source, ops.Input):
                field = self.samples.payload[starts[op.index] :][: op.bits]
                fields.append(field[reading.dropped :])
            else:
                fields.append(~started if isinstance(op, state.First) else self.last)
        many = len(readings) > FEW_READINGS
        if self.asked is not None:
            # While the inputs are read, the pointer is one short of the cell.
            numbers = [getattr(reading.source, "index", 0) for reading in readings]
            bits = (len(numbers) - 1).bit_length()
            numbers += [0] * ((1 << bits) - len(numbers))
            asked = pick(control.pointer[:bits], [*numbers[1:], numbers[0]])
            m.d.comb += self.asked.eq(control.later(asked, "asks", control.path.lag - 2))
        stage = control.path.lag - (1 if many else 0)
        select = control.addresses[stage][: (len(fields) - 1).bit_length()]
        chosen = Mux(control.does({Action.INPUT}, stage), pick(select, fields or [0]), 0)
        return register(m, chosen, "reading") if many else chosen
