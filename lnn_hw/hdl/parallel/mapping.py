"""Merges gates into 4-input LUTs, and settles the polarity that each net is driven in."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count

from lnn_hw.hdl.parallel.cells import Adder, Lut
from lnn_hw.hdl.parallel.netlist import TRUE, Bit, Cell, Netlist

LUT_INPUTS = 4
KEPT_CUTS = 8
# The truth tables of a LUT's own inputs.
_VARIABLES = (0xAAAA, 0xCCCC, 0xF0F0, 0xFF00)
_NOT = Lut(0b01)


@dataclass(frozen=True)
class Mapped:
    """A netlist mapped to LUTs. Its `cells` are in computing order, and read no inverted bits.

    `viewers` are LUTs that only show named signals which were merged into larger LUTs. Nothing
    reads them, so synthesis drops them. `flipped` are the nets that carry their complement.
    """

    cells: list[Cell]
    viewers: list[Cell]
    live: set[int]
    flipped: set[int]

    def bit(self, bit: Bit) -> Bit:
        """A bit of the netlist, in the polarity that its net has after mapping."""
        return bit ^ (bit >> 1 in self.flipped)


def map_luts(netlist: Netlist, outputs: Sequence[Bit], named: Iterable[Bit]) -> Mapped:
    live, cells = _cone(netlist, outputs)
    gates = {cell.net: cell for cell in cells if isinstance(cell.kind, Lut)}
    hard = [bit for c in cells if c.net not in gates for row in c.operands for bit in row]
    roots = {bit >> 1 for bit in (*hard, *outputs)}
    readers = Counter(net for gate in gates.values() for net in gate.reads)
    for _ in range(2):
        cuts = _best_cuts(gates, roots, readers)
        used = _cover(cuts, roots)
        readers = Counter(leaf for net in used for leaf in cuts[net])
    shown = _cover(cuts, {bit >> 1 for bit in named} & live) - used

    # Adders and blocks need a bit in one polarity, which a LUT or an adder drives for free.
    wanted = defaultdict(set)
    for bit in hard:
        wanted[bit >> 1].add(bit & 1)
    pliant = {net for c in cells if isinstance(c.kind, Lut | Adder) for net in c.nets}
    flipped = {net for net, sides in wanted.items() if sides == {1} and net in pliant}
    spare, copies = count(len(netlist.levels)), dict[Bit, Bit]()
    mapped: list[Cell] = []
    viewers: list[Cell] = []
    for cell in cells:
        if cell.net in gates:
            if cell.net not in used and cell.net not in shown:
                continue
            cell = _lut(cell, gates, cuts[cell.net], flipped)
        else:
            rows = (
                tuple(copies.get(b, b & ~1 if b > TRUE else b) for b in r) for r in cell.operands
            )
            cell = replace(cell, operands=tuple(rows))
        if isinstance(cell.kind, Adder):
            flip = sum((net in flipped) << k for k, net in enumerate(cell.nets))
            cell = replace(cell, kind=replace(cell.kind, flip=flip))
        (viewers if cell.net in shown else mapped).append(cell)
        for net in cell.nets:
            if 1 in wanted[net] and net not in flipped:
                mapped.append(_complement(cell, net, next(spare)))
                copies[2 * net + 1] = 2 * mapped[-1].net
    return Mapped(mapped, viewers, live, flipped)


def _cone(netlist: Netlist, outputs: Sequence[Bit]) -> tuple[set[int], list[Cell]]:
    """The nets and the cells that the outputs depend on."""
    drivers = {net: cell for cell in netlist.cells for net in cell.nets}
    live = {bit >> 1 for bit in outputs}
    reached, waiting = set(), list(live - {0})
    while waiting:
        if (cell := drivers[waiting.pop()]).net not in reached:
            reached.add(cell.net)
            live.update(reads := cell.reads)
            waiting += [*reads, netlist.loops.get(cell.net, cell.net)]
    return live, [cell for cell in netlist.cells if cell.net in reached]


def _best_cuts(
    gates: dict[int, Cell], roots: set[int], readers: Counter[int]
) -> dict[int, tuple[int, ...]]:
    """For each gate, the inputs of its LUT with the least area flow, and then the least depth."""
    options: dict[int, list[frozenset[int]]] = {}
    flow: dict[int, float] = defaultdict(float)
    depth: dict[int, int] = defaultdict(int)

    def rank(cut: frozenset[int]) -> tuple[float, int, int, list[int]]:
        return sum(flow[n] for n in cut), max(depth[n] for n in cut), len(cut), sorted(cut)

    for net, gate in gates.items():
        cuts = {frozenset[int]()}
        for read in gate.reads:
            ways = [frozenset([read]), *options.get(read, ())]
            cuts = {joined for a in cuts for b in ways if len(joined := a | b) <= LUT_INPUTS}
        options[net] = sorted(cuts, key=rank)[:KEPT_CUTS]
        area, levels, *_ = rank(options[net][0])
        flow[net] = 0 if net in roots else (area + 1) / max(1, readers[net])
        depth[net] = levels + 1
    return {net: tuple(sorted(cuts[0])) for net, cuts in options.items()}


def _cover(cuts: dict[int, tuple[int, ...]], roots: set[int]) -> set[int]:
    """The gates that become LUTs."""
    needed = set(roots)
    for net in reversed(cuts):
        if net in needed:
            needed.update(cuts[net])
    return needed & cuts.keys()


def _lut(root: Cell, gates: dict[int, Cell], leaves: tuple[int, ...], flipped: set[int]) -> Cell:
    ones = (1 << (1 << len(leaves))) - 1
    tables = {
        net: ones & (~v if net in flipped else v)
        for net, v in zip(leaves, _VARIABLES, strict=False)
    }

    def table(net: int) -> int:
        if net not in tables:
            kind, inputs = gates[net].kind, [table(read) for read in gates[net].reads]
            assert isinstance(kind, Lut)
            tables[net] = 0
            for row in range(1 << len(inputs)):
                matches = ones if kind.truth >> row & 1 else 0
                for k, values in enumerate(inputs):
                    matches &= values if row >> k & 1 else ~values
                tables[net] |= matches
        return tables[net]

    truth = table(root.net)
    kind = Lut(truth ^ ones if root.net in flipped else truth)
    return replace(root, kind=kind, operands=tuple((2 * leaf,) for leaf in leaves))


def _complement(cell: Cell, net: int, new: int) -> Cell:
    """A LUT that inverts a net: a second one beside the LUT that drives it, or else one behind."""
    if isinstance(cell.kind, Lut):
        ones = (1 << (1 << len(cell.operands))) - 1
        return replace(cell, kind=Lut(cell.kind.truth ^ ones), net=new)
    return Cell(_NOT, ((2 * net,),), new, cell.origin)
