"""Bitstreams for each board, what stops a build, and loading one."""

import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from folders import ROOM, command, edit, make_folder, model_of
from lnn_hw.boards.pinout import Pinout

from lnn_hw import LnnError, boards, build, program
from lnn_hw.flow import verify as flow
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.options import overhead
from lnn_hw.hdl.links.top import Top
from lnn_hw.model.ports import layout
from lnn_hw.tools import implement

pytestmark = pytest.mark.slow
GATE = "input a, b, c, d: 0 .. 1023 bits 10\noutput y: bit\nif a >= 512 and d < 512 then y\n"
OWN = """
title = "A board of one's own"
chip = "iCE40HX1K"
package = "VQ100"
clock = { pin = 15, mhz = 25 }
uart = { rx = 73, tx = 74 }
leds = [56]
loader = ["--cable", "ft2232"]
"""
# What each family's bitstream holds near its start.
MAGIC = {
    "bin": bytes.fromhex("7eaa997e"),
    "bit": bytes.fromhex("ffffbdb3"),
    "fs": b"1010010111000011",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A model of four inputs and next to no logic, built for the iCEBreaker."""
    folder = make_folder(tmp_path_factory.mktemp("gate") / "my gate", GATE)
    return folder, build(folder, netlist_vectors=50)


@pytest.fixture
def gate(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "my gate")


def pinout_of(board, link):
    goal, ports = BuildGoal.of(board, link), layout(model_of(GATE))
    return Pinout(goal.board, Top(ports, "lnn_core", goal.link.link(ports), CorePace()))


def pins_of(board, link):
    return pinout_of(board, link).pins


def test_the_uart_top_level_is_small_and_fast(built):
    folder, section = built
    assert section["cells"] <= min(250, 1.15 * overhead(Folder(folder).ports))
    assert section["fmax_mhz"] > 4 * section["clock_mhz"]
    assert section["pins"] == {"rx": "6", "tx": "9", "LED y": "11"}
    assert section["netlist"]["vectors"] >= 50
    assert Folder(folder).report()["verify"]["mismatches"] == 0


@pytest.mark.parametrize(
    ("board", "link", "mhz", "cells"),
    [
        ("icestick", "spi", 12, 1280),
        ("upduino", "uart", 12, 5280),
        ("ulx3s", "mcp3008", 25, 24288),
        ("tangnano9k", "mcp3008", 27, 8640),
        ("own.toml", "uart", 25, 1280),
    ],
)
def test_each_board_gets_a_bitstream_that_meets_its_clock(
    gate, monkeypatch, board, link, mhz, cells
):
    monkeypatch.chdir(gate.parent)
    (gate.parent / "own.toml").write_text(OWN)
    edit(gate, "module ", "module  ")  # so that no other core is made
    Folder(gate).write("verify", {"mismatches": 0})
    section = build(gate, board=board, link=link, netlist_vectors=20)
    assert section["fmax_mhz"] > section["clock_mhz"] == mhz
    assert section["netlist"]["checked"] == "the netlist that was placed"
    assert section["top_level"]["results"] > 0
    assert (section["power_mw"] is not None) == (board == "upduino")
    log = (gate / "nextpnr.log").read_text()
    assert f"PASS at {mhz}.00 MHz" in log
    assert section["available"]["cells"] == cells
    assert f"/{cells}" in log.replace(" ", "")
    bitstream = gate / section["bitstream"]
    assert MAGIC[bitstream.suffix[1:]] in bitstream.read_bytes()[:400]


def test_a_sensor_alone_gets_a_bitstream_on_a_slower_clock_that_takes_less_power(built, tmp_path):
    done = command("build", tmp_path, "--sensor", "lis3dh", "--board", "upduino")
    assert "lis3dh on I2C 0x18 at 100 Hz: ax, ay, az" in done.stdout, done.stderr
    section = Folder(tmp_path).report()["build"]
    assert section["clock_mhz"] <= 3
    assert 0.1 < section["power_shares_mw"]["core"] < built[1]["power_mw"] / 2
    assert section["power_mw"] > section["power_shares_mw"]["pull-ups"] > 0.5


@pytest.mark.parametrize("link", ["uart", "spi", "mcp3008"])
@pytest.mark.parametrize("board", [board.name for board in boards.list_boards()])
def test_every_link_has_pins_on_every_board(board, link):
    pins = pins_of(board, link)
    assert ({"rx", "tx"} if link == "uart" else {"cs", "sck", "copi", "cipo", "result y"}) <= set(
        pins
    )


def test_the_upduino_leaves_its_flash_alone_and_lights_its_led():
    assert pins_of("upduino", "uart") == {"rx": "15", "tx": "14", "LED y": "39"}


def test_an_oscillator_that_may_run_fast_needs_a_margin(gate, monkeypatch):
    edit(gate, "module ", "module  ")
    Folder(gate).write("verify", {"mismatches": 0})
    monkeypatch.setattr(
        implement, "synthesise", lambda work, *_, **__: (work / "netlist.json").touch()
    )
    monkeypatch.setattr(implement, "place", lambda *_, **__: implement.Placed(99, 0, 0, 12.5))
    with pytest.raises(LnnError, match=r"reaches 12.5 MHz, and the clock may be 13.2 MHz"):
        build(gate, board="upduino", netlist_vectors=0)


def test_gowins_multipliers_of_each_size_are_counted(tmp_path):
    (tmp_path / "top.v").write_text(
        "module top(input clk, d, output reg q); reg [79:0] x; reg [15:0] small_; reg [63:0] wide;"
        " always @(posedge clk) begin x <= {x, d}; small_ <= x[7:0] * x[15:8];"
        " wide <= x[47:16] * x[79:48]; q <= ^{small_, wide}; end endmodule"
    )
    (tmp_path / "top.cst").write_text('IO_LOC "clk" 52;\nIO_LOC "d" 25;\nIO_LOC "q" 26;\n')
    device = boards.find("tangnano9k").device
    implement.synthesise(tmp_path, ["top.v"], "top", device)
    assert implement.place(tmp_path, device, mhz=27, pins="top.cst").dsps == 5


def test_the_tang_nanos_leds_have_their_banks_voltage():
    constraints = pinout_of("tangnano9k", "uart").files["top.cst"]
    led = re.search(r'IO_LOC (".*") 10;', constraints)[1]
    assert f"IO_PORT {led} IO_TYPE=LVCMOS18;" in constraints


def test_any_platform_of_the_three_families_can_be_named():
    assert boards.find("ULX3S_85F_Platform").device.cells == 83640
    assert pins_of("ulx3s-85f", "spi") == pins_of("ulx3s", "spi")
    assert pins_of("icesugar", "uart")["rx"] == "4"
    assert {"ice40", "ecp5", "gowin"} == {
        board.device.family.name for board in boards.list_boards(everything=True)[5:]
    }


@pytest.mark.parametrize(
    ("board", "text", "message"),
    [
        ("icebraker", "", "Did you mean 'icebreaker'"),
        ("arty-a7-35", "", "do not know this chip"),
        ("tinyfpga_bx", "", "no pins for --link uart"),
        ("b.toml", "chip = ", "b.toml: Invalid value"),
        ("b.toml", OWN + "led = [1]", "b.toml: led: Extra inputs"),
        ("b.toml", OWN.replace("73", '"73; rm"'), "uart.rx: String should match"),
        ("b.toml", OWN.replace("73", "74"), "already used"),
        ("b.toml", OWN.replace("clock =", "# clock ="), "no clock"),
        ("b.toml", OWN.replace("HX1K", "HX2K"), "do not know this chip"),
        ("b.toml", OWN.replace("73", "999"), "999"),
        ("b.toml", 'platform = "nonesuch"', "no platform 'nonesuch'"),
    ],
)
def test_a_wrong_board_is_named(gate, monkeypatch, board, text, message):
    monkeypatch.chdir(gate.parent)
    (gate.parent / "b.toml").write_text(text)
    with pytest.raises(LnnError, match=message):
        build(gate, board=board, netlist_vectors=0)


def test_a_missed_clock_is_an_error_that_leaves_the_earlier_bitstream(gate, tmp_path):
    (tmp_path / "fast.toml").write_text(OWN.replace("25", "480"))
    edit(gate, "module ", "module  ")
    Folder(gate).write("verify", {"mismatches": 0})
    before = {file.name: file.read_bytes() for file in gate.glob("*.*") if file.is_file()}
    with pytest.raises(LnnError, match=r"reaches [\d.]+ MHz, and the clock is 480 MHz.*To shrink"):
        build(gate, board=tmp_path / "fast.toml", netlist_vectors=0)
    assert {file.name: file.read_bytes() for file in gate.glob("*.*") if file.is_file()} == before


def test_a_design_that_does_not_fit_says_what_to_shrink(tmp_path):
    tiny = OWN.replace("HX1K", "LP384").replace("VQ100", "QN32").replace("leds = [56]", "")
    (tmp_path / "tiny.toml").write_text(
        tiny.replace("15", "29").replace("73", "1").replace("74", "2")
    )
    rules = ROOM + "if heat * damp > 300000 then state is busy"
    edit(folder := make_folder(tmp_path / "room", rules, rams=0, dsps=0), "module ", "module  ")
    Folder(folder).write("verify", {"mismatches": 0})
    with pytest.raises(LnnError, match=r"needs [\d,]+ cells of the 384.*To shrink"):
        build(folder, board=tmp_path / "tiny.toml", netlist_vectors=0)


def test_an_edit_that_is_wrong_is_never_built(gate):
    shutil.copy(make_folder(gate.parent / "other", GATE.replace("d <", "c <")) / CORE, gate)
    with pytest.raises(flow.Mismatch):
        build(gate)
    assert "build" not in Folder(gate).report()
    assert (gate / flow.WAVEFORM).exists()


@pytest.fixture
def loader(tmp_path, monkeypatch):
    """A stand-in for openFPGALoader, alone on PATH, which records its arguments."""
    script = tmp_path / "bin" / "openFPGALoader"
    script.parent.mkdir()
    script.write_text(
        '#!/bin/sh\nprintf "%s\\n" "$@" > "$0.args"\necho "$LOADER_SAYS"\nexit $LOADER_EXITS\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent))
    return script


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--flash", "--board ice40_generic --write-flash"),
        ("-- --cable ft2232", "--board ice40_generic --cable ft2232"),
        ("-- -b other", "-b other"),
    ],
)
def test_program_adds_options_to_the_boards_own(gate, loader, options, expected):
    assert command("program", gate, *options.split()).returncode == 0
    args = loader.with_suffix(".args").read_text().splitlines()
    assert args == [*expected.split(), "--verify", str(gate / "icebreaker.bin")]


@pytest.mark.parametrize(
    ("says", "exits"),
    [("Wait for CDONE FAIL", "0"), ("Verification failed at 256", "0"), ("", "1")],
)
def test_a_failed_load_is_an_error_whatever_the_exit_code(gate, loader, monkeypatch, says, exits):
    monkeypatch.setenv("LOADER_SAYS", says)
    monkeypatch.setenv("LOADER_EXITS", exits)
    with pytest.raises(LnnError, match="openFPGALoader failed"):
        program(gate)


def test_a_missing_loader_is_named(gate, loader):
    loader.unlink()
    with pytest.raises(LnnError, match="apt install openfpgaloader"):
        program(gate)


def test_program_refuses_a_damaged_or_stale_bitstream(gate, loader):
    os.truncate(gate / "icebreaker.bin", 1000)
    with pytest.raises(LnnError, match="not the file that was built"):
        program(gate)
    Folder(gate).save(model_of(ROOM), {})
    with pytest.raises(LnnError, match="stale"):
        program(gate)
    assert not loader.with_suffix(".args").exists()


def test_too_little_address_space_is_named(gate):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))

    done = command("generate", gate, preexec_fn=limit)
    assert done.returncode == 1
    assert "ulimit -v" in done.stderr
    assert "Traceback" not in done.stderr


def test_run_refuses_an_old_python_and_replaces_its_environment(tmp_path):
    """The old one is a script that fails the version test. The new one shows its call."""
    shutil.copy(Path(__file__).parents[1] / "run", tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    scripts = {".venv/bin/python": "exit 1", ".venv/bin/pip": "", "new": 'echo "$@"; [ $1 != -m ]'}
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    def run(python):
        env = os.environ | {"PYTHON": str(tmp_path / python)}
        return subprocess.run([tmp_path / "run"], env=env, capture_output=True, text=True)

    assert "needs Python 3.11 or later" in run(".venv/bin/python").stderr
    assert f"-m venv --clear {tmp_path}/.venv" in run("new").stdout
