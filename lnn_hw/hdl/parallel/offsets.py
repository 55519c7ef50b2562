"""Chooses the offset of each value's bits, so that its readers need no constant added."""

from functools import reduce
from operator import or_
from typing import NamedTuple

from lnn_hw.graph import ops, state
from lnn_hw.graph.graph import Graph, Node
from lnn_hw.graph.ops import Range
from lnn_hw.hdl.parallel.exclusion import is_maximum


class OffsetConstraint(NamedTuple):
    """A reader's need for an offset that equals `offset` modulo `2**bits`.

    The reader ignores the low `dropped` bits.
    """

    offset: int
    bits: int
    dropped: int = 0

    def nearest(self, limit: int) -> int:
        """The greatest such offset up to a limit."""
        return limit - (limit - self.offset) % (1 << self.bits)


def frame(bounds: Range, constraint: OffsetConstraint | None) -> tuple[int, int]:
    """The offset and the width for a value's bits, under a constraint if there is one."""
    if constraint is None:
        constraint = OffsetConstraint(
            0, bounds.width if bounds.lo >= 0 and bounds.hi >> bounds.width == 0 else 0
        )
    offset = constraint.nearest(bounds.lo)
    return offset, (bounds.hi - offset).bit_length()


def offset_constraints(graph: Graph, slack: int) -> dict[int, OffsetConstraint]:
    """For each node, the strictest constraint among its readers.

    The scores of an argmax have an offset that is `slack` below the least of their values.
    """
    constraints = {place: _from_zero(graph.nodes[place].range) for place in graph.outputs}
    users, common = graph.users(), _common_offsets(graph, slack)
    for place in reversed(range(len(graph.nodes))):
        if place in common:
            constraints[place] = common[place]
        for arg, constraint in _operand_constraints(
            graph, graph.nodes[place], constraints.get(place)
        ):
            if arg not in constraints or constraint.bits > constraints[arg].bits:
                constraints[arg] = (
                    constraint if len(users[arg]) == 1 else constraint._replace(dropped=0)
                )
    return constraints


def _common_offsets(graph: Graph, slack: int) -> dict[int, OffsetConstraint]:
    """One offset for all the scores of an argmax, so that no comparison of two adds a constant."""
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
    constraints: dict[int, OffsetConstraint] = {}
    for group in set(groups.values()):
        if len(group) > 2:
            reach = reduce(or_, (nodes[place].range for place in group))
            constraints |= dict.fromkeys(group, OffsetConstraint(reach.lo - slack, reach.width))
    return constraints


def _from_zero(bounds: Range) -> OffsetConstraint:
    return OffsetConstraint(0, bounds.signed_width - 1)


def _operand_constraints(
    graph: Graph, node: Node, on_result: OffsetConstraint | None
) -> list[tuple[int, OffsetConstraint]]:
    args = node.args
    match node.op:
        case ops.Compare(at):
            lo, hi = graph.nodes[args[0]].range
            bits = Range(lo - at, hi - at).signed_width - 1
            return [(args[0], OffsetConstraint(at, bits, bits))]
        case ops.Shift(amount):
            offset, bits, dropped = on_result or OffsetConstraint(0, 0)
            return [(args[0], OffsetConstraint(offset << amount, bits + amount, dropped + amount))]
        case ops.Clamp():
            return [(args[0], OffsetConstraint(*frame(node.range, on_result)))]
        case ops.Table():
            return [(args[0], OffsetConstraint(*frame(graph.nodes[args[0]].range, None)))]
        case ops.Select():
            return [
                (args[0], OffsetConstraint(0, 1)),
                *((x, OffsetConstraint(*frame(node.range, on_result))) for x in args[1:]),
            ]
        case ops.TNorm(bits):
            return [(x, OffsetConstraint(0, bits)) for x in args]
        case ops.Multiply():
            return [(x, _from_zero(graph.nodes[x].range)) for x in args]
        case ops.Dot((1,), bias) if on_result:
            return [(args[0], on_result._replace(offset=on_result.offset - bias))]
        case ops.Dot((-1,), bias) if on_result:
            return [(args[0], on_result._replace(offset=bias - on_result.offset + 1))]
        case state.Delay() if on_result:
            return [(args[0], on_result._replace(dropped=0))]
        case state.Update():
            return [(args[1], OffsetConstraint(*frame(graph.nodes[args[0]].range, None)))]
    return []
