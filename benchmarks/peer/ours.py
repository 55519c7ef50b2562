"""Our side: what `generate` writes, for a range of settings."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

import lnn_hw
from lnn_hw.flow.folder import CORE, MODEL, Folder
from lnn_hw.graph import ops
from lnn_hw.graph.passes import prune
from lnn_hw.model.ports import Ports
from peer.harness import Bench, Entry, registered
from peer.logic import logic_cells
from peer.search import Side

CLOCKS = (20, 34, 48, 65, 85, 105, 115, 135)
# A pipeline that is this many times the smallest folded core cannot be made smaller than it.
HOPELESS = 4

_STREAMING = """wire [{last_data}:0] data;
  assign found[{last_result}:2] = data;
  lnn_core core(
    .clk(clk), .rst(control[0]), .s_axis_tvalid(control[1]), .m_axis_tready(control[2]),
    .s_axis_tdata({{{sample}}}), .m_axis_tdata(data),
    .s_axis_tready(found[0]), .m_axis_tvalid(found[1]));"""
# Like the peers' circuits, this one is never reset or stalled, and has one register on its result.
_FREE_RUNNING = """wire [{last_data}:0] data;
  assign result = data;
  lnn_core core(
    .clk(clk), .rst(1'b0), .s_axis_tvalid(1'b1), .m_axis_tready(1'b1),
    .s_axis_tdata({{{sample}}}), .m_axis_tdata(data));"""


def search(folder: Path, bench: Bench) -> dict:
    """The densest design has no RAM or multiplier block. The smallest may have any."""
    side, requests = Side(folder, bench), {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shutil.copy(folder / MODEL, scratch)

        @cache
        def design(style: str, mhz: int, dsp: bool = False, ram: bool = False) -> Entry:
            label = f"lnn-hw {style}, {mhz} MHz{', DSP' if dsp else ''}{', RAM' if ram else ''}"
            blocks = {"dsps": None if dsp else 0, "rams": None if ram else 0}
            board = "ulx3s-85f" if bench.large else None
            requests[label] = {"style": style, "mhz": mhz, "board": board, **blocks}
            return streaming(label, scratch, **requests[label])

        def check(entry: Entry) -> None:
            lnn_hw.generate(scratch, **requests[entry.label])
            lnn_hw.verify(scratch)

        side.climb(lambda mhz: design("parallel", mhz * (1 + bench.large)), CLOCKS, 105)
        small = [design("folded", 48, dsp, ram=True) for dsp in (False, True)]
        if logic_cells(side.graph) < HOPELESS * min(map(bench.pack, small)):
            small.append(design("parallel", 1, dsp=True, ram=True))
        return {"densest": side.densest(check), "smallest": side.smallest(small, check)}


def free_running(label: str, folder: Path) -> Entry:
    """A folder's model as a parallel core of one stage, with no RAM or multiplier block."""
    lnn_hw.generate(folder, style="parallel", mhz=1, rams=0, dsps=0)
    ports, files = Folder(folder).ports, {CORE: (folder / CORE).read_text()}
    sample, inputs = _sample(ports)
    instance = _FREE_RUNNING.format(last_data=ports.outputs.width - 1, sample=sample)
    return Entry(label, files, instance, inputs, sum(ports.outputs.widths), ram=False)


def streaming(label: str, folder: Path, mhz: float, **request: object) -> Entry:
    """A folder's model with its handshake: by default, a parallel core with no blocks."""
    request = {"style": "parallel", "mhz": mhz, "rams": 0, "dsps": 0} | request
    interval = lnn_hw.generate(folder, **request)["interval_cycles"]
    ports, files = Folder(folder).ports, {CORE: (folder / CORE).read_text()}
    (sample, inputs), outputs = _sample(ports), sum(ports.outputs.widths) + 2
    instance = _STREAMING.format(
        last_data=ports.outputs.width - 1, last_result=outputs - 1, sample=sample
    )
    instance, ram = registered(instance, outputs), request["rams"] != 0
    return Entry(
        label, files, instance, inputs, outputs, controls=3, interval=interval, dsp=True, ram=ram
    )


def _sample(ports: Ports) -> tuple[str, int]:
    """The core's input port, and the bits of the harness that it takes: those of inputs in use."""
    read = {n.op.index for n in prune(ports.graph).nodes if isinstance(n.op, ops.Input)}
    parts, inputs = [], 0
    for index, width in enumerate(ports.inputs.widths):
        parts.insert(0, f"sample[{inputs} +: {width}]" if index in read else f"{width}'b0")
        inputs += width * (index in read)
    return ", ".join(parts), max(1, inputs)
