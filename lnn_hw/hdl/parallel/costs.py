"""A quick estimate of a pipeline's cells, from the graph alone."""

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.state import Delay
from lnn_hw.hdl.digits import signed_digits


def sum_cells(graph: Graph) -> float:
    """Roughly what the dot products cost, which no block can take over."""
    sums = (place for place, node in enumerate(graph.nodes) if isinstance(node.op, ops.Dot))
    return sum(node_cells(graph, place) for place in sums)


def node_cells(graph: Graph, place: int) -> float:
    """Roughly what a node costs when it is built as what it is."""
    node = graph.nodes[place]
    widths = [graph.nodes[arg].range.width for arg in node.args]
    match node.op:
        case ops.Dot(weights, bias):
            rows = [w for k, w in zip(weights, widths, strict=True) for _ in signed_digits(k)]
            plain = len(rows) == 1 and (weights[0] < 0 or not bias) and node.range.lo == 0
            return 0 if plain else 1.2 * (sum(rows) - max(rows)) + 0.8 * node.range.width
        case ops.Multiply() | ops.TNorm():
            return 2.2 * widths[0] * widths[1] - sum(widths) / 2 if min(widths) > 1 else max(widths)
        case ops.Clamp():
            return node.range.width + 1 + (widths[0] - node.range.width) / 2
        case ops.Compare():
            return widths[0] / 3
        case ops.Select():
            return node.range.width
        case Delay(samples):
            return samples * widths[0]
    return 0
