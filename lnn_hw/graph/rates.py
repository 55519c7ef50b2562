"""On which samples each node is needed, and an order of computing that skips it on the others."""

import math
from dataclasses import dataclass

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph, tick_period
from lnn_hw.graph.state import BIT, Count, First, History, Last, Stateful, Update

# The samples on which at least one of some nodes is 1. None stands for all samples.
Need = frozenset[int] | None
NEVER: Need = frozenset()


@dataclass(frozen=True)
class NodeSection:
    """A run of nodes that are computed on the same samples."""

    need: Need
    places: tuple[int, ...]


class NodeRates:
    """An analysis of the samples on which each node of a graph is needed.

    `reads[place]` is when a node's value is used, and `runs[place]` when it is computed.
    The two differ for state, which also has to move on its ticks. An update runs on those alone,
    since its value stays in the register.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, nodes = graph, graph.nodes
        self.reads: list[Need] = [NEVER] * len(nodes)
        self.runs: list[Need] = [NEVER] * len(nodes)
        # A choice on the trigger, such as that of the results to send, reads its option only then.
        self._triggers = {graph.event, *(self.ticks(graph.event) or ())}
        if graph.event == graph.due:
            self._triggers = set()
        gates = [graph.due, *(self._gate(place) for place in range(len(nodes)))]
        guards = {guard for when in gates for guard in self.ticks(when) or ()}
        self._ranks = self._rank(guards)
        for guard in guards if graph.due is None else {*guards, graph.due}:
            self.reads[guard] = None
        for output in graph.outputs:
            self._read(output, self.ticks(graph.due))
        for place, node in reversed(list(enumerate(nodes))):
            need, ticks = self.reads[place], self.ticks(self._gate(place))
            if isinstance(node.op, Update):
                need = ticks
            elif isinstance(node.op, History):
                need = self._either(need, ticks)
            elif isinstance(node.op, Count):
                need = None
            if need and max(self._ranks[guard] for guard in need) >= self._ranks[place]:
                need = None  # The guard is computed from this node.
            self.runs[place] = need
            for position, arg in enumerate(node.args):
                chosen = position == 1 and isinstance(node.op, ops.Select | Update)
                self._read(arg, ticks if chosen and self.covers(need, ticks) else need)

    def ticks(self, when: int | None) -> Need:
        """The samples on which a node is 1."""
        if when is None:
            return None
        node = self.graph.nodes[when]
        if node.op == ops.Extreme(largest=True) and all(self._is_bit(x) for x in node.args):
            return self._either(*map(self.ticks, node.args))
        return frozenset({when})

    def period(self, need: Need) -> int:
        """The greatest N such that only the last of every N samples can be needed."""
        return math.gcd(*map(self._period, need)) if need else 1

    def share(self, need: Need) -> float:
        """The greatest share of a long stream's samples that a need can cover."""
        if need is None:
            return 1
        nodes, once = self.graph.nodes, None if self.graph.framed else First()
        paced = {guard for guard in need if self.is_paced(guard)}
        share = sum(1 / self._period(guard) for guard in need - paced if nodes[guard].op != once)
        if paced and self.graph.pacing:
            # A recording's first and last samples may both be among them.
            starts = self.graph.framed and any(nodes[guard].op == First() for guard in paced)
            share += (2 if starts else 1) / self.graph.pacing.spacing
        return min(1, share)

    def is_paced(self, guard: int) -> bool:
        """Whether a node is 1 no more often than the graph's `pacing` lets events come."""
        graph = self.graph
        if graph.pacing is None or graph.event is None:
            return False
        if graph.framed and not graph.paces_recordings:
            return False
        if graph.framed and graph.nodes[guard].op == First():
            return True
        return self.covers(self.ticks(graph.event), frozenset({guard}))

    def count(self, need: Need, samples: int) -> int:
        """The greatest number of the samples of one recording that a need can cover."""
        if need is None:
            return samples
        total = 0
        for guard in need:
            once = self.graph.nodes[guard].op in (First(), Last())
            total += 1 if once else -(-samples // self._period(guard))
        return min(total, samples)

    def covers(self, need: Need, other: Need) -> bool:
        """Whether every sample of `other` is known to be one of `need`."""
        if need is None or other is None:
            return need is None
        return all(self._is_within(guard, need) for guard in other)

    def sections(self) -> list[NodeSection]:
        """Every node that is ever needed, after its operands and guards, in few sections."""
        waiting = [place for place, need in enumerate(self.runs) if need != NEVER]
        done, sections = set[int](), []

        events = self.ticks(self.graph.event)

        def rarity(need: Need) -> tuple[bool, bool, int]:
            on_events = (
                self.period(events) == 1 and events is not None and self.covers(events, need)
            )
            return need is not None, on_events, self.period(need)

        def ready(place: int) -> bool:
            return done.issuperset((*self.graph.nodes[place].args, *(self.runs[place] or ())))

        while waiting:
            needs = [self.runs[place] for place in waiting if ready(place)]
            need = min(needs, key=rarity)
            places = []
            for place in waiting:
                if self.runs[place] == need and ready(place):
                    done.add(place)
                    places.append(place)
            sections.append(NodeSection(need, tuple(places)))
            waiting = [place for place in waiting if place not in done]
        return sections

    def _gate(self, place: int) -> int | None:
        """The node that must be 1 for state to move, or for a choice to take its first option."""
        node = self.graph.nodes[place]
        if isinstance(node.op, ops.Select):
            condition = node.args[0]
            if condition in self._triggers or tick_period(self.graph.nodes, condition) > 1:
                return condition
        return node.op.when(node.args) if isinstance(node.op, Stateful) else None

    def _rank(self, guards: set[int]) -> list[int]:
        """For each node, the number of the first guard that is computed from it."""
        nodes, ranks = self.graph.nodes, [len(guards)] * len(self.graph.nodes)
        # Guards that depend on no other come first.
        order = sorted(guards, key=lambda p: (bool(nodes[p].args) and not tick_period(nodes, p), p))
        for rank, guard in enumerate(order):
            waiting = [guard]
            while waiting:
                if ranks[place := waiting.pop()] > rank:
                    ranks[place] = rank
                    waiting += nodes[place].args
        return ranks

    def _read(self, place: int, need: Need) -> None:
        self.reads[place] = self._either(self.reads[place], need)

    def _either(self, a: Need, b: Need) -> Need:
        if a is None or b is None:
            return None
        if self.covers(a, b):
            return a
        return b | {guard for guard in a if not self.covers(b, frozenset({guard}))}

    def _is_bit(self, place: int) -> bool:
        return self.graph.nodes[place].range | BIT == BIT

    def _period(self, guard: int) -> int:
        node = self.graph.nodes[guard]
        if isinstance(node.op, ops.Select) and self.graph.nodes[node.args[2]].range == (0, 0):
            return math.lcm(*map(self._period, node.args[:2]))
        return tick_period(self.graph.nodes, guard) or 1

    def _is_within(self, guard: int, need: frozenset[int]) -> bool:
        if any(self._implies(guard, wider) for wider in need):
            return True
        node = self.graph.nodes[guard]
        if isinstance(node.op, ops.Select) and self.graph.nodes[node.args[2]].range == (0, 0):
            return self.covers(need, self.ticks(node.args[0]))
        return False

    def _implies(self, guard: int, wider: int) -> bool:
        period = tick_period(self.graph.nodes, wider)
        return guard == wider or (period > 0 and self._period(guard) % period == 0)
