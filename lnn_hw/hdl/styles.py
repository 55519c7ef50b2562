"""Makes the core for any graph."""

from collections.abc import Sequence

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.passes import optimise
from lnn_hw.hdl.clips import ClipCore
from lnn_hw.hdl.core import Core, Target
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.parallel import ParallelCore
from lnn_hw.hdl.queue import QueuedCore
from lnn_hw.hdl.search import SearchingCore


def make_core(
    graph: Graph,
    output_widths: Sequence[int],
    target: Target | None = None,
    lanes: int | None = None,
) -> Core:
    """A parallel core, or a folded one if `lanes` is given."""

    def styled(graph: Graph, target: Target) -> Core:
        if lanes is None:
            return ParallelCore(graph, output_widths, target)
        core = FoldedCore(graph, output_widths, target, lanes)
        if not target.cycles or core.interval <= target.cycles:
            return core
        if graph.of_recordings and graph.pacing and graph.pacing.longest and target.event_cycles:
            clipped = ClipCore(graph, core, graph.pacing.longest, target.cycles)
            if clipped.clips.cycles <= target.event_cycles or core.pace > target.cycles:
                return clipped
        return QueuedCore(graph, core) if core.pace < core.interval else core

    graph, target = optimise(graph), target or Target()
    if any(isinstance(node.op, ops.Nearest) for node in graph.nodes):
        return SearchingCore(graph, output_widths, target, lanes, styled)
    return styled(graph, target)
