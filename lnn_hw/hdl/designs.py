"""Which core to make: the candidates for a request, best first, by their estimates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lnn_hw.errors import LnnError
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.state import Delay
from lnn_hw.hdl.capture import CaptureCore
from lnn_hw.hdl.core import DEFAULT_MHZ, SAMPLE_RAM_CELLS, Core, Resources, Target
from lnn_hw.hdl.costliest import Resource, costliest, with_history
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.folded.storage import Far
from lnn_hw.hdl.parallel.cones import MAX_INDEX_BITS
from lnn_hw.hdl.prices import (
    least_pipeline_cells,
    least_product_cells,
    least_product_size,
    memory_cells,
    product_cells,
    sum_cells,
)
from lnn_hw.hdl.styles import make_core

STYLES = ("parallel", "folded")
MAX_LANES, MAX_MHZ = 16, 500
LANES = (1, 2, 4, 8)
# A design estimated at more than this share of a chip's cells is unlikely to be placed.
FULL = 0.92
# After a miss of timing, the next pipeline is cut for a clock this much faster.
DEEPER = 1.4
# With no board, training counts the cells of a pipeline for this clock, which is the iCEBreaker's.
PLANNED_MHZ = 12.0
# When nothing fits, the message names this many features, and a remedy for the resource.
NAMED = 5
# No core is written whose windows store more values than this, even with no board. Writing one
# would take gigabytes.
MOST_DELAYED = 1 << 20
REMEDIES = {
    "cells": ("cells go", "Drop some of them or give them fewer bits, train with --cells"),
    "rams": (
        "block RAM goes",
        "Drop or shorten some of them, read long windows once a block with `every`, "
        "train with --cells",
    ),
    "cycles": ("cycles go", "Drop or simplify some of them, ask for a lower rate"),
}


@dataclass(frozen=True)
class DesignRequest:
    """The options that the user has fixed for a core. Any that is None is left to be chosen.

    `rams` and `dsps` are the most blocks that the core may take. `cells` is the budget that
    training was given, which holds unless a style or lanes are fixed.
    """

    style: str | None = None
    lanes: int | None = None
    mhz: float | None = None
    rate: float | None = None
    rams: int | None = None
    dsps: int | None = None
    cells: int | None = None

    def __post_init__(self) -> None:
        if self.style not in (None, *STYLES):
            raise LnnError(f"--style is {' or '.join(STYLES)}, not {self.style!r}.")
        if self.lanes is not None and self.style == "parallel":
            raise LnnError("--lanes is for the folded style. Leave out one of the two options.")
        limits = {"lanes": (1, MAX_LANES), "mhz": (1, MAX_MHZ), "rate": (1e-3, 1e6 * MAX_MHZ)}
        for option, (least, most) in (limits | dict.fromkeys(("rams", "dsps"), (0, 9999))).items():
            value = getattr(self, option)
            if value is not None and not least <= value <= most:
                raise LnnError(f"--{option} runs from {least:g} to {most:,.0f}, not {value:g}.")


@dataclass(frozen=True)
class Design:
    """A core with the settings that made it, and the `reason` for which it was chosen.

    Under an event rate, clips start `clip_spacing` samples apart.
    """

    style: str
    lanes: int | None
    target: Target
    core: Core
    clip_spacing: int = 0
    reason: str = ""

    @property
    def cost(self) -> Resources:
        """What the core takes, without a link."""
        cycles = self.core.interval
        if self.core.clips:
            cycles = self.core.clips.cycles
        elif self.clip_spacing:
            cycles *= self.clip_spacing
        return replace(self.core.estimate, cycles=cycles)

    @property
    def title(self) -> str:
        if self.style == "parallel":
            stages = f"{self.core.latency} stage{'s' if self.core.latency > 1 else ''}"
            title = f"a parallel core of {stages} for {self.target.mhz:g} MHz"
            if self.core.interval > 1:
                title += f", with {self.core.interval:,} cycles a sample"
            return title
        lanes = f"{self.lanes} lane{'' if self.lanes == 1 else 's'}"
        if isinstance(self.core, CaptureCore):
            cycles = f"{self.core.event_cycles:,} cycles an event"
            return f"a pipeline that captures events for a folded core with {lanes} and {cycles}"
        if clips := self.core.clips:
            return f"a folded core with {lanes} and {clips.cycles:,} cycles a clip"
        return f"a folded core with {lanes} and {self.core.interval:,} cycles a sample"


class NoCoreFits(LnnError):
    """The error that no design meets a request. `nearest` is the cost of the closest miss."""

    def __init__(self, message: str, nearest: Resources) -> None:
        super().__init__(message)
        self.nearest = nearest


def candidates(
    graph: Graph,
    widths: Sequence[int],
    request: DesignRequest,
    chip: Target | None = None,
    reserved: int = 0,
    board: str = "chip",
) -> Iterator[Design]:
    """Designs that should fit on a `chip`, beside `reserved` cells. Errors call the chip `board`.

    With a rate, the smallest that keeps up comes first, by the chip's one measure of `size`.
    Otherwise the parallel core does. With no chip an iCE40 UP5K guides the choice, but a design
    that is too large is still made.
    """
    device = chip or Target(request.mhz or DEFAULT_MHZ)
    clock = device.mhz
    budget = None if request.style or request.lanes else request.cells
    # Where nothing asks for a clock, the budget of cells comes before the usual one.
    is_clock_free = bool(budget) and not chip and not request.rate
    maker = _DesignMaker(graph, widths, request, device, PLANNED_MHZ if is_clock_free else clock)
    _check_delays(maker.graph, device)
    why = "it is the fastest, and it fits"
    if request.rate:
        why = (
            f"it is the smallest that takes {request.rate:,.10g} samples a second at {clock:g} MHz"
        )
        if maker.clip_spacing:
            why += f", in {request.rate / maker.clip_spacing:,.4g} clips"
    elif request.style or request.lanes:
        why = "that is what was asked for"
    refused = [maker.parallel_refusal] if maker.parallel_refusal else []
    tried, oversize, failed, over_budget = False, [], [], []
    for design in maker.smallest_first() if request.rate else maker.fastest_first():
        if slowness := maker.slowness(design):
            refused.append(f"{design.title} {slowness}")
        elif request.rams is not None and design.core.estimate.rams > request.rams:
            refused.append(f"{design.title} needs {design.core.estimate.rams} block RAMs")
        elif (shortage := _shortage(design, device, reserved, request)) and (
            chip or not request.style
        ):
            refused.append(f"{design.title} {shortage}")
            oversize.append(design)
        elif budget and design.core.estimate.cells > budget:
            cells = design.core.estimate.cells
            refused.append(f"{design.title} needs about {cells:,}, and --cells was {budget:,}")
            over_budget.append(design)
        else:
            cause = refused[-1] if refused and not request.rate else why
            if request.rate and over_budget:
                cause += f" in the {budget:,} cells of --cells"
            yield _chosen(design, "the one before it failed" if tried else cause)
            tried = True
            continue
        failed.append((design, refused[-1]))
    for design in sorted(over_budget, key=lambda design: design.core.estimate.cells):
        cause = f"it is the smallest, though --cells was {budget:,}"
        yield _chosen(design, "the one before it failed" if tried else cause)
        tried = True
    if tried:
        return
    if oversize and not chip:
        smallest = min(oversize, key=lambda design: _share(design, device))
        yield _chosen(smallest, "it is the smallest, though too large for an iCE40 UP5K")
        return
    room = Resources(device.cells - reserved, maker.target.rams, cycles=maker.allowed or 0)
    failed.sort(key=lambda miss: _tightest_resource(miss[0], room))
    where = f" on the {board}" if chip else ""
    raise NoCoreFits(f"No core will do{where}:{maker.explain(failed, room)}", failed[0][0].cost)


def _check_delays(graph: Graph, device: Target) -> None:
    """Refuses delay lines that no chip could hold, before any time goes into a design."""
    delayed = sum(node.op.samples for node in graph.nodes if isinstance(node.op, Delay))
    if delayed > MOST_DELAYED:
        name, share = costliest(graph, None, "rams")[0]
        raise NoCoreFits(
            f"No core will do: its windows must store {delayed:,} values, and the limit is "
            f"{MOST_DELAYED:,}. The largest share, {share:.0%}, goes to '{name}'.\n"
            "Drop or shorten some windows, decimate their inputs, or read them once a block with "
            "`every`, which stores only their sums.",
            Resources(rams=device.blocks(delayed, 16)),
        )


def _chosen(design: Design, why: str) -> Design:
    size = f"about {design.core.estimate.in_words()}"
    return replace(design, reason=f"Chose {design.title}, {size}, because {why}.")


class _DesignMaker:
    """A source of the designs that a request allows, which lays out each only when it is needed.

    A pipeline is cut for a clock of at least `least_mhz`.
    """

    def __init__(
        self,
        graph: Graph,
        widths: Sequence[int],
        request: DesignRequest,
        device: Target,
        least_mhz: float,
    ) -> None:
        self.least_mhz = least_mhz
        self.source, self.graph, self.widths = graph, optimise(graph), widths
        self.request, self.device, self.clock = request, device, device.mhz
        self.cycles = max(int(device.mhz * 1e6 / request.rate), 1) if request.rate else None
        pacing, event_cycles = graph.pacing, None
        if pacing and request.rate:
            event_cycles = int(pacing.spacing * device.mhz * 1e6 / request.rate)
        self.clip_spacing = pacing.spacing if pacing and pacing.longest else 0
        # The cycles that a design's cost may have.
        self.allowed = event_cycles if self.clip_spacing else self.cycles
        self.target = replace(
            device,
            mhz=request.mhz or max(DEFAULT_MHZ, device.mhz),
            rams=device.rams if request.rams is None else request.rams,
            dsps=device.dsps if request.dsps is None else request.dsps,
        )
        self.paced = replace(self.target, cycles=self.cycles, event_cycles=event_cycles)
        if graph.keeps_its_pacing:
            # The loops of a pipeline that captures events must close within a sample's cycles.
            self.paced = replace(self.paced, mhz=request.mhz or device.mhz)
        # This is a quick lower bound on a pipeline's cells. With few bits of input and no state,
        # one table may do for everything.
        tabulated = sum(self.graph.inputs) <= MAX_INDEX_BITS and not self.graph.stateful
        self.least = 0 if tabulated else least_pipeline_cells(self.graph)
        # Why a parallel core is not worth laying out, if it is not.
        self.parallel_refusal = ""
        least = self.least
        if not tabulated:
            least += least_product_cells(self.graph, self.target.dsps, MAX_INDEX_BITS)
        if not request.style and not request.lanes and least > device.cells:
            rough = max(sum_cells(self.graph), least)
            self.parallel_refusal = (
                f"a parallel core needs some {rough:,.0f} of the {device.cells:,} cells"
            )

    def slowness(self, design: Design) -> str:
        """Says how a design falls short of the rate, or returns "" if it keeps up."""
        hertz, clips, rate = self.clock * 1e6, design.core.clips, self.request.rate
        if not rate:
            return ""
        if clips and self.allowed and clips.cycles > self.allowed:
            return f"takes only {hertz / clips.cycles:,.3g} clips a second"
        if rate > (fastest := hertz / (clips or design.core).interval):
            return f"takes only {fastest:,.0f} samples a second"
        return ""

    def fastest_first(self) -> Iterator[Design]:
        yield from self._parallel()
        yield from self._folded(self.request.lanes or 1)

    def smallest_first(self) -> Iterator[Design]:
        """Yields the designs in the order of their size.

        A design is laid out only once it could be the smallest. More lanes take more cells.
        """
        pipelines, waiting = self._parallel(), list[Design]()
        products = least_product_size(self.graph, self.device.size(Resources(dsps=1)))
        for lanes in [self.request.lanes] if self.request.lanes else LANES:
            for design in self._folded(lanes):
                waiting.append(design)
                # An engine with more lanes may be smaller only by needing no queue.
                engine = design.core.inner if design.core.backlog else None
                nearly_keeps_up = engine and self.cycles and engine.interval < 2 * self.cycles
                smallest = engine if engine and nearly_keeps_up else design.core
                least = self.device.size(smallest.estimate)
                if self.least + products < least:
                    waiting += pipelines
                waiting.sort(key=self._size)
                while waiting and self._size(waiting[0])[0] <= least:
                    yield waiting.pop(0)
        yield from sorted([*waiting, *pipelines], key=self._size)

    def _size(self, design: Design) -> tuple[float, int]:
        return self.device.size(design.core.estimate), design.core.interval

    def explain(self, failed: list[tuple[Design, str]], room: Resources) -> str:
        """The nearest miss of each style, and what takes most of the resource that it lacks.

        `failed` holds each design with its fault, the nearest miss first.
        """
        nearest = {design.style: fault for design, fault in reversed(failed)}
        faults = [fault for fault in (self.parallel_refusal, *nearest.values()) if fault]
        _, resource = _tightest_resource(failed[0][0], room)
        what, remedy = REMEDIES[resource]
        graph, core = self.graph, failed[0][0].core
        if isinstance(core, CaptureCore) and core.front.interval > (self.cycles or 0):
            # It is the work on every sample that is too slow, however quick the engine is.
            graph, core = core.parts.front, core.front
        costs = costliest(graph, core, resource)[:NAMED]
        shares = {name: share for name, share in costs if share >= 0.02}
        named = ", ".join(f"'{name}' ({share:.0%})" for name, share in shares.items())
        if resource == "cycles" and (features := with_history(graph, shares)):
            listed = " and ".join(f"'{name}'" for name in features)
            remedy += f", decimate the input of any window or filter in {listed}"
        fixed = [
            f"--{k}"
            for k in ("style", "lanes", "rams", "dsps")
            if vars(self.request)[k] is not None
        ]
        return (
            "".join(f"\n  {fault}" for fault in faults)
            + (f"\nMost of the {what} to {named}." if named else "")
            + f"\n{remedy}, "
            + (f"leave out {' and '.join(fixed)}, " if fixed else "")
            + "or use a larger board."
        )

    def _parallel(self) -> Iterator[Design]:
        request, target = self.request, self.target
        if request.style == "folded" or request.lanes or self.parallel_refusal:
            return
        # A pipeline cut for just the board's clock is smaller, and a deeper one safer.
        other = self.least_mhz if DEEPER * self.least_mhz < target.mhz else DEEPER * target.mhz
        for mhz in [target.mhz] if request.mhz else [target.mhz, other]:
            cut = replace(target, mhz=round(mhz, 3))
            designs = [self._pipeline(cut)]
            if request.rate and (without_blocks := self._without_costly_blocks(designs[0])) != cut:
                designs.append(self._pipeline(without_blocks))
            yield from sorted(designs, key=self._size)

    def _pipeline(self, target: Target) -> Design:
        core = make_core(self.source, self.widths, target)
        return Design("parallel", None, target, core, self.clip_spacing)

    def _without_costly_blocks(self, design: Design) -> Target:
        """A pipeline's target, without each kind of block whose work may be cheaper in cells."""
        target, needs, size = design.target, design.core.estimate, self.device.size
        if product_cells(self.graph) < size(Resources(dsps=needs.dsps)):
            target = replace(target, dsps=0)
        if memory_cells(self.graph) < size(Resources(rams=needs.rams)):
            target = replace(target, rams=0)
        return target

    def _folded(self, lanes: int) -> Iterator[Design]:
        if self.request.style != "parallel":
            core = make_core(self.source, self.widths, self.paced, lanes)
            yield Design("folded", lanes, self.paced, core, self.clip_spacing)


def _tightest_resource(design: Design, room: Resources) -> tuple[float, Resource]:
    """The greatest share that a design takes of any resource, and which resource that is."""
    shares: list[tuple[float, Resource]] = [
        (design.cost.cells / max(room.cells, 1), "cells"),
        (design.cost.rams / max(room.rams, 0.5), "rams"),
        (design.cost.cycles / room.cycles if room.cycles else 0, "cycles"),
    ]
    return max(shares)


def _share(design: Design, device: Target) -> float:
    """How much of a chip's cells or of its RAMs a design takes, whichever is more."""
    return max(design.core.estimate.cells / device.cells, design.core.estimate.rams / device.rams)


def _shortage(design: Design, device: Target, reserved: int, request: DesignRequest) -> str:
    """Says which resource of the chip a design needs too much of, or returns "" if it fits."""
    core, needs = design.core, design.core.estimate
    if reserved and core.asked is not None and not core.tunables:
        # The link then keeps the sample in a block RAM.
        reserved = max(reserved - sum(core.input_widths), 0) + SAMPLE_RAM_CELLS
        needs += Resources(rams=1)
    # With no other design to turn to, the placer has the last word on one that is close.
    share = 1 / FULL if request.style or design.style == "folded" else FULL
    if needs.cells + reserved > share * device.cells:
        shortage = f"needs about {needs.cells + reserved:,} of the {device.cells:,} cells"
        if reserved:
            shortage += " with its link"
        if needs.cells + reserved <= device.cells:
            shortage += f", and a chip that is over {FULL:.0%} full can seldom be placed"
        return shortage
    if needs.rams > device.rams:
        shortage = f"needs {needs.rams} of the {device.rams} block RAMs"
        if device.sprams and (sprams := _sprams_for_windows(core, device)) > device.sprams:
            shortage += f", since its windows would need {sprams} of the {device.sprams} SPRAMs"
        return shortage
    return ""


def _sprams_for_windows(core: Core, device: Target) -> int:
    """The SPRAMs that would hold all the delay lines. Only a folded core uses any."""
    engine = core.inner or core
    if not isinstance(engine, FoldedCore):
        return 0
    program = engine.plan.program
    return Far((*program.rings, *program.tapes), single_port=True).resources(device).sprams
