"""A whole iCEBreaker design, with its PLL and pads, on the parts of `benches/converters.v`."""

import re
from importlib import resources
from pathlib import Path

import pytest
from folders import make_folder
from lnn_hw.boards.pinout import TOP, Pinout
from rigs import top_for

from lnn_hw import boards, words
from lnn_hw.flow.folder import CORE
from lnn_hw.tools import icarus, yowasp
from lnn_hw.tools.process import capture

pytestmark = pytest.mark.slow
# The chip's pins, as the manual gives them. `p` is what the FPGA drives, after its pads' delay.
DATA = "n45, n47, n2, n4", "n28, n32, n36, n42, n31, n34, n38, n43"
WIRING = {
    "ad9226": f"p44, {{{DATA[0]}, {DATA[1]}}}, n46",
    "ad9280": f"p44, {{{DATA[1]}}}, n46",
    "ad7476a": "p4, p45, {n47, n2}",
    "ad7606": "p42, p36, p4, p45, n32, {n47, n2}",
    "ads131m08": "p4, p45, p2, n47, n42",
}
# The channels, and each one's declaration.
INPUTS = {
    "ad9226": (1, "0 .. 4095 counts step 1"),
    "ad9280": (1, "0 .. 255 counts step 1"),
    "ad7476a": (2, "0 .. 4095 counts step 1"),
    "ad7606": (8, "-32768 .. 32767 counts step 1"),
    "ads131m08": (8, "-8388608 .. 8388607 counts step 1"),
}
# The least and the most time through an output pad, the wires and an input pad.
FAST, SLOW = 2, 10
SAMPLES = 6


def simulate(folder, part, rate, delays, changes=(), events=""):
    """The lines that the bench prints for each delay of the pads, and the top level."""
    channels, declared = INPUTS[part]
    names = ", ".join(f"ch{k}" for k in range(channels))
    rules = f"input {names}: {declared}\noutput y: bit\nif ch0 > 100 then y\nevery 2\n"
    make_folder(folder, rules, style="parallel")
    text = (resources.files("lnn_hw.sensors") / "parts" / f"{part}.toml").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "part.toml").write_text(text)
    top = top_for(folder / "part.toml", folder, rate=rate, link="none", full_clock=True)
    pinout = Pinout(boards.find("icebreaker"), top)
    for name, content in pinout.files.items():
        (folder / name).write_text(content.replace("SB_PLL40_PAD", "test_pll"))
    yowasp.yosys("read_rtlil link.il; read_rtlil top.il; proc; write_verilog top.v", folder)

    pins = re.findall(r"set_io (\S+) (\d+)", pinout.files["top.pcf"])
    outputs = re.findall(r"p(\d+)", WIRING[part]) + (["23"] if top.link.is_fast else [])
    if top.link.is_fast:
        events += 'always @(posedge p23) $display("DECISION %0.3f", $realtime);'
    (folder / "board.v").write_text(f"""`timescale 1ns / 1ps
        module board;
            tri1 {", ".join(f"n{pin}" for _, pin in pins)};
            reg crystal = 0; real delay; integer taken = 0, given;
            assign n35 = crystal;
            always #41.667 crystal = !crystal;
            {"".join(f"reg p{k}; always @(n{k}) p{k} <= #(delay) n{k};" for k in outputs)}
            {TOP} chip({", ".join(f".{port}(n{pin})" for port, pin in pins)});
            {part} part({WIRING[part]});
            initial begin
                given = $value$plusargs("delay=%f", delay);
                force chip.link.skip_waits = 1;
                #({3e5 + 20e9 / rate}) $finish;
            end
            always @(posedge chip.link.clk) if (chip.link.core.s_axis_tvalid) begin
                $display("CORE %0.3f %0d", $realtime, chip.link.core.s_axis_tdata);
                taken = taken + 1;
                if (taken == {SAMPLES + 40 * (rate > 1e6)}) $finish;
            end
            {events}
        endmodule""")
    sources = ["board.v", "top.v", CORE, str(Path(__file__).parent / "benches/converters.v")]
    sources.append(str(yowasp.share("ice40/cells_sim.v")))
    icarus.compile_design(folder, sources, "board", ["-g2012", "-DNO_ICE40_DEFAULT_ASSIGNMENTS"])
    vvp = icarus.find().with_stem("vvp")
    return [capture([vvp, "-n", "design.vvp", f"+delay={d}"], folder).stdout for d in delays], top


def printed(log, kind):
    return [line.split()[1:] for line in log.splitlines() if line.startswith(kind)]


def complaints(log, top):
    """What went wrong. With nothing, the core got one sample after another, each on time."""
    if violations := printed(log, "VIOLATION"):
        return " ".join(violations[0])
    given = [word for _, word in printed(log, "CORE")]
    if len(given) < SAMPLES or not all(word.isdigit() for word in given):
        return "the core got an X, or nothing"
    packed = words.from_ints([int(word) for word in given], top.ports.inputs.size)
    got = words.unpack(top.link.widths, packed).tolist()
    samples = printed(log, "SAMPLE")
    sent = [[int(count) for count in counts] for _, *counts in samples]
    starts = [k for k in range(len(sent)) if sent[k : k + len(got)] == got]
    if not starts:
        return "the core got other samples"
    if decision := top.link.delay_report(top.pace).get("decision"):
        due = [float(time) for time, *_ in samples[starts[0] + 1 :: 2]]
        delays = [float(t) - at for (t,), at in zip(printed(log, "DECISION"), due, strict=False)]
        if len(delays) < 2 or any(abs(delay - decision["ns"]) > 0.1 for delay in delays):
            return f"the decision pin's delays are {delays}"
    return ""


@pytest.mark.parametrize(
    ("part", "rate"),
    [
        ("ad9226", 36e6),
        ("ad9226", 10e6),
        ("ad9280", 27e6),
        ("ad7476a", 1e6),
        ("ad7606", 175e3),
        ("ads131m08", 8e3),
    ],
)
def test_a_part_gives_every_sample_and_has_no_complaint(tmp_path, part, rate):
    logs, top = simulate(tmp_path, part, rate, [FAST, SLOW])
    assert [complaints(log, top) for log in logs] == ["", ""]


@pytest.mark.parametrize(
    ("part", "rate", "changes", "complaint"),
    [
        ("ad9226", 72e6, [("65]", "80]"), ("3.5, 7", "0, 1")], "of the rate"),
        ("ad9280", 30e6, [("0, 25", "0, 5")], "an X"),
        (
            "ad7476a",
            1.09e6,
            [("khz = 1000", "khz = 1200"), ("_ns = 125", "_ns = 0")],
            "of the rate",
        ),
        ("ad7606", 190e3, [("3450", "4100")], "of t6"),
        ("ads131m08", 8e3, [("modes = [1]", "modes = [0]")], "of "),
    ],
)
def test_a_part_rejects_a_design_from_a_wrong_file(tmp_path, part, rate, changes, complaint):
    (log,), top = simulate(tmp_path, part, rate, [SLOW], changes)
    assert complaint in complaints(log, top)


def test_the_design_waits_for_its_pll_and_starts_again_when_the_lock_is_lost(tmp_path):
    slips = """initial begin
        @(negedge n26) #200 force chip.pll.LOCK = 0;
        #200 $display("FAULT %b", n26);
        #1000 release chip.pll.LOCK;
        chip.pll.LOCK = 1;
    end
    """
    (log,), _ = simulate(tmp_path, "ad9226", 36e6, [SLOW], events=slips)
    times = [float(time) for time, _ in printed(log, "CORE")]
    assert printed(log, "FAULT") == [["1"]]
    assert times[0] > 120_000
    assert times[-1] > times[0] + 100_000
