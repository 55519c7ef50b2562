"""A queue of samples in front of a folded core, which spreads its slow parts over their blocks."""

from dataclasses import dataclass

from amaranth import Cat, Module, Mux, Signal, Value

from lnn_hw.graph.graph import Graph
from lnn_hw.hdl.core import Core, Resources, Target
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.memories import scratch
from lnn_hw.hdl.units import pick, register
from lnn_hw.words import positions

# The cells for each sample, if the marks of the last samples wait in flip-flops.
MARK_CELLS = 2.5
# The cells for each bit of a word and of its number, if samples are stored one input at a time.
FIELD_BIT_CELLS = 3


def tune_in_a_lull(m: Module, outer: Core, inner: FoldedCore, empty: Value, full: Value) -> Value:
    """Passes an access to a tunable to the inner core once the queue is empty.

    Returns a signal that is high while the queue must take no sample. An access stops the samples
    only if they come too fast for the queue to run empty.
    """
    port, inner_port = outer.tuning, inner.tuning
    overdue, asks = Signal(name="overdue"), port.valid & empty & inner.idle
    m.d.sync += overdue.eq(port.valid & ~port.ready & (full | overdue))
    m.d.comb += inner_port.valid.eq(asks)
    m.d.comb += [getattr(inner_port, f).eq(getattr(port, f)) for f in ("write", "address", "data")]
    m.d.comb += [getattr(port, f).eq(getattr(inner_port, f)) for f in ("ready", "value", "refused")]
    return asks | overdue


@dataclass(frozen=True)
class QueueLayout:
    """How the samples of a queue lie in its memory.

    A sample takes one word for each of the `fields`, which are their widths. Its mark as the last
    of a recording takes one more bit of each word if the words are `marked`, or else a flip-flop.
    """

    fields: tuple[int, ...]
    marked: bool

    @property
    def word_bits(self) -> int:
        return max(self.fields) + (1 if self.marked else 0)

    @property
    def field_bits(self) -> int:
        """The bits of an address that number the fields."""
        return (len(self.fields) - 1).bit_length()

    def resources(self, backlog: int, framed: bool, target: Target) -> Resources:
        cells = 4 * backlog.bit_length() + 4
        if framed and not self.marked:
            cells += round(MARK_CELLS * backlog)
        if self.field_bits:
            cells += FIELD_BIT_CELLS * (self.field_bits + self.word_bits)
        return Resources(cells, target.blocks(backlog << self.field_bits, self.word_bits))


class QueuedCore(Core):
    """A folded core behind a queue of samples in block RAM.

    Samples wait while the inner core ends a block, and it catches up during the next one. A block
    RAM is narrow, so a sample of many inputs may be stored one input at a time.
    """

    steady = False
    inner: FoldedCore

    def __init__(self, graph: Graph, inner: FoldedCore) -> None:
        super().__init__(graph, inner.output_widths)
        self.inner, self.probes = inner, {}
        if not graph.keeps_its_pacing:
            self.pacing = graph.pacing
        self.interval, self.latency = inner.pace, inner.pace + inner.burst + 3
        self.backlog = 1 << (self.latency // self.interval + 1).bit_length()
        shapes: list[tuple[int, ...]] = [(max(1, sum(graph.inputs)),)]
        if inner.can_ask and len(graph.inputs) < inner.pace:
            shapes.append(graph.inputs)
        layouts = (
            QueueLayout(shape, marked) for shape in shapes for marked in {self.framed, False}
        )
        costs = {
            layout: layout.resources(self.backlog, self.framed, inner.target) for layout in layouts
        }
        self.layout = min(costs, key=lambda layout: inner.target.size(costs[layout]))
        self.lead = len(self.layout.fields) - 1 + (inner.access + 1 if self.tunables else 0)
        self.estimate = inner.estimate + costs[self.layout]

    @property
    def response(self) -> int:
        return self.inner.response + len(self.layout.fields) + 2

    def elaborate(self, platform: object) -> Module:
        inner, layout = self.inner, self.layout
        asked = inner.ask_for_fields() if layout.field_bits else Cat()
        m, depth = inner.elaborate(platform), self.backlog << layout.field_bits
        memory = scratch(m, "queue", depth, layout.word_bits, inner.target)
        write, read = memory.write_port(), memory.read_port()
        # One bit more than an address tells a full queue from an empty one.
        newest, oldest = (Signal(range(2 * self.backlog), name=n) for n in ("newest", "oldest"))
        empty, full = newest == oldest, newest ^ oldest == self.backlog
        offered, blocked = Signal(name="offered"), full
        if self.tunables:
            blocked |= tune_in_a_lull(m, self, inner, empty, full)

        field, word = Signal(layout.field_bits, name="field"), Signal(max(layout.fields))
        places = zip(positions(layout.fields), layout.fields, strict=True)
        fields = [self.samples.payload[start : start + bits] for start, bits in places]
        is_last_field = field == len(fields) - 1
        m.d.comb += [
            self.samples.ready.eq(~blocked & is_last_field),
            word.eq(pick(field, fields)),
            write.addr.eq(Cat(field, newest)),
            write.data.eq(Cat(word, self.last if layout.marked else [])),
            write.en.eq(self.samples.valid & ~blocked),
            read.addr.eq(Cat(asked, oldest)),
            inner.samples.payload.eq(Cat(read.data[:bits] for bits in layout.fields)),
            inner.samples.valid.eq(offered),
            self.results.payload.eq(inner.results.payload),
            self.results.valid.eq(inner.results.valid),
            inner.results.ready.eq(self.results.ready),
        ]
        if layout.marked:
            m.d.comb += inner.last.eq(read.data[-1])
        elif self.framed:
            marks = [
                register(m, self.last, f"mark{k}", write.en & (newest[:-1] == k))
                for k in range(self.backlog)
            ]
            m.d.sync += inner.last.eq(pick(oldest[:-1], marks))
        m.d.sync += offered.eq(~empty & ~inner.samples.ready)
        with m.If(write.en):
            m.d.sync += field.eq(Mux(is_last_field, 0, field + 1))
            with m.If(is_last_field):
                m.d.sync += newest.eq(newest + 1)
        with m.If(inner.samples.ready):
            m.d.sync += oldest.eq(oldest + 1)
        return m
