"""A flat, immutable list of operations, and the builder that writes one."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lnn_hw.errors import LnnError
from lnn_hw.graph import ops
from lnn_hw.graph.ops import Op, Range
from lnn_hw.graph.state import Count, History, Last, Register, Stateful, Update

# Software computes in 64 bits, and the difference of two values must fit as well.
MAX_VALUE_BITS = 62
# With no event rate, a core keeps up with recordings down to this part of the longest.
SHORTEST_PART = 8


@dataclass(frozen=True)
class Node:
    """One operation of a graph, with its operands and the range of its value.

    `args` are the places of earlier nodes. `origin` names the rule or neuron that it belongs to.
    """

    op: Op
    args: tuple[int, ...]
    range: Range
    origin: str


@dataclass(frozen=True)
class Pacing:
    """A bound on how often a graph's events come, so that a core can spread the work on them.

    They come at most once in the time of `spacing` samples, but for `burst` of them in a row. In a
    stream, the graph's own `trigger` sees to that. In a framed graph the events are the ends of
    recordings, and their sender does. If those are clips of up to `longest` samples, with pauses
    between them, `spacing` runs from the start of one to the start of the next.

    A pacing that is only `assumed` may be broken. A core then holds samples back, and stays exact.
    """

    spacing: int
    burst: int = 1
    longest: int = 0
    assumed: bool = False

    @classmethod
    def of_recordings(cls, longest: int) -> "Pacing":
        """The pacing assumed of recordings of up to so many samples with no pause between."""
        return cls(max(longest // SHORTEST_PART, 1), 2, assumed=True)


@dataclass(frozen=True, eq=False)
class Graph:
    """A dataflow graph of integer operations, in which each node follows its operands.

    `inputs` holds the width of each input. `names` tells where the model's signals are.
    A sample has a result where the node `due` is 1, and every sample has one if it is None.
    `framed` tells whether the samples come with a mark on the last of each recording.

    The node `trigger` is 1 on each event. It is `due` itself, unless some results are withheld.
    """

    inputs: tuple[int, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    names: Mapping[str, int]
    due: int | None = None
    framed: bool = False
    trigger: int | None = None
    pacing: Pacing | None = None

    @property
    def event(self) -> int | None:
        """The node that is 1 on each event, or None if every sample has a result."""
        if self.due is None or self.trigger is None:
            return self.due
        return self.trigger

    @property
    def of_recordings(self) -> bool:
        """Whether each recording has one result, on its last sample."""
        place = self.event
        while place is not None and self.nodes[place].op == ops.Compare(1):
            place = self.nodes[place].args[0]
        return place is not None and self.nodes[place].op == Last()

    @property
    def paces_recordings(self) -> bool:
        """Whether the pacing also bounds how often the recordings of a framed graph start."""
        return self.pacing is not None and (self.of_recordings or self.pacing.assumed)

    @property
    def keeps_its_pacing(self) -> bool:
        """Whether the graph itself sees to it that events are as seldom as its pacing says."""
        if self.pacing is None or self.due is None:
            return False
        return not (self.pacing.assumed or self.framed)

    @property
    def on_events(self) -> bool:
        """Whether only the samples' values tell which of them have a result."""
        return not (self.stride or self.of_recordings)

    @cached_property
    def stateful(self) -> bool:
        """Whether a result depends on earlier samples."""
        return any(isinstance(node.op, Stateful) for node in self.nodes)

    @property
    def stride(self) -> int:
        """The samples for each result, or 0 if that varies."""
        return 1 if self.due is None else tick_period(self.nodes, self.due)

    @property
    def span(self) -> int:
        """The samples in the longest window or delay. One on irregular ticks counts its ticks."""
        return max(
            (
                node.op.samples * math.prod(tick_period(self.nodes, x) or 1 for x in node.args[1:])
                for node in self.nodes
                if isinstance(node.op, History)
            ),
            default=0,
        )

    @cached_property
    def updates(self) -> dict[int, int]:
        """The place of each register's update."""
        return {n.args[0]: p for p, n in enumerate(self.nodes) if isinstance(n.op, Update)}

    @cached_property
    def tunables(self) -> tuple[Register, ...]:
        """The registers that the host can read and write, in the order of their addresses."""
        return tuple(n.op for n in self.nodes if isinstance(n.op, Register) and n.op.tunable)

    def cone(self, places: Iterable[int]) -> set[int]:
        """Some nodes and all that they depend on, on this sample or an earlier one."""
        reached, waiting = set(), list(places)
        while waiting:
            if (place := waiting.pop()) not in reached:
                reached.add(place)
                waiting += [*self.nodes[place].args, self.updates.get(place, place)]
        return reached

    def roots(self) -> list[int]:
        """The nodes that are seen from outside."""
        tunables = (p for p, node in enumerate(self.nodes) if node.op in self.tunables)
        due = dict.fromkeys(place for place in (self.due, self.event) if place is not None)
        return [*self.outputs, *due, *(tunables if self.tunables else ())]

    def layers(self) -> list[tuple[list[int], list[int]]]:
        """The nodes in an order of computing that keeps each layer's dot products together.

        Each entry holds sums of several terms that do not read each other, then other nodes.
        """
        ranks: list[int] = []
        layers: list[tuple[list[int], list[int]]] = [([], [])]
        for place, node in enumerate(self.nodes):
            is_sum = isinstance(node.op, ops.Dot) and len(node.args) > 1
            rank = max((ranks[i] for i in node.args), default=0)
            ranks.append(rank + 1 if is_sum else rank)
            if ranks[-1] == len(layers):
                layers.append(([], []))
            layers[ranks[-1]][0 if is_sum else 1].append(place)
        return layers

    def users(self) -> list[list[int]]:
        """For each node, the nodes that read it. An output, and `due`, is read by -1."""
        users: list[list[int]] = [[] for _ in self.nodes]
        for place, node in enumerate(self.nodes):
            for arg in node.args:
                users[arg].append(place)
        for root in self.roots():
            users[root].append(-1)
        return users


def tick_period(nodes: Sequence[Node], place: int) -> int:
    """The period N of a node that is 1 on just the last of every N samples, or else 0."""
    node = nodes[place]
    if isinstance(node.op, ops.Compare) and nodes[node.args[0]].op == Count(node.op.at + 1):
        return node.op.at + 1
    return 2 if node.op == Count(2) else int(node.range == (1, 1))


class Builder:
    """A graph under construction. It appends nodes as they are asked for, and returns places."""

    def __init__(self, inputs: Sequence[int]) -> None:
        self.inputs = tuple(inputs)
        self.nodes: list[Node] = []
        self.names: dict[str, int] = {}
        self.origin = ""
        # For each `when`, the register that tells whether its first tick is still to come.
        self.waiting: dict[int, int] = {}

    def add(self, op: Op, *args: int, within: Range | None = None) -> int:
        """Appends a node, and returns its place.

        `within` is a bound that the caller has proven and that intervals alone would miss.
        """
        bounds = op.range(*map(self.range, args))
        bounds &= within or bounds
        self._check(bounds)
        self.nodes.append(Node(op, args, bounds, self.origin))
        return len(self.nodes) - 1

    def range(self, place: int) -> Range:
        return self.nodes[place].range

    def const(self, value: int) -> int:
        return self.add(ops.Const(value))

    def dot(self, terms: Iterable[tuple[int, int]], bias: int = 0) -> int:
        """The sum of `bias` and of the terms, each a node and its weight."""
        pairs = list(terms)
        if not pairs:
            return self.const(bias)
        args, weights = zip(*pairs, strict=True)
        # A weight on a constant can be far wider than the sum.
        self._check(Range(min(*weights, bias), max(*weights, bias)))
        return self.add(ops.Dot(weights, bias), *args)

    def register(self, bounds: Range, initial: int = 0, tunable: str = "") -> int:
        """A register's value before this sample. `update` closes the loop."""
        if not bounds.lo <= initial <= bounds.hi or (tunable and bounds.lo):
            raise ValueError(f"a register of {bounds} cannot start at {initial}, or be tunable")
        return self.add(Register(bounds, initial, tunable))

    def update(self, register: int, value: int, when: int | None = None) -> int:
        """Stores a value, saturated, where `when` is 1. Returns the register after this sample."""
        op = self.nodes[register].op
        assert isinstance(op, Register)
        saturated = self.add(ops.Clamp(*op.bounds), value)
        return self.add(Update(), register, saturated, *gate(when))

    def hold(self, x: int, when: int) -> int:
        """A node with the value of `x` at the latest tick of `when`.

        Until the first tick, it is as near to 0 as `x` can be.
        """
        lo, hi = self.range(x)
        return self.update(self.register(Range(lo, hi), min(max(0, lo), hi)), x, when)

    def tick(self, period: int) -> int:
        """A node that is 1 on the last of every `period` samples of a stream."""
        if period == 1:
            return self.const(1)
        return self.add(ops.Compare(period - 1), self.add(Count(period)))

    def finish(
        self,
        outputs: Iterable[int],
        due: int | None = None,
        trigger: int | None = None,
        pacing: Pacing | None = None,
    ) -> Graph:
        closed = [node.args[0] for node in self.nodes if isinstance(node.op, Update)]
        if len(set(closed)) < len(closed):
            raise ValueError("a register has two updates")
        framed = any(isinstance(node.op, Last) for node in self.nodes)
        due = None if due is None or self.range(due) == (1, 1) else due
        nodes = tuple(self.nodes)
        names = dict(self.names)
        return Graph(self.inputs, nodes, tuple(outputs), names, due, framed, trigger, pacing)

    def _check(self, bounds: Range) -> None:
        if bounds.signed_width > MAX_VALUE_BITS:
            raise LnnError(
                f"'{self.origin}' needs {bounds.signed_width} bits, and the limit is "
                f"{MAX_VALUE_BITS}. Give its inputs fewer bits or coarser steps."
            )


def gate(when: int | None) -> tuple[int, ...]:
    """The last operand of a stateful operation, or none if every sample is a tick."""
    return () if when is None else (when,)


def rewrite(graph: Graph, g: Builder, write: Callable[[int, list[int]], int | None]) -> Graph:
    """Copies a graph onto a builder. `write` gets each old place and the node's new operands.

    It returns the node's new place, or None to have the node copied as it is.
    """
    moved: list[int] = []
    for place, node in enumerate(graph.nodes):
        g.origin, args = node.origin, [moved[i] for i in node.args]
        new = write(place, args)
        moved.append(g.add(node.op, *args, within=node.range) if new is None else new)
    g.names = {name: moved[i] for name, i in graph.names.items()}
    due, trigger = (None if x is None else moved[x] for x in (graph.due, graph.event))
    copy = g.finish((moved[i] for i in graph.outputs), due, trigger, graph.pacing)
    return replace(copy, framed=graph.framed)
