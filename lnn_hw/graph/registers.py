"""Spells out a graph's counts, delays and divisions in registers, rings and pure operations.

The result is the list of nodes that `rolling.py` rolls into loops. It is in the order of computing,
and its updates have no `when`, since each lies in a section that runs on its ticks alone.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from lnn_hw.graph import ops, state
from lnn_hw.graph.graph import Node
from lnn_hw.graph.loops import COPY, InputCell, Magnitude, Output, RingArray
from lnn_hw.graph.ops import Op, Range
from lnn_hw.graph.rates import Need, NodeRates
from lnn_hw.graph.tapes import Scan, Tape

# Up to this many samples, moving each value of a delay is quicker than keeping a ring.
SHORT_DELAY = 6
# A section of a filter has at most this many terms.
FILTER_TERMS = 5
# The last sum of a unit, such as a logarithm's, has so many terms.
UNIT_TERMS = range(3, 9)


@dataclass
class GuardedNodes:
    """The nodes from `start` on, which run on the samples of `need`, where `guard` is 1."""

    need: Need
    guard: int | None
    start: int


@dataclass
class Spelt:
    """A graph's nodes once they are spelt out, in the order of computing.

    A unit is a run of nodes of one origin, and a new one also starts at each of the `cuts`. The
    `clocks` follow from the number of the sample alone.
    """

    nodes: list[Node] = field(default_factory=list)
    stretches: list[GuardedNodes] = field(default_factory=list)
    cuts: set[int] = field(default_factory=set)
    clocks: set[int] = field(default_factory=set)
    names: dict[int, tuple[str, ...]] = field(default_factory=dict)


def spell_out(rates: NodeRates) -> Spelt:
    """Spells out the graph of `rates`, which must be optimised."""
    return _Speller(rates).spelt


class _Speller:
    """A writer of the `Spelt` form of one graph, section by section."""

    def __init__(self, rates: NodeRates) -> None:
        self.rates, self.graph, graph = rates, rates.graph, rates.graph
        self.spelt, self.origin = Spelt(), ""
        self.nodes, self.users = self.spelt.nodes, graph.users()
        self.moved: dict[int, int] = {}
        # For each short delay, the one that starts its line, and how far along the line it is.
        self.taps: dict[int, tuple[int, int]] = {}
        self.lengths = defaultdict[int, int](int)
        self.lines: dict[int, list[int]] = {}
        self.starting: dict[tuple[int, ...], int] = {}
        self.shared: dict[object, tuple[int, ...]] = {}
        self._find_lines()
        names = defaultdict[int, list[str]](list)
        for name, place in graph.names.items():
            names[place].append(name)

        sections = rates.sections()
        self.guards = {guard for section in sections for guard in section.need or ()}
        self.guards.update(rates.ticks(graph.due) or ())
        for section in sections:
            self._open(section.need)
            for place in section.places:
                self.origin = graph.nodes[place].origin
                if (spelt := self._spell(place)) is not None:
                    self.moved[place] = spelt
                    self.spelt.names[spelt] = (*self.spelt.names.get(spelt, ()), *names[place])
        self._open(rates.ticks(graph.due))
        self.origin = ""
        self._cut()
        for number, place in enumerate(graph.outputs):
            self._add(Output(number), self.moved[place])

    def _add(self, op: Op, *args: int, within: Range | None = None) -> int:
        bounds = op.range(*(self.nodes[x].range for x in args))
        self.nodes.append(Node(op, args, bounds & (within or bounds), self.origin))
        return len(self.nodes) - 1

    def _cut(self) -> None:
        self.spelt.cuts.add(len(self.nodes))

    def _open(self, need: Need) -> None:
        """Starts a stretch. Its guard is one value, which is computed first if there is none."""
        stretches = self.spelt.stretches
        if stretches and stretches[-1].need == need:
            return
        guard = None
        if need:
            guard, *others = (self.moved[place] for place in sorted(need))
            if others or isinstance(self.nodes[guard].op, ops.Const):
                self._open(None)
                self._cut()
                total = self._add(ops.Dot((1,) * len(need)), guard, *others)
                guard = self._add(ops.Compare(1), total)
        stretches.append(GuardedNodes(need, guard, len(self.nodes)))
        self.shared = {}
        self._cut()

    def _spell(self, place: int) -> int | None:
        """The node that has a value of the graph, or None if its only reader does its work."""
        node, nodes = self.graph.nodes[place], self.graph.nodes
        if self._is_absorbed(place):
            return None
        match node.op:
            case ops.Input() | state.First() | state.Last():
                return self._add(InputCell(node.op))
            case ops.Shift(amount) if node.args[0] not in self.moved:
                return self._add(InputCell(nodes[node.args[0]].op, amount))
            case ops.Extreme() if node.args[1] not in self.moved:
                return self._add(Magnitude(), self.moved[node.args[0]], within=node.range)
            case state.Count(period):
                return self._count(period)
            case state.Delay() if place in self.taps:
                return self._tap(place)
            case state.Delay(samples):
                return self._ring(place, samples)
            case Tape():
                return self._alone(node, self.moved[node.args[0]], self._age(place, node.op))
            case Scan():
                return self._alone(node, self.moved[node.args[0]])
            case state.Update():
                return self._update(*node.args[:2])
            case ops.Divide(bits):
                a, b = (self.moved[x] for x in node.args)
                return self._divide(bits, a, b, node.range)
            case ops.Dot():
                return self._dot(node, node.op)
        return self._pure(node.op, [self.moved[x] for x in node.args], node.range)

    def _is_absorbed(self, place: int) -> bool:
        """Whether a node is an input that is only shifted, or the negative within a magnitude."""
        node, (user, *others) = self.graph.nodes[place], self.users[place] or [-1]
        if others or user < 0 or place in self.guards:
            return False
        reader = self.graph.nodes[user]
        if isinstance(node.op, ops.Input):
            return isinstance(reader.op, ops.Shift)
        greater = reader.op == ops.Extreme(largest=True) and reader.args == (*node.args, place)
        return greater and node.op == ops.Dot((-1,))

    def _pure(self, op: Op, args: list[int], bounds: Range) -> int:
        """Adds a pure operation. One that reads only clocks becomes a clock, and its own unit.

        Many units may share it, so it must not be a part of the first one that asks for it.
        """
        if not args or not self.spelt.clocks.issuperset(args):
            return self._add(op, *args, within=bounds)
        self._cut()
        self.spelt.clocks.add(place := self._add(op, *args, within=bounds))
        self._cut()
        return place

    def _dot(self, node: Node, op: ops.Dot) -> int:
        # The newest value of a delay line lies beside the others, which keeps a row together.
        heads = {self.taps[x][0] for x in node.args if x in self.taps}
        newest = {self._source(head)[0]: head for head in sorted(heads)}
        terms = [(self.moved[x], w) for x, w in zip(node.args, op.weights, strict=True)]
        for k, (x, weight) in enumerate(zip(node.args, op.weights, strict=True)):
            if x in newest and weight % (scale := self._source(newest[x])[1]) == 0:
                terms[k] = self.lines[newest[x]][0], weight // scale
        if heads and len(terms) <= FILTER_TERMS:
            terms = self._factored(terms)
        elif len(terms) > UNIT_TERMS.start:
            terms = self._regrouped(node, terms)
        weights = tuple(weight for _, weight in terms)
        return self._pure(ops.Dot(weights, op.bias), [x for x, _ in terms], node.range)

    def _source(self, head: int) -> tuple[int, int]:
        """The node and the scale by which a sum reads the newest value of a delay line.

        The optimiser merges any scaling of that value into the sum.
        """
        x = self.graph.nodes[head].args[0]
        match (node := self.graph.nodes[x]).op:
            case ops.Dot((scale,), 0) if abs(scale).bit_count() == 1:
                return node.args[0], scale
        return x, 1

    def _regrouped(self, node: Node, terms: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Takes out of a sum the last sums of other units, which the optimiser merged into it."""
        nodes, groups = self.graph.nodes, defaultdict[str, list[int]](list)
        for k, x in enumerate(node.args):
            origin = nodes[x].origin
            outside = [p for p in self.users[x] if p < 0 or nodes[p].origin != origin]
            computed = nodes[x].args and isinstance(nodes[x].op, ops.Pure)
            if origin != node.origin and len(outside) == 1 and computed:
                groups[origin].append(k)
        regrouped = dict(enumerate(terms))
        for members in groups.values():
            if len(members) in UNIT_TERMS and len(members) < len(terms):
                args, weights = zip(*map(regrouped.pop, members), strict=True)
                common = math.gcd(*weights) * (1 if weights[0] > 0 else -1)
                self._cut()
                total = self._add(ops.Dot(tuple(w // common for w in weights)), *args)
                self._cut()
                regrouped[members[0]] = total, common
        return [regrouped[k] for k in sorted(regrouped)]

    def _factored(self, terms: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Adds two taps that a filter weighs alike before weighing them.

        A whole bank of filters then shares that sum.
        """
        taps = [(x, w) for x, w in terms if isinstance(self.nodes[x].op, state.Update)]
        rest = [term for term in terms if term not in taps]
        if len(taps) < 2 or abs(taps[0][1]) != abs(taps[-1][1]) or abs(taps[0][1]) == 1:
            return terms
        feedback = [isinstance(self.nodes[x].op, state.Register) for x, _ in rest]
        if not any(feedback):
            return terms
        (a, weight), *middle, (b, other) = taps
        op = ops.Dot((1, other // weight))
        if (op, a, b) not in self.shared:
            self._cut()
            self.shared[op, a, b] = (self._add(op, a, b),)
            self._cut()
        return [*rest, *middle, (self.shared[op, a, b][0], weight)]

    def _update(self, register: int, value: int) -> int:
        """Stores a value in a register. Later readers find it there, so it needs no other cell."""
        stored = self.moved[value]
        place = self._add(state.Update(), self.moved[register], stored)
        has_own_storage = isinstance(self.nodes[stored].op, ops.Const | InputCell | state.Stateful)
        fresh = stored >= self.spelt.stretches[-1].start and not has_own_storage
        if fresh and self.nodes[stored].range == self.nodes[place].range:
            self.moved[value] = place
        return place

    def _count(self, period: int) -> int:
        self._cut()
        bounds = Range(0, period - 1)
        count = self._add(state.Register(bounds, period - 1))
        wraps, more = self._add(ops.Compare(period - 1), count), self._add(ops.Dot((1,), 1), count)
        following = self._add(ops.Select(), wraps, self._add(ops.Const(0)), more, within=bounds)
        place = self._add(state.Update(), count, following)
        self.spelt.clocks.update(range(count, place + 1))
        self._cut()
        return place

    def _on_ticks(self, place: int) -> bool:
        """Whether a delay is read only on the samples that move it."""
        _, *when = self.graph.nodes[place].args
        return not when or self.rates.runs[place] == self.rates.ticks(when[0])

    def _find_lines(self) -> None:
        nodes = self.graph.nodes
        for place, node in enumerate(nodes):
            short = isinstance(node.op, state.Delay) and node.op.samples <= SHORT_DELAY
            if isinstance(node.op, state.Delay) and short and self._on_ticks(place):
                x, *when = node.args
                follows = x in self.taps and list(nodes[x].args[1:]) == when
                head, before = self.taps[x] if follows else (place, 0)
                self.taps[place] = head, before + node.op.samples
                self.lengths[head] = max(self.lengths[head], before + node.op.samples)

    def _tap(self, place: int) -> int:
        """The node of a short delay, which is a tap of a shift register.

        The line has a register for the value and for each of its delays. The oldest moves first.
        """
        head, lag = self.taps[place]
        if head not in self.lines:
            source, *when = self.graph.nodes[head].args
            x, starting = self.moved[source], self._starting(tuple(when))
            self._cut()
            bounds = self.nodes[x].range
            taps = [self._add(state.Register(bounds)) for _ in range(self.lengths[head] + 1)]
            for k in reversed(range(len(taps))):
                value = self._add(ops.Select(), starting, x, taps[k - 1]) if k else x
                taps[k] = self._add(state.Update(), taps[k], value)
            self.lines[head] = taps
            self._cut()
        return self.lines[head][lag]

    def _starting(self, when: tuple[int, ...]) -> int:
        """A node that is 1 on the first tick of a stream."""
        if not when:
            return self._add(InputCell(state.First()))
        if when not in self.starting:
            self._cut()
            self.starting[when] = waiting = self._add(state.Register(state.BIT, 1))
            done = self._add(state.Update(), waiting, self._add(ops.Const(0)))
            self.spelt.clocks.update((waiting, done))
        return self.starting[when]

    def _ring(self, place: int, samples: int) -> int:
        """The ring buffer of a long delay.

        A ring that is also read between its ticks has a spare word, which is written then.
        """
        source, *when = self.graph.nodes[place].args
        gate = [] if self._on_ticks(place) else [self.moved[when[0]]]
        key = samples, *gate
        if key not in self.shared:
            self.shared[key] = self._positions(samples, *gate)
        x = self.moved[source]
        self._cut()
        ring = self._add(RingArray(samples + len(gate), self.nodes[x].range), x, *self.shared[key])
        self._cut()
        return ring

    def _positions(self, samples: int, when: int | None = None) -> tuple[int, ...]:
        """The operands that all rings of one length share.

        Their age counts up to twice that length, and then goes round in the upper half. Until a
        ring is full, its oldest word is the first.
        """
        self._cut()
        ages, words = Range(0, 2 * samples - 1), Range(0, samples - 1)
        age = self._add(state.Register(ages))
        started = self._add(ops.Compare(1), age)
        past = self._add(ops.Dot((1,), -samples), age)
        full = self._add(ops.Compare(0), past)
        newest = self._add(ops.Select(), full, past, age, within=words)
        oldest = self._add(ops.Select(), full, past, self._add(ops.Const(0)), within=words)
        wraps, older = self._add(ops.Compare(ages.hi), age), self._add(ops.Dot((1,), 1), age)
        older = self._add(ops.Select(), wraps, self._add(ops.Const(samples)), older, within=ages)
        if when is not None:
            older = self._add(ops.Select(), when, older, age)
            newest = self._add(ops.Select(), when, newest, self._add(ops.Const(samples)))
        done = self._add(state.Update(), age, older)
        if when is None:
            self.spelt.clocks.update(range(age, done + 1))
        return started, oldest, newest

    def _age(self, place: int, tape: Tape) -> int:
        """The register that counts a tape's ticks, as it is before this sample."""
        gate = [] if self._on_ticks(place) else [self.moved[self.graph.nodes[place].args[1]]]
        self._cut()
        ages = tape.range()
        age = self._add(state.Register(ages))
        wraps, older = self._add(ops.Compare(ages.hi), age), self._add(ops.Dot((1,), 1), age)
        half = self._add(ops.Const(tape.samples))
        older = self._add(ops.Select(), wraps, half, older, within=ages)
        self._add(
            state.Update(), age, self._add(ops.Select(), *gate, older, age) if gate else older
        )
        return age

    def _alone(self, node: Node, *args: int) -> int:
        """Adds a node as a unit of its own, since its routine is long."""
        self._cut()
        place = self._add(node.op, *args, within=node.range)
        self._cut()
        return place

    def _divide(self, bits: int, a: int, b: int, bounds: Range) -> int:
        """Writes out a restoring division. A quotient that would overflow is all ones."""
        self._cut()
        quotient = self._add(COPY, self._add(ops.Const(0)))
        divisor = self._add(ops.Dot((1 << bits,)), b)
        rest = self._add(ops.Extreme(largest=False), a, divisor)
        rests = Range(0, self.nodes[divisor].range.hi)
        for step in range(bits):
            self._cut()
            twice = self._add(ops.Dot((1, 1)), rest, rest)
            less = self._add(ops.Dot((1, -1)), twice, divisor)
            fits = self._add(ops.Compare(0), less)
            rest = self._add(ops.Select(), fits, less, twice, within=rests)
            within = bounds if step == bits - 1 else None
            quotient = self._add(ops.Dot((1, 1, 1)), quotient, quotient, fits, within=within)
        self._cut()
        return quotient
