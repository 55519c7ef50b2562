"""The kinds of cell that remember earlier samples.

Their operands `when`, `first` and `last` are single bits, and constant where a graph has none.
"""

from dataclasses import dataclass

from amaranth import Cat, Mux, Signal, Value
from amaranth.lib.memory import Memory

from lnn_hw.hdl.core import Resources, Target
from lnn_hw.hdl.memories import SCRATCH
from lnn_hw.hdl.parallel.cells import LUT, ROUTE, CellKind, Site


@dataclass(frozen=True)
class Start(CellKind):
    """A flag that is high until a stream's first tick has passed."""

    width = 1
    tag = "first"
    delay = LUT

    def resources(self, target: Target) -> Resources:
        return Resources(2)

    def build(self, site: Site, *operands: Value) -> Value:
        when, last = operands
        started = Signal(name=f"{site.name}_started0")
        site.m.d.sync += started.eq(Mux(site.step, (started | when) & ~last, started))
        return ~started


@dataclass(frozen=True)
class Counter(CellKind):
    """A counter of the stream's samples so far, modulo `period`."""

    width: int
    period: int
    tag = "count"
    delay = LUT

    def resources(self, target: Target) -> Resources:
        return Resources(self.width + 2 + (self.period - 1).bit_count() // 3)

    def build(self, site: Site, *operands: Value) -> Value:
        (ends,), count = operands, Signal(self.width, name=f"{site.name}_count0")
        if self.period < 1 << self.width:
            ends |= Cat(bit for k, bit in enumerate(count) if self.period - 1 >> k & 1).all()
        site.m.d.sync += count.eq(Mux(site.step, Mux(ends, 0, (count + 1)[: self.width]), count))
        return count


@dataclass(frozen=True)
class Stored(CellKind):
    """The read side of a register: its value as a sample finds it. A `tunable` outlasts a reset."""

    width: int
    number: int
    initial: int
    tunable: bool
    static: bool
    tag = "reg"
    delay = 0.0

    def resources(self, target: Target) -> Resources:
        return Resources(self.width if self.tunable else 0)

    def build(self, site: Site, *operands: Value) -> Value:
        register = Signal(
            self.width, name=f"{site.name}_stored0", init=self.initial, reset_less=self.tunable
        )
        site.registers[self.number] = register
        return register


@dataclass(frozen=True)
class RegisterStore(CellKind):
    """The write side of the register `number`. Its result is the value that a sample leaves.

    It may come up to `samples` samples after the register was read: no sample between reads it.
    """

    width: int
    number: int
    samples: int
    tag = "store"
    latency = 1
    delay = 0.0

    def resources(self, target: Target) -> Resources:
        # The schedule counts the flip-flops, most of which share a cell with a LUT.
        return Resources(2)

    def build(self, site: Site, *operands: Value) -> Value:
        (value, writes, clears), register = operands, site.registers[self.number]
        written = Mux(clears, register.init, value)
        site.m.d.sync += register.eq(Mux(site.step & writes, written, register))
        return register


@dataclass(frozen=True)
class Control(CellKind):
    """A wire that stands for the time that a bit takes to enable or clear a whole register."""

    width = 1
    tag = "when"
    delay = LUT + ROUTE

    def resources(self, target: Target) -> Resources:
        return Resources()

    def build(self, site: Site, *operands: Value) -> Value:
        return operands[0]


@dataclass(frozen=True)
class Shifter(CellKind):
    """A shift register that delays by `samples` ticks.

    Until the first tick is over, each sample fills all of it.
    """

    width: int
    samples: int
    tag = "ago"
    latency = 1
    delay = LUT

    def resources(self, target: Target) -> Resources:
        return Resources(self.width * (self.samples + 1) + 1)

    def build(self, site: Site, *operands: Value) -> Value:
        m, (x, when, first, _) = site.m, operands
        line = Signal(self.width * self.samples, name=f"{site.name}_line0", reset_less=True)
        oldest = Signal(self.width, name=f"{site.name}_oldest0", reset_less=True)
        moved = Mux(first, x.replicate(self.samples), Cat(x, line[: -self.width]))
        m.d.sync += line.eq(Mux(site.step & (when | first), moved, line))
        m.d.sync += oldest.eq(Mux(site.step, Mux(first, x, line[-self.width :]), oldest))
        return oldest


@dataclass(frozen=True)
class RamDelay(CellKind):
    """A ring buffer in block RAM that delays by `samples` ticks.

    Until it is full, it gives the first tick's value. Each word is read one tick early, so a window
    of a power of two takes just that many words.
    """

    width: int
    samples: int
    tag = "ago"
    latency = 1
    delay = LUT

    @property
    def address_bits(self) -> int:
        return (self.samples - 1).bit_length()

    def resources(self, target: Target) -> Resources:
        bits = self.address_bits
        cells = self.width + 2 * bits + bits // 3 + 6
        return Resources(cells, target.blocks(1 << bits, self.width))

    def build(self, site: Site, *operands: Value) -> Value:
        m, name, (x, when, first, last) = site.m, site.name, operands
        attrs = {"ram_style": "block", "no_rw_check": 1, SCRATCH: 1}
        m.submodules[f"{name}_ring0"] = ring = Memory(
            shape=self.width, depth=1 << self.address_bits, init=[], attrs=attrs
        )
        write, read, tick = ring.write_port(), ring.read_port(), site.step & when
        head = Signal(self.address_bits, name=f"{name}_head0", init=self.samples - 1)
        tail = Signal(self.address_bits, name=f"{name}_tail0")
        full = Signal(name=f"{name}_full0")
        oldest = Signal(self.width, name=f"{name}_oldest0", reset_less=True)
        m.d.comb += [write.addr.eq(head), write.data.eq(x), write.en.eq(tick)]
        m.d.comb += [read.addr.eq(tail), read.en.eq(tick)]
        with m.If(site.step & last):
            m.d.sync += [head.eq(head.init), tail.eq(0), full.eq(0)]
        with m.Elif(tick):
            m.d.sync += [head.eq(head + 1), tail.eq(tail + 1)]
            m.d.sync += full.eq(full | (tail == self.samples - 1))
        m.d.sync += oldest.eq(Mux(site.step & (first | full), Mux(full, read.data, x), oldest))
        return oldest
