"""Passes that rewrite a graph into a cheaper one with the same outputs."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from functools import lru_cache

from lnn_hw.graph import ops
from lnn_hw.graph.blocks import by_blocks
from lnn_hw.graph.graph import Builder, Graph, Node, rewrite, tick_period
from lnn_hw.graph.ops import Op, Range
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.scans import by_scans
from lnn_hw.graph.state import BIT, Count, Delay, History, Register, Stateful, Update
from lnn_hw.graph.wide import WideSum, fits

# Each round can leave a sum with one reader, which the next one merges into that reader.
MAX_ROUNDS = 4


@lru_cache(maxsize=16)  # Choosing a core lays out several designs of one graph.
def optimise(graph: Graph, decompose: tuple[type[Op], ...] = (), scans: bool = False) -> Graph:
    """Folds constants, merges equal nodes and chained sums, and drops what no output reads.

    The results that are due stay the same. `decompose` lists the operations, of `Divide`,
    `Extreme` and `Count`, to spell out in simpler ones. With `scans`, what is seldom read comes
    from tapes, which only the folded engine has.
    """
    graph = without_holds(prune(graph))
    if any(isinstance(node.op, History) for node in graph.nodes):
        graph = _settle(graph, (), shares_lines=False)
        graph = prune(by_blocks(prune(by_scans(graph)) if scans else graph))
    return _settle(graph, decompose, shares_lines=True)


def prune(graph: Graph, keep_tunables: bool = True) -> Graph:
    live = graph.cone(graph.roots() if keep_tunables else graph.outputs)
    moved = {old: new for new, old in enumerate(sorted(live))}
    nodes = (graph.nodes[old] for old in moved)
    return replace(
        graph,
        nodes=tuple(
            Node(n.op, tuple([moved[i] for i in n.args]), n.range, n.origin) for n in nodes
        ),
        outputs=tuple(moved[i] for i in graph.outputs),
        names={name: moved[i] for name, i in graph.names.items() if i in moved},
        due=None if graph.due is None else moved[graph.due],
        trigger=None if graph.event is None else moved[graph.event],
    )


def without_holds(graph: Graph) -> Graph:
    """Drops each register that holds a value between events, where it is read only at them."""
    nodes = graph.nodes
    gated = [p for p in graph.updates.values() if len(nodes[p].args) > 2]
    if not (gated := [p for p in gated if not tick_period(nodes, nodes[p].args[2])]):
        return graph
    rates, users = NodeRates(graph), graph.users()
    needless = {
        place
        for place in gated
        if users[nodes[place].args[0]] == [place]
        and rates.covers(rates.ticks(nodes[place].args[2]), rates.reads[place])
    }
    if not needless:
        return graph

    def write(place: int, args: list[int]) -> int | None:
        return args[1] if place in needless else None

    return prune(rewrite(graph, Builder(graph.inputs), write))


def _settle(graph: Graph, decompose: tuple[type[Op], ...], shares_lines: bool) -> Graph:
    for _ in range(MAX_ROUNDS):
        g = _Simplifier(graph.inputs, decompose, shares_lines)
        before, graph = graph, prune(g.simplify(graph))
        if before.nodes == graph.nodes:
            break
    return graph


class _Simplifier(Builder):
    """A builder that returns the cheapest node it knows for each request."""

    def __init__(
        self, inputs: tuple[int, ...], decompose: tuple[type[Op], ...], shares_lines: bool
    ) -> None:
        super().__init__(inputs)
        self.decompose, self.shares_lines = decompose, shares_lines
        self.known: dict[tuple[Op, tuple[int, ...]], int] = {}
        self.read_once: set[int] = set()
        # For each signal and its ticks, the node of each delay so far.
        self.taps = defaultdict[tuple[int, ...], dict[int, int]](dict)

    def simplify(self, graph: Graph) -> Graph:
        users = graph.users()

        def write(old: int, args: list[int]) -> int:
            known, node = len(self.nodes), graph.nodes[old]
            place = self.add(node.op, *args, within=node.range)
            if len(users[old]) == 1 and place >= known:
                self.read_once.add(place)
            elif len(users[old]) > 1:
                self.read_once.discard(place)
            return place

        return rewrite(graph, self, write)

    def add(self, op: Op, *args: int, within: Range | None = None) -> int:
        bounds = op.range(*map(self.range, args))
        bounds &= within or bounds
        if bounds.lo == bounds.hi and not self._stores(op, args):
            op, args = ops.Const(bounds.lo), ()
        elif isinstance(op, ops.Multiply | ops.TNorm | ops.Extreme):
            args = tuple(sorted(args))
        place = self.known.get((op, args))
        if place is None:
            place = self._rewrite(op, args, bounds)
        if place is None:
            place = super().add(op, *args, within=bounds)
        self.known[op, args] = place
        if isinstance(op, Delay):
            self.taps[args][op.samples] = place
        # A table's entries may rely on a bound that the rewritten form no longer shows.
        node = self.nodes[place]
        if (narrower := node.range & bounds) != node.range:
            self.nodes[place] = replace(node, range=narrower)
        return place

    def _stores(self, op: Op, args: tuple[int, ...]) -> bool:
        """Whether it is a register that can change, or the update of one."""
        if isinstance(op, Update):
            op = self.nodes[args[0]].op
        return isinstance(op, Register) and bool(op.tunable or op.bounds.width)

    def _rewrite(self, op: Op, args: tuple[int, ...], bounds: Range) -> int | None:
        nodes = [self.nodes[i] for i in args]
        fixed = [(n.range.lo, args[-1 - k]) for k, n in enumerate(nodes) if n.range.width == 0]
        match op:
            case Stateful():
                return self._state(op, args)
            case ops.Multiply() | ops.TNorm(1) | ops.Extreme(False) if self._gates(*args):
                tick, other = args if tick_period(self.nodes, args[0]) > 1 else args[::-1]
                return self.add(ops.Select(), tick, other, self.const(0))
            case ops.Dot():
                return self._dot(op, args)
            case ops.Shift(amount) if (
                amount and (line := self._unclamped(args[0], True)) is not None
            ):
                return self.add(ops.Clamp(*bounds), self.add(op, line))
            case ops.Shift():
                return self._shift(op.amount, args[0], nodes[0])
            case ops.Compare():
                return self._compare(op.at, args[0], nodes[0])
            case ops.Clamp() if nodes[0].range & Range(op.lo, op.hi) == nodes[0].range:
                return args[0]
            case ops.Clamp() if isinstance(nodes[0].op, ops.Clamp):
                return self.add(ops.Clamp(*bounds), *nodes[0].args)
            case ops.Clamp() if (line := self._unclamped(args[0])) is not None:
                return self.add(ops.Clamp(*bounds), line)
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
        if terms == list(zip(args, op.weights, strict=True)):
            return None
        return self.dot(terms, bias) if fits(self, WideSum(tuple(terms), bias)) else None

    def _merges(self, place: int, weight: int) -> bool:
        """Whether a sum costs no more as part of its reader than on its own."""
        op = self.nodes[place].op
        assert isinstance(op, ops.Dot)
        if len(op.weights) == 1 and abs(op.weights[0]).bit_count() == 1:
            return True
        if self._is_remainder(place):
            return False
        cheap = len(op.weights) == 1 or abs(weight).bit_count() == 1
        return cheap and place in self.read_once

    def _is_remainder(self, place: int) -> bool:
        """Whether a sum's terms are far wider than its value, which is then only wiring."""
        node = self.nodes[place]
        terms = node.op.range(*map(self.range, node.args))
        return terms.width > node.range.width + 1 and any(
            isinstance(self.nodes[arg].op, ops.Shift) and self.nodes[arg].args[0] in node.args
            for arg in node.args
        )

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
        moved = None
        match node.op:
            case ops.Clamp():
                moved = self.add(ops.Compare(at), *node.args)
            case ops.Shift(amount):
                moved = self.add(ops.Compare(at << amount), *node.args)
            case ops.Table(first, entries) if list(entries) == sorted(entries):
                index = first + next(k for k, entry in enumerate(entries) if entry >= at)
                moved = self.add(ops.Compare(index), *node.args)
            case ops.Dot((weight,), bias) if weight > 0:
                moved = self.add(ops.Compare(-((bias - at) // weight)), *node.args)
            case ops.Dot((weight,), bias):
                above = self.add(ops.Compare((at - bias) // weight + 1), *node.args)
                moved = self.dot([(above, -1)], 1)
        self.origin = reader
        return moved

    def _unclamped(self, place: int, alone: bool = False) -> int | None:
        """Rewrites a linear function of a clamped input as that function of the input itself.

        A clamp after the function can then do the work. With `alone`, nothing else may read the
        function or the clamp. Any other node gives None.
        """
        node = self.nodes[place]
        if len(node.args) != 1 or node.range.width > 32 or (alone and place not in self.read_once):
            return None
        if isinstance(node.op, ops.Clamp):
            inner = self.nodes[node.args[0]]
            narrow = inner.range.width <= node.range.width + 1
            return node.args[0] if isinstance(inner.op, ops.Input) and narrow else None
        if not isinstance(node.op, ops.Shift | ops.Dot):
            return None
        x = self._unclamped(node.args[0], alone)
        return None if x is None else self.add(node.op, x)

    def _table(self, op: ops.Table, x: int) -> int | None:
        lo, hi = self.range(x)
        entries = op.entries[lo - op.first : hi - op.first + 1]
        if all(entry == entries[0] + k for k, entry in enumerate(entries)):
            return self.dot([(x, 1)], entries[0] - lo)
        return None if entries == op.entries else self.add(ops.Table(lo, entries), x)

    def _select(self, condition: int, a: int, b: int) -> int | None:
        if self.range(condition).width == 0 or a == b:
            return a if self.range(condition).lo else b
        on_tick = tick_period(self.nodes, condition) > 1
        if self.range(b) == (0, 0) and self._gates(condition, a) and not on_tick:
            return self.add(ops.Select(), a, condition, b)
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
        """Writes out a restoring division. The rest is below `b << k` once bit `k` is decided."""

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

    def _gates(self, a: int, b: int) -> bool:
        """Whether two nodes are a tick and another bit.

        Their product is then written as a `Select`, which is the one form that `rates.py` knows.
        """
        bits = self.range(a) == self.range(b) == BIT
        return bits and any(tick_period(self.nodes, x) > 1 for x in (a, b))

    def _state(self, op: Stateful, args: tuple[int, ...]) -> int | None:
        when = op.when(args)
        if when is not None and self.range(when) == (1, 1):
            return self.add(op, *args[:-1])
        if when is not None and self.range(when) == (0, 0) and isinstance(op, Update | Delay):
            return args[0]
        if isinstance(op, Count) and Count in self.decompose:
            count = self.register(op.range())
            wraps, more = self.add(ops.Compare(op.period - 1), count), self.dot([(count, 1)], 1)
            self.update(
                count, self.add(ops.Select(), wraps, self.const(0), more, within=op.range())
            )
            return count
        if isinstance(op, Delay) and self.shares_lines:
            # It goes on from the longest shorter delay of the same signal.
            taps = self.taps[args]
            if shorter := max((samples for samples in taps if samples < op.samples), default=0):
                return self.add(Delay(op.samples - shorter), taps[shorter], *args[1:])
        return None
