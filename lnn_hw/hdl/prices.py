"""Quick prices of a graph's operations, for searches that cannot lay out a core at every step.

They only steer a search. What a core really takes is the `cost` of its design.
"""

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph, Node
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import Delay, Register
from lnn_hw.graph.tapes import Scan, Tape
from lnn_hw.hdl.digits import signed_digits

# The cells for each bit that a pipeline adds into a sum, as part of a word and on its own.
WORD_BIT_CELLS, LONE_BIT_CELLS = 1.2, 1.7
# A LUT takes this many bits into a comparison or a conjunction, beside the result so far.
BITS_A_LUT = 3
# A LUT holds this many bits of a table.
LUT_BITS = 16
# Sharing can make a pipeline this many times smaller than its sums would be one by one.
SHARING = 2.5
# The folded engine takes so many bits of RAM for an operation, beside its weights, and for a cell.
STEP_BITS, CELL_BITS = 18, 32
# It takes so many cells for each bit of its accumulator, and gains so many with its first product.
ENGINE_BIT_CELLS, ENGINE_PRODUCT_CELLS = 4, 25
# It takes so many cycles for each term of a scan, and so many more to fetch a second value.
SCAN_CYCLES, FETCH_CYCLES = 20, 14


def sum_cells(graph: Graph) -> float:
    """Roughly what the dot products cost, which no block can take over."""
    sums = (place for place, node in enumerate(graph.nodes) if isinstance(node.op, ops.Dot))
    return sum(node_cells(graph, place) for place in sums)


def node_cells(graph: Graph, place: int) -> float:
    """Roughly the cells that a node takes in a pipeline, if it is not merged into a table."""
    node = graph.nodes[place]
    widths = [graph.nodes[arg].range.width for arg in node.args]
    match node.op:
        case ops.Dot(weights, bias):
            rows = [w for k, w in zip(weights, widths, strict=True) for _ in signed_digits(k)]
            is_wiring = len(rows) == 1 and (weights[0] < 0 or not bias) and node.range.lo == 0
            added = sum(rows) - max(rows)
            return 0 if is_wiring else WORD_BIT_CELLS * added + 0.8 * node.range.width
        case ops.Multiply() | ops.TNorm():
            return 2.2 * widths[0] * widths[1] - sum(widths) / 2 if min(widths) > 1 else max(widths)
        case ops.Clamp():
            return node.range.width + 1 + (widths[0] - node.range.width) / 2
        case ops.Compare():
            return widths[0] / BITS_A_LUT
        case ops.Select():
            return node.range.width
        case Delay(samples):
            return samples * widths[0]
        case Scan():
            return 0 if node.op.is_tap else 3 * node.range.width
    return 0


def pipeline_cells(graph: Graph, place: int) -> float:
    """A node's cells in a pipeline that keeps its long delays and its tables in block RAM."""
    node = graph.nodes[place]
    if stored_words(node) < 16 or isinstance(node.op, Scan):
        return node_cells(graph, place)
    return node.range.width


def product_cells(graph: Graph) -> float:
    """Roughly what the products cost in a pipeline with no multiplier blocks."""
    places = (p for p, n in enumerate(graph.nodes) if isinstance(n.op, ops.Multiply | ops.TNorm))
    return sum(node_cells(graph, place) for place in places)


def least_product_size(graph: Graph, block: float) -> float:
    """A lower bound on the size of a pipeline's products, if a multiplier `block` has this size."""
    places = (p for p, n in enumerate(graph.nodes) if isinstance(n.op, ops.Multiply))
    return sum(min(node_cells(graph, place) / SHARING, block) for place in places)


def least_product_cells(graph: Graph, blocks: int, table_bits: int) -> float:
    """A lower bound on the cells of the products that no multiplier block or table can take."""
    cells = sorted(
        node_cells(graph, place)
        for place, node in enumerate(graph.nodes)
        if isinstance(node.op, ops.Multiply | ops.TNorm)
        and sum(graph.nodes[arg].range.width for arg in set(node.args)) > table_bits
    )
    return sum(cells[: max(len(cells) - blocks, 0)]) / SHARING


def memory_cells(graph: Graph) -> float:
    """Roughly what the tables and delays cost in a pipeline with no block RAM."""
    return sum(
        stored_words(node) * node.range.width / (1 if isinstance(node.op, Delay) else LUT_BITS)
        for node in graph.nodes
    )


def least_pipeline_cells(graph: Graph) -> float:
    """A quick lower bound on a pipeline's cells: its sums, with sharing, and its registers."""
    registers = sum(node.range.width for node in graph.nodes if isinstance(node.op, Register))
    return sum_cells(graph) / SHARING + registers


def engine_cycles(node: Node) -> int:
    """Roughly the cycles that a folded engine of one lane spends on a node."""
    match node.op:
        case ops.Const() | ops.Input() | Register():
            return 0
        case ops.Dot(weights):
            return 1 + sum(1 + _weight_bits(weight) // 2 for weight in weights)
        case ops.Shift(amount):
            return 2 + amount
        case ops.Multiply() | ops.TNorm():
            return 6 + node.range.width // 4
        case ops.Divide(bits):
            return 24 * bits
        case Delay(samples):
            return min(4 + 4 * samples, 30)
        case Tape():
            return 30
        case Scan(weights=weights, gap=gap):
            return 12 + len(weights) * (SCAN_CYCLES + (FETCH_CYCLES if gap else 0))
    return 4


def engine_bits(node: Node) -> int:
    """Roughly the bits of RAM that a folded engine spends on a node."""
    match node.op:
        case ops.Const() | ops.Input():
            return 0
        case Register():
            return CELL_BITS
        case ops.Dot(weights):
            return STEP_BITS + sum(map(_weight_bits, weights))
        case ops.Divide(bits):
            return STEP_BITS * bits
        case Tape(samples, bounds):
            return 20 * STEP_BITS + samples * bounds.signed_width
        case Scan(weights=weights):
            return 2 * STEP_BITS + sum(2 + _weight_bits(weight) for weight in weights)
    return STEP_BITS + stored_words(node) * node.range.signed_width


def _weight_bits(weight: int) -> int:
    """The bits of a weight in memory. A term that is only added or subtracted takes none."""
    return 0 if abs(weight) == 1 else Range(weight, weight).signed_width + 1


def stored_words(node: Node) -> int:
    """How many values a node keeps in memory."""
    match node.op:
        case ops.Table(_, entries):
            return len(entries)
        case Delay(samples) | Tape(samples):
            return samples
        case Scan(weights=weights):
            return len(weights) - 1
    return 0
