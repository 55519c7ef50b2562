"""Decides which parts of a graph become one table, and which get block RAMs and multipliers."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.state import Delay, Stateful
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.parallel.logic import table_cells
from lnn_hw.hdl.parallel.loops import Loops
from lnn_hw.hdl.parallel.mapping import LUT_INPUTS
from lnn_hw.hdl.parallel.offsets import OffsetConstraint, frame
from lnn_hw.hdl.parallel.state import RamDelay
from lnn_hw.hdl.prices import node_cells

MAX_INDEX_BITS = 12
MAX_STEPS = 24
# A block has to save this many cells. Higher prices are tried when RAMs run out.
RAM_PRICES = (12, 24, 48, 96)
# Tables leave this share of the RAMs for values that wait between stages.
RAMS_LEFT = 0.25
# A longer delay takes block RAM even beyond the budget, for the estimate to show.
MAX_SHIFTED_BITS = 8192
DSP_PRICE = 30
DSP_BITS = 16


@dataclass(frozen=True)
class Cone:
    """A node as a table over the bits of `leaves`, in `rams` blocks or else in LUTs."""

    leaves: tuple[int, ...]
    rams: int = 0


@dataclass(frozen=True)
class BlockChoices:
    """The nodes, by place, that become tables, multiplier blocks and delays in block RAM."""

    cones: dict[int, Cone]
    dsps: set[int]
    rings: set[int]


def allocate(
    graph: Graph,
    target: Target,
    constraints: dict[int, OffsetConstraint],
    loops: Loops,
    least_gain: float,
) -> BlockChoices:
    """Chooses the nodes that become tables, and those that get multipliers and block RAMs.

    Nodes become a table only where that seems to save more cells than `least_gain`.
    """
    costs = [node_cells(graph, place) for place in range(len(graph.nodes))]
    costliest = sorted(range(len(costs)), key=lambda place: -costs[place])
    rings, rams = set(), target.rams
    for place in costliest:
        node = graph.nodes[place]
        if isinstance(node.op, Delay) and node.op.samples > 1:
            needs = RamDelay(node.range.width + 1, node.op.samples).resources(target)
            pays = needs.rams <= rams and costs[place] > needs.cells + RAM_PRICES[0] * needs.rams
            if pays or costs[place] > MAX_SHIFTED_BITS:
                rings.add(place)
                rams = max(0, rams - needs.rams)
    products = [p for p in costliest if costs[p] > DSP_PRICE and _fits_dsp(graph, p)]
    for place in products[: target.usable_dsps]:
        costs[place] = DSP_PRICE
    search = _ConeSearch(graph, target, constraints, loops, least_gain)
    budget, outcomes = rams - int(RAMS_LEFT * rams), []
    for price in RAM_PRICES:
        outcomes.append(search.run(list(costs), price, budget))
        if not (budget and search.ran_out):
            break
    _, cones, live = min(outcomes, key=lambda outcome: outcome[0])
    dsps = [place for place in products if place in live and place not in cones]
    return BlockChoices(cones, set(dsps[: target.usable_dsps]), rings)


def tabulate(
    graph: Graph, root: int, leaves: dict[int, NDArray], rows: int
) -> tuple[NDArray, NDArray]:
    """A node's values for rows of values of its leaves, and which of the rows can occur."""
    inside, cares = {root}, np.ones(rows, bool)
    stack = [root]
    while stack:
        for arg in graph.nodes[stack.pop()].args:
            if arg not in inside:
                inside.add(arg)
                if arg not in leaves:
                    stack.append(arg)
    values: dict[int, NDArray] = {}
    for place in sorted(inside):
        node = graph.nodes[place]
        if place in leaves:
            exact = leaves[place]
        else:
            assert isinstance(node.op, ops.Pure)
            exact = node.op.apply(np, *([values[i] for i in node.args] or [cares]))
        values[place] = exact.clip(*node.range)
        cares &= values[place] == exact
    return values[root], cares


def interleave(widths: Sequence[int]) -> list[tuple[int, int]]:
    """The leaf and the bit behind each bit of a table's index. The leaves' top bits come last."""
    bits = [(leaf, k) for leaf, width in enumerate(widths) for k in range(width)]
    return sorted(bits, key=lambda bit: bit[1] - widths[bit[0]])


def leaf_codes(widths: Sequence[int]) -> list[NDArray]:
    """Each leaf's bits, as a number, for every index."""
    index = np.arange(1 << sum(widths))
    codes = [np.zeros_like(index) for _ in widths]
    for position, (leaf, k) in enumerate(interleave(widths)):
        codes[leaf] |= (index >> position & 1) << k
    return codes


def _fits_dsp(graph: Graph, place: int) -> bool:
    node = graph.nodes[place]
    narrow = all(graph.nodes[arg].range.signed_width <= DSP_BITS for arg in node.args)
    # Yosys leaves products of fewer than 11 bits in LUTs.
    wide = sum(graph.nodes[arg].range.width for arg in node.args) >= 12
    return isinstance(node.op, ops.Multiply | ops.TNorm) and narrow and wide


def _is_gate(graph: Graph, place: int) -> bool:
    """Whether a node compares a signal with a constant, or reads only single bits."""
    node = graph.nodes[place]
    if isinstance(node.op, ops.Compare):
        return True
    return not isinstance(node.op, ops.Table) and all(
        graph.nodes[arg].range.width <= 1 for arg in node.args
    )


class _ConeSearch:
    """A greedy search that makes each node in turn a table, if that frees more than it costs."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        constraints: dict[int, OffsetConstraint],
        loops: Loops,
        least_gain: float,
    ) -> None:
        self.graph, self.target, self.loops, self.least_gain = graph, target, loops, least_gain
        self.gates = [_is_gate(graph, place) for place in range(len(graph.nodes))]
        self.frames = [
            frame(n.range, constraints.get(place)) for place, n in enumerate(graph.nodes)
        ]
        self.priced: dict[tuple[int, tuple[int, ...]], float] = {}
        self.sources: list[frozenset[int]] = []
        for place, node in enumerate(graph.nodes):
            below = frozenset().union(*(self.sources[arg] for arg in node.args))
            self.sources.append(frozenset([place]) if self._is_source(place) else below)

    def run(
        self, costs: list[float], price: int, rams: int
    ) -> tuple[float, dict[int, Cone], set[int]]:
        """Returns about how many cells are left, the tables, and the nodes that are still read."""
        graph, self.ran_out = self.graph, False
        self.reads = [node.args for node in graph.nodes]
        self.readers = Counter(arg for args in self.reads for arg in args)
        self.readers.update([*graph.roots(), *graph.updates.values()])
        cones: dict[int, Cone] = {}
        for root, node in enumerate(graph.nodes):
            # A table that the graph asks for is one of the options, whatever it costs.
            best, gain = None, -math.inf if isinstance(node.op, ops.Table) else self.least_gain
            for leaves in self._cuts(root):
                absorbed = self._absorbed(root, leaves)
                # Gates merge into LUTs better as they were written than as one wide table.
                wide = node.range.width == 1 and self._bits(set(leaves)) > LUT_INPUTS
                if wide and all(self.gates[place] for place in (root, *absorbed)):
                    continue
                freed = sum(costs[place] for place in (root, *absorbed))
                if freed - min(price, self.frames[root][1] + 2) <= gain:
                    continue
                spare = rams + sum(cones[place].rams for place in absorbed if place in cones)
                if self._would_slow_a_loop(root, absorbed):
                    spare = 0
                cone, cost = self._cheapest(root, leaves, price, spare)
                if freed - cost > gain:
                    best, gain = (cone, cost, absorbed, spare), freed - cost
            if best:
                cone, costs[root], absorbed, spare = best
                for place in (root, *absorbed):
                    self.readers.subtract(self.reads[place])
                    cones.pop(place, None)
                self.readers.update(cone.leaves)
                cones[root], self.reads[root], rams = cone, cone.leaves, spare - cone.rams
        live = {place for place, count in self.readers.items() if count}
        in_cells = (costs[p] for p in sorted(live) if p not in cones or not cones[p].rams)
        return sum(in_cells), cones, live

    def _is_source(self, place: int) -> bool:
        return isinstance(self.graph.nodes[place].op, ops.Input | Stateful)

    def _bits(self, leaves: "frozenset[int] | set[int]") -> int:
        return sum(self.frames[leaf][1] for leaf in leaves)

    def _cuts(self, root: int) -> Iterator[tuple[int, ...]]:
        """Sets of nodes with few bits that decide the root: ever deeper ones, then the inputs."""
        if self._is_source(root) or not self.reads[root]:
            return
        leaves, settled = self._opened(set(), root), set[int]()
        if isinstance(self.graph.nodes[root].op, ops.Table) or self._bits(leaves) <= MAX_INDEX_BITS:
            yield tuple(sorted(leaves))
        for _ in range(MAX_STEPS):
            latest = max((x for x in leaves - settled if not self._is_source(x)), default=None)
            if latest is None:
                return
            deeper = self._opened(leaves, latest)
            if self._bits(deeper) > 3 * MAX_INDEX_BITS:
                settled.add(latest)
                continue
            leaves = deeper
            if self._bits(leaves) <= MAX_INDEX_BITS:
                yield tuple(sorted(leaves))
        if self._bits(self.sources[root]) <= MAX_INDEX_BITS:
            yield tuple(sorted(self.sources[root]))

    def _opened(self, leaves: set[int], place: int) -> set[int]:
        return leaves - {place} | {arg for arg in self.reads[place] if self.frames[arg][1]}

    def _absorbed(self, root: int, leaves: tuple[int, ...]) -> list[int]:
        """The nodes that nothing would read if the root read only these leaves."""
        lost, absorbed, stack = Counter[int](), [], [root]
        while stack:
            for arg in self.reads[stack.pop()]:
                lost[arg] += 1
                if lost[arg] == self.readers[arg] and arg not in leaves:
                    absorbed.append(arg)
                    stack.append(arg)
        return absorbed

    def _would_slow_a_loop(self, root: int, absorbed: Collection[int]) -> bool:
        """Whether a RAM would add its cycle to a tight loop. Only a `Table` is worth that."""
        nodes = self.graph.nodes
        if any(isinstance(nodes[place].op, ops.Table) for place in (root, *absorbed)):
            return False
        return any(self.loops.join(root, arg) for arg in nodes[root].args)

    def _cheapest(
        self, root: int, leaves: tuple[int, ...], price: int, spare: int
    ) -> tuple[Cone, float]:
        offset, width = self.frames[root]
        widths = [self.frames[leaf][1] for leaf in leaves]
        if (root, leaves) not in self.priced:
            codes = zip(leaves, leaf_codes(widths), strict=True)
            values = {leaf: self.frames[leaf][0] + code for leaf, code in codes}
            entries, _ = tabulate(self.graph, root, values, 1 << sum(widths))
            self.priced[root, leaves] = table_cells(entries - offset, width)
        rams = self.target.blocks(1 << sum(widths), width)
        in_cells = self.priced[root, leaves]
        self.ran_out |= rams * price < in_cells and rams > spare
        if rams * price < in_cells and rams <= spare:
            return Cone(leaves, rams), rams * price
        return Cone(leaves), in_cells
