"""Faults on a sensor's bus, under `benches/sensors_bench.py`.

For a long run: FAULTS=500 pytest -s tests/test_sensor_faults.py -k no_wrong
"""

import json
import os
from pathlib import Path

import pytest
from folders import make_folder
from rigs import top_for

from lnn_hw.flow.folder import CORE
from lnn_hw.sensors import assembler
from lnn_hw.tools import icarus, yowasp

pytestmark = pytest.mark.slow
FAULTS = int(os.environ.get("FAULTS", "11"))
RULES = """
input ax, ay, az: -2 .. 1.99609375 g bits 10
output x, y, z: -2 .. 1.99609375 g bits 10
rate 200 Hz
otherwise x is ax
otherwise y is ay
otherwise z is az ago 1
"""
# Bit 0 of `force_low` and `force_high` is for the part's data, 1 for the clock, 2 for commands.
WIRING = {
    "i2c": """
        reg part_sda = 1, part_scl = 1; wire sda_low, scl_low; wire busy = scl_low;
        wire sda = !sda_low & (part_sda | force_high[0]) & !force_low[0];
        wire scl = !scl_low & part_scl & !force_low[1];
        link top(.sda(sda), .scl(scl), .sda_low(sda_low), .scl_low(scl_low), {common});
    """,
    "spi": """
        reg part_miso; wire cs, sck, copi; wire busy = cs, part_cs = !cs;
        wire part_sclk = sck & !force_low[1], part_mosi = (copi | force_high[2]) & !force_low[2];
        link top(.cs(cs), .sck(sck), .copi(copi),
            .cipo((part_miso | force_high[0]) & !force_low[0]), {common});
    """,
}
SENSORS = {"i2c": "mpu6050", "spi": "adxl345:spi"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("axes"), RULES, style="parallel")


def run_bench(folder, monkeypatch, bus, only, faults=FAULTS, speed=1.0):
    top = top_for(SENSORS[bus], folder, link="none")
    reader, cycle = top.link.reader, 2 * round(5e8 / top.link.clock.hz)
    assert not reader.unchecked
    case = {
        "bus": bus,
        "faults": faults,
        "seed": faults,
        "speed": speed,
        "cycle_ns": cycle,
        "period_ns": 5_000_000,
        "busy_ns": 1_000_000 + reader.program.read_words * reader.word * cycle,
    }
    (folder / "case.json").write_text(json.dumps(case))
    (folder / "link.il").write_text(top.rtlil("link"))
    yowasp.yosys("read_rtlil link.il; proc; opt_clean; write_verilog link.v", folder)
    common = ", ".join(
        f".{w}({w})" for w in ("clk", "rst", "skip_waits", "fault", "valid", "result")
    )
    (folder / "board.v").write_text(
        "module board(input clk, rst, skip_waits, input [2:0] force_low, force_high,"
        " output fault, valid, output [29:0] result); reg done = 0;"
        " always @(posedge clk) done <= top.core.m_axis_tvalid & !top.core.rst;"
        f" {WIRING[bus].format(common=common)} endmodule"
    )
    monkeypatch.syspath_prepend(Path(__file__).parent / "benches")
    icarus.compile_design(folder, ["board.v", "link.v", CORE], "board")
    return icarus.run_cocotb(folder, "board", "sensors_bench", only=only, seconds=300 + 10 * faults)


@pytest.mark.parametrize(("bus", "speed"), [("i2c", 1.05), ("spi", 0.95)])
def test_a_healthy_part_loses_no_sample(folder, monkeypatch, bus, speed):
    log = run_bench(folder, monkeypatch, bus, "undisturbed", speed=speed)
    assert "PASS=1 FAIL=0" in log, log


@pytest.mark.parametrize("bus", SENSORS)
def test_faults_give_no_wrong_result_and_no_hang(folder, monkeypatch, bus):
    log = run_bench(folder, monkeypatch, bus, r"\.disturbed", speed=1.02)
    print(*(line for line in log.splitlines() if " faults, " in line))
    assert "PASS=1 FAIL=0" in log, log


def test_the_bench_fails_a_design_that_believes_any_identity(folder, monkeypatch):
    base = assembler._Assembler
    expect = base.expect
    monkeypatch.setattr(
        base, "expect", lambda self, at, *rest: at == 0x75 or expect(self, at, *rest)
    )
    assert "a fault is" in run_bench(folder, monkeypatch, "i2c", r"\.disturbed", faults=2)
