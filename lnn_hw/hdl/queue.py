"""A queue of samples in front of a folded core, which spreads its slow parts over their blocks."""

from amaranth import Cat, Module, Signal
from amaranth.lib.memory import Memory

from lnn_hw.graph.graph import Graph
from lnn_hw.hdl.core import Core, Resources, Target
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.memories import SCRATCH


def queue_rams(graph: Graph, target: Target, samples: int = 1) -> int:
    return target.blocks(samples, max(1, sum(graph.inputs) + graph.framed))


class QueuedCore(Core):
    """Samples wait while the inner core ends a block, and it catches up during the next one."""

    steady = False
    inner: FoldedCore

    def __init__(self, graph: Graph, inner: FoldedCore) -> None:
        super().__init__(graph, inner.output_widths)
        self.inner, self.probes = inner, {}
        self.interval, self.latency = inner.pace, inner.pace + inner.burst + 3
        self.lead = inner.access + 1 if self.tunables else 0
        self.backlog = 1 << (self.latency // self.interval + 1).bit_length()
        rams = queue_rams(graph, inner.target, self.backlog)
        self.estimate = inner.estimate + Resources(4 * self.backlog.bit_length() + 4, rams)

    def elaborate(self, platform: object) -> Module:
        m, inner = self.inner.elaborate(platform), self.inner
        sample = Cat(
            self.samples.payload[: sum(self.input_widths)], self.last if self.framed else []
        )
        attrs: dict[str, str | int] = {"ram_style": "block", "no_rw_check": 1, SCRATCH: 1}
        memory = Memory(shape=max(1, len(sample)), depth=self.backlog, init=[], attrs=attrs)
        m.submodules.queue = memory
        write, read = memory.write_port(), memory.read_port()
        # One bit more than an address tells a full queue from an empty one.
        newest, oldest = (Signal(range(2 * self.backlog), name=n) for n in ("newest", "oldest"))
        empty, full = newest == oldest, newest ^ oldest == self.backlog
        offered, blocked = Signal(name="offered"), full

        if self.tunables:
            port, own = self.tuning, inner.tuning
            # An access waits for a lull. It stops the samples only if they come too fast for one.
            overdue, asks = Signal(name="overdue"), port.valid & empty & inner.idle
            m.d.sync += overdue.eq(port.valid & ~port.ready & (full | overdue))
            blocked |= asks | overdue
            m.d.comb += own.valid.eq(asks)
            m.d.comb += [getattr(own, f).eq(getattr(port, f)) for f in ("write", "address", "data")]
            m.d.comb += [
                getattr(port, f).eq(getattr(own, f)) for f in ("ready", "value", "refused")
            ]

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
        if self.framed:
            m.d.comb += inner.last.eq(read.data[-1])
        m.d.sync += offered.eq(~empty & ~inner.samples.ready)
        with m.If(write.en):
            m.d.sync += newest.eq(newest + 1)
        with m.If(inner.samples.ready):
            m.d.sync += oldest.eq(oldest + 1)
        return m
