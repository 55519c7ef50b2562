"""Cells joined by single bits, with constants folded and equal cells merged as they are made."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import NamedTuple

from lnn_hw.hdl.parallel.cells import Adder, CellKind, GatedAdder, Lut

# A bit is twice the number of its net, plus one if it is inverted. Net 0 is constant.
Bit = int
FALSE, TRUE = 0, 1


class OffsetWord(NamedTuple):
    """A value held as `offset + bits`. The bits are unsigned, so no sign is ever extended."""

    bits: tuple[Bit, ...]
    offset: int = 0

    def padded(self, width: int) -> tuple[Bit, ...]:
        return (*self.bits, *[FALSE] * width)[:width]


@dataclass(frozen=True)
class Cell:
    """One cell of a netlist, whose results are the nets from `net` on.

    `origin` names the rule or neuron that it belongs to.
    """

    kind: CellKind
    operands: tuple[tuple[Bit, ...], ...]
    net: int
    origin: str

    @property
    def nets(self) -> range:
        return range(self.net, self.net + self.kind.width)

    @property
    def reads(self) -> list[int]:
        return [bit >> 1 for operand in self.operands for bit in operand if bit > TRUE]


class Netlist:
    """A growing list of cells, in the order of computing.

    `levels` estimates when each net is ready, in adders, of which a gate takes `gate_level`.
    `loops` pairs the first nets of the cells that read and write a register.

    A `pliant` cell, such as a LUT, can drive either polarity of its result for free. The nets in
    `rigid` cannot be had in either: they come from ports, blocks or adders that are not pliant, or
    are `shared` by sums that may want them in both.
    """

    def __init__(self, pliant_adders: bool, gate_level: float) -> None:
        self.gate_level = gate_level
        self.pliant = (Lut, Adder) if pliant_adders else (Lut,)
        self.cells: list[Cell] = []
        self.levels = [0.0]
        self.rigid: set[int] = set()
        self.shared: set[int] = set()
        self.loops: dict[int, int] = {}
        self.origin = ""
        self._made: dict[tuple[CellKind, tuple[tuple[Bit, ...], ...]], tuple[Bit, ...]] = {}

    def share(self, nets: set[int]) -> None:
        self.shared |= nets
        self.rigid |= nets

    def level(self, bits: Iterable[Bit]) -> float:
        return max((self.levels[bit >> 1] for bit in bits), default=0.0)

    def cell(self, kind: CellKind, *operands: Sequence[Bit]) -> tuple[Bit, ...]:
        key = kind, tuple(map(tuple, operands))
        if key not in self._made:
            cell = Cell(*key, len(self.levels), self.origin)
            if isinstance(kind, Lut):
                step = self.gate_level
            else:
                step = kind.latency or (1 if operands else 0)
            self.levels += [max(map(self.level, operands), default=0) + step] * kind.width
            self.cells.append(cell)
            if not isinstance(kind, self.pliant):
                self.rigid.update(cell.nets)
            self._made[key] = tuple(2 * net for net in cell.nets)
        return self._made[key]

    def gate(self, truth: int, *bits: Bit) -> Bit:
        """A function of up to four bits, given as a truth table."""
        nets = sorted({bit >> 1 for bit in bits} - {0})
        places = tuple((nets.index(bit >> 1) if bit > TRUE else 4, bit & 1) for bit in bits)
        truth, used, inverted = _normal_form(truth, places, len(nets))
        if len(used) < 2:
            return (2 * nets[used[0]] if used else FALSE) ^ inverted
        return self.cell(Lut(truth), *([2 * nets[k]] for k in used))[0] ^ inverted

    def both(self, a: Bit, b: Bit) -> Bit:
        return self.gate(AND, a, b)

    def mux(self, select: Bit, yes: Bit, no: Bit) -> Bit:
        return self.gate(MUX, select, yes, no)

    def tree(self, truth: int, bits: Sequence[Bit]) -> Bit:
        """An associative gate over any number of bits, in sets of four that fill a LUT."""
        bits = list(bits)
        while len(bits) > 1:
            bits = [*bits[4:], reduce(partial(self.gate, truth), bits[:4])]
        return bits[0]

    def add(self, a: Sequence[Bit], b: Sequence[Bit], carry: Bit, width: int) -> list[Bit]:
        """The low `width` bits of `a + b + carry`, for rows of the same length."""
        bits = [*a, *b, carry]
        # nextpnr's router can loop for ever where one net feeds both inputs of a carry.
        twins = any(x >> 1 == y >> 1 != 0 for x, y in zip(a, b, strict=True))
        if len(a) <= 2 or len({bit >> 1 for bit in bits} - {0}) <= 4 or twins:
            total = []
            for x, y in zip(a, b, strict=True):
                total.append(self.gate(PARITY, x, y, carry))
                carry = self.gate(MAJORITY, x, y, carry)
            return [*total, carry][:width]
        # A sum of complements is the complement of the sum, so take whichever is at hand.
        dual = sum(2 * (bit & 1) - 1 for bit in bits if bit >> 1 in self.rigid) > 0
        if a[-1] <= TRUE:
            a, b = b, a
        rows = [[bit ^ dual for bit in row] for row in (a, b, [carry])]
        kind = Adder(len(a), width, fed=carry > TRUE or min(a[0], b[0]) <= TRUE)
        return [bit ^ dual for bit in self.cell(kind, *rows[: 3 if rows[2][0] else 2])]

    def add_if(self, gate: Bit, a: Sequence[Bit], b: Sequence[Bit]) -> tuple[Bit, ...]:
        """`a + b` where the gate is 1 and else `a`, in as many bits as each has."""
        if any(x >> 1 == y >> 1 for x, y in zip(a, b, strict=True)):
            return tuple(self.add(a, [self.both(gate, bit) for bit in b], FALSE, len(a)))
        return self.cell(GatedAdder(len(a), len(a), fed=False), a, b, [gate])


def truth_of(function: Callable[..., int], inputs: int) -> int:
    rows = range(1 << inputs)
    return sum(bool(function(*(row >> k & 1 for k in range(inputs)))) << row for row in rows)


AND = truth_of(lambda a, b: a & b, 2)
OR = truth_of(lambda a, b: a | b, 2)
XOR = truth_of(lambda a, b: a ^ b, 2)
MUX = truth_of(lambda select, yes, no: yes if select else no, 3)
PARITY = truth_of(lambda *bits: sum(bits) % 2, 3)
MAJORITY = truth_of(lambda *bits: sum(bits) > 1, 3)


@cache
def _normal_form(
    truth: int, places: tuple[tuple[int, int], ...], nets: int
) -> tuple[int, list[int], int]:
    """The function over only the nets that matter, false where they all are, and its polarity."""

    def result(row: int) -> int:
        return (
            truth >> sum((row >> net & 1 ^ flip) << k for k, (net, flip) in enumerate(places)) & 1
        )

    rows = range(1 << nets)
    used = [k for k in range(nets) if any(result(row) != result(row ^ 1 << k) for row in rows)]

    def reduced(*values: int) -> int:
        return result(sum(v << k for v, k in zip(values, used, strict=True))) ^ result(0)

    return truth_of(reduced, len(used)), used, result(0)
