# amaranth: UnusedElaboratable=no
"""No check passes on no results, and each one fails a core whose output is tied to a constant."""

import re
import shutil
from functools import cache

import numpy as np
import pytest
from folders import make_folder, model_of
from lnn_hw.sim.chip import Chip

from lnn_hw import LnnError, verify
from lnn_hw.cli import bitstream
from lnn_hw.data.rows import Rows
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.flow.live import live_advice
from lnn_hw.flow.verify import Mismatch
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.top import Top
from lnn_hw.model.ports import layout
from lnn_hw.tools import icarus, implement
from lnn_hw.verification import board, evidence, netlist, pin_streams, search, top_level, vectors
from lnn_hw.verification.bulk import load
from lnn_hw.verification.cases import DECIDING, ROWS
from lnn_hw.verification.evidence import ComparedResults, NothingCompared
from lnn_hw.verification.subject import Subject

AX = "rate 100 Hz\ninput ax: -1.5 .. 1.5 g step 0.01\noutput o: bit\n"
MODELS = {
    "block": AX + "every 1024\nif mean(ax over 64) > 1.2 then o\n",
    "recording": AX + "every recording up to 400\nif ax > 1 for 20 then o\n",
    "event": AX + "decide when starts(ax > 1 for 300)\nif ax > 1.2 then o\n",
    "wait": AX + "tunable limit = 1 in 0 .. 1.4 step 0.1\nalways if ax > limit for 3000 then o\n",
    "silent": AX + "decide when ax > 1 and ax < 0\nif ax > 1.2 then o\n",
}
WIDE = "input a, b: 0 .. 65535 step 1\noutput o: bit\n"
BOTH_VALUES = "Every output took at least two values."


@pytest.fixture(autouse=True)
def few_vectors(monkeypatch):
    monkeypatch.setattr(vectors, "SAMPLES", 1 << 14)
    monkeypatch.setattr(vectors, "RESULTS", 16)
    monkeypatch.setattr(vectors, "COPIES", 64)
    monkeypatch.setattr(vectors, "LONGEST_SEARCHED", 256)
    monkeypatch.setattr(search, "POPULATION", 1 << 16)
    monkeypatch.setattr(pin_streams, "EFFORT", 10**8)
    monkeypatch.setattr(vectors, "_latest", {})


@pytest.fixture(scope="module")
def cores(tmp_path_factory):
    return cache(lambda name: make_folder(tmp_path_factory.mktemp(name), MODELS[name], mhz=12))


@pytest.fixture
def core(cores, tmp_path):
    return lambda name: shutil.copytree(cores(name), tmp_path / name)


def tie(folder, level=0):
    """Ties the first output to a constant."""
    text = (folder / CORE).read_text()
    text, count = re.subn(r"(assign m_axis_tdata\[0\] =).*", rf"\1 {level};", text)
    assert count == 1
    (folder / CORE).write_text(text)
    return folder


def test_the_judgement_fails_on_no_result_and_names_an_output_with_one_value():
    rules = "input a: 0 .. 9\noutput p, q: bit\nif a > 3 then p\nif a > 4 then q\n"
    seen = ComparedResults(layout(model_of(rules)).outputs, {"q": evidence.too_long(1234)})
    with pytest.raises(NothingCompared, match=r"The test compared no result.*Give rows"):
        seen.judge("The test")
    seen.add(np.array([[0, 0], [1, 0], [1, 0]]))
    section = seen.judge("The test")
    assert (section["results"], section["values"], seen.lacking) == (3, {"p": 2, "q": 1}, [1])
    assert list(bitstream.compared(section)) == [
        "3 results were compared. The output 'q' was always 0: the shortest stream found to "
        "change it has 1,234 samples, which is more than this check has time for.",
        "Every other output took at least two values.",
    ]


def bench(folder):
    icarus.compile_design(folder, ["lnn_core_tb.v", CORE], "lnn_core_tb")
    return icarus.run(folder, seconds=60)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["block", "recording", "event", "wait"])
def test_the_verilog_bench_sees_both_values(core, name):
    done = bench(folder := core(name))
    assert re.match(rf"PASS: [1-9]\d* results\n{BOTH_VALUES}", done.stdout)
    for level in 0, 1:
        done = bench(tie(folder, level))
        assert (done.returncode != 0, "FAIL: result" in done.stdout) == (True, True)


@pytest.mark.slow
def test_the_verilog_bench_names_an_output_that_cannot_change(tmp_path):
    rules = 'input a: 0 .. 9\noutput "100%d é\\"": bit\nif a > 5 and a < 3 then "100%d é\\""\n'
    said = bench(make_folder(tmp_path, rules)).stdout
    assert "The output '100%d é\"' was always 0: no input can change it." in said


def chip_behind(folder, link):
    here = Folder(folder)
    goal = BuildGoal.of("icebreaker", link) if link in ("uart", "spi") else None
    options = (goal or BuildGoal.of("icebreaker", sensor=link)).link
    pace = CorePace.of(here.require("core"))
    top = Top(here.ports, "lnn_core", options.slowest(here.ports, pace), pace)
    (folder / "top.il").write_text(top.rtlil("top"))
    sources = ["read_rtlil top.il", f"read_verilog {CORE}", *netlist.probing("lnn_core")]
    return Chip(load(folder, sources, "top")), top


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "link", "direct"),
    [
        ("block", "spi", False),
        ("block", "adxl345:spi", True),
        ("recording", "uart", False),
        ("recording", "adxl345:spi", True),
        ("event", "uart", False),
        ("event", "lis3dh", True),
        ("wait", "adxl345:spi", True),
    ],
)
def test_the_check_from_pins_to_pins_sees_both_values(core, name, link, direct):
    run = top_level.check(*chip_behind(folder := core(name), link), 8)
    assert (set(run.results), run.verdict["findings"]) == ({0, 1}, [BOTH_VALUES])
    assert (run.verdict["results"], run.direct > 0) == (len(run.results), direct)
    with pytest.raises(LnnError, match="In a simulation of the top level's netlist"):
        top_level.check(*chip_behind(tie(folder), link), 8)


INVERTED_PORTS = """
module inner(input clk, rst, s_axis_tdata, s_axis_tvalid, output s_axis_tready, m_axis_tvalid,
             output reg [3:0] m_axis_tdata = 0);
  assign s_axis_tready = 1, m_axis_tvalid = 1;
  always @(posedge clk)
    if (rst) m_axis_tdata <= 0;
    else if (s_axis_tvalid) m_axis_tdata <= s_axis_tdata ? m_axis_tdata + 1 : m_axis_tdata;
endmodule
module top(input clk, output [3:0] ones, output reg [7:0] timer = 0);
  reg running = 0, low = 0, idle = 1;
  always @(posedge clk) timer <= timer + 1;
  always @(posedge clk) {running, low, idle} <= {~timer[7], timer[0], ~timer[6]};
  inner core(clk, ~running, ~low, ~idle, , , ones);
endmodule
"""


def test_a_core_is_fed_and_its_link_stands_still_behind_inverters(tmp_path):
    (tmp_path / "top.v").write_text(INVERTED_PORTS)
    chip = Chip(load(tmp_path, ["read_verilog top.v", *netlist.probing("inner")], "top"))
    chip.advance(4)
    assert chip.feed("core", np.array([[1], [0], [1], [1], [1], [0]], np.uint8), 5, pause=True)
    assert (chip["ones"], chip["timer"]) == (4, 4)


@pytest.mark.slow
def test_a_links_count_of_a_block_keeps_step_with_samples_that_go_straight_in(core, monkeypatch):
    monkeypatch.setattr(pin_streams, "EFFORT", 10**6)
    run = top_level.check(*chip_behind(core("block"), "uart"), 8)
    assert (sorted(run.results), run.samples + run.direct) == ([0, 1], 8 + 2 * 1024)
    assert run.samples < 100


@pytest.mark.slow
def test_a_sample_that_comes_twice_does_not_fail_a_right_top_level(tmp_path):
    chip, top = chip_behind(make_folder(tmp_path, WIDE + "if a > b then o\n"), "spi")
    assert top_level.through_host(chip, top, np.array([[2, 1], [1, 2], [2, 1]]), False).samples == 2


@pytest.mark.slow
def test_every_check_fails_a_core_that_never_has_a_result(core):
    done = bench(folder := core("silent"))
    assert (done.returncode != 0, "The bench compared no result" in done.stdout) == (True, True)
    with pytest.raises(NothingCompared, match="from pins to pins compared no result"):
        top_level.check(*chip_behind(folder, "spi"), 8)
    with pytest.raises(NothingCompared, match="`verify` compared no result"):
        verify(folder)
    assert "verify" not in Folder(folder).report()


@pytest.mark.slow
def test_a_few_vectors_on_the_netlist_still_show_both_values(core):
    here, device = Folder(folder := core("event")), BuildGoal.of("icebreaker").board.device

    def check():
        implement.synthesise(folder, [CORE], "lnn_core", device, keep="lnn_core")
        return netlist.check(folder, here.ports, here.require("core"), device, 1)

    assert check()["values"] == {"o": 2}
    tie(folder)
    with pytest.raises(LnnError, match="Synthesis changed what the core computes"):
        check()


@pytest.mark.slow
def test_a_board_gets_a_stream_that_outlasts_a_long_wait(core, monkeypatch, cxx):
    monkeypatch.setattr(board, "SAMPLES", 100)
    with pytest.raises(Mismatch, match=r"(?s)The board on sim differs.*reference: o = 1"):
        verify(tie(core("wait")), port="sim")


@pytest.mark.slow
def test_a_board_is_told_when_a_wait_is_too_long_for_it(monkeypatch):
    monkeypatch.setattr(board, "SAMPLES", 100)
    monkeypatch.setattr(board, "LONGEST", 1000)
    subject = Subject(layout(model_of(MODELS["wait"])))
    cases, reasons = board.share(subject, vectors.choose(subject, 1), None)
    assert max(case.length for case in cases) <= 1000
    assert re.match(
        r"the shortest stream found to change it has [3-6],\d\d\d samples", reasons["o"]
    )


@pytest.mark.slow
def test_verify_fails_a_tied_output_on_rows_that_trip_it_after_a_long_wait(core, monkeypatch):
    monkeypatch.setattr(vectors, "WAIT_CYCLES", 1000)
    section = verify(folder := core("wait"))
    assert "a rule waits for 3,000 samples" in section["constant"]["o"]
    rows = {"ax": np.repeat([0, 1.4, 0], [5000, 3001, 5000])}
    assert verify(folder, rows)["findings"] == [BOTH_VALUES]
    with pytest.raises(Mismatch, match=r"sample 8000 (?s:.*)reference: o = 1"):
        verify(tie(folder), rows)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_row_that_makes_a_rule_decide_is_among_the_vectors(seed):
    """The rule holds once, somewhere in one of three recordings, after a wait."""
    rng = np.random.default_rng(seed)
    every, wait = (1, 16, 50)[seed], int(rng.integers(2, 2000))
    rules = f"{WIDE}every {every}\nalways if a > 4321 for {wait} then o\n"
    subject = Subject(layout(model_of(rules)))
    codes, first = rng.integers(0, 4321, (600_000, 2)), np.arange(600_000) % 200_003 == 0
    start = 200_003 * seed + int(rng.integers(0, 190_000))
    codes[start : start + wait, 0] += 5000
    rows = Rows(codes, {}, first)
    other = Rows(codes[:100], {})
    for tables in [rows], [other, rows]:
        cases = vectors.choose(subject, 1, tables).cases
        tripping = [
            case.streams[row // case.length, : row % case.length + 1, 0]
            for case in cases
            if case.kind in (DECIDING, ROWS)
            for due, results in [subject.run(subject.graph, case.streams)]
            for row in due[results[:, 0] == 1]
        ]
        sample_bytes = codes[start : start + wait, 0].astype(np.uint16).tobytes()
        assert any(sample_bytes in stream.tobytes() for stream in tripping)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        "always if (a in 4000 .. 4003 and b > 9) for 70000 then o",
        "decide when since(starts(a > 60000)) == 70000\nif b == 77 then o",
        "every 64\nif max(a over 8) - min(a over 8) > 30000 for 70000 then o",
    ],
    ids=["level", "delay", "oscillation"],
)
def test_what_follows_a_long_wait_is_reached_with_no_rows(monkeypatch, rule):
    monkeypatch.setattr(vectors, "LONGEST_WAIT", 1 << 18)
    subject = Subject(layout(model_of(WIDE + rule)))
    chosen = vectors.choose(subject, 1)
    results = [subject.expect(case.streams)[1] for case in chosen.cases]
    assert (chosen.coverage["not_reached"], set(np.concatenate(results).flat)) == ([], {0, 1})


@pytest.mark.parametrize(
    ("rate", "interval", "advice"),
    [
        ("10 MHz", 1, "use --sensor.* ad9226"),
        ("10 MHz", 5, "needs a clock of 50 MHz"),
        ("16 kHz", 5, "use --sensor.* inmp441"),
    ],
)
def test_a_sensor_is_advised_only_if_one_keeps_up(rate, interval, advice):
    ports = layout(model_of(f"rate {rate}\ninput x: 0 .. 255\noutput o: bit\nif x > 9 then o\n"))
    said = live_advice(BuildGoal.of("icebreaker").link, ports, CorePace(interval))
    assert re.search(advice, said)
    assert ("--sensor" in said, "lis3dh" in said) == ("--sensor" in advice, False)


def test_no_sensor_is_advised_for_more_channels_than_any_gives_at_the_rate():
    rules = "rate 10 MHz\ninput x, y: 0 .. 255\noutput o: bit\nif x > y then o\n"
    said = live_advice(BuildGoal.of("icebreaker").link, layout(model_of(rules)), CorePace(1))
    assert re.search("No built-in sensor .* your own design", said)
