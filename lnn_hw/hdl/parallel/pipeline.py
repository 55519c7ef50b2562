"""The parallel core: scheduled cells, their registers and the stream control."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from amaranth import Cat, Module, Mux, Signal, Value

from lnn_hw.graph.graph import Graph
from lnn_hw.graph.rates import NodeRates
from lnn_hw.hdl.core import Core, Resources, SignalProbe, Stems, Target
from lnn_hw.hdl.datapath import Datapath
from lnn_hw.hdl.parallel.cells import CLOCK_TO_OUTPUT, ROUTE, Port, Site, block_exit
from lnn_hw.hdl.parallel.choices import DesignChoices, search
from lnn_hw.hdl.parallel.heap import adders_in_a_stage
from lnn_hw.hdl.parallel.lowering import Lowering
from lnn_hw.hdl.parallel.mapping import map_luts
from lnn_hw.hdl.parallel.netlist import FALSE, TRUE, OffsetWord
from lnn_hw.hdl.parallel.schedule import Schedule
from lnn_hw.hdl.parallel.waits import conveyors
from lnn_hw.hdl.parallel.wires import Wires
from lnn_hw.hdl.units import pick

# Where each adder has a stage to itself, a third of a core is registers, and how many is hard to
# foresee. Other layouts are then tried, of this many cells and nodes in all, in a few seconds.
EFFORT = 60_000


class _ScheduledCells:
    """A graph as scheduled cells, under one set of choices."""

    def __init__(
        self, graph: Graph, output_widths: Sequence[int], target: Target, choices: DesignChoices
    ) -> None:
        lowering = Lowering(graph, target, choices)
        self.outputs = outputs = lowering.outputs(output_widths)
        self.named, self.tunables = _named(lowering), lowering.tunables()
        shown = (bit for word in self.named.values() for bit in word.bits)
        self.mapped = map_luts(lowering.netlist, [*outputs, *self.tunables.values()], shown)
        schedule = Schedule(self.mapped.cells, [bit >> 1 for bit in outputs], target)
        self.schedule = schedule

        tuning = sum(4 + register.bounds.width for register in lowering.graph.tunables)
        control = Resources(schedule.depth + 2 * (len(outputs) - 1) + 5 + tuning)
        used = sum((cell.kind.resources(target) for cell in self.mapped.cells), control)
        self.conveyors = conveyors(schedule.stops(), target.rams - used.rams)
        saved = sum(conveyor.saving for conveyor in self.conveyors)
        cells = used.cells + schedule.registers() - saved
        if not target.ice40:  # whose LUTs and flip-flops are counted apart
            cells = max(used.cells, control.cells + schedule.registers(spare_too=True) - saved)
        self.estimate = Resources(cells, used.rams + len(self.conveyors), used.dsps)

    def cost(self) -> tuple[int, ...]:
        """The key that ranks layouts: speed first, and then blocks before cells."""
        return self.schedule.interval, self.estimate.dsps, self.estimate.rams, self.estimate.cells


class ParallelCore(Core):
    """A pipeline that accepts a sample on every clock edge, unless a feedback loop takes longer.

    One register enables all stages, so a stall adds no logic to any path. Since it answers
    `results.ready` an edge late, one more register catches the result that was refused.
    """

    def __init__(
        self, graph: Graph, output_widths: Sequence[int], target: Target | None = None
    ) -> None:
        super().__init__(graph, output_widths)
        target = target or Target()
        if CLOCK_TO_OUTPUT + block_exit(target) + ROUTE > target.period and not target.ice40:
            target = replace(target, rams=0)
        self.target = target
        effort = EFFORT if adders_in_a_stage(target) == 1 else 0
        lay_out = partial(_ScheduledCells, graph, output_widths, target)
        layout = search(
            lay_out,
            _ScheduledCells.cost,
            lambda first: effort // (first.estimate.cells + len(graph.nodes)),
        )
        mapped, schedule, outputs = layout.mapped, layout.schedule, layout.outputs
        named, tunables = layout.named, layout.tunables
        self.latency, self.interval = schedule.depth, schedule.interval
        self.estimate, self._conveyors = layout.estimate, layout.conveyors

        self._tunables = list(tunables)
        *self._outputs, self._due = map(mapped.bit, outputs)
        self._cells = list(zip(mapped.cells, schedule.stages, strict=True))
        ready = {net: s + cell.kind.latency for cell, s in self._cells for net in cell.nets}
        for cell in mapped.viewers:
            ready[cell.net] = max(ready[net] for net in cell.reads)
            self._cells.append((cell, ready[cell.net]))

        self._stems, self._views = Stems(), {}
        self.probes = {}
        for name, word in named.items():
            known = [bit <= TRUE or bit >> 1 in mapped.live for bit in word.bits]
            bits = [mapped.bit(b) if k else FALSE for b, k in zip(word.bits, known, strict=True)]
            if stages := [ready[bit >> 1] for bit in bits if bit > TRUE]:
                mask = sum(k << position for position, k in enumerate(known))
                wire = f"{self._stems[name]}_s{max(stages)}"
                self.probes[name] = SignalProbe(wire, max(stages), word.offset, mask)
                self._views[wire] = bits, max(stages)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        moves = Signal(name="moves")
        valid = [Signal(name=f"valid{stage}") for stage in range(self.latency + 1)]
        for before, after in pairwise(valid):
            # As an enable, `moves` would have to pass through a LUT with the reset first.
            m.d.sync += after.eq(moves & before | ~moves & after)
        self._admit(m, moves, valid)

        sample = Cat(self.samples.payload, self.last) if self.framed else self.samples.payload
        printed = platform if isinstance(platform, Datapath) else None
        wires, registers = Wires(m, moves, self._conveyors, printed), dict[int, Signal]()
        for number, (cell, stage) in enumerate(self._cells):
            name = f"{self._stems[cell.origin]}__{cell.kind.tag}{number}"
            operands = [wires.read(row, stage, cell.kind.plain) for row in cell.operands]
            if isinstance(cell.kind, Port):
                operands = [sample]
            site = Site(m, self.target, name, moves, valid[stage], registers)
            wires.drive(cell, name, stage + cell.kind.latency, cell.kind.build(site, *operands))
        wires.feed_conveyors()
        for wire, (bits, stage) in self._views.items():
            wires.show(wire, bits, stage)

        if self._tunables:
            self._tune(m, [registers[place] for place in self._tunables], Cat(valid[1:]).any())

        result = wires.read(self._outputs, self.latency)
        held, refused = Signal(name="held"), Signal(len(result), name="refused", reset_less=True)
        m.d.sync += refused.eq(Mux(moves, result, refused))
        arrives = valid[-1]
        if self._due != TRUE:
            arrives &= wires.read([self._due], self.latency)
        m.d.comb += [
            self.results.valid.eq(held | arrives),
            self.results.payload.eq(Mux(held, refused, result)),
        ]
        waits = self.results.valid & ~self.results.ready
        m.d.sync += [held.eq(waits), moves.eq(~waits)]
        return m

    def _admit(self, m: Module, moves: Signal, valid: list[Signal]) -> None:
        """Admits a sample, unless the last one is too close ahead or the host is tuning."""
        reasons = [self.tuning.valid] if self._tunables else []
        if self.interval > 1:
            reasons.append(close := Signal(name="too_close"))
            m.d.sync += close.eq(Mux(moves, valid[0] | close & ~valid[self.interval - 1], close))
        ready, offered = moves, self.samples.valid
        for reason in reasons:
            ready, offered = ready & ~reason, offered & ~reason
        m.d.comb += [self.samples.ready.eq(ready), valid[0].eq(offered)]

    def _tune(self, m: Module, registers: list[Signal], busy: Value) -> None:
        """Serves the host once the samples on their way have left the pipeline."""
        port = self.tuning
        m.d.sync += port.ready.eq(port.valid & ~busy & ~port.ready)
        m.d.comb += port.value.eq(pick(port.address, registers))
        writes = port.ready & port.write & ~self._refuses(m)
        for address, register in enumerate(registers):
            with m.If(writes & (port.address == address)):
                m.d.sync += register.eq(port.data)


def _named(lowering: Lowering) -> dict[str, OffsetWord]:
    """The named signals that are right on each due sample. A slow loop's are so only at times."""
    graph = lowering.graph
    names = {name: place for name, place in graph.names.items() if place in lowering.words}
    if any(period > 1 for period in lowering.loops.periods.values()):
        rates = NodeRates(graph)
        due = rates.ticks(graph.due)
        names = {name: p for name, p in names.items() if rates.covers(rates.reads[p], due)}
    return {name: lowering.words[place] for name, place in names.items()}
