"""Top levels at their pins, under the benches in `benches/links_bench.py`."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from amaranth.back import rtlil
from folders import ROOM, model_of
from lnn_hw.boards.pinout import TOP, Pinout

from lnn_hw import LnnError, boards, words
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.hdl.links.top import Link, Top
from lnn_hw.host.frames import Frames
from lnn_hw.model.ports import layout
from lnn_hw.tools import devices, icarus, implement, yowasp

MHZ = 10
MODELS = [str(yowasp.share(devices.ICE40.models))]
OPTIONS = ["-g2005", "-DNO_ICE40_DEFAULT_ASSIGNMENTS"]
ROWS = np.array([[900, 900, 5, 1], [0, 0, 0, 0], [1, 2, 1023, 682], [900, 600, 900, 341]])


@pytest.fixture(autouse=True)
def benches(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "benches")


def run_bench(folder, top, test, rows=ROWS, **case):
    here = Folder(folder)
    ports, core = here.ports, here.require("core")
    results = words.to_ints(ports.outputs.pack(evaluate(ports.graph, rows)))
    span = core["latency_cycles"] + core["interval_cycles"]
    case |= {
        "frames": asdict(Frames.of(ports)),
        "span": span,
        "filler": 4 + span // 80,
        "pairs": list(zip(words.to_ints(ports.inputs.pack(rows)), results, strict=True)),
        "readings": list(zip(case.get("counts", ()), results, strict=False)),
    }
    assert len(set(results)) == 3
    (folder / "case.json").write_text(json.dumps(case))
    log = icarus.run_cocotb(folder, top, "links_bench", only=rf"\.{test}\b", seconds=120)
    assert re.search(r"PASS=[1-9] FAIL=0", log), log


def compile_board(folder, link):
    """The whole design for an iCEBreaker, in a module `top` that is wired up by pin numbers."""
    here = Folder(folder)
    pinout = Pinout(
        boards.find("icebreaker"), Top(here.ports, here.require("core")["name"], link), link
    )
    port_at = {
        pin: port for port, pin in re.findall(r"set_io (\S+) (\S+)", pinout.files["top.pcf"])
    }
    wires = {"35": "clk", "4": "cs_n", "2": "copi", "47": "cipo", "45": "sck", "3": "valid"}
    wires |= {"48": "result[0]", "46": "result[1]"}
    select = "assign cs = !cs_n;" if link.reads_adc else "assign cs_n = !cs;"
    ends = (
        "output cs, sck, copi, input cipo" if link.reads_adc else "input cs, sck, copi, output cipo"
    )
    (folder / "wiring.v").write_text(
        f"module top(input clk, rst, {ends}, output valid, output [1:0] result);"
        f" wire cs_n; {select} {TOP} board("
        + ", ".join(f".{port_at[pin]}({wire})" for pin, wire in wires.items())
        + "); endmodule"
    )
    (folder / "top.il").write_text(pinout.files["top.il"])
    yowasp.yosys("read_rtlil top.il; proc; opt_clean; write_verilog top.v", folder)
    icarus.compile_design(folder, ["wiring.v", "top.v", CORE, *MODELS], "top", OPTIONS)


def test_the_uart_recovers_and_bears_a_wrong_rate_after_synthesis(copy_of):
    folder = copy_of("parallel")
    top = Top(Folder(folder).ports, "lnn_core", Link("uart", MHZ, baud=500_000))
    (folder / "top.il").write_text(rtlil.convert(top, name="top"))
    implement.synthesise(folder, [CORE, "top.il"], "top", devices.UP5K, keep="top")
    icarus.compile_design(folder, [implement.NETLIST, *MODELS], "top", OPTIONS)
    run_bench(folder, "top", "uart", baud=500_000)


def test_the_spi_target(copy_of):
    compile_board(folder := copy_of("folded"), Link("spi", MHZ))
    run_bench(folder, "top", "spi")


@pytest.mark.parametrize(
    ("chip", "bits", "style"), [("mcp3008", 10, "parallel"), ("mcp3208", 12, "folded")]
)
def test_the_adc_is_read_by_its_data_sheet_at_the_set_rate(copy_of, chip, bits, style):
    compile_board(folder := copy_of(style), Link(chip, MHZ, rate=5000))
    # A 10-bit input takes the highest bits of a 12-bit converter.
    counts = (ROWS << bits - 10) + (1 << bits - 10) // 2
    run_bench(folder, "top", "adc", bits=bits, rate=5000, counts=counts.tolist())


@pytest.mark.parametrize("style", ["parallel", "folded"])
def test_cocotbext_axi_drives_the_core(copy_of, style):
    folder = copy_of(style)
    name = Folder(folder).require("core")["name"]
    icarus.compile_design(folder, [CORE], name)
    rows = np.random.default_rng(0).integers(0, 1024, (200 if style == "parallel" else 20, 4))
    run_bench(folder, name, "axi", np.concatenate([ROWS, rows]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Link("i2c", 12), "Use one of uart, spi"),
        (lambda: Link("uart", 12, baud=3_000_000), "cannot make 3000000 baud"),
        (lambda: Link("uart", 12, baud=0), "cannot make 0 baud"),
        (lambda: Link("spi", 12, rate=float("nan")), "is no rate"),
        (lambda: Link("mcp3008", 12, rate=20_000).schedule(layout(model_of(ROOM))), "at most 13"),
        (
            lambda: Link("mcp3008", 12).schedule(
                layout(model_of(ROOM.replace("bits 10", "bits 12")))
            ),
            "'light' does not take the counts",
        ),
    ],
)
def test_a_link_that_cannot_work_is_refused(make, message):
    with pytest.raises(LnnError, match=message):
        make()
