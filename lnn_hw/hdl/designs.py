"""Which core to make: the candidates for a request, best first, by their estimates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lnn_hw.errors import LnnError
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.state import Delay
from lnn_hw.hdl.core import DEFAULT_MHZ, Core, Resources, Target
from lnn_hw.hdl.costliest import Resource, costliest
from lnn_hw.hdl.parallel.cones import MAX_INDEX_BITS
from lnn_hw.hdl.prices import sum_cells
from lnn_hw.hdl.styles import make_core

STYLES = ("parallel", "folded")
MAX_LANES, MAX_MHZ = 16, 500
LANES = (1, 2, 4, 8)
# Sharing can make a pipeline this many times smaller than its sums would be one by one.
SHARING = 2.5
# A design estimated at more than this share of a chip's cells is unlikely to be placed.
FULL = 0.92
# After a miss of timing, the next pipeline is cut for a clock this much faster.
DEEPER = 1.4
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
    "cycles": ("cycles go", "Drop some of them or decimate their inputs, ask for a lower rate"),
}


@dataclass(frozen=True)
class Request:
    """What the user has fixed. `rams` and `dsps` are the most blocks that the core may take.

    `cells` is the budget that training was given, which guides the choice if nothing else does.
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
    style: str
    lanes: int | None
    target: Target
    core: Core
    reason: str = ""

    @property
    def cost(self) -> Resources:
        """What the core takes, without a link."""
        return replace(self.core.estimate, cycles=self.core.interval)

    @property
    def title(self) -> str:
        if self.style == "parallel":
            stages = f"{self.core.latency} stage{'s' * (self.core.latency > 1)}"
            title = f"a parallel core of {stages} for {self.target.mhz:g} MHz"
            return title + f", with {self.core.interval:,} cycles a sample" * (
                self.core.interval > 1
            )
        unit = "multiplier" if self.core.estimate.dsps else "serial"
        lanes = f"{self.lanes} {unit} lane{'s' * (self.lanes != 1)}"
        return f"a folded core with {lanes} and {self.core.interval:,} cycles a sample"


class NoCoreFits(LnnError):
    """The refusal of every design. `nearest` is the cost of the one that missed by least."""

    def __init__(self, message: str, nearest: Resources) -> None:
        super().__init__(message)
        self.nearest = nearest


def candidates(
    graph: Graph,
    widths: Sequence[int],
    request: Request,
    chip: Target | None = None,
    reserved: int = 0,
    board: str = "chip",
) -> Iterator[Design]:
    """Designs that should fit on a `chip`, beside `reserved` cells. Errors call the chip `board`.

    With a rate, the smallest that keeps up comes first. Otherwise the parallel core does. With no
    chip an iCE40 UP5K guides the choice, but a design that is too large is still made.
    """
    device = chip or Target(request.mhz or DEFAULT_MHZ)
    clock = device.mhz
    maker = _Maker(graph, widths, request, device)
    _check_delays(maker.graph, device)
    why = "it is the fastest, and it fits"
    if request.rate:
        why = (
            f"it is the smallest that takes {request.rate:,.10g} samples a second at {clock:g} MHz"
        )
    elif request.style or request.lanes:
        why = "that is what was asked for"
    refused = [maker.hopeless] if maker.hopeless else []
    budget = None if request.rate or request.style or request.lanes else request.cells
    tried, oversize, failed, over_budget = False, [], [], []
    for design in maker.smallest_first() if request.rate else maker.fastest_first():
        fastest = clock * 1e6 / design.core.interval
        if request.rate and request.rate > fastest:
            refused.append(f"{design.title} takes only {fastest:,.0f} samples a second")
        elif request.rams is not None and design.core.estimate.rams > request.rams:
            refused.append(f"{design.title} needs {design.core.estimate.rams} block RAMs")
        elif (lack := _lack(design, device, reserved, request)) and (chip or not request.style):
            refused.append(f"{design.title} {lack}")
            oversize.append(design)
        elif budget and design.core.estimate.cells > budget:
            cells = design.core.estimate.cells
            refused.append(f"{design.title} needs about {cells:,}, and --cells was {budget:,}")
            over_budget.append(design)
        else:
            cause = refused[-1] if refused and not request.rate else why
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
    room = Resources(device.cells - reserved, maker.target.rams, cycles=maker.cycles or 0)
    failed.sort(key=lambda miss: _fullest(miss[0], room))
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
    size = f"about {design.core.estimate.cells:,} cells"
    return replace(design, reason=f"Chose {design.title}, {size}, because {why}.")


class _Maker:
    """Makes the designs that a request allows, each only when it is asked for."""

    def __init__(
        self, graph: Graph, widths: Sequence[int], request: Request, device: Target
    ) -> None:
        self.source, self.graph, self.widths = graph, optimise(graph), widths
        self.request, self.clock = request, device.mhz
        self.cycles = max(int(device.mhz * 1e6 / request.rate), 1) if request.rate else None
        self.target = replace(
            device,
            mhz=request.mhz or max(DEFAULT_MHZ, device.mhz),
            rams=device.rams if request.rams is None else request.rams,
            dsps=device.dsps if request.dsps is None else request.dsps,
        )
        # This is a quick lower bound on a pipeline's cells. With few bits of input and no state,
        # one table may do for everything.
        tabulated = sum(self.graph.inputs) <= MAX_INDEX_BITS and not self.graph.stateful
        self.least = 0 if tabulated else sum_cells(self.graph) / SHARING
        self.hopeless = ""
        if not request.style and not request.lanes and self.least > device.cells:
            rough = SHARING * self.least
            self.hopeless = f"a parallel core needs some {rough:,.0f} of the {device.cells:,} cells"

    def fastest_first(self) -> Iterator[Design]:
        yield from self._parallel()
        yield from self._folded(self.request.lanes or 1)

    def smallest_first(self) -> Iterator[Design]:
        """More lanes take more cells. Pipelines are laid out once they could be the smallest."""

        def size(design: Design) -> tuple[int, int]:
            return design.core.estimate.cells, design.core.interval

        pipelines, waiting = self._parallel(), list[Design]()
        for lanes in [self.request.lanes] if self.request.lanes else LANES:
            folded = sorted(self._folded(lanes), key=size)
            for design in folded:
                if self.least < design.core.estimate.cells:
                    waiting = sorted([*waiting, *pipelines], key=size)
                while waiting and size(waiting[0]) <= size(design):
                    yield waiting.pop(0)
                yield design
            if self.cycles and any(design.core.interval <= self.cycles for design in folded):
                break  # Whatever else is wrong with these, more lanes would not mend it.
        yield from sorted([*waiting, *pipelines], key=size)

    def explain(self, failed: list[tuple[Design, str]], room: Resources) -> str:
        """The nearest miss of each style, and what takes most of the resource that it lacks.

        `failed` holds each design with its fault, the nearest miss first.
        """
        nearest = {design.style: fault for design, fault in reversed(failed)}
        faults = [fault for fault in (self.hopeless, *nearest.values()) if fault]
        _, resource = _fullest(failed[0][0], room)
        what, remedy = REMEDIES[resource]
        shares = costliest(self.graph, failed[0][0].core, resource)[:NAMED]
        named = ", ".join(f"'{name}' ({share:.0%})" for name, share in shares if share >= 0.02)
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
        if request.style == "folded" or request.lanes or self.hopeless:
            return
        # A pipeline cut for just the board's clock is smaller, and a deeper one safer.
        other = self.clock if DEEPER * self.clock < target.mhz else DEEPER * target.mhz
        for mhz in [target.mhz] if request.mhz else [target.mhz, other]:
            cut = replace(target, mhz=round(mhz, 3))
            yield Design("parallel", None, cut, make_core(self.source, self.widths, cut))

    def _folded(self, lanes: int) -> Iterator[Design]:
        """With multiplier lanes, then with serial ones."""
        for dsps in () if self.request.style == "parallel" else (self.target.dsps, 0):
            target = replace(self.target, dsps=dsps)
            core = make_core(self.source, self.widths, target, lanes)
            if self.cycles and core.interval > self.cycles:
                target = replace(target, cycles=self.cycles)
                core = make_core(self.source, self.widths, target, lanes)
            yield Design("folded", lanes, target, core)
            if not core.estimate.dsps:
                return


def _fullest(design: Design, room: Resources) -> tuple[float, Resource]:
    """The resource of which a design takes the greatest share, after that share."""
    shares: list[tuple[float, Resource]] = [
        (design.cost.cells / max(room.cells, 1), "cells"),
        (design.cost.rams / max(room.rams, 0.5), "rams"),
        (design.cost.cycles / room.cycles if room.cycles else 0, "cycles"),
    ]
    return max(shares)


def _share(design: Design, device: Target) -> float:
    """How much of a chip's cells or of its RAMs a design takes, whichever is more."""
    return max(design.core.estimate.cells / device.cells, design.core.estimate.rams / device.rams)


def _lack(design: Design, device: Target, reserved: int, request: Request) -> str:
    needs = design.core.estimate
    # With no other design to turn to, the placer has the last word on one that is close.
    share = 1 / FULL if request.style or design.style == "folded" else FULL
    if needs.cells + reserved > share * device.cells:
        return f"needs about {needs.cells + reserved:,} of the {device.cells:,} cells"
    if needs.rams > device.rams:
        return f"needs {needs.rams} of the {device.rams} block RAMs"
    return ""
