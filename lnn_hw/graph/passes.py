"""Passes that rewrite a graph into a cheaper one with the same outputs."""

import math
from collections import Counter
from dataclasses import replace

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder, Graph, Node
from lnn_hw.graph.ops import Op, Range
from lnn_hw.graph.state import Delay

# Each round can leave a sum with one reader, which the next one merges into that reader.
MAX_ROUNDS = 4


def optimise(graph: Graph, decompose: tuple[type[Op], ...] = ()) -> Graph:
    """Folds constants, merges equal nodes and chained sums, and drops what no output reads.

    `decompose` lists the operations, of `Divide` and `Extreme`, to spell out in simpler ones.
    """
    graph = prune(graph)
    for _ in range(MAX_ROUNDS):
        before, graph = graph, prune(simplify(graph, decompose))
        if before.nodes == graph.nodes:
            break
    return graph


def prune(graph: Graph) -> Graph:
    live = set(graph.outputs)
    for place in reversed(range(len(graph.nodes))):
        if place in live:
            live.update(graph.nodes[place].args)
    moved = {old: new for new, old in enumerate(sorted(live))}
    nodes = (graph.nodes[old] for old in moved)
    return replace(
        graph,
        nodes=tuple(replace(node, args=tuple(moved[i] for i in node.args)) for node in nodes),
        outputs=tuple(moved[i] for i in graph.outputs),
        names={name: moved[i] for name, i in graph.names.items() if i in moved},
    )


def simplify(graph: Graph, decompose: tuple[type[Op], ...] = ()) -> Graph:
    g = _Simplifier(graph.inputs, decompose)
    moved: list[int] = []
    for node, users in zip(graph.nodes, graph.users(), strict=True):
        g.origin = node.origin
        known = len(g.nodes)
        place = g.add(node.op, *(moved[i] for i in node.args), within=node.range)
        if len(users) == 1 and place >= known:
            g.read_once.add(place)
        moved.append(place)
    g.names = {name: moved[i] for name, i in graph.names.items()}
    return g.finish((moved[i] for i in graph.outputs), graph.stride)


class _Simplifier(Builder):
    """A builder that returns the cheapest node it knows for each request."""

    def __init__(self, inputs: tuple[int, ...], decompose: tuple[type[Op], ...]) -> None:
        super().__init__(inputs)
        self.decompose = decompose
        self.known: dict[tuple[Op, tuple[int, ...]], int] = {}
        self.read_once: set[int] = set()

    def add(self, op: Op, *args: int, within: Range | None = None) -> int:
        bounds = op.range(*map(self.range, args))
        bounds &= within or bounds
        if bounds.lo == bounds.hi:
            op, args = ops.Const(bounds.lo), ()
        elif isinstance(op, ops.Multiply | ops.TNorm | ops.Extreme):
            args = tuple(sorted(args))
        place = self.known.get((op, args))
        if place is None:
            place = self._rewrite(op, args, bounds)
        if place is None:
            place = super().add(op, *args, within=bounds)
        self.known[op, args] = place
        # A table's entries may rely on a bound that the rewritten form no longer shows.
        node = self.nodes[place]
        self.nodes[place] = replace(node, range=node.range & bounds)
        return place

    def _rewrite(self, op: Op, args: tuple[int, ...], bounds: Range) -> int | None:
        nodes = [self.nodes[i] for i in args]
        fixed = [(n.range.lo, args[-1 - k]) for k, n in enumerate(nodes) if n.range.width == 0]
        match op:
            case ops.Dot():
                return self._dot(op, args)
            case ops.Shift():
                return self._shift(op.amount, args[0], nodes[0])
            case ops.Compare():
                return self._compare(op.at, args[0], nodes[0])
            case ops.Clamp() if nodes[0].range & Range(op.lo, op.hi) == nodes[0].range:
                return args[0]
            case ops.Clamp() if isinstance(nodes[0].op, ops.Clamp):
                return self.add(ops.Clamp(*bounds), *nodes[0].args)
            case ops.Table():
                return self._table(op, args[0])
            case ops.Select():
                return self._select(*args)
            case ops.Multiply() if fixed:
                return self.dot([fixed[0][::-1]])
            case ops.Multiply() if any(node.range == (0, 1) for node in nodes):
                gate, value = args if nodes[0].range == (0, 1) else args[::-1]
                return self.add(ops.Select(), gate, value, self.const(0))
            case ops.TNorm() if fixed:
                (value, other), true = fixed[0], (1 << op.bits) - 1
                scaled = self.dot([(other, value)], true)
                return other if value == true else self.add(ops.Shift(op.bits), scaled)
            case ops.Extreme():
                return self._extreme(op, bounds, *args)
            case ops.Divide() if ops.Divide in self.decompose:
                return self._divide(op.bits, *args)
            case Delay():
                return self._delay(op.samples, args[0])
        return None

    def _dot(self, op: ops.Dot, args: tuple[int, ...]) -> int | None:
        weights, bias = Counter[int](), op.bias
        for arg, weight in zip(args, op.weights, strict=True):
            node = self.nodes[arg]
            if node.range.width == 0:
                bias += weight * node.range.lo
            elif isinstance(node.op, ops.Dot) and self._merges(arg, weight):
                bias += weight * node.op.bias
                for inner, inner_weight in zip(node.args, node.op.weights, strict=True):
                    weights[inner] += weight * inner_weight
            else:
                weights[arg] += weight
        terms = sorted((arg, weight) for arg, weight in weights.items() if weight)
        if len(terms) == 1 and terms[0][1] == 1 and bias == 0:
            return terms[0][0]
        return None if terms == list(zip(args, op.weights, strict=True)) else self.dot(terms, bias)

    def _merges(self, place: int, weight: int) -> bool:
        """Whether a sum costs no more as part of its reader than on its own."""
        op = self.nodes[place].op
        assert isinstance(op, ops.Dot)
        if len(op.weights) == 1 and abs(op.weights[0]).bit_count() == 1:
            return True
        cheap = len(op.weights) == 1 or abs(weight).bit_count() == 1
        return cheap and place in self.read_once

    def _shift(self, amount: int, x: int, node: Node) -> int | None:
        if amount == 0:
            return x
        if isinstance(node.op, ops.Shift):
            return self.add(ops.Shift(amount + node.op.amount), *node.args)
        if isinstance(node.op, ops.Dot):
            common = math.gcd(1 << amount, *node.op.weights).bit_length() - 1
            bias, weights = node.op.bias, tuple(w >> common for w in node.op.weights)
            if common and (x in self.read_once or len(weights) == 1):
                total = self.add(ops.Dot(weights, bias >> common), *node.args)
                return self.add(ops.Shift(amount - common), total)
        return None

    def _compare(self, at: int, x: int, node: Node) -> int | None:
        """Moves a comparison up through whatever keeps order. `at` lies inside the range."""
        if node.range == (0, 1):
            return x
        reader, self.origin = self.origin, node.origin
        found = None
        match node.op:
            case ops.Clamp():
                found = self.add(ops.Compare(at), *node.args)
            case ops.Shift(amount):
                found = self.add(ops.Compare(at << amount), *node.args)
            case ops.Table(first, entries) if list(entries) == sorted(entries):
                index = first + next(k for k, entry in enumerate(entries) if entry >= at)
                found = self.add(ops.Compare(index), *node.args)
            case ops.Dot((weight,), bias) if weight > 0:
                found = self.add(ops.Compare(-((bias - at) // weight)), *node.args)
            case ops.Dot((weight,), bias):
                above = self.add(ops.Compare((at - bias) // weight + 1), *node.args)
                found = self.dot([(above, -1)], 1)
        self.origin = reader
        return found

    def _table(self, op: ops.Table, x: int) -> int | None:
        lo, hi = self.range(x)
        entries = op.entries[lo - op.first : hi - op.first + 1]
        if all(entry == entries[0] + k for k, entry in enumerate(entries)):
            return self.dot([(x, 1)], entries[0] - lo)
        return None if entries == op.entries else self.add(ops.Table(lo, entries), x)

    def _select(self, condition: int, a: int, b: int) -> int | None:
        if self.range(condition).width == 0 or a == b:
            return a if self.range(condition).lo else b
        if self.range(a).width == self.range(b).width == 0:
            yes, no = self.range(a).lo, self.range(b).lo
            return self.dot([(condition, yes - no)], no) if abs(yes - no) == 1 else None
        return None

    def _extreme(self, op: ops.Extreme, bounds: Range, a: int, b: int) -> int | None:
        for x, y in ((a, b), (b, a)):
            if x == y or self.range(x).lo >= self.range(y).hi:
                return x if op.largest else y
            if self.range(x).width == 0:
                return self.add(ops.Clamp(*op.range(self.range(x), self.range(y))), y)
        if ops.Extreme not in self.decompose:
            return None
        a_wins = self.add(ops.Compare(0), self.dot([(a, 1), (b, -1)]))
        return self.add(ops.Select(), a_wins, *((a, b) if op.largest else (b, a)), within=bounds)

    def _divide(self, bits: int, a: int, b: int) -> int:
        """Restoring division. The rest stays below `b << k` once bit `k` is decided."""

        def step(rest: int, k: int, instead: int | None = None) -> tuple[int, int]:
            less = self.dot([(rest, 1), (b, -(1 << k))])
            fits = self.add(ops.Compare(0), less)
            bound = Range(0, max(0, (self.range(b).hi << k) - 1))
            taken = less if instead is None else instead
            return fits, self.add(ops.Select(), fits, taken, rest, within=bound)

        overflows, rest = step(a, bits, instead=self.const(0))
        digits = []
        for k in reversed(range(bits)):
            fits, rest = step(rest, k)
            digits.append((fits, 1 << k))
        return self.add(ops.Select(), overflows, self.const((1 << bits) - 1), self.dot(digits))

    def _delay(self, samples: int, x: int) -> int | None:
        """Goes on from the longest shorter delay of the same signal, so that taps share a line."""
        for shorter in reversed(range(1, samples)):
            if (Delay(shorter), (x,)) in self.known:
                return self.add(Delay(samples - shorter), self.known[Delay(shorter), (x,)])
        return None
