# amaranth: UnusedElaboratable=no
"""`build`: puts a verified core behind a link, and makes a bitstream that meets timing."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from lnn_hw import boards
from lnn_hw.boards import Board
from lnn_hw.boards.pinout import LINK, TOP, Pinout
from lnn_hw.data.reader import Table, rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.flow import fit
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import CORE, MODEL, File, Files, Folder, Section
from lnn_hw.flow.generate import generate
from lnn_hw.flow.live import live_advice
from lnn_hw.flow.verify import Mismatch, verify_in
from lnn_hw.hdl.links.link import CorePace, Link
from lnn_hw.hdl.links.top import Top
from lnn_hw.model.gaps import gap_warnings
from lnn_hw.model.ports import layout
from lnn_hw.progress import say, step
from lnn_hw.tools import implement, yowasp
from lnn_hw.tools.implement import Placed
from lnn_hw.verification import netlist, top_level
from lnn_hw.verification.cases import timing
from lnn_hw.verification.pin_streams import PinRun, event_spacing
from lnn_hw.verification.subject import Subject
from lnn_hw.verification.vectors import choose

LOG = "nextpnr.log"
# Placement is tried with up to `SEEDS` seeds. Another seed seldom raises the clock by more than the
# factor `SEED_GAIN`, so a design that misses its clock by more is given up at once.
SEEDS, SEED_GAIN = 3, 1.12
SHRINKING_ADVICE = (
    "To shrink it, train with fewer dense neurons or fewer bits, give the inputs coarser steps, "
    "or let `build` choose the style by generating without --style; or use a larger board."
)


class Miss(LnnError):
    """The error for a design that is too large or too slow for its board."""


def build(
    folder: File,
    data: Table = None,
    *,
    board: File | Board = boards.DEFAULT,
    link: str = "uart",
    sensor: File | Sequence[File] = (),
    baud: int | None = None,
    rate: float | None = None,
    full_clock: bool = False,
    check: bool = True,
    trigger: str | None = None,
    decision: str | None = None,
    seed: int = 1,
    netlist_vectors: int | None = None,
) -> Section:
    """Makes a bitstream for a board, and checks its netlist against the model.

    It generates and verifies the core first, where that is needed. If a core does not fit or misses
    the clock, it tries the next design. If the build fails, the folder stays as it was, except that
    a mismatch in `verify` leaves its core and its waveform there.

    Args:
        folder: The model's folder. With a `sensor`, it need not hold a model yet. The bitstream
            then only sends samples, for `record`.
        data: Rows or recordings to add to the test vectors of every check.
        board: The name of a built-in board, or the path of a board's `.toml` file.
        link: How the board talks to a host: `"uart"`, `"spi"`, or `"none"` if it only reads a
            `sensor`. With `"mcp3008"` or `"mcp3208"`, the board reads that ADC, whose channels feed
            the inputs in order.
        sensor: The sensor or sensors that the FPGA reads by itself. Each is the name of a built-in
            part, or the path of a `.toml` file.
        baud: The UART's speed in bits a second. The default is 115200, unless the rate or the clock
            needs another.
        rate: The samples a second to keep up with. The default is the model's rate.
        full_clock: Whether to run at the board's full clock. By default, the clock is divided as
            far as that saves power.
        check: Whether a build with a sensor includes the logic that `lnn_hw.check` needs.
        trigger: The condition that cuts clips out of a fast converter's samples, such as `"ch0 >
            2200, 8 before, 64 samples"`. The default is the trigger with which `record` made the
            `data`.
        decision: The label for which a fast converter's decision pin pulses. By default, it pulses
            for every result.
        seed: The first random seed for placing the design.
        netlist_vectors: The number of test vectors for the synthesised netlist. With 0, neither the
            core's netlist nor the top level is checked.

    Returns:
        The `build` section of the folder's `report.json`.
    """
    goal = BuildGoal.of(board, link, baud, rate, sensor, full_clock, check, trigger, decision)
    goal, here = replace(goal, seed=seed, netlist_vectors=netlist_vectors), Folder(folder)
    if goal.link.sensors and not (here.path / MODEL).exists():
        return _build_recorder(here, goal)
    for warning in gap_warnings(here.model):
        say(warning)
    here.claim([goal.bitstream, LOG])
    ports = layout(here.model)
    goal = goal.with_trigger_of(data, ports)
    core_rate = goal.core_rate(ports)
    tables = [] if data is None else [rows_for(here.model, data, labelled=False)]
    with here.draft() as draft:
        if not here.made("core"):
            generate(draft.path, board=goal.board_for(ports), rate=core_rate)
        try:
            if tables:
                verify_in(Folder(draft.path), tables)
            section = build_in(draft.path, goal, tables)
        except Mismatch:
            here.adopt(draft)  # for the waveform
            raise
        here.adopt(draft)
    return section


def _build_recorder(here: Folder, goal: BuildGoal) -> Section:
    """Builds a bitstream with no core, which only sends a sensor's samples."""
    reason = f"{here.path} has no {MODEL}, so this build only sends samples, for `lnn-hw record`."
    if goal.link.kind != "uart":
        raise LnnError(f"{reason} That needs --link uart.")
    here.claim([goal.bitstream, LOG])
    goal.check_pins(link := goal.link.slowest(None, CorePace()))
    say(reason)
    section, files = _implement(Top(None, "", link, CorePace()), goal, here)
    return here.write("build", section | {"reason": reason}, files)


def build_in(path: Path, goal: BuildGoal, tables: Sequence[Rows] = ()) -> Section:
    """Builds one candidate core after another in a folder, until one fits and meets timing.

    The rows of `tables` are added to the checks of the netlist, and to `verify` if the core has not
    passed that yet.
    """
    ports, misses = Folder(path).ports, []
    link, device = goal.link.link(ports), goal.board.device
    board = replace(
        goal.board_for(ports), device=replace(device, rams=max(device.rams - link.rams, 0))
    )
    rate_note = goal.rate_note(ports)
    for choice in fit.attempts(path, board, goal.core_rate(ports), link.cells()):
        reason = choice + rate_note
        say(reason)
        here = Folder(path)
        if here.edited(CORE):
            _verify_once(here, tables)
        try:
            section, files = _implement(_top(here, goal, link), goal, here, tables)
        except Miss as miss:
            say(f"That core {miss}.")
            misses.append(miss)
            continue
        except LnnError:
            _verify_once(here, tables)  # A netlist is wrong most often because its Verilog is.
            raise
        _verify_once(here, tables)
        return here.write("build", section | {"reason": reason}, files)
    raise LnnError(f"{path}: on the {goal.board.name}, the design {misses[-1]}. {SHRINKING_ADVICE}")


def _verify_once(here: Folder, tables: Sequence[Rows]) -> None:
    """Verifies the folder's core, unless the report shows that it has passed."""
    section = here.report().get("verify", {})
    failed = section.get("mismatches") != 0 or section.get("c", {}).get("mismatches")
    if failed or section.get("vectors") == 0:
        verify_in(here, tables)


def _top(here: Folder, goal: BuildGoal, fastest: Link) -> Top:
    """Returns the top-level design, on the slowest clock that will do.

    If the design is too slow for a rate that it must meet, this raises `Miss`. If it is too slow
    only for the rate in the rules, it warns.
    """
    core = here.require("core")
    pace = CorePace.of(core)
    if not fastest.keeps_up(pace):
        needed = f"{float(fastest.rate or 0):,.10g} are needed"
        slow = f"and its link take {fastest.capacity(pace):,.0f} samples a second, and {needed}"
        if fastest.binding:
            raise Miss(slow)
        advice = live_advice(goal.link, here.ports, pace)
        say(f"The core {slow} for real time, so this build only replays data. {advice}")
    return Top(here.ports, core["name"], goal.link.slowest(here.ports, pace), pace)


def _implement(
    top: Top, goal: BuildGoal, here: Folder, tables: Sequence[Rows] = ()
) -> tuple[Section, Files]:
    """Synthesises, checks, places and routes a design. Returns its section and its files."""
    board, link, device = goal.board, top.link, goal.board.device
    pinout = Pinout(board, top)
    sources = {CORE: here.verilog()} if top.ports else {}
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as pool:
        work = Path(name)
        for file, content in (sources | {n: t.encode() for n, t in pinout.files.items()}).items():
            (work / file).write_bytes(content)
        with step("Synthesising"):
            kept_modules = f"{LINK} {top.module}"
            implement.synthesise(work, [*sources, *pinout.sources], TOP, device, keep=kept_modules)
        with step("Placing and routing, and checking the netlist"):
            placing = pool.submit(_place, work, goal, link, pinout)
            netlist_section, pin_run = _check(work, top, goal, here, tables)
            placed, bitstream = placing.result()
        files = {goal.bitstream: bitstream, LOG: (work / LOG).read_bytes()}
    section = {
        "board": board.name,
        "device": device.name,
        "clock_mhz": link.clock.mhz,
        "board_mhz": board.mhz,
        "pll": link.clock.pll is not None,
        **link.report(),
        **link.delay_report(top.pace),
        "link": goal.link.kind,
        "options": goal.options,
        "capacity": link.capacity(top.pace),
        "real_time": link.keeps_up(top.pace),
        "cells": placed.cells,
        "rams": placed.rams,
        "dsps": placed.dsps,
        "sprams": placed.sprams,
        "available": {"cells": device.cells, "rams": device.rams, "dsps": device.dsps},
        "fmax_mhz": placed.fmax_mhz,
        "untimed_dsps": 0 if device.family.times_dsps else placed.dsps,
        "bitstream": goal.bitstream,
        "hash": f"{link.layout.hash:08x}",
        "pins": pinout.pins,
        "loader": board.described.loader,
        "netlist": netlist_section,
        "too_slow_to_simulate": goal.netlist_vectors != 0 and pin_run is None,
        **_activity(pin_run, top, pinout, placed),
        "tools": {name: yowasp.version(name) for name in device.family.programs},
    }
    return section, files


def _check(
    work: Path, top: Top, goal: BuildGoal, here: Folder, tables: Sequence[Rows]
) -> tuple[Section | None, PinRun | None]:
    """Checks the netlist of the core, and then that of the whole top level."""
    netlist_section, device, count = None, goal.board.device, goal.netlist_vectors
    if count == 0:
        return None, None
    if top.ports:
        netlist_section = netlist.check(
            work, top.ports, here.require("core"), device, count, tables
        )
    if not (samples := top_level.affordable(top)):
        return netlist_section, None
    chip = netlist.simulator(work, device, LINK, top.module)
    if not top.ports:
        return netlist_section, top_level.check(chip, top, samples)
    pace = timing(here.require("core")).pace
    vectors = choose(Subject(top.ports), pace, tables, count)
    return netlist_section, top_level.check(chip, top, samples, vectors, pace)


def _activity(run: PinRun | None, top: Top, pinout: Pinout, placed: Placed) -> Section:
    """Returns the report's keys for the check of the top level, and for the estimated power."""
    if run is None:
        return dict.fromkeys(("top_level", "power_mw", "power_shares_mw", "decision_uj"))
    shares = pinout.milliwatts(placed.cells, run.toggles)
    mw = sum(shares.values()) if shares else None
    # A replay that is slower than the model's rate mostly waits. That energy is not spent on a
    # decision, so no energy per decision is given.
    replays = not top.link.keeps_up(top.pace)
    stride: float = 0
    if top.ports and not replays:
        stride = top.link.layout.stride or event_spacing(top.ports)
    counts = {"samples": run.samples, "direct_samples": run.direct, "results": len(run.results)}
    return {
        "top_level": counts | {"rate": run.rate} | run.verdict,
        "power_mw": mw and round(mw, 3),
        "power_shares_mw": {where: round(share, 3) for where, share in shares.items()},
        "decision_uj": round(1000 * mw * stride / run.rate, 3) if mw and stride else None,
    }


def _place(work: Path, goal: BuildGoal, link: Link, pinout: Pinout) -> tuple[Placed, bytes]:
    """Places, routes and packs the netlist. Raises `Miss` if it is too large or too slow."""
    device, mhz = goal.board.device, float(link.clock.highest_hz) / 1e6
    pins, options = pinout.constraints, pinout.router_options
    # The time limit is about ten times what a netlist of this size usually takes.
    seconds = 90 + (work / "netlist.json").stat().st_size / 30_000
    for seed in range(goal.seed, goal.seed + SEEDS):
        placed = implement.place(
            work, device, mhz=mhz, seed=seed, pins=pins, seconds=seconds, options=options
        )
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
    clock = f"{'may be' if link.clock.tolerance else 'is'} {mhz:g} MHz"
    raise Miss(f"reaches {placed.fmax_mhz} MHz, and the clock {clock} (from {ends})")
