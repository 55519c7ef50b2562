"""Finds the rules of a sum that never hold together, and the thresholds that lie on one signal.

Such a group takes only a few values. Gates can give the bits of that value, which are fewer than
the digits of the weights, and the sum is narrower than its terms' ranges suggest.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph, Node
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import BIT
from lnn_hw.hdl.digits import signed_digits

# Cells for a lone bit in a heap, and for each further input of a gate.
HEAP_BIT, GATE_INPUT = 1.6, 0.45
# So that time grows linearly, a term is tried only in this many of the latest groups.
OPEN_GROUPS = 48
# Wider values are not worth searching for their best code.
MOST_SPREAD = 64

# The ranges that some nodes must lie in.
Box = dict[int, Range]
# A bit's place, and whether its complement is meant.
Literal = tuple[int, bool]
# The members of a group, by number, that make up a bit of its value, and that bit's weight.
Plane = tuple[tuple[int, ...], int]


class Group(NamedTuple):
    """Some single-bit terms of a sum that together take only a few values.

    Its value is `bias` plus its planes, each the exclusive or of some `members`. At most one member
    is true, unless they are `nested` thresholds.
    """

    members: tuple[Literal, ...]
    planes: tuple[Plane, ...]
    bias: int
    range: Range
    nested: bool


def grouped(graph: Graph) -> tuple[Graph, dict[int, list[Group]]]:
    """The graph with narrower ranges, and the groups among the terms of each sum."""
    nodes, boxes, groups = list[Node](), dict[Literal, Box](), {}
    for place, node in enumerate(graph.nodes):
        bounds = node.op.range(*(nodes[arg].range for arg in node.args))
        if isinstance(node.op, ops.Dot) and len(node.args) > 1:
            weights = dict(zip(node.args, node.op.weights, strict=True))
            groups[place] = _groups(nodes, boxes, weights)
            for group in groups[place]:
                loose = ops.Dot(tuple(weights[x] for x, _ in group.members))
                lo, hi = loose.range(*[BIT] * len(group.members))
                bounds = Range(bounds.lo + group.range.lo - lo, bounds.hi + group.range.hi - hi)
        elif is_maximum(graph.nodes, place):
            bounds = ops.Extreme(largest=True).range(*(nodes[x].range for x in node.args[1:]))
        bounds &= node.range
        # What has become constant is rare, and is left to synthesis.
        nodes.append(replace(node, range=bounds) if bounds.hi > bounds.lo else node)
        if nodes[-1].range == BIT:
            boxes[place, False], boxes[place, True] = _boxes(nodes, boxes, place)
    return replace(graph, nodes=tuple(nodes)), groups


def are_exclusive(nodes: Sequence[Node], places: Sequence[int]) -> bool:
    """Whether some nodes are single bits, of which no two are ever 1 together."""
    if any(nodes[place].range != BIT for place in places):
        return False
    boxes: dict[Literal, Box] = {}
    for place in range(max(places) + 1):
        if nodes[place].range == BIT:
            boxes[place, False], boxes[place, True] = _boxes(nodes, boxes, place)
    return all(_disjoint(boxes[a, False], boxes[b, False]) for a, b in combinations(places, 2))


def is_maximum(nodes: Sequence[Node], place: int) -> bool:
    """Whether a node selects the greater of two values by their difference."""
    node = nodes[place]
    if not isinstance(node.op, ops.Select) or nodes[node.args[0]].op != ops.Compare(0):
        return False
    gap = nodes[nodes[node.args[0]].args[0]]
    if not isinstance(gap.op, ops.Dot) or gap.op.bias:
        return False
    return dict(zip(gap.args, gap.op.weights, strict=True)) == {node.args[1]: 1, node.args[2]: -1}


def _boxes(nodes: Sequence[Node], boxes: dict[Literal, Box], place: int) -> tuple[Box, Box]:
    """What follows from a bit being 1, and from its being 0."""
    node, one, zero = nodes[place], {place: Range(1, 1)}, {place: Range(0, 0)}
    ranges = [nodes[arg].range for arg in node.args]
    match node.op:
        case ops.Compare(at):
            one[node.args[0]] = Range(at, ranges[0].hi)
            zero[node.args[0]] = Range(ranges[0].lo, at - 1)
        case ops.Dot((-1,), 1) if ranges == [BIT]:
            one, zero = one | boxes[node.args[0], True], zero | boxes[node.args[0], False]
        case ops.TNorm(1) | ops.Select() if ranges in ([BIT, BIT], [BIT, BIT, (0, 0)]):
            for arg in node.args[:2]:
                one |= {x: span & one.get(x, span) for x, span in boxes[arg, False].items()}
    return one, zero


def _groups(nodes: list[Node], boxes: dict[Literal, Box], weights: dict[int, int]) -> list[Group]:
    bits = {x: weight for x, weight in weights.items() if nodes[x].range == BIT}
    ladders = list(_ladders(nodes, bits))
    taken = {x for ladder in ladders for x, _ in ladder.members}
    cliques: list[_Clique] = []
    # Rules that say the most about where they hold come first.
    rest = sorted(bits.keys() - taken, key=lambda x: (-len(boxes[x, False]), -abs(bits[x]), x))
    for x in rest:
        offers = [
            (clique.gain(-bits[x] if negated else bits[x]), -k, clique, negated)
            for k, clique in enumerate(cliques[-OPEN_GROUPS:])
            for negated in (False, True)
            if all(_disjoint(boxes[x, negated], boxes[other]) for other in clique.members)
        ]
        if offers:
            *_, clique, negated = max(offers, key=lambda offer: offer[:2])
        else:
            cliques.append(clique := _Clique({}))
            negated = len(boxes[x, True]) > len(boxes[x, False])
        clique.members[x, negated] = -bits[x] if negated else bits[x]
    return ladders + [clique.group() for clique in cliques if len(clique.members) > 1]


def _disjoint(a: Box, b: Box) -> bool:
    return any(a[x].lo > b[x].hi or b[x].lo > a[x].hi for x in a.keys() & b.keys())


def _ladders(nodes: list[Node], bits: dict[int, int]) -> Iterator[Group]:
    """The thresholds on each signal, as one table of it, where that is smaller."""
    by_signal = defaultdict(list)
    for x in bits:
        if isinstance(op := nodes[x].op, ops.Compare):
            by_signal[nodes[x].args[0]].append((op.at, x))
    for rungs in by_signal.values():
        places = [x for _, x in sorted(rungs)]
        values = [0, *accumulate(bits[x] for x in places)]
        planes = min((_planes(values, base, nested=True) for base in _bases(values)), key=_cost)
        apart = HEAP_BIT * sum(len(signed_digits(bits[x])) for x in places)
        if len(places) > 1 and _cost(planes) < apart:
            members = tuple((x, False) for x in places)
            yield Group(members, planes, 0, Range(min(values), max(values)), nested=True)


@dataclass
class _Clique:
    """A set of literals that exclude each other, with their weights."""

    members: dict[Literal, int]

    def gain(self, weight: int) -> float:
        weights = tuple(self.members.values())
        apart = _cost(_exclusive(weights)) + _cost(_exclusive((weight,)))
        return apart - _cost(_exclusive((*weights, weight)))

    def group(self) -> Group:
        weights = tuple(self.members.values())
        bias = -sum(weight for (_, negated), weight in self.members.items() if negated)
        bounds = Range(bias + min(0, *weights), bias + max(0, *weights))
        return Group(tuple(self.members), _exclusive(weights), bias, bounds, nested=False)


@cache
def _exclusive(weights: tuple[int, ...]) -> tuple[Plane, ...]:
    """The cheapest planes for terms of which at most one is true: signed digits, or one code."""
    digits = defaultdict(list)
    for k, weight in enumerate(weights):
        for position, sign in signed_digits(weight):
            digits[sign << position].append(k)
    values = [0, *weights]
    codes = (_planes(values, base, nested=False) for base in _bases(values))
    return min([tuple((tuple(ks), digit) for digit, ks in digits.items()), *codes], key=_cost)


def _bases(values: Sequence[int]) -> range:
    """What can be taken from all values to leave codes of the fewest bits."""
    lo, hi = min(values), max(values)
    return range(lo, hi - (1 << (hi - lo).bit_length()) if hi - lo < MOST_SPREAD else lo - 1, -1)


def _planes(values: Sequence[int], base: int, nested: bool) -> tuple[Plane, ...]:
    """The bits of `value - base`, less those of the first value, which holds if no member does."""
    codes = [value - base for value in values]
    flips = [a ^ b for a, b in pairwise(codes)] if nested else [codes[0] ^ c for c in codes[1:]]
    planes = (
        (tuple(k for k, flip in enumerate(flips) if flip & bit), -bit if codes[0] & bit else bit)
        for bit in (1 << k for k in range(max(codes).bit_length()))
    )
    return tuple(plane for plane in planes if plane[0])


def _cost(planes: Sequence[Plane]) -> float:
    inputs = sum(len(members) - 1 for members in {members for members, _ in planes})
    return HEAP_BIT * len(planes) + GATE_INPUT * inputs
