"""Chooses the offset of each value's bits, so that its readers need no constant added."""

from functools import reduce
from operator import or_
from typing import NamedTuple

from lnn_hw.graph import ops, state
from lnn_hw.graph.graph import Graph, Node
from lnn_hw.graph.ops import Range
from lnn_hw.hdl.parallel.exclusion import is_maximum


class OffsetConstraint(NamedTuple):
    """An offset that equals `offset` modulo `2**bits`. The low `dropped` bits go unread."""

    offset: int
    bits: int
    dropped: int = 0

    def nearest(self, limit: int) -> int:
        """The greatest such offset up to a limit."""
        return limit - (limit - self.offset) % (1 << self.bits)


def frame(bounds: Range, wish: OffsetConstraint | None) -> tuple[int, int]:
    """The offset and width of a value that is free to take any."""
    if wish is None:
        wish = OffsetConstraint(
            0, bounds.width if bounds.lo >= 0 and bounds.hi >> bounds.width == 0 else 0
        )
    offset = wish.nearest(bounds.lo)
    return offset, (bounds.hi - offset).bit_length()


def wishes(graph: Graph, slack: int) -> dict[int, OffsetConstraint]:
    """For each node, the strictest wish of its readers.

    The scores of an argmax have an offset that is `slack` below the least of their values.
    """
    found = {place: _from_zero(graph.nodes[place].range) for place in graph.outputs}
    users, common = graph.users(), _common_offsets(graph, slack)
    for place in reversed(range(len(graph.nodes))):
        if place in common:
            found[place] = common[place]
        for arg, wish in _asks(graph, graph.nodes[place], found.get(place)):
            if arg not in found or wish.bits > found[arg].bits:
                found[arg] = wish if len(users[arg]) == 1 else wish._replace(dropped=0)
    return found


def _common_offsets(graph: Graph, slack: int) -> dict[int, OffsetConstraint]:
    """The rivals of an argmax share one offset, so that no comparison of two adds a constant."""
    nodes, pairs = graph.nodes, []
    compared = {node.args[0] for node in nodes if isinstance(node.op, ops.Compare)}
    gaps = {p for p in compared if nodes[p].op in (ops.Dot((1, -1)), ops.Dot((-1, 1)))}
    for place, node in enumerate(nodes):
        # A gap has the offset that its own comparison needs.
        if place in gaps and gaps.isdisjoint(node.args):
            pairs.append(node.args)
        elif is_maximum(nodes, place):
            pairs.append((place, node.args[1]))
    groups: dict[int, frozenset[int]] = {}
    for pair in pairs:
        joined = frozenset(pair).union(*(groups.get(place, ()) for place in pair))
        groups |= dict.fromkeys(joined, joined)
    found: dict[int, OffsetConstraint] = {}
    for group in set(groups.values()):
        if len(group) > 2:
            reach = reduce(or_, (nodes[place].range for place in group))
            found |= dict.fromkeys(group, OffsetConstraint(reach.lo - slack, reach.width))
    return found


def _from_zero(bounds: Range) -> OffsetConstraint:
    return OffsetConstraint(0, bounds.signed_width - 1)


def _asks(
    graph: Graph, node: Node, own: OffsetConstraint | None
) -> list[tuple[int, OffsetConstraint]]:
    args = node.args
    match node.op:
        case ops.Compare(at):
            lo, hi = graph.nodes[args[0]].range
            bits = Range(lo - at, hi - at).signed_width - 1
            return [(args[0], OffsetConstraint(at, bits, bits))]
        case ops.Shift(amount):
            offset, bits, dropped = own or OffsetConstraint(0, 0)
            return [(args[0], OffsetConstraint(offset << amount, bits + amount, dropped + amount))]
        case ops.Clamp():
            return [(args[0], OffsetConstraint(*frame(node.range, own)))]
        case ops.Table():
            return [(args[0], OffsetConstraint(*frame(graph.nodes[args[0]].range, None)))]
        case ops.Select():
            return [
                (args[0], OffsetConstraint(0, 1)),
                *((x, OffsetConstraint(*frame(node.range, own))) for x in args[1:]),
            ]
        case ops.TNorm(bits):
            return [(x, OffsetConstraint(0, bits)) for x in args]
        case ops.Multiply():
            return [(x, _from_zero(graph.nodes[x].range)) for x in args]
        case ops.Dot((1,), bias) if own:
            return [(args[0], own._replace(offset=own.offset - bias))]
        case ops.Dot((-1,), bias) if own:
            return [(args[0], own._replace(offset=bias - own.offset + 1))]
        case state.Delay() if own:
            return [(args[0], own._replace(dropped=0))]
        case state.Update():
            return [(args[1], OffsetConstraint(*frame(graph.nodes[args[0]].range, None)))]
    return []
