"""Top levels at their pins, under the benches in `benches/links_bench.py`."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from folders import ROOM, make_folder, model_of
from lnn_hw.boards.pinout import TOP, Pinout
from rigs import chip_of

from lnn_hw import LnnError, boards, words
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.hdl.links.link import CorePace, LinkClock
from lnn_hw.hdl.links.options import LinkOptions
from lnn_hw.hdl.links.top import Top
from lnn_hw.host.frames import Frames
from lnn_hw.model.ports import layout
from lnn_hw.tools import devices, icarus, implement, yowasp
from lnn_hw.verification import top_level

pytestmark = pytest.mark.slow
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


def top_for(folder, kind, **options):
    here = Folder(folder)
    core, link = here.require("core"), LinkOptions(kind, LinkClock(MHZ), **options).link(here.ports)
    return Top(here.ports, core["name"], link, CorePace.of(core))


def compile_board(folder, kind, **options):
    """The whole design for an iCEBreaker, in a module `top` that is wired up by pin numbers."""
    pinout, leads = (
        Pinout(boards.find("icebreaker"), top_for(folder, kind, **options)),
        kind != "spi",
    )
    port_at = {
        pin: port for port, pin in re.findall(r"set_io (\S+) (\S+)", pinout.files["top.pcf"])
    }
    wires = {"35": "clk", "4": "cs_n", "2": "copi", "47": "cipo", "45": "sck", "3": "valid"}
    wires |= {"48": "result[0]", "46": "result[1]"}
    select = "assign cs = !cs_n;" if leads else "assign cs_n = !cs;"
    ends = "output cs, sck, copi, input cipo" if leads else "input cs, sck, copi, output cipo"
    (folder / "wiring.v").write_text(
        f"module top(input clk, rst, {ends}, output valid, output [1:0] result);"
        f" wire cs_n; {select} {TOP} board("
        + ", ".join(f".{port_at[pin]}({wire})" for pin, wire in wires.items())
        + "); endmodule"
    )
    for name in pinout.sources:
        (folder / name).write_text(pinout.files[name])
    yowasp.yosys(
        "read_rtlil link.il; read_rtlil top.il; proc; opt_clean; write_verilog top.v", folder
    )
    icarus.compile_design(folder, ["wiring.v", "top.v", CORE, *MODELS], "top", OPTIONS)


def test_the_uart_recovers_and_bears_a_wrong_rate_after_synthesis(copy_of):
    folder = copy_of("parallel")
    (folder / "top.il").write_text(top_for(folder, "uart", baud=500_000).rtlil("top"))
    implement.synthesise(folder, [CORE, "top.il"], "top", devices.UP5K, keep="top")
    icarus.compile_design(folder, [implement.NETLIST, *MODELS], "top", OPTIONS)
    run_bench(folder, "top", "uart", baud=500_000)


def test_the_spi_target(copy_of):
    compile_board(folder := copy_of("folded"), "spi")
    run_bench(folder, "top", "spi")


@pytest.mark.parametrize(
    ("chip", "bits", "style"), [("mcp3008", 10, "parallel"), ("mcp3208", 12, "folded")]
)
def test_the_adc_is_read_by_its_data_sheet_at_the_set_rate(copy_of, chip, bits, style):
    compile_board(folder := copy_of(style), chip, rate=5000)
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


def test_results_on_events_come_in_time_from_a_core_that_is_slow_to_take_a_sample(tmp_path):
    rules = ROOM + "rate 50 kHz\ndecide when light * sound > heat * damp\n"
    here = Folder(make_folder(tmp_path, rules, style="folded", dsps=0))
    link = LinkOptions("uart", LinkClock(12)).link(here.ports)
    top = Top(here.ports, "lnn_core", link, CorePace.of(here.require("core")))
    assert not link.keeps_up(top.pace)
    assert 0 < len(top_level.check(chip_of(top, tmp_path), top, 12).results) < 12


@pytest.mark.parametrize(
    ("kind", "options", "rules", "message"),
    [
        ("i2c", {}, ROOM, "Use one of uart, spi"),
        ("none", {}, ROOM, "Name a --sensor"),
        ("uart", {"baud": 3_000_000}, ROOM, "cannot make 3000000 baud"),
        ("uart", {"baud": 0}, ROOM, "cannot make 0 baud"),
        ("uart", {"baud": 9600, "rate": 12_000}, ROOM, "9600 baud carries at most 74 "),
        ("uart", {"rate": 20_000}, ROOM, "1500000 baud carries at most 11,5"),
        ("spi", {"rate": 20_000}, ROOM, "SPI at 1.2 MHz carries at most"),
        ("spi", {"rate": float("nan")}, ROOM, "is no rate"),
        ("mcp3008", {"rate": 20_000}, ROOM, "at most 13"),
        ("mcp3008", {}, ROOM.replace("bits 10", "bits 12"), "'light' does not take the counts"),
    ],
)
def test_a_link_that_cannot_work_is_refused(kind, options, rules, message):
    with pytest.raises(LnnError, match=message):
        LinkOptions(kind, LinkClock(12), **options).link(layout(model_of(rules)))
