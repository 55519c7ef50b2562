"""Makes the core for any graph."""

from collections.abc import Iterator, Sequence

from lnn_hw.graph import ops
from lnn_hw.graph.capture import split
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.tapes import Tape
from lnn_hw.hdl.capture import CaptureCore
from lnn_hw.hdl.clips import ClipCore
from lnn_hw.hdl.core import Core, Target
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.parallel import ParallelCore
from lnn_hw.hdl.queue import QueuedCore
from lnn_hw.hdl.search import SearchingCore

# No folded engine takes a sample of a stream in fewer cycles.
LEAST_ENGINE_CYCLES = 16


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
        slow = []
        for core in _folded_cores(graph, output_widths, target, lanes):
            if _load(core, target) <= 1:
                return core
            slow.append(core)
        return min(slow, key=lambda core: _load(core, target))

    target = target or Target()
    if any(isinstance(node.op, ops.NearestExample) for node in optimise(graph).nodes):
        return SearchingCore(optimise(graph), output_widths, target, lanes, styled)
    return styled(graph, target)


def _folded_cores(
    graph: Graph, widths: Sequence[int], target: Target, lanes: int
) -> Iterator[Core]:
    """The ways to build a folded core, from the smallest to the fastest."""
    scanned = optimise(graph, scans=True)
    forms = [scanned]
    if any(isinstance(node.op, Tape) for node in scanned.nodes):
        forms.append(optimise(graph))
    can_capture = scanned.keeps_its_pacing and target.cycles
    if not can_capture or (target.cycles or 0) >= LEAST_ENGINE_CYCLES:
        yield from (_engine(form, widths, target, lanes) for form in forms)
    if can_capture:
        capture = next(filter(None, map(split, forms)))
        yield CaptureCore(scanned, capture, widths, target, lanes)


def _engine(graph: Graph, widths: Sequence[int], target: Target, lanes: int) -> Core:
    """One engine, behind a queue if it needs one to keep up."""
    core = FoldedCore(graph, widths, target, lanes)
    if not target.cycles or core.interval <= target.cycles:
        return core
    if graph.of_recordings and graph.pacing and graph.pacing.longest and target.event_cycles:
        clipped = ClipCore(graph, core, graph.pacing, target.cycles)
        if clipped.clips.cycles <= target.event_cycles or core.pace > target.cycles:
            return clipped
    return QueuedCore(graph, core) if core.pace < core.interval else core


def _load(core: Core, target: Target) -> float:
    """The share of its time that a core needs."""
    if core.clips and target.event_cycles:
        return core.clips.cycles / target.event_cycles
    return core.interval / target.cycles if target.cycles else 0
