"""The kinds of cell in a pipeline: each one's size, delay and hardware.

Delays are nanoseconds on an iCE40 UP5K, with the usual routing in front of the cell.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import C, Cat, Module, Mux, Signal, Value

from lnn_hw.hdl.core import Resources, Target
from lnn_hw.hdl.memories import read_only
from lnn_hw.hdl.units import register

CLOCK_TO_OUTPUT = 1.4
ROUTE = 2.6
LUT = ROUTE + 0.9
CARRY_ENTRY, CARRY_BIT = ROUTE + 1.9, 0.33


def block_exit(target: Target) -> float:
    """How much later than a flip-flop's the result of a block arrives."""
    return 1.5 if target.ice40 else 11.0


@dataclass(frozen=True)
class Site:
    """The context in which a cell is built: its module, its name and its stage's controls.

    `moves` is high when the pipeline advances, and `valid` when the stage holds a sample.
    `registers` holds the signals of the graph's registers, each of which two cells share.
    """

    m: Module
    target: Target
    name: str
    moves: Value
    valid: Value
    registers: dict[int, Signal]

    @property
    def step(self) -> Value:
        """High on the edge at which a sample leaves this stage."""
        return self.moves & self.valid

    def register(self, value: Value, suffix: str) -> Signal:
        return register(self.m, value, f"{self.name}_{suffix}", self.moves)


class CellKind(ABC):
    """A kind of cell in a pipeline, which knows its size, its delay and its hardware.

    A cell with no latency is LUTs, each of which has a flip-flop to spare. The result of a `static`
    cell does not change while a sample is on its way. That of a `plain` one is an expression of its
    operands that `Datapath` can print.
    """

    tag: str
    width: int
    latency = 0
    delay = ROUTE
    static = plain = False

    @abstractmethod
    def resources(self, target: Target) -> Resources: ...

    @abstractmethod
    def build(self, site: Site, *operands: Value) -> Value: ...


@dataclass(frozen=True)
class Port(CellKind):
    """Some bits of the input port, on which the mark `last` lies above the sample."""

    width: int
    lsb: int
    tag = "in"
    delay = 0.0

    def resources(self, target: Target) -> Resources:
        return Resources()

    def build(self, site: Site, *operands: Value) -> Value:
        return operands[0][self.lsb : self.lsb + self.width]


@dataclass(frozen=True)
class Lut(CellKind):
    """A function of up to four bits. Bit `i` of `truth` is its result for the input pattern `i`."""

    truth: int
    width = 1
    tag = "lut"
    plain = True
    delay = LUT

    def resources(self, target: Target) -> Resources:
        return Resources(1)

    def build(self, site: Site, *operands: Value) -> Value:
        return _expression([self.truth >> i & 1 for i in range(1 << len(operands))], operands)


def _expression(rows: list[int], inputs: Sequence[Value]) -> Value:
    """Turns a truth table into an expression.

    It splits on the input that leaves the least, so that simple logic reads as simple logic.
    """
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
class Adder(CellKind):
    """A carry chain of `columns` bits for `a + b + carry`. Result bits in `flip` are inverted."""

    columns: int
    width: int
    fed: bool  # whether the carry into it is a signal, which takes a cell to enter the chain
    flip: int = 0
    tag = "add"
    plain = True

    @property
    def delay(self) -> float:  # type: ignore[override]
        return CARRY_ENTRY + CARRY_BIT * (self.columns + 2 if self.fed else self.columns)

    def resources(self, target: Target) -> Resources:
        if target.ice40:
            return Resources(self.width + 1 if self.fed else self.width)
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
class GatedAdder(Adder):
    """An adder that gives `a + b` if a bit is 1, and else `a`.

    The choice takes the input that an iCE40's LUT has left.
    """

    def build(self, site: Site, *operands: Value) -> Value:
        a, b, gate = operands
        chosen = Mux(gate, (a + b)[: self.width], a)
        return chosen ^ C(self.flip, self.width) if self.flip else chosen


@dataclass(frozen=True)
class MultiplierBlock(CellKind):
    """A multiplier block for `a * b + addend`, with registers on both sides."""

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
class Rom(CellKind):
    """A lookup table in block RAM."""

    width: int
    entries: tuple[int, ...]
    tag = "rom"
    latency = 1

    def resources(self, target: Target) -> Resources:
        return Resources(rams=target.blocks(len(self.entries), self.width))

    def build(self, site: Site, *operands: Value) -> Value:
        m, name = site.m, f"{site.name}_table0"
        return read_only(m, name, self.entries, self.width, site.target, operands[0], site.moves)
