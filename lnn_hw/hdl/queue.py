"""A queue of samples in front of a folded core, which spreads its slow parts over their blocks."""

from amaranth import Cat, Module, Signal, Value

from lnn_hw.graph.graph import Graph
from lnn_hw.hdl.core import Core, Resources
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.memories import scratch
from lnn_hw.hdl.units import pick, register

# The cells for each sample, if the marks of the last samples wait in flip-flops.
MARK_CELLS = 2.5


def tune_in_a_lull(m: Module, outer: Core, inner: FoldedCore, empty: Value, full: Value) -> Value:
    """Passes an access to a tunable on once a queue is empty. Returns when it must take no sample.

    An access stops the samples only if they come too fast for a lull.
    """
    port, own = outer.tuning, inner.tuning
    overdue, asks = Signal(name="overdue"), port.valid & empty & inner.idle
    m.d.sync += overdue.eq(port.valid & ~port.ready & (full | overdue))
    m.d.comb += own.valid.eq(asks)
    m.d.comb += [getattr(own, f).eq(getattr(port, f)) for f in ("write", "address", "data")]
    m.d.comb += [getattr(port, f).eq(getattr(own, f)) for f in ("ready", "value", "refused")]
    return asks | overdue


class QueuedCore(Core):
    """Samples wait while the inner core ends a block, and it catches up during the next one."""

    steady = False
    inner: FoldedCore

    def __init__(self, graph: Graph, inner: FoldedCore) -> None:
        super().__init__(graph, inner.output_widths)
        self.inner, self.probes = inner, {}
        if not graph.keeps_its_pacing:
            self.pacing = graph.pacing
        self.interval, self.latency = inner.pace, inner.pace + inner.burst + 3
        self.lead = inner.access + 1 if self.tunables else 0
        self.backlog = 1 << (self.latency // self.interval + 1).bit_length()
        target, bits = inner.target, max(1, sum(graph.inputs))
        self._bits, storage = bits, Resources(0, target.blocks(self.backlog, bits))
        if self.framed:
            # One more bit may take a whole block.
            apart = storage + Resources(round(MARK_CELLS * self.backlog))
            together = Resources(0, target.blocks(self.backlog, bits + 1))
            storage = min(together, apart, key=target.size)
            self._bits += 1 if storage == together else 0
        self.estimate = inner.estimate + storage + Resources(4 * self.backlog.bit_length() + 4)

    @property
    def response(self) -> int:
        return self.inner.response + 3

    def elaborate(self, platform: object) -> Module:
        m, inner, bits = self.inner.elaborate(platform), self.inner, sum(self.input_widths)
        sample = Cat(self.samples.payload[:bits], self.last if self.framed else [])
        memory = scratch(m, "queue", self.backlog, self._bits, inner.target)
        write, read = memory.write_port(), memory.read_port()
        # One bit more than an address tells a full queue from an empty one.
        newest, oldest = (Signal(range(2 * self.backlog), name=n) for n in ("newest", "oldest"))
        empty, full = newest == oldest, newest ^ oldest == self.backlog
        offered, blocked = Signal(name="offered"), full

        if self.tunables:
            blocked |= tune_in_a_lull(m, self, inner, empty, full)

        m.d.comb += [
            self.samples.ready.eq(~blocked),
            write.addr.eq(newest),
            write.data.eq(sample),
            write.en.eq(self.samples.valid & self.samples.ready),
            read.addr.eq(oldest),
            inner.samples.payload.eq(read.data),
            inner.samples.valid.eq(offered),
            self.results.payload.eq(inner.results.payload),
            self.results.valid.eq(inner.results.valid),
            inner.results.ready.eq(self.results.ready),
        ]
        if self.framed and self._bits > bits:
            m.d.comb += inner.last.eq(read.data[-1])
        elif self.framed:
            marks = Cat(
                register(m, self.last, f"mark{k}", write.en & (write.addr == k))
                for k in range(self.backlog)
            )
            m.d.sync += inner.last.eq(pick(oldest[:-1], list(marks)))
        m.d.sync += offered.eq(~empty & ~inner.samples.ready)
        with m.If(write.en):
            m.d.sync += newest.eq(newest + 1)
        with m.If(inner.samples.ready):
            m.d.sync += oldest.eq(oldest + 1)
        return m
