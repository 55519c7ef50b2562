"""Builds each operation of a graph from gates, adders and blocks."""

from collections.abc import Sequence
from functools import lru_cache

from lnn_hw.graph import ops, state
from lnn_hw.graph.graph import Graph, Node
from lnn_hw.graph.ops import Range
from lnn_hw.graph.passes import optimise
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.parallel import argmax, cells, cones, logic
from lnn_hw.hdl.parallel.choices import DesignChoices
from lnn_hw.hdl.parallel.exclusion import Group, grouped, is_maximum
from lnn_hw.hdl.parallel.heap import Heap, adders_in_a_stage, longest_chain
from lnn_hw.hdl.parallel.loops import Loops
from lnn_hw.hdl.parallel.netlist import FALSE, OR, TRUE, XOR, Bit, Netlist, OffsetWord
from lnn_hw.hdl.parallel.offsets import OffsetConstraint, frame, offset_constraints
from lnn_hw.hdl.parallel.sharing import share
from lnn_hw.hdl.parallel.state import (
    Control,
    Counter,
    RamDelay,
    RegisterStore,
    Shifter,
    Start,
    Stored,
)
from lnn_hw.words import positions, word_width

# A gate's share of the time of an adder, before gates are merged into LUTs.
GATE_LEVELS = (0.2, 0.1, 0.01)
# The cells that a table must seem to save.
TABLE_GAINS = (1.0, 5.0, 12.0)
# So many of a sum's cheapest plans for its adders are offered.
PLANS = 3
# So many offsets are offered for the scores of an argmax. Each leaves other constants to add.
SLACKS = 8
# Which pairs of terms a layer shares. A difference needs one of its operands inverted first.
SHARED_SIGNS = ((1, -1), (1,), ())


@lru_cache(maxsize=4)
def _prepared(
    graph: Graph, target: Target, least_gain: float, slack: int
) -> tuple[Graph, dict[int, list[Group]], dict[int, OffsetConstraint], Loops, cones.BlockChoices]:
    """Works out all that is settled before any gate is made, which many trial layouts share."""
    graph, groups = grouped(optimise(graph, decompose=(ops.Divide, ops.Extreme)))
    offsets, loops = offset_constraints(graph, slack), Loops(graph)
    return graph, groups, offsets, loops, cones.allocate(graph, target, offsets, loops, least_gain)


class Lowering:
    """A graph turned into a `netlist` of gates, adders and blocks.

    `words` holds the bits of each node that is still needed once tables are chosen.
    """

    def __init__(self, graph: Graph, target: Target, choices: DesignChoices | None = None) -> None:
        self.choices = choices = choices or DesignChoices()
        prepared = _prepared(
            argmax.restructured(graph, choices),
            target,
            choices.pick("table gain", TABLE_GAINS),
            choices.pick("slack", range(SLACKS)) if argmax.occurs_in(graph) else 0,
        )
        graph, self._groups, self.constraints, self.loops, self.blocks = prepared
        self.graph, self.target, self._users = graph, target, graph.users()
        self.netlist = Netlist(target.ice40, choices.pick("gate level", GATE_LEVELS))
        self.words: dict[int, OffsetWord] = {}
        self._maxima = [p for p in range(len(graph.nodes)) if is_maximum(graph.nodes, p)]
        self._stored: dict[int, tuple[Bit, ...]] = {}
        self._last = FALSE
        if graph.framed:
            (self._last,) = self.netlist.cell(cells.Port(1, word_width(graph.inputs)))
        needed = self._needed()
        for number, (sums, others) in enumerate(graph.layers()):
            layer = [p for p in sums if p in needed and p not in self.blocks.cones]
            layer = [place for place in layer if not self._looped(place)]
            if layer:
                self._layer(number, layer)
            for place in (*sums, *others):
                if place in needed and place not in self.words:
                    self.netlist.origin = graph.nodes[place].origin
                    self.words[place] = self._node(place, graph.nodes[place])

    def bits(self, place: int, offset: int, width: int) -> tuple[Bit, ...]:
        """A node's value less `offset`, modulo `2**width`."""
        heap = self._heap()
        heap.add(self.words[place])
        return heap.bits(offset, width)

    def outputs(self, widths: Sequence[int]) -> list[Bit]:
        """The bits of the results, and last the bit that tells whether they are due."""
        fields = zip(self.graph.outputs, widths, strict=True)
        due = self._bit(self.graph.due)
        return [*(bit for place, width in fields for bit in self.bits(place, 0, width)), due]

    def tunables(self) -> dict[int, Bit]:
        """The first bit of each tunable register, by place and in the order of addresses."""
        nodes = self.graph.nodes
        return {
            p: self._stored[p][0]
            for p in sorted(self._stored)
            if nodes[p].op in self.graph.tunables
        }

    def _needed(self) -> set[int]:
        needed, waiting = set(), self.graph.roots()
        while waiting:
            if (place := waiting.pop()) not in needed:
                needed.add(place)
                cone = self.blocks.cones.get(place)
                waiting += cone.leaves if cone else self.graph.nodes[place].args
                waiting.append(self.graph.updates.get(place, place))
        return needed

    def _bit(self, place: int | None) -> Bit:
        """A condition, which always holds if there is none."""
        return TRUE if place is None else self.bits(place, 0, 1)[0]

    def _looped(self, place: int) -> bool:
        return any(self.loops.join(place, arg) for arg in self.graph.nodes[place].args)

    def _heap(self, constant: int = 0) -> Heap:
        return Heap(self.netlist, self.target, constant)

    def _layer(self, layer: int, places: list[int]) -> None:
        """Builds a layer's sums, with weights as shifts and adds, and common sums shared."""
        nodes = [self.graph.nodes[place] for place in places]
        operands = sorted({arg for node in nodes for arg in node.args})
        numbers = {operand: k for k, operand in enumerate(operands)}
        words = [self.words[operand] for operand in operands]
        spans = [self.graph.nodes[x].range.hi - self.words[x].offset for x in operands]
        rows = []
        for place, node in zip(places, nodes, strict=True):
            assert isinstance(node.op, ops.Dot)
            merged = {x for group in self._groups[place] for x, _ in group.members}
            terms = zip(node.args, node.op.weights, strict=True)
            rows.append({numbers[x]: weight for x, weight in terms if x not in merged})
        pairs, all_terms = share(spans, rows, SHARED_SIGNS[0])
        if (
            pairs
            and (signs := self.choices.pick(("pairs", layer), SHARED_SIGNS)) != SHARED_SIGNS[0]
        ):
            pairs, all_terms = share(spans, rows, signs)
        together = self.choices.pick(("together", layer), (bool(pairs), not pairs))
        rigid = {bit >> 1 for word in words for bit in word.bits} & self.netlist.rigid
        if len(rigid) > 0 and self.choices.pick(("complements apart", layer), (True, False)):
            self.netlist.share(rigid)
        self.netlist.origin = "shared"
        for pair in pairs:
            heap = self._heap()
            heap.add(words[pair.low])
            heap.add(words[pair.high], pair.sign << pair.shift)
            low, high = words[pair.low], words[pair.high]
            bounds = ops.Dot((1, pair.sign << pair.shift)).range(
                Range(low.offset, low.offset + spans[pair.low]),
                Range(high.offset, high.offset + spans[pair.high]),
            )
            words.append(heap.word(bounds))
            nets = {bit >> 1 for bit in words[-1].bits} - {bit >> 1 for bit in low.bits + high.bits}
            self.netlist.share(nets)
        uses = {(number, sign) for digits in all_terms for (number, _), sign in digits.items()}
        for number, word in enumerate(words):
            if {(number, 1), (number, -1)} <= uses:
                self.netlist.share({bit >> 1 for bit in word.bits})
        for place, node, digits in zip(places, nodes, all_terms, strict=True):
            assert isinstance(node.op, ops.Dot)
            self.netlist.origin = node.origin
            heap = self._heap(node.op.bias)
            for (number, shift), sign in digits.items():
                heap.add(words[number], sign << shift)
            for group in self._groups[place]:
                self._add_group(heap, group)
            self._compare_in_gates(place, heap)
            heap.rank = self.choices.pick(("plan", layer, places.index(place)), range(PLANS))
            self.words[place] = heap.word(node.range, self.constraints.get(place), together)

    def _compare_in_gates(self, place: int, heap: Heap) -> None:
        """Builds a sum's only reader, a comparison, straight from gates if that is smaller."""
        nodes, (reader, *others) = self.graph.nodes, self._users[place]
        if others or reader < 0 or reader in self.blocks.cones:
            return
        op, lone = nodes[reader].op, all(nodes[x].range.width == 1 for x in nodes[place].args)
        if isinstance(op, ops.Compare) and heap.suits_gates(lone):
            self.words[reader] = OffsetWord((heap.reaches(op.at),))

    def _add_group(self, heap: Heap, group: Group) -> None:
        members = [self._bit(x) ^ negated for x, negated in group.members]
        heap.constant += group.bias
        for numbers, weight in group.planes:
            bit = self.netlist.tree(XOR if group.nested else OR, [members[k] for k in numbers])
            heap.add(OffsetWord((bit,)), weight)

    def _node(self, place: int, node: Node) -> OffsetWord:
        netlist, constraint = self.netlist, self.constraints.get(place)
        offset, width = frame(node.range, constraint)
        if place in self.blocks.cones:
            return self._table(place, self.blocks.cones[place], offset, width)
        x = self.words[node.args[0]] if node.args else OffsetWord(())
        match node.op:
            case ops.Input(index, bits):
                return OffsetWord(
                    netlist.cell(cells.Port(bits, positions(self.graph.inputs)[index]))
                )
            case ops.Const(value):
                return OffsetWord((), value)
            case ops.Dot() if len(node.args) > 1:
                return OffsetWord(self._sum_in_loop(place, node.op, offset, width), offset)
            case ops.Dot((weight,), bias):
                heap = self._heap(bias)
                heap.add(x, weight)
                return heap.word(node.range, constraint)
            case ops.Multiply():
                heap = self._product(place, x, self.words[node.args[1]])
                return heap.word(node.range, constraint)
            case ops.TNorm(bits):
                a, b = (OffsetWord(self.bits(arg, 0, bits)) for arg in node.args)
                heap = self._product(place, a, b, addend=(1 << bits) - 1)
                return OffsetWord(heap.bits(0, bits + node.range.hi.bit_length(), bits)[bits:])
            case ops.Shift(amount):
                base = x.offset >> amount
                top = self.graph.nodes[node.args[0]].range.hi - (base << amount)
                return OffsetWord(
                    self.bits(node.args[0], base << amount, top.bit_length())[amount:], base
                )
            case ops.Clamp():
                return self._clamp(x, self.graph.nodes[node.args[0]].range, node.range)
            case ops.Compare(at):
                return OffsetWord((logic.at_least(netlist, x.bits, at - x.offset),))
            case ops.Select() if self._adds_its_gap(place, width):
                return OffsetWord(self._maximum(node, offset, width), offset)
            case ops.Select():
                select = self._bit(node.args[0])
                yes, no = (self.bits(arg, offset, width) for arg in node.args[1:])
                return OffsetWord(tuple(map(netlist.mux, [select] * width, yes, no)), offset)
            case state.First():
                return OffsetWord((self._first(),))
            case state.Last():
                return OffsetWord((self._last,))
            case state.Count(period):
                return OffsetWord(netlist.cell(Counter(node.range.width, period), [self._last]))
            case state.Delay(samples):
                when = self._bit(node.op.when(node.args))
                kind = (RamDelay if place in self.blocks.rings else Shifter)(len(x.bits), samples)
                oldest = netlist.cell(kind, x.bits, [when], [self._first(when)], [self._last])
                return OffsetWord(oldest, x.offset)
            case state.Register():
                return self._register(place, node.op)
            case state.Update():
                return self._update(place, *node.args)
        raise TypeError(f"the parallel style has no unit for {node.op}")

    def _product(self, place: int, a: OffsetWord, b: OffsetWord, addend: int = 0) -> Heap:
        heap = self._heap(a.offset * b.offset)
        heap.add(OffsetWord(a.bits), b.offset)
        heap.add(OffsetWord(b.bits), a.offset)
        if place in self.blocks.dsps:
            most = ((1 << len(a.bits)) - 1) * ((1 << len(b.bits)) - 1) + addend
            kind = cells.MultiplierBlock(most.bit_length(), addend)
            heap.add(OffsetWord(self.netlist.cell(kind, a.bits, b.bits)))
            return heap
        heap.constant += addend
        heap.multiply(a.bits, b.bits)
        return heap

    def _adds_its_gap(self, place: int, width: int) -> bool:
        """Whether to build the greater of two values as one of them plus any lead of the other.

        Their difference is at hand from the comparison, so only one of them has to wait for it.
        """
        nodes, target = self.graph.nodes, self.target
        if not (target.ice40 and is_maximum(nodes, place) and 3 < width <= longest_chain(target)):
            return False
        wins, *rivals = nodes[place].args
        if not all(x in self.words and self.words[x].bits for x in (*nodes[wins].args, *rivals)):
            return False
        deep = adders_in_a_stage(target) == 1
        return self.choices.pick(("gated maximum", self._maxima.index(place)), (deep, not deep))

    def _maximum(self, node: Node, offset: int, width: int) -> tuple[Bit, ...]:
        wins, _, second = node.args
        (gap,) = self.graph.nodes[wins].args
        rows = self.bits(second, offset, width), self.bits(gap, 0, width)
        return self.netlist.add_if(self._bit(wins), *rows)

    def _clamp(self, x: OffsetWord, before: Range, after: Range) -> OffsetWord:
        netlist, lo, hi = self.netlist, after.lo - x.offset, after.hi - x.offset
        inside = logic.at_least(netlist, x.bits, lo) if before.lo < after.lo else TRUE
        above = logic.at_least(netlist, x.bits, hi + 1) if before.hi > after.hi else FALSE
        width = (lo ^ hi).bit_length()
        bits = (
            netlist.mux(inside, netlist.mux(above, hi >> k & 1, bit), lo >> k & 1)
            for k, bit in enumerate(x.padded(width))
        )
        return OffsetWord(tuple(bits), x.offset + (lo >> width << width))

    def _table(self, place: int, cone: cones.Cone, offset: int, width: int) -> OffsetWord:
        leaves = []
        for leaf in cone.leaves:
            word = self.words[leaf]
            leaf_frame = frame(
                self.graph.nodes[leaf].range,
                self.constraints.get(leaf, OffsetConstraint(word.offset, 0)),
            )
            leaves.append(
                word
                if len(word.bits) <= leaf_frame[1]
                else OffsetWord(self.bits(leaf, *leaf_frame), leaf_frame[0])
            )
        widths = [len(word.bits) for word in leaves]
        index = [leaves[leaf].bits[k] for leaf, k in cones.interleave(widths)]
        if cone.rams:
            # A RAM takes its address in either polarity, if the entries are ordered to match.
            masks = [sum((bit & 1) << k for k, bit in enumerate(word.bits)) for word in leaves]
            index = [bit & ~1 for bit in index]
        else:
            masks = [0] * len(leaves)
        codes = zip(cone.leaves, leaves, masks, cones.leaf_codes(widths), strict=True)
        values = {leaf: word.offset + (code ^ mask) for leaf, word, mask, code in codes}
        entries, cares = cones.tabulate(self.graph, place, values, 1 << len(index))
        if cone.rams:
            kind = cells.Rom(width, tuple((entries - offset).tolist()))
            return OffsetWord(self.netlist.cell(kind, index), offset)
        return OffsetWord(
            tuple(logic.table(self.netlist, index, entries - offset, cares, width)), offset
        )

    def _sum_in_loop(self, place: int, op: ops.Dot, offset: int, width: int) -> tuple[Bit, ...]:
        """Builds a sum in a feedback loop. Constants and terms from outside it are added first."""
        inside, outside = self._heap(), self._heap(op.bias - offset)
        for arg, weight in zip(self.graph.nodes[place].args, op.weights, strict=True):
            (inside if self.loops.join(place, arg) else outside).add(self.words[arg], weight)
            # A register that is subtracted is then inverted while the other terms are added.
            self.netlist.share({bit >> 1 for bit in self.words[arg].bits} & self.netlist.rigid)
        outside.constant, inside.constant = outside.constant + inside.constant, 0
        inside.add(OffsetWord(early := outside.bits(0, width)))
        for bit in early:
            self.netlist.levels[bit >> 1] = 0
        return inside.bits(0, width, together=True)

    def _first(self, when: Bit = TRUE) -> Bit:
        return self.netlist.cell(Start(), [when], [self._last])[0]

    def _restarts(self, place: int) -> Bit:
        """A bit that is 1 when a register may still hold the previous recording's value."""
        stays = self.graph.nodes[place].op in self.graph.tunables
        return self._first() if self.graph.framed and not stays else FALSE

    def _register(self, place: int, op: state.Register) -> OffsetWord:
        netlist, static = self.netlist, place not in self.graph.updates
        if static and not op.tunable:
            return OffsetWord((), op.initial)
        offset, width = frame(op.bounds, None)
        initial = op.initial - offset
        kind = Stored(max(1, width), place, initial, bool(op.tunable), static)
        self._stored[place] = bits = netlist.cell(kind)
        # A register that is read less often has been cleared by the time it is.
        if self.loops.periods.get(place) == 1:
            first = self._restarts(place)
            bits = tuple(netlist.mux(first, initial >> k & 1, bit) for k, bit in enumerate(bits))
        return OffsetWord(bits, offset)

    def _update(self, place: int, register: int, value: int, tick: int | None = None) -> OffsetWord:
        netlist, before, when = self.netlist, self.words[register], self._bit(tick)
        bits = self.bits(value, before.offset, len(before.bits))
        first, period = self._restarts(register), self.loops.periods[register]
        controls = netlist.mux(when, TRUE, first), netlist.both(first, when ^ 1)
        writes, clears = (netlist.cell(Control(), [b]) if b > TRUE else [b] for b in controls)
        # The first sample of a recording clears the register, one sample later than a tick could.
        samples = period if first == FALSE else period - 1
        kind = RegisterStore(len(bits), register, max(1, samples))
        after = netlist.cell(kind, bits, writes, clears)
        read, write = self._stored[register][0] >> 1, after[0] >> 1
        netlist.loops |= {read: write, write: read}
        if period == 1 and any(r >= 0 and self.loops.join(place, r) for r in self._users[place]):
            # The loop goes on through the new value, and cannot wait for the register to take it.
            after = tuple(map(netlist.mux, [when] * len(bits), bits, before.bits))
        return OffsetWord(after, before.offset)
