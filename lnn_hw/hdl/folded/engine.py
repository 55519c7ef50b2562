"""The folded core: a sequencer, a memory of values, lanes that weigh them, and an accumulator."""

import math
from collections.abc import Sequence

from amaranth import C, Cat, Module, Mux, Signal, Value, signed

from lnn_hw.graph import ops, state
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.rates import Rates
from lnn_hw.hdl.core import Core, Probe, Target
from lnn_hw.hdl.folded.machine import Datapath
from lnn_hw.hdl.folded.plan import Plan, choose
from lnn_hw.hdl.folded.program import COMPLEMENT, DOUBLE, Action, Keep
from lnn_hw.hdl.folded.sequencer import Controls
from lnn_hw.hdl.memories import filled
from lnn_hw.hdl.units import pick, register, tree_sum
from lnn_hw.words import positions


class FoldedCore(Core):
    """Works on one sample at a time, and takes it from the port once it has read every input.

    `lanes` is their number, or else a whole datapath. See `Plan` for `pace` and `burst`.
    """

    def __init__(
        self,
        graph: Graph,
        output_widths: Sequence[int],
        target: Target | None = None,
        lanes: int | Datapath = 1,
    ) -> None:
        super().__init__(graph, output_widths)
        self.target, self.running = target or Target(), Signal(name="running")
        graph = optimise(graph, decompose=(ops.Divide,))
        if isinstance(lanes, Datapath):
            self.plan = plan = Plan(Rates(graph), self.output_widths, self.target, lanes)
        else:
            self.plan = plan = choose(graph, self.output_widths, self.target, lanes)
        code, rates, graph = plan.code, plan.code.rates, plan.code.graph
        self.estimate, self.pace, self.burst = plan.estimate, plan.pace, plan.burst
        self.latency, self.interval = code.ended + 1 - code.accepted, plan.longest
        self.lead, self.steady = code.accepted + 2, not code.program.labels

        # Past a part that may be skipped on a sample that is due, the cycle of a value varies.
        due, labels = rates.ticks(graph.due), code.program.labels[-len(code.skips) :]
        parts = zip(code.skips, labels, strict=False)
        unsure = [label - cycles for (need, cycles), label in parts if not rates.covers(need, due)]
        mask = (1 << plan.accumulator_bits) - 1
        self.probes = {
            name: Probe("accumulator", code.moments[p][0] - code.accepted, code.moments[p][1], mask)
            for name, p in graph.names.items()
            if p in code.moments and code.moments[p][0] < min(unsure, default=math.inf)
        }

    @property
    def mean_interval(self) -> int:
        return min(self.interval, self.pace)

    def elaborate(self, platform: object) -> Module:
        m, plan = Module(), self.plan
        acc = Signal(signed(plan.accumulator_bits), name="accumulator", reset_less=True)
        controls = plan.sequencer.build(m, self.running, ~acc[0])
        does = controls.does
        self._handshake(m, controls)
        values = self._memory(m, controls, acc)
        total = self._lanes(m, controls, values, acc)

        odd = values[0][0]
        for stage in range(plan.code.program.lag + 1):
            odd = register(m, odd, f"odd{stage}")
        amounts = {Keep.ALL: 0, Keep.HALF: 1, Keep.LEAP: plan.path.leap or 0}
        kept: Value = C(0, signed(1))
        for keep, chosen in controls.keeps.items():
            kept |= acc.shift_right(amounts[keep]) & chosen.as_signed()
        zero = Mux(acc[-1], does[Action.ZERO_IF_NEGATIVE], does[Action.ZERO_UNLESS_NEGATIVE])
        changes = ~does[Action.IF_ODD] | odd
        m.d.sync += acc.eq(Mux(changes, Mux(zero, 0, kept + total), acc))

        outputs = []
        for number, width in enumerate(self.output_widths[:-1]):
            select = controls.addresses[0][: (len(self.output_widths) - 2).bit_length()] == number
            outputs.append(register(m, acc[:width], f"output{number}", does[Action.EMIT] & select))
        m.d.comb += self.results.payload.eq(Cat(*outputs, acc[: self.output_widths[-1]]))
        return m

    def _handshake(self, m: Module, controls: Controls) -> None:
        running, valid, does = self.running, Signal(name="finished"), controls.does
        ends, starts = does[Action.END], self.samples.valid & ~valid
        if self.tunables:
            starts &= ~self.tuning.valid
        due: Value | int = 1
        if self.plan.code.graph.due is not None:
            # The last part that can be skipped is the one that gives the outputs.
            due = ~register(m, controls.skips, "skipped", does[Action.SKIP])
        m.d.sync += [
            running.eq(Mux(running, ~ends, starts)),
            valid.eq(ends & due | valid & ~self.results.ready),
        ]
        m.d.comb += [self.samples.ready.eq(does[Action.ACCEPT]), self.results.valid.eq(valid)]

    def _memory(self, m: Module, controls: Controls, acc: Signal) -> list[Value]:
        """What each lane has read. A lane never uses a cell in the cycle that writes it."""
        plan, does = self.plan, controls.does
        machine, depth = plan.code.machine, 1 << plan.memory_bits
        init = [machine.contents.get(k, machine.contents.get(k - depth, 0)) for k in range(depth)]
        memory = filled(m, "values", init, machine.cell_bits, self.target)
        address, pointed = controls.addresses[0], acc[: plan.memory_bits]
        write, reads = memory.write_port(), [memory.read_port() for _ in controls.addresses]
        written = Mux(does[Action.LOAD], self._reading(m, address, does), acc)
        writes = does[Action.LOAD] | does[Action.STORE] | does[Action.PUT]
        if self.tunables:
            # The idle engine lends its memory to the host.
            port, number = self.tuning, self.tuning.address[: (len(self.tunables) - 1).bit_length()]
            address = Mux(self.running, address, plan.code.tuned | number)
            written = Mux(self.running, written, port.data)
            writes = writes & self.running | port.ready & port.write & ~self._refuses(m)
            m.d.sync += port.ready.eq(port.valid & ~self.running & ~port.ready)
            m.d.comb += port.value.eq(reads[0].data[: machine.cell_bits])
        pointer = register(m, pointed, "pointer", does[Action.FETCH])
        m.d.comb += [
            write.addr.eq(Mux(does[Action.PUT], pointer, address)),
            write.data.eq(written[: machine.cell_bits]),
            write.en.eq(writes),
            reads[0].addr.eq(Mux(does[Action.FETCH], pointed, address)),
            *(reads[k].addr.eq(controls.addresses[k]) for k in range(1, len(reads))),
        ]
        values = [Signal(len(port.data), name=f"read{k}") for k, port in enumerate(reads)]
        m.d.comb += [value.eq(port.data) for value, port in zip(values, reads, strict=True)]
        return [value[: machine.cell_bits].as_signed() for value in values]

    def _reading(self, m: Module, address: Value, does: dict[Action, Value]) -> Value:
        """The input that the address selected `wait` cycles ago."""
        started = Signal(name="started")
        with m.If(does[Action.ACCEPT]):
            m.d.sync += started.eq(~self.last if self.framed else 1)
        starts, code = positions(self.input_widths), self.plan.code
        fields: list[Value | int] = []
        for reading in code.readings:
            if isinstance(op := reading.op, ops.Input):
                field = self.samples.payload[starts[op.index] :][: op.bits]
                fields.append(field[reading.dropped :])
            else:
                fields.append(~started if isinstance(op, state.First) else self.last)
        select = address[: (len(fields) - 1).bit_length()]
        if code.wait > 1:
            select = register(m, select, "select")
        return register(m, pick(select, fields or [0]), "reading")

    def _lanes(self, m: Module, controls: Controls, values: list[Value], acc: Signal) -> Value:
        """The sum of the weighed values, `lag` cycles after they were read."""
        terms, machine = [], self.plan.code.machine
        for k, (value, weight) in enumerate(zip(values, controls.weights, strict=True)):
            if machine.serial:
                choices = {1: value, COMPLEMENT: ~value} | ({DOUBLE: acc} if k == 0 else {})
                product: Value = C(0, signed(1))
                for code, choice in choices.items():
                    product |= choice & (weight == code).as_signed()
            else:
                if k == 0 and machine.factor_bits:
                    previous = register(m, value[: machine.factor_bits].as_signed(), "previous")
                    weight = Mux(controls.does[Action.TIMES], previous, weight)
                product = register(m, value, f"value{k}") * register(m, weight, f"weight{k}")
            terms.append(register(m, product[: len(acc)].as_signed(), f"product{k}"))
        return tree_sum(m, terms, len(acc), "sum")
