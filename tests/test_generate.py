"""`generate`: which core is chosen, what it costs, and the text of its Verilog."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
from amaranth import Module, Signal
from amaranth.back import rtlil
from folders import ROOM, command, make_folder, model_of

import lnn_hw
from lnn_hw import boards
from lnn_hw.flow import fit
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.flow.generate import designs_for
from lnn_hw.hdl.core import Stems, Target
from lnn_hw.hdl.designs import DesignRequest
from lnn_hw.hdl.digits import signed_digits
from lnn_hw.hdl.memories import read_only
from lnn_hw.model import file
from lnn_hw.model.ports import layout
from lnn_hw.tools import implement
from lnn_hw.tools.devices import UP5K
from lnn_hw.tools.yowasp import yosys

pytestmark = pytest.mark.slow
MODELS = Path(__file__).parents[1] / "benchmarks" / "models"


def chosen(model, board=None, **request):
    ports = layout(file.load(MODELS / model / "model.json"))
    return next(
        designs_for(ports, DesignRequest(**request), board and boards.find(board), reserved=250)
    )


def test_a_pipeline_is_chosen_where_it_fits_and_a_folded_core_elsewhere():
    assert chosen("robot", "icebreaker").style == "parallel"
    small = chosen("robot", "icestick")
    assert (small.style, small.core.estimate.dsps) == ("folded", 0)
    assert "of the 1,280 cells" in small.reason


def test_a_model_of_events_gets_a_small_core_for_its_rate_with_no_board(tmp_path):
    rules = """rate 1 kHz
        input x: -2048 .. 2047 step 1
        output y: bit
        decide when starts(x > 900) ago 30
        if mean(abs(x) over 32) * max(x over 24) > 300 * max(x ago 9 over 20) then y
        """
    make_folder(tmp_path, "\n".join(line.strip() for line in rules.splitlines()))
    core = Folder(tmp_path).require("core")
    pipeline = lnn_hw.generate(tmp_path, style="parallel")
    assert "the smallest that takes 1,000 samples a second" in core["reason"]
    assert core["estimate"]["cells"] < pipeline["estimate"]["cells"]


def test_the_largest_model_folds_into_the_smallest_board():
    needs = chosen("robot24", "icestick").core.estimate
    assert needs.cells < 500
    assert needs.rams <= 5


def test_a_rate_gets_the_smallest_core_that_keeps_up():
    slow, quick = (chosen("robot24", "icebreaker", rate=rate) for rate in (1e3, 3e3))
    assert (slow.lanes, quick.lanes) == (1, 2)
    assert quick.core.interval <= 12e6 / 3e3 < slow.core.interval
    assert slow.core.estimate.cells < quick.core.estimate.cells
    assert chosen("robot", "icebreaker", rate=12e6).style == "parallel"


@pytest.mark.parametrize(("samples", "rams"), [(256, 1), (257, 2), (65536, 256)])
def test_a_window_takes_no_spare_ram_and_no_line_of_verilog_for_each_word(tmp_path, samples, rams):
    rules = f"input x: 0 .. 1 bits 16\noutput y: bit\nif x > x ago {samples} then y"
    core = Folder(make_folder(tmp_path, rules)).require("core")
    assert (core["style"], core["estimate"]["rams"]) == ("parallel", rams)
    assert (tmp_path / CORE).stat().st_size < 30_000
    assert rams > 2 or lnn_hw.verify(tmp_path)["vectors"] > 4 * samples


def test_limits_on_blocks_are_kept():
    for rams, dsps in ((0, 0), (3, 1)):
        needs = chosen("demo", style="parallel", rams=rams, dsps=dsps).core.estimate
        assert (needs.rams <= rams, needs.dsps) == (True, dsps)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"rate": 1e6}, "takes only"),
        ({"style": "parallel"}, "of the 1,280 cells"),
        ({"style": "folded", "rams": 1}, "block RAMs"),
        ({"style": "serial"}, "parallel or folded"),
        ({"style": "parallel", "lanes": 2}, "for the folded style"),
        ({"lanes": 0}, "--lanes runs from 1"),
        ({"mhz": float("nan")}, "--mhz runs from 1"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(request_, message):
    with pytest.raises(lnn_hw.LnnError, match=message):
        chosen("robot", "icestick", **request_)


def test_fitting_falls_back_and_keeps_what_the_user_fixed(copy_of):
    folder, board = copy_of("parallel"), boards.find("icestick")
    styles = {Folder(folder).require("core")["style"] for _ in fit.attempts(folder, board, None, 0)}
    assert styles == {"parallel"}
    assert Folder(folder).require("core")["estimate"]["dsps"] == 0
    lnn_hw.generate(folder)
    order = [Folder(folder).require("core")["style"] for _ in fit.attempts(folder, board, None, 0)]
    assert order == ["parallel", "parallel", "folded"]


@pytest.mark.parametrize("style", ["parallel", "folded"])
def test_the_estimate_is_close_and_the_clock_is_met(tmp_path, style):
    shutil.copy(MODELS / "demo" / "model.json", tmp_path)
    estimate = lnn_hw.generate(tmp_path, style=style)["estimate"]
    (tmp_path / "top.v").write_text(
        "module top(input clk, rst, d, v, r, output [7:0] y, output a, b); reg [55:0] x;"
        "always @(posedge clk) x <= {x, d}; lnn_core core(.clk(clk), .rst(rst), .s_axis_tdata(x),"
        ".s_axis_tvalid(v), .s_axis_tready(a), .m_axis_tdata(y), .m_axis_tvalid(b),"
        ".m_axis_tready(r)); endmodule"
    )
    placed = implement.implement(tmp_path, [CORE, "top.v"], "top", UP5K, mhz=48)
    assert placed.cells - 51 == pytest.approx(estimate["cells"], rel=0.15)
    assert (placed.rams, placed.dsps) == (estimate["rams"], estimate["dsps"])
    assert placed.fmax_mhz >= 48


@pytest.mark.parametrize(("depth", "width"), [(64, 13), (1024, 5), (3584, 15)])
def test_stock_yosys_leaves_no_bit_of_a_table_undefined(tmp_path, depth, width):
    m, address, data = Module(), Signal(range(depth)), Signal(width)
    # One column is constant.
    entries = [random.Random(k).getrandbits(width) | 2 for k in range(depth)]
    m.d.comb += data.eq(read_only(m, "table", entries, width, Target(), address))
    (tmp_path / "rom.il").write_text(rtlil.convert(m, ports=[address, data]))
    script = "read_rtlil rom.il; synth_ice40 -run :map_ffram; delete =A:blackbox =A:whitebox"
    yosys(f"{script}; write_json mapped.json", tmp_path)
    cells = json.loads((tmp_path / "mapped.json").read_text())["modules"]["top"]["cells"].values()
    parts = [v for cell in cells for k, v in cell["parameters"].items() if k.startswith("INIT_")]
    assert len(parts) >= 16
    assert not [part for part in parts if "x" in part and set(part) != {"x"}]


@pytest.mark.parametrize("style", ["parallel", "folded"])
@pytest.mark.parametrize("rule", ["if x > 99 then y", "if b then y"])
def test_designs_with_next_to_no_logic_are_right(tmp_path, style, rule):
    make_folder(
        tmp_path, f"input x: 0 .. 7 step 1\ninput b: bit\noutput y: bit\n{rule}\n", style=style
    )
    assert lnn_hw.verify(tmp_path)["mismatches"] == 0


def test_the_same_model_gives_the_same_verilog_in_another_process(copy_of):
    folder = copy_of("parallel")
    before = (folder / CORE).read_text()
    assert command("generate", folder, "--style", "parallel").returncode == 0
    assert (folder / CORE).read_text() == before
    assert re.search(r"\b(wire|reg) \[5:0\] lit_s\d+\b", before)


def test_users_text_cannot_leave_the_header(tmp_path):
    rules = ROOM + '"*/ // synthesis translate_off \\\\" = light > 5  # `define é \\\n'
    make_folder(tmp_path, model_of(rules))
    header = (tmp_path / CORE).read_text().split("\nmodule")[0]
    assert header.isascii()
    for line in header.splitlines():
        assert line.startswith("//")
        assert not re.search(r"//|/\*|\*/|\\$", line[2:])


@pytest.mark.parametrize("name", ["wire", "a b", "9lives", "x; y"])
def test_a_module_name_that_verilog_would_misread_is_refused(copy_of, name):
    with pytest.raises(lnn_hw.LnnError, match="Verilog"):
        lnn_hw.generate(copy_of("parallel"), name=name)


def test_names_that_collide_once_cleaned_stay_apart():
    stems = Stems()
    found = [stems[name] for name in ("a b", "a_b", "a  b", "温度", "湿度", "Temp °C", "1st")]
    assert len(set(found)) == len(found)
    assert all(re.fullmatch(r"[A-Za-z]\w*", stem, re.ASCII) for stem in found)


def test_signed_digits_are_exact_and_few():
    for weight in range(-1000, 1000):
        digits = signed_digits(weight)
        assert sum(sign << position for position, sign in digits) == weight
        assert len(digits) <= abs(weight).bit_length() // 2 + 1
    assert signed_digits(-15) == [(0, 1), (4, -1)]
