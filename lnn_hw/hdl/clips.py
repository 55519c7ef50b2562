"""A deep queue in front of a folded core, which takes a whole clip as fast as it comes."""

from amaranth import Cat, Module, Mux, Signal, Value

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph, Pacing
from lnn_hw.hdl.core import ClipTiming, Core, Resources
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.memories import depth_for, scratch
from lnn_hw.hdl.queue import tune_in_a_lull
from lnn_hw.words import positions

# The cells for each bit of the queue's address, and for its control.
ADDRESS_BIT_CELLS, CONTROL_CELLS = 5, 10


class ClipCore(Core):
    """A folded core behind a queue in block RAM that holds one clip.

    The samples of the `pacing`'s clips come `interval` cycles apart, and the inner core has until
    the next clip to work through them. The queue holds one clip at a time, so it needs no bit to
    mark the last sample. Of each input it keeps only the bits that the model reads.
    """

    steady = False
    inner: FoldedCore
    clips: ClipTiming

    def __init__(self, graph: Graph, inner: FoldedCore, pacing: Pacing, interval: int) -> None:
        super().__init__(graph, inner.output_widths)
        self.inner, self.probes, plan, longest = inner, {}, inner.plan, pacing.longest
        self.clips = ClipTiming(
            longest, interval, plan.clip_cycles(longest, interval), pacing.spacing
        )
        self.interval, self.latency = inner.interval + 2, inner.interval + 5
        self.lead = inner.access + 1 if self.tunables else 0

        starts, read = positions(graph.inputs), set[int]()
        for reading in plan.program.readings:
            if isinstance(port := reading.source, ops.Input):
                start = starts[port.index]
                read.update(range(start + reading.dropped, start + port.bits))
        self._stored_bits = sorted(read) or [0]
        # A sample waits for no longer than the engine is behind when the clip ends.
        behind = self.clips.cycles - (longest - 1) * interval
        length = max(min(-(-behind // interval) + 1, longest), 2)
        self.backlog = depth_for(length, len(self._stored_bits), inner.target)
        cells = ADDRESS_BIT_CELLS * self.backlog.bit_length() + CONTROL_CELLS
        rams = inner.target.blocks(self.backlog, len(self._stored_bits))
        self.estimate = inner.estimate + Resources(cells, rams)

    @property
    def mean_interval(self) -> int:
        return -(-self.inner.plan.clip_cycles(self.clips.samples, 1) // self.clips.samples)

    @property
    def span(self) -> int:
        return self.inner.plan.clip_cycles(self.backlog, 1) + self.latency

    def elaborate(self, platform: object) -> Module:
        m, inner = self.inner.elaborate(platform), self.inner
        memory = scratch(m, "queue", self.backlog, len(self._stored_bits), inner.target)
        write, read = memory.write_port(), memory.read_port()
        newest, oldest = (Signal(range(self.backlog), name=n) for n in ("newest", "oldest"))
        waiting = Signal(range(self.backlog + 1), name="queued")
        offered, ended = Signal(name="offered"), Signal(name="clip_ended")
        # The count never exceeds the depth, so it equals the depth once it has all of its 1 bits.
        empty, full = waiting == 0, waiting & self.backlog == self.backlog
        blocked = full | ended
        if self.tunables:
            blocked |= tune_in_a_lull(m, self, inner, empty, blocked)

        takes, gives = self.samples.valid & self.samples.ready, inner.samples.ready
        m.d.comb += [
            self.samples.ready.eq(~blocked),
            write.addr.eq(newest),
            write.data.eq(Cat(self.samples.payload[bit] for bit in self._stored_bits)),
            write.en.eq(takes),
            read.addr.eq(oldest),
            Cat(inner.samples.payload[bit] for bit in self._stored_bits).eq(read.data),
            inner.samples.valid.eq(offered),
            self.results.payload.eq(inner.results.payload),
            self.results.valid.eq(inner.results.valid),
            inner.results.ready.eq(self.results.ready),
        ]
        m.d.sync += [
            offered.eq(~empty & ~gives),
            inner.last.eq(ended & (waiting == 1)),
            waiting.eq(waiting + Cat(takes ^ gives, (gives & ~takes).replicate(len(waiting)))),
            ended.eq(takes & self.last | ended & ~(gives & inner.last)),
        ]
        with m.If(takes):
            m.d.sync += newest.eq(self._next_address(newest))
        with m.If(gives):
            m.d.sync += oldest.eq(self._next_address(oldest))
        return m

    def _next_address(self, address: Signal) -> Value:
        if self.backlog == 1 << len(address):
            return address + 1
        return Mux(address == self.backlog - 1, 0, address + 1)
