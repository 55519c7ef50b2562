"""The kinds of cell in a pipeline: each one's size, delay and hardware.

Delays are nanoseconds on an iCE40 UP5K, with the usual routing in front of the cell.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.hdl import Shape
from amaranth.lib.memory import Memory

from lnn_hw.hdl.core import Resources, Target
from lnn_hw.hdl.memories import SCRATCH, read_only
from lnn_hw.hdl.units import register

CLOCK_TO_OUTPUT = 1.4
ROUTE = 2.6
LUT = ROUTE + 1.25
CARRY_ENTRY, CARRY_BIT = ROUTE + 1.9, 0.33


def block_exit(target: Target) -> float:
    """How much later than a flip-flop's the result of a block arrives."""
    return 1.5 if target.ice40 else 11.0


@dataclass(frozen=True)
class Site:
    """Where a cell is built. `moves` is high when the pipeline does, and `valid` with a sample."""

    m: Module
    target: Target
    name: str
    moves: Value
    valid: Value

    def register(self, value: Value, suffix: str) -> Signal:
        return register(self.m, value, f"{self.name}_{suffix}", self.moves)


class Kind(ABC):
    """A cell with no latency is LUTs, each of which has a flip-flop to spare."""

    tag: str
    width: int
    latency = 0
    delay = ROUTE

    @abstractmethod
    def resources(self, target: Target) -> Resources: ...

    @abstractmethod
    def build(self, site: Site, *operands: Value) -> Value: ...


@dataclass(frozen=True)
class Port(Kind):
    """Bits of the sample. The pipeline wires them up."""

    width: int
    lsb: int
    tag = "in"
    delay = 0.0

    def resources(self, target: Target) -> Resources:
        return Resources()

    def build(self, site: Site, *operands: Value) -> Value:
        return operands[0][self.lsb : self.lsb + self.width]


@dataclass(frozen=True)
class Gate(Kind):
    """A function of up to four bits. Bit `i` of `truth` is its result for the input pattern `i`."""

    truth: int
    width = 1
    tag = "lut"
    delay = LUT

    def resources(self, target: Target) -> Resources:
        return Resources(1)

    def build(self, site: Site, *operands: Value) -> Value:
        return _expression([self.truth >> i & 1 for i in range(1 << len(operands))], operands)


def _expression(rows: list[int], inputs: Sequence[Value]) -> Value:
    """Splits on the input that leaves the least, so that plain logic reads as plain logic."""
    if len(set(rows)) == 1:
        return C(rows[0], 1)

    def halves(k: int) -> tuple[list[int], list[int]]:
        lo, hi = ([r for i, r in enumerate(rows) if i >> k & 1 == side] for side in (0, 1))
        return lo, hi

    def effort(k: int) -> int:
        lo, hi = halves(k)
        return 0 if lo == hi else 1 if 1 in (len(set(lo)), len(set(hi))) else 2

    k = min(range(len(inputs)), key=effort)
    (lo, hi), x, rest = halves(k), inputs[k], [*inputs[:k], *inputs[k + 1 :]]
    if lo == hi:
        return _expression(lo, rest)
    if len(set(lo)) == len(set(hi)) == 1:
        return x if hi[0] else ~x
    if len(set(lo)) == 1:
        return ~x | _expression(hi, rest) if lo[0] else x & _expression(hi, rest)
    if len(set(hi)) == 1:
        return x | _expression(lo, rest) if hi[0] else ~x & _expression(lo, rest)
    if all(a != b for a, b in zip(lo, hi, strict=True)):
        return x ^ _expression(lo, rest)
    return Mux(x, _expression(hi, rest), _expression(lo, rest))


@dataclass(frozen=True)
class Adder(Kind):
    """`a + b + carry` on a carry chain of `columns`. The result's bits in `flip` are inverted."""

    columns: int
    width: int
    fed: bool  # whether the carry into it is a signal, which takes a cell to enter the chain
    flip: int = 0
    tag = "add"

    @property
    def delay(self) -> float:  # type: ignore[override]
        return CARRY_ENTRY + CARRY_BIT * (self.columns + 2 * self.fed)

    def resources(self, target: Target) -> Resources:
        if target.ice40:
            return Resources(self.width + self.fed)
        return Resources(self.width + 4 + self.flip.bit_count())

    def build(self, site: Site, *operands: Value) -> Value:
        a, b, *carry = operands
        undo: Value = C(self.flip, self.width)
        if site.target.ice40 and self.width > self.columns and not self.flip >> self.columns:
            # On an iCE40 a bare carry out takes a cell to leave the chain and one more for its
            # flip-flop. Adding a bit to it and taking that away again makes it one cell.
            a, undo = Cat(a, a[-1]), Cat(undo[:-1], a[-1])
        total = (a + b + carry[0] if carry else a + b)[: self.width]
        return total ^ undo if self.flip or len(a) > self.columns else total


@dataclass(frozen=True)
class Product(Kind):
    """`a * b + addend` in a multiplier block, with registers on both sides."""

    width: int
    addend: int
    tag = "mul"
    latency = 2

    def resources(self, target: Target) -> Resources:
        return Resources(dsps=1)

    def build(self, site: Site, *operands: Value) -> Value:
        a, b = (site.register(x, f"in{k}") for k, x in enumerate(operands))
        return site.register((a * b + self.addend if self.addend else a * b)[: self.width], "out0")


@dataclass(frozen=True)
class Rom(Kind):
    width: int
    entries: tuple[int, ...]
    tag = "rom"
    latency = 1

    def resources(self, target: Target) -> Resources:
        return Resources(rams=target.blocks(len(self.entries), self.width))

    def build(self, site: Site, *operands: Value) -> Value:
        m, name = site.m, f"{site.name}_table0"
        return read_only(m, name, self.entries, self.width, site.target, operands[0], site.moves)


@dataclass(frozen=True)
class Start(Kind):
    """High until the first sample after reset has passed."""

    width = 1
    tag = "first"

    def resources(self, target: Target) -> Resources:
        return Resources(2)

    def build(self, site: Site, *operands: Value) -> Value:
        started = Signal(name=f"{site.name}_started0")
        site.m.d.sync += started.eq(started | site.moves & site.valid)
        return ~started


@dataclass(frozen=True)
class Shifter(Kind):
    """A delay by some samples in flip-flops, which the first sample fills."""

    width: int
    samples: int
    tag = "ago"
    latency = 1
    delay = LUT

    def resources(self, target: Target) -> Resources:
        return Resources(self.width * (self.samples + 1) + 1)

    def build(self, site: Site, *operands: Value) -> Value:
        x, first = operands
        line = Signal(self.width * (self.samples + 1), name=f"{site.name}_line0", reset_less=True)
        moved = Mux(first, x.replicate(self.samples + 1), Cat(x, line[: -self.width]))
        site.m.d.sync += line.eq(Mux(site.moves & site.valid, moved, line))
        return line[-self.width :]


@dataclass(frozen=True)
class Ring(Kind):
    """A delay by some samples in block RAM, which the first sample stands in for until it is full.

    Each word is read one sample early, so a window of a power of two takes just that many words.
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
        m, name, (x, first) = site.m, site.name, operands
        attrs = {"ram_style": "block", "no_rw_check": 1, SCRATCH: 1}
        m.submodules[f"{name}_ring0"] = ring = Memory(
            shape=self.width, depth=1 << self.address_bits, init=[], attrs=attrs
        )
        write, read, step = ring.write_port(), ring.read_port(), site.moves & site.valid
        head = Signal(self.address_bits, name=f"{name}_head0", init=self.samples - 1)
        tail = Signal(self.address_bits, name=f"{name}_tail0")
        full = Signal(name=f"{name}_full0")
        oldest = Signal(self.width, name=f"{name}_oldest0", reset_less=True)
        m.d.comb += [write.addr.eq(head), write.data.eq(x), write.en.eq(step)]
        m.d.comb += [read.addr.eq(tail), read.en.eq(step)]
        with m.If(step):
            m.d.sync += [head.eq(head + 1), tail.eq(tail + 1)]
            m.d.sync += full.eq(full | (tail == self.samples - 1))
        m.d.sync += oldest.eq(Mux(step & (first | full), Mux(full, read.data, x), oldest))
        return oldest


@dataclass(frozen=True)
class Accumulator(Kind):
    """`y += x - (y >> leak)` for each sample, in two's complement if `signed`."""

    width: int
    signed: bool
    leak: int | None
    tag = "sum"
    latency = 1

    @property
    def delay(self) -> float:  # type: ignore[override]
        return CARRY_ENTRY + CARRY_BIT * self.width + (0 if self.leak is None else 2 * LUT)

    def resources(self, target: Target) -> Resources:
        return Resources(self.width * (1 if self.leak is None else 3) + 1)

    def build(self, site: Site, *operands: Value) -> Value:
        y = Signal(Shape(self.width, self.signed), name=f"{site.name}_total0")
        kept = y if self.leak is None else y - y.shift_right(self.leak)
        with site.m.If(site.moves & site.valid):
            site.m.d.sync += y.eq(kept + operands[0])
        return y.as_unsigned()
