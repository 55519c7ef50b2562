"""The size of a graph's bare logic, to compare with a peer's core that has no handshake."""

from lnn_hw.graph.graph import Graph
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.parallel.lowering import Lowering
from lnn_hw.hdl.parallel.mapping import map_luts

ONE_STAGE = Target(mhz=1, rams=0, dsps=0)


def logic_cells(graph: Graph) -> int:
    """The iCE40 cells of a parallel core of one stage with no blocks, less its stream control."""
    lowering = Lowering(graph, ONE_STAGE)
    widths = [max(1, graph.nodes[place].range.hi.bit_length()) for place in graph.outputs]
    mapped = map_luts(
        lowering.netlist, [*lowering.outputs(widths), *lowering.tunables().values()], ()
    )
    return sum(cell.kind.resources(ONE_STAGE).cells for cell in mapped.cells)
