"""Which core to make: the candidates for a request, best first, by their estimates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lnn_hw.boards import Board
from lnn_hw.errors import LnnError
from lnn_hw.hdl.core import DEFAULT_MHZ, Core, Target
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.parallel import ParallelCore
from lnn_hw.model.ports import Ports
from lnn_hw.tools.devices import UP5K, Device

STYLES = ("parallel", "folded")
MAX_LANES, MAX_MHZ = 16, 500
# How many times faster than the UP5K's the logic of other chips is, by the start of their names.
SPEEDS = {"iCE40 HX": 2.2, "iCE40 LP": 1.4, "ECP5": 2.0, "GW": 1.3}
# A design estimated at more than this share of a chip's cells is unlikely to be placed.
FULL = 0.92
# After a miss of timing, the next pipeline is cut for a clock this much faster.
DEEPER = 1.4


@dataclass(frozen=True)
class Request:
    """What the user has fixed. `rams` and `dsps` are the most blocks that the core may take."""

    style: str | None = None
    lanes: int | None = None
    mhz: float | None = None
    rate: float | None = None
    rams: int | None = None
    dsps: int | None = None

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
    def title(self) -> str:
        if self.style == "parallel":
            return f"a parallel core of {self.core.latency} stages for {self.target.mhz:g} MHz"
        unit = "multiplier" if self.core.estimate.dsps else "serial"
        lanes = f"{self.lanes} {unit} lane{'s' * (self.lanes != 1)}"
        return f"a folded core with {lanes} and {self.core.interval:,} cycles a sample"


def candidates(
    ports: Ports, request: Request, board: Board | None = None, reserved: int = 0
) -> Iterator[Design]:
    """Designs that should fit beside `reserved` cells. With no board there is no limit on cells.

    With a rate, the smallest that keeps up comes first. Otherwise the parallel core does.
    """
    device = board.device if board else UP5K
    clock = board.mhz if board else request.mhz or DEFAULT_MHZ
    designs = _designs(ports, request, device, clock)
    why = "it takes a sample every cycle"
    if request.rate:
        designs = iter(sorted(designs, key=lambda d: (d.core.estimate.cells, d.core.interval)))
        why = f"it is the smallest that takes {request.rate:,g} samples a second at {clock:g} MHz"
    if request.style or request.lanes:
        why = "that is what was asked for"
    refused: list[tuple[Design, str]] = []
    tried = False
    for design in designs:
        if request.rate and request.rate * design.core.interval > clock * 1e6:
            lack = f"takes only {clock * 1e6 / design.core.interval:,.0f} samples a second"
        else:
            lack = _lack(design, device, reserved, request) if board else ""
        if lack:
            refused.append((design, lack))
            continue
        if tried:
            why = "the one before it failed"
        elif refused and not request.rate:
            why = f"{refused[-1][0].title} {refused[-1][1]}"
        size = f"about {design.core.estimate.cells:,} cells"
        yield replace(design, reason=f"Chose {design.title}, {size}, because {why}.")
        tried = True
    if not tried:
        faults = "".join(f"\n  {design.title} {lack}" for design, lack in refused)
        raise LnnError(
            f"No core will do{f' on the {board.name}' if board else ''}:{faults}\n"
            "Train with fewer dense neurons or fewer bits, give the inputs coarser steps, leave "
            "--style and --lanes open, ask for a lower rate, or use a larger board."
        )


def _designs(ports: Ports, request: Request, device: Device, clock: float) -> Iterator[Design]:
    graph, widths = ports.graph, ports.outputs.widths
    target = Target(
        mhz=request.mhz or max(DEFAULT_MHZ, clock),
        rams=device.rams if request.rams is None else request.rams,
        dsps=device.dsps if request.dsps is None else request.dsps,
        ram_bits=device.ram_bits,
        speed=next((s for start, s in SPEEDS.items() if device.name.startswith(start)), 1.0),
    )
    if request.style != "folded" and not request.lanes:
        # A pipeline cut for just the board's clock is smaller, and a deeper one safer.
        other = clock if DEEPER * clock < target.mhz else DEEPER * target.mhz
        for mhz in [target.mhz] if request.mhz else [target.mhz, other]:
            cut = replace(target, mhz=round(mhz, 3))
            yield Design("parallel", None, cut, ParallelCore(graph, widths, cut))
    if request.style != "parallel":
        for lanes in [request.lanes] if request.lanes else [1, 2, 4, 8] if request.rate else [1]:
            core = FoldedCore(graph, widths, target, lanes)
            yield Design("folded", lanes, target, core)
            if not core.serial:
                serial = replace(target, dsps=0)
                yield Design("folded", lanes, serial, FoldedCore(graph, widths, serial, lanes))


def _lack(design: Design, device: Device, reserved: int, request: Request) -> str:
    needs = design.core.estimate
    # With no other design to turn to, the placer has the last word on one that is close.
    share = 1 / FULL if request.style or design.style == "folded" else FULL
    if needs.cells + reserved > share * device.cells:
        return f"needs about {needs.cells + reserved:,} of the {device.cells:,} cells"
    if design.target.rams and needs.rams > design.target.rams:
        return f"needs {needs.rams} block RAMs, and may take {design.target.rams}"
    return ""
