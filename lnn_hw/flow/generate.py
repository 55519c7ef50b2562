"""`generate`: a model's Verilog, with the files that describe it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from lnn_hw import boards, firmware
from lnn_hw.boards import Board
from lnn_hw.flow.folder import CORE, PORTS, File, Folder, Section
from lnn_hw.garbage import rare_collections
from lnn_hw.hdl.capture import CaptureCore
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.designs import Design, DesignRequest, NoCoreFits, candidates
from lnn_hw.hdl.links.options import overhead
from lnn_hw.hdl.verilog import check_name, to_verilog
from lnn_hw.integration import buses
from lnn_hw.integration import files as integration
from lnn_hw.model.ports import Ports, Word, layout
from lnn_hw.model.stored import example_rows
from lnn_hw.progress import step
from lnn_hw.rules.fields import Field

RESOURCES = "cells", "rams", "dsps", "sprams"


def generate(
    folder: File,
    *,
    style: str | None = None,
    name: str = "lnn_core",
    lanes: int | None = None,
    mhz: float | None = None,
    board: File | Board | None = None,
    rate: float | None = None,
    rams: int | None = None,
    dsps: int | None = None,
    expose: Sequence[str] = (),
    bus: str | None = None,
    c: bool = False,
) -> Section:
    """Writes a model's Verilog to `lnn_core.v`, with `ports.json` and the other files for using it.

    Args:
        folder: The model's folder.
        style: `"parallel"` for a pipeline that takes one sample a cycle, or `"folded"` for a small
            core that takes many cycles a sample. By default, the style is chosen to suit the other
            options.
        name: The name of the Verilog module.
        lanes: The number of adders in a folded core. Each handles two bits of a weight a cycle, so
            more lanes make the core faster and larger.
        mhz: The clock frequency for which a pipeline is divided into stages.
        board: The name of a built-in board, or the path of a board's `.toml` file. The options that
            you leave out are chosen so that the core fits this board.
        rate: Asks for the smallest core that takes this many samples a second. With a `board`, or
            for a model of events, the default is the rate that the rules declare.
        rams: The most block RAMs that the core may use.
        dsps: The most multiplier blocks that the core may use.
        expose: The names of conditions in the rules whose truth values are added to the result.
        bus: `"wishbone"` or `"axi-lite"`, to also write a wrapper with registers for a processor.
            Once a folder has a wrapper, it is written again with every core.
        c: Whether to also write the model in C99, as `lnn_core_model.c` and `lnn_core_model.h`.
            Once a folder has those files, they are written again with every core.

    Returns:
        The `core` section of the folder's `report.json`.
    """
    request = DesignRequest(style, lanes, mhz, rate, rams, dsps)
    check_name(name)
    here = Folder(folder)
    ports = layout(here.model, expose)
    train_section = here.report().get("train", {})
    request = replace(request, cells=train_section.get("cell_budget"))
    if rams is None and not (style or lanes):
        request = replace(request, rams=train_section.get("ram_budget"))
    here.claim([CORE, PORTS, *integration.templates(bus)])
    if c:
        here.claim([firmware.SOURCE, firmware.HEADER])
    target_board = None if board is None else boards.find(board)
    with step("Designing the core"), rare_collections():
        design = _first_design(ports, request, target_board)
    return write_core(here, ports, design, name, request, expose, bus, c)


def _first_design(ports: Ports, request: DesignRequest, board: Board | None) -> Design:
    """Returns the best core for a request. Where a rate is needed, the rules give its default."""
    graph, reserved = ports.graph, overhead(ports)
    paced = replace(request, rate=request.rate or float(ports.model.rate or 0) or None)
    if board:
        return next(designs_for(ports, paced, board.for_rate(paced.rate), reserved))
    # Results of events are seldom due, so the fastest core would be far larger for no gain.
    if (graph.on_events or graph.pacing) and not (request.style or request.lanes):
        # With no board the clock is only assumed, so a rate that it cannot meet is no error.
        with suppress(NoCoreFits):
            return next(designs_for(ports, paced, None, reserved))
    return next(designs_for(ports, request, None, reserved))


def designs_for(
    ports: Ports, request: DesignRequest, board: Board | None = None, reserved: int = 0
) -> Iterator[Design]:
    """Yields the cores to try, the best first. Each leaves `reserved` cells free for the link."""
    if board is None:
        return candidates(ports.graph, ports.outputs.widths, request, reserved=reserved)
    chip = Target.of(board.device, board.core_mhz)
    return candidates(ports.graph, ports.outputs.widths, request, chip, reserved, board.name)


def settings(design: Design) -> Section:
    """Returns the settings that determine a model's Verilog, apart from its name and its ports."""
    return {"style": design.style, "lanes": design.lanes, "target": asdict(design.target)}


def write_core(
    here: Folder,
    ports: Ports,
    design: Design,
    name: str,
    request: DesignRequest,
    expose: Sequence[str],
    bus: str | None = None,
    c: bool = False,
) -> Section:
    """Writes a design's Verilog and the files that go with it, and returns the `core` section.

    Any bus wrapper or C model that the folder already has is written again, even if it is not asked
    for, so that none is left out of date.
    """
    core = design.core
    wrapped_buses = _buses_to_wrap(here, bus)
    fields = [] if core.asked is None else list(core.input_widths)
    with step("Writing Verilog"), rare_collections():
        files = {CORE: to_verilog(core, name, _header(ports, design, name)), PORTS: ports.dumps()}
        for wrapped_bus in wrapped_buses or [""]:
            files |= integration.files(
                ports, name, core.latency, core.interval, core.span, wrapped_bus, len(fields)
            )
    if c := c or here.holds(firmware.SOURCE):
        from lnn_hw.firmware.source import c_files  # SciPy is slow to import.

        with step("Writing C"), rare_collections():
            files |= c_files(ports.with_ends.graph, ports.outputs.widths, name, ports.hash)
    section = {
        "name": name,
        **settings(design),
        "reason": design.reason,
        "latency_cycles": core.latency,
        "interval_cycles": core.interval,
        "pace_cycles": core.mean_interval,
        "lead_cycles": core.lead,
        "steady": core.steady,
        "backlog": core.backlog,
        "span_cycles": core.span,
        "response_cycles": core.response if ports.graph.on_events else None,
        "capture": _capture(core) if isinstance(core, CaptureCore) else None,
        "pacing": core.pacing and asdict(core.pacing),
        "clips": core.clips and asdict(core.clips),
        "reads_fields": fields,
        "estimate": {kind: getattr(design.cost, kind) for kind in RESOURCES},
        "expose": list(expose),
        "bus": wrapped_buses[-1] if wrapped_buses else None,
        "c": c,
        "options": asdict(request),
        "probes": {signal: asdict(probe) for signal, probe in core.probes.items()},
    }
    return here.write("core", section, files)


def _buses_to_wrap(here: Folder, requested: str | None) -> list[str]:
    """Returns the requested bus, and each bus for which the folder already has a wrapper.

    The register map and the C header name one wrapper, which is the last in the list. That is the
    requested one, or else the one that the present core was generated with.
    """
    preferred = requested or here.report().get("core", {}).get("bus")
    wrapped = [
        bus
        for bus in buses.BUSES
        if bus == requested or here.holds(f"{buses.wrapper_name('lnn_core', bus)}.v")
    ]
    return sorted(wrapped, key=lambda bus: bus == preferred)


def _capture(core: CaptureCore) -> Section:
    return {
        "event_cycles": core.event_cycles,
        "front_cells": core.front.estimate.cells,
        "banks": core.banks if core.parts.tracks else 0,
        "samples": [track.tape.samples for track in core.parts.tracks],
    }


def _header(ports: Ports, design: Design, name: str) -> Iterator[str]:
    """Yields the lines of the comment at the top of the Verilog file."""
    core = design.core
    yield f"Module {name}: {design.title}."
    yield f"Written by lnn-hw from the model with hash {ports.hash:08x}."
    if rows := example_rows(ports.model):
        yield f"It holds {len(rows)} of the training rows, as examples."
    yield ""
    yield "rst is synchronous and active high. Both ports are AXI4-Stream, one beat a sample."
    yield f"Latency: {_cycles(core.latency)} from a sample's transfer to its result's."
    yield f"Interval: {_cycles(core.interval)} from one sample's transfer to the next."
    if not core.steady:
        yield "Both are upper bounds, for samples that come at least that interval apart."
    if not core.steady and core.backlog:
        yield f"Up to {core.backlog} samples can wait inside the core."
    if isinstance(core, CaptureCore):
        yield f"The engine takes up to {core.event_cycles} cycles for an event. Samples go on"
        yield "meanwhile, and are held back only if they come too fast or results are not taken."
    if clips := core.clips:
        yield f"A clip of up to {clips.samples} samples may come faster than that,"
        yield f"with {_cycles(clips.interval)} between samples, which then wait in the queue."
        yield f"Latency of a clip: at most {_cycles(clips.cycles)} from its first sample to its"
        yield "result, with that wait. This is the latency that `lnn-hw generate` prints."
        yield "The next clip may start then. One that comes sooner is held back by s_axis_tready."
    if pacing := core.pacing:
        yield f"The bounds hold while clips have {pacing.spacing} samples or more. Shorter"
        yield "ones may be held back by s_axis_tready."
    if core.stride > 1:
        yield f"Only the last of every {core.stride} samples has a result."
    elif not core.stride:
        yield "Only some samples have a result, as the rules say."
    if core.framed:
        yield "s_axis_tlast marks the last sample of a recording. A new stream starts after it."
    if core.asked is not None:
        yield "Of s_axis_tdata it reads only the field that s_axis_tfield numbered a cycle before,"
        yield "so a block RAM may drive all the fields. You may leave s_axis_tfield open."
    yield "Codes are unsigned. An input above its highest code is read as that code."
    for port, word in (("s_axis_tdata", ports.inputs), ("m_axis_tdata", ports.outputs)):
        yield ""
        yield f"Fields of {port}:"
        yield from _fields(word)
    if ports.tunables.fields:
        yield ""
        yield "Hold tune_valid, _write, _address and _data until tune_ready. Then tune_value is"
        yield "the code before any write, and tune_refused tells of one that is out of range."
        for address, field in enumerate(ports.tunables.fields):
            yield f"  Address {address}, {field.name!r}: {_coding(field)}"
    yield ""
    if design.style == "parallel" or isinstance(core, CaptureCore):
        yield "NAME_s3 is the signal NAME in stage 3, and NAME__* are the cells that compute it."
    elif core.probes:
        yield "The accumulator holds each signal this many edges after the sample's transfer:"
        yield from (f"  {p.cycle:>5}  {signal!r}" for signal, p in core.probes.items())
    yield ""
    yield "The rules:"
    yield from (f"  | {line}" for line in ports.model.learned.splitlines())


def _cycles(count: int) -> str:
    return "1 clock cycle" if count == 1 else f"{count} clock cycles"


def _fields(word: Word) -> Iterator[str]:
    for field, lsb in word.placed():
        yield f"  [{lsb + field.width - 1}:{lsb}] {field.name!r}: {_coding(field)}"


def _coding(field: Field) -> str:
    if field.kind == "labels":
        return ", ".join(f"{code} = {label!r}" for code, label in enumerate(field.labels))
    if field.kind == "bit":
        return "a bit"
    line = f"{float(field.low):.9g} + {float(field.step):.9g} * code {field.unit}".strip()
    return f"{line}, for codes up to {field.top}"
