# amaranth: UnusedElaboratable=no
"""`build`: a verified core, behind a link, as a bitstream that meets timing on a board."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lnn_hw import boards
from lnn_hw.boards import Board
from lnn_hw.boards.pinout import TOP, Pinout
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.flow import fit
from lnn_hw.flow.folder import CORE, File, Files, Folder, Section
from lnn_hw.flow.generate import generate
from lnn_hw.flow.verify import Mismatch, verify
from lnn_hw.hdl.links.top import Link, Top, overhead
from lnn_hw.host.frames import DEFAULT_BAUD
from lnn_hw.model.gaps import gap_warnings
from lnn_hw.model.ports import layout
from lnn_hw.progress import say, step
from lnn_hw.tools import implement, yowasp
from lnn_hw.tools.implement import Placed
from lnn_hw.verification import netlist

LOG = "nextpnr.log"
# Another placement seldom gains more than this, so a worse miss goes on to the next design.
SEEDS, SEED_GAIN = 3, 1.12
SMALLER = (
    "To shrink it, train with fewer dense neurons or fewer bits, give the inputs coarser steps, "
    "or let `build` choose the style by generating without --style; or use a larger board."
)


@dataclass(frozen=True)
class Goal:
    """What to build for. `netlist_vectors` is 0 for no netlist check, and None for the usual."""

    board: Board
    link: Link
    seed: int = 1
    netlist_vectors: int | None = None

    def __post_init__(self) -> None:
        if self.link.wires not in self.board.links:
            raise LnnError(
                f"{self.board.name}: the board names no pins for --link {self.link.kind}. Give it "
                f"a file with the key `{self.link.wires}`; see docs/boards.md."
            )

    @property
    def bitstream(self) -> str:
        return f"{self.board.name}.{self.board.device.family.bitstream}"


class Miss(LnnError):
    """A design that is too large or too slow for its board."""


def build(
    folder: File,
    *,
    board: File | Board = boards.DEFAULT,
    link: str = "uart",
    baud: int = DEFAULT_BAUD,
    rate: float | None = None,
    seed: int = 1,
    netlist_vectors: int | None = None,
) -> Section:
    """Writes a bitstream, and returns the `build` section of the report.

    `link` is `uart`, `spi`, `mcp3008` or `mcp3208`. `rate` is the samples a second that the core
    must manage, and at which an ADC is read. If the build fails, the folder stays as it was.
    """
    found = boards.find(board)
    goal = Goal(found, Link(link, found.mhz, baud, rate), seed, netlist_vectors)
    here = Folder(folder)
    for warning in gap_warnings(here.model):
        say(warning)
    here.claim([goal.bitstream, LOG])
    with here.draft() as draft:
        if not here.made("core"):
            generate(draft.path, board=found, rate=goal.link.core_rate(layout(here.model)))
        try:
            section = build_in(draft.path, goal)
        except Mismatch:
            here.adopt(draft)  # for the waveform
            raise
        here.adopt(draft)
    return section


def build_in(path: Path, goal: Goal, rows: Rows | None = None) -> Section:
    """Tries one core after another in a folder. One that is not yet verified gets `rows` too."""
    ports, misses = Folder(path).ports, []
    rate = goal.link.core_rate(ports)
    for reason in fit.attempts(path, goal.board, rate, overhead(ports)):
        say(reason)
        here = Folder(path)
        if here.edited(CORE):
            _verify_once(here, rows)
        try:
            section, files = _implement(here, goal, rate)
        except Miss as miss:
            say(f"That core {miss}.")
            misses.append(miss)
            continue
        except LnnError:
            _verify_once(here, rows)  # A netlist is wrong most often because its Verilog is.
            raise
        _verify_once(here, rows)
        return here.write("build", section | {"reason": reason}, files)
    raise LnnError(f"{path}: on the {goal.board.name}, the design {misses[-1]}. {SMALLER}")


def _verify_once(here: Folder, rows: Rows | None) -> None:
    if here.report().get("verify", {}).get("mismatches") != 0:
        verify(here, rows)


def _implement(here: Folder, goal: Goal, rate: float | None) -> tuple[Section, Files]:
    board, link, device = goal.board, goal.link, goal.board.device
    core, ports = here.require("core"), here.ports
    fastest = board.mhz * 1e6 / core["interval_cycles"]
    if rate and rate > fastest:
        raise Miss(f"takes {fastest:,.0f} samples a second, and {rate:,.0f} are needed")
    pinout = Pinout(board, Top(ports, core["name"], link), link)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as pool:
        work = Path(name)
        (work / CORE).write_bytes(here.verilog())
        for file, text in pinout.files.items():
            (work / file).write_text(text, encoding="utf-8")
        with step("Synthesising"):
            implement.synthesise(work, [CORE, "top.il"], TOP, device, keep=core["name"])
        with step("Placing and routing, and checking the netlist"):
            placing = pool.submit(_place, work, goal, pinout.constraints)
            checked = None
            if goal.netlist_vectors != 0:
                checked = netlist.check(work, ports, core, device, goal.netlist_vectors)
            placed, bitstream = placing.result()
        files = {goal.bitstream: bitstream, LOG: (work / LOG).read_bytes()}
    settings = {"baud": link.baud} if link.kind == "uart" else {}
    section = {
        "board": board.name,
        "device": device.name,
        "clock_mhz": board.mhz,
        "link": link.kind,
        **({"rate": board.mhz * 1e6 / link.schedule(ports).period} if link.reads_adc else settings),
        "cells": placed.cells,
        "rams": placed.rams,
        "dsps": placed.dsps,
        "available": {"cells": device.cells, "rams": device.rams, "dsps": device.dsps},
        "fmax_mhz": placed.fmax_mhz,
        "bitstream": goal.bitstream,
        "hash": f"{ports.hash:08x}",
        "pins": pinout.pins,
        "loader": board.described.loader,
        "netlist": checked,
        "tools": {name: yowasp.version(name) for name in device.family.programs},
    }
    return section, files


def _place(work: Path, goal: Goal, pins: str) -> tuple[Placed, bytes]:
    device, mhz = goal.board.device, goal.board.mhz
    # Some ten times what a netlist of this size takes.
    seconds = 90 + (work / "netlist.json").stat().st_size / 30_000
    for seed in range(goal.seed, goal.seed + SEEDS):
        placed = implement.place(work, device, mhz=mhz, seed=seed, pins=pins, seconds=seconds)
        if placed.problem == implement.STUCK:
            continue
        if placed.fmax_mhz is None:
            needs = [
                f"{getattr(placed, kind):,} {word} of the {getattr(device, kind):,}"
                for kind, word in (("cells", "cells"), ("rams", "block RAMs"), ("dsps", "DSPs"))
                if getattr(placed, kind) > getattr(device, kind)
            ]
            if not needs and placed.cells < device.cells / 2:
                raise LnnError(placed.problem)
            crowded = f"needs {placed.cells:,} cells of the {device.cells:,}, and cannot be routed"
            raise Miss(f"needs {' and '.join(needs)} there are" if needs else crowded)
        if placed.fmax_mhz >= mhz:
            return placed, implement.pack(work, device)
        if placed.fmax_mhz * SEED_GAIN < mhz:
            break
    if placed.fmax_mhz is None:
        raise Miss(f"was not routed in {seconds:.0f} s, with any of {SEEDS} seeds")
    ends = " to ".join(placed.critical)
    raise Miss(f"reaches {placed.fmax_mhz} MHz, and the clock is {mhz:g} MHz (from {ends})")
