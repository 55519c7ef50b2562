"""Splits the long shifts out of sums, so that a multiplier lane needs only one word of weight."""

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder, Graph, rewrite
from lnn_hw.graph.ops import Range
from lnn_hw.graph.wide import WideSum, fits
from lnn_hw.hdl.folded.machine import WORD_BITS

# The longest shift whose weight fits a signed word.
_SHIFT = WORD_BITS - 2


def with_short_weights(graph: Graph) -> Graph:
    """The graph with each wide weight that ends in zeros spread over nested sums, as by Horner."""
    g = Builder(graph.inputs)

    def shortened(terms: list[tuple[int, int]]) -> list[tuple[int, int]]:
        long = [(x, w) for x, w in terms if _is_long(w)]
        inner = [(x, w >> _SHIFT) for x, w in long]
        if not long or not fits(g, WideSum(tuple(inner), 0)):
            return terms
        return [(g.dot(shortened(inner)), 1 << _SHIFT), *(t for t in terms if t not in long)]

    def write(place: int, args: list[int]) -> int | None:
        node = graph.nodes[place]
        if not isinstance(node.op, ops.Dot):
            return None
        operands, weights = zip(
            *shortened(list(zip(args, node.op.weights, strict=True))), strict=True
        )
        return g.add(ops.Dot(weights, node.op.bias), *operands, within=node.range)

    return rewrite(graph, g, write)


def _is_long(weight: int) -> bool:
    return Range(weight, weight).signed_width > WORD_BITS and weight % (1 << _SHIFT) == 0
