"""`verify` passes right Verilog, and fails on every kind of fault."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from folders import ROOM, command, edit, make_folder, model_of
from strategies import random_codes, random_model

from lnn_hw import LnnError, verify
from lnn_hw.flow import verify as flow
from lnn_hw.flow.folder import CORE, REPORT, Folder
from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder
from lnn_hw.hdl.styles import make_core
from lnn_hw.hdl.verilog import to_verilog
from lnn_hw.model.ports import layout
from lnn_hw.model.units.neurons import Knots, Neuron
from lnn_hw.tools import icarus, yowasp
from lnn_hw.verification import bulk, diagnose, plan, stimuli, vectors, verilog
from lnn_hw.verification.bench import Bench
from lnn_hw.verification.cases import Case, failures, timing
from lnn_hw.verification.subject import Subject

pytestmark = pytest.mark.slow
TINY = "input a, b: 0 .. 15 bits 4\noutput y: bit\nif a > b then y\n"
BY_HAND = """
module lnn_core (
    input clk, rst, s_axis_tvalid, m_axis_tready, input [7:0] s_axis_tdata,
    output s_axis_tready, output reg m_axis_tvalid, output reg [7:0] m_axis_tdata
);
    assign s_axis_tready = !m_axis_tvalid || m_axis_tready;
    initial m_axis_tvalid = 0;
    always @(posedge clk) begin
        if (s_axis_tready) m_axis_tvalid <= s_axis_tvalid;
        if (s_axis_tready) m_axis_tdata <= s_axis_tdata[3:0] > s_axis_tdata[7:4];
        if (rst) m_axis_tvalid <= 0;
    end
endmodule
"""
TUNED = "input a: 0 .. 15 bits 4\noutput y: bit\ntunable b = 5 in 0 .. 11 step 1\nif a > b then y\n"
TUNING = """
    input tune_valid, tune_write, tune_address, input [3:0] tune_data,
    output tune_ready, tune_refused, output reg [3:0] tune_value = 5
);
    assign tune_ready = tune_valid, tune_refused = tune_address || tune_write && tune_data > 11;
    always @(posedge clk) if (tune_valid && tune_write && !tune_refused) tune_value <= tune_data;
"""
TUNED_BY_HAND = BY_HAND.replace("\n);", f",{TUNING}").replace("s_axis_tdata[7:4]", "tune_value")
NARROW = """
input t, p, f: 0 .. 1000 step 1
output y: bit
if t > 990 then y
"""
INTERLOCK = "always if t in 400 .. 420 and p in 700 .. 720 and f in 100 .. 120 then y\n"
EVENTS = """
input a, b: 0 .. 255 step 1
output move: none | tap | push
tunable level = 200 in 150 .. 250 step 1
active = a > level until a < 100
decide when ends(active)
if since(starts(active)) < 37 then move is tap
if move was tap and mean(b over 4) > 128 then move is push
"""
CLIPS = """
input x: -128 .. 127 step 1
output side: rest | left
every recording up to 40
if mean(x over recording) > 30 then side is left
"""
BLOCKS = """
input x: -8 .. 8 bits 12
output y: bit
every 8192
if max(abs(x) over 512) > 1 and mean(x over 64) > 0 then y
"""


@pytest.fixture(autouse=True)
def less_cocotb(monkeypatch):
    monkeypatch.setattr(verilog, "ROUGH_CYCLES", 600)
    monkeypatch.setattr(verilog, "COCOTB_CYCLES", 40_000)


def by_hand(path, latency=1, rules=TINY, text=BY_HAND):
    Folder(path).save(model_of(rules), {})
    core = {"name": "lnn_core", "latency_cycles": latency, "interval_cycles": 1}
    Folder(path).write("core", core, {CORE: text})
    return path


def bulk_of(folder):
    here = Folder(folder)
    design = bulk.load(folder, [yowasp.read(CORE)], here.require("core")["name"])
    return bulk.Bulk(design, Subject(here.ports), timing(here.require("core")))


@pytest.mark.parametrize("style", ["parallel", "folded"])
@pytest.mark.parametrize(
    ("seed", "options"),
    [(1, {}), (3, {"numbers": True, "small": True}), (4, {"time": True})],
)
def test_random_rules_and_networks_equal_the_reference(tmp_path, style, seed, options):
    model = random_model(seed + 10 * (style == "folded"), **options)
    here = Folder(make_folder(tmp_path, model, style=style, expose=["c0"]))
    subject, core = Subject(here.ports), here.require("core")
    promised = timing(core)
    chosen = vectors.within(vectors.choose(subject, promised.pace).cases, 20_000)
    icarus.compile_design(tmp_path, [CORE], "lnn_core")
    wires = {"watch": [probe["wire"] for probe in core["probes"].values()]}
    probed = random_codes(model.inputs, 2 * subject.graph.stride, seed)
    cases = [
        *plan.share(subject, chosen, 0, max(150 // promised.interval, 8)),
        *plan.rough(subject, chosen, promised, 300)[:2],
        Case("probed", subject.completed(probed[None]), wires),
    ]
    watched = Bench(tmp_path, "lnn_core", subject, promised).run(cases)
    outcomes = watched + bulk_of(tmp_path).run(chosen)
    assert [diagnose.describe(subject, outcome) for outcome in failures(outcomes)] == []
    assert sum(len(o.results) for o in outcomes) >= sum(c.samples for c in chosen) // model.every
    assert watched[-1].record.changes.keys() == set(wires["watch"])
    assert diagnose.differing(subject, watched[-1], core["probes"]) == []


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """A model in which one neuron decides, and its folder."""
    model = model_of("input a, b: 0 .. 1023 bits 10\noutput y: bit\nif a > 5 then y\n")
    neuron = Neuron("hidden", {"a": 5, "b": -3}, -900, 8, Knots(-4, 0, (0, 1, 3, 6, 9, 12, 14, 15)))
    middle = replace(neuron, name="middle", weights={}, activation=Knots(-4, 0, (7,)))
    choice = replace(model.units[-1], scores=("middle", "hidden"))
    model = replace(model, units=(neuron, middle, choice))
    return model, make_folder(tmp_path_factory.mktemp("dense"), model, style="parallel", mhz=5)


@pytest.mark.parametrize(
    "change",
    [
        {"weights": {"a": 5, "b": -4}},
        {"bias": -901},
        {"activation": Knots(-4, 0, (0, 1, 3, 8, 9, 12, 14, 15))},
    ],
)
def test_a_corrupted_weight_or_table_fails(dense, tmp_path, change):
    model, folder = dense
    corrupt = replace(model, units=(replace(model.units[0], **change), *model.units[1:]))
    shutil.copytree(folder, tmp_path / "right")
    shutil.copy(make_folder(tmp_path / "wrong", corrupt, mhz=5) / CORE, tmp_path / "right")
    with pytest.raises(flow.Mismatch, match=r"(?s)edited.*input: +a = .*reference.*hardware"):
        verify(tmp_path / "right")
    assert Folder(tmp_path / "right").report()["verify"]["mismatches"] > 0
    assert "s_axis_tdata" in (tmp_path / "right" / flow.WAVEFORM).read_text()


def test_a_mismatch_names_the_first_signal_that_differs(copy_of):
    folder = copy_of("folded")
    here = Folder(folder)
    # The same core, against a model whose `loud` has moved a little.
    core = here.require("core")
    here.save(model_of(ROOM.replace("100 +- 250", "140 +- 250")), {})
    here.write("core", core)
    with pytest.raises(flow.Mismatch, match="first named signal that differs is 'loud'"):
        verify(folder, vectors=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[3:0] > s", "[3:0] >= s", r"a = (\d+) .*b = \1 "),
        ("> s_axis_tdata[7:4]", "> s_axis_tdata[7:4] | 8'h80", "spare bits"),
        ("> s_axis_tdata[7:4]", "> s_axis_tdata[7:4] ? 1 : 1'bx", "X or Z"),
        ("assign s_axis_tready", "wire unused", "X or Z"),
        ("if (rst) m_axis_tvalid <= 0;", "", "belongs to no sample"),
        ("if (s_axis_tready) m_axis_tdata", "m_axis_tdata", "changed or vanished"),
        ("<= s_axis_tvalid;", "<= 1;", "belongs to no sample"),
        ("<= s_axis_tvalid;", "<= 0;", "hangs"),
        ("endmodule", "", "cannot compile"),
    ],
)
def test_each_fault_of_a_hand_edit_is_caught(tmp_path, old, new, message):
    edit(by_hand(tmp_path), old, new)
    with pytest.raises(LnnError, match=message):
        verify(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("> tune_value", "> (tune_value == 9 ? 8 : tune_value)", "a = 9 .*\n.*b = 9 [(]code 9"),
        ("tune_value = 5", "tune_value = 4", "reads 4, not 5"),
        ("tune_data > 11", "tune_data > 12", "a write of 12 .* was not refused"),
        (" && !tune_refused", "", "reads 12, not"),
        ("clk) if (tune_valid", "clk) if (rst) tune_value <= 5; else if (tune_valid", "reads 5,"),
    ],
)
def test_each_fault_of_a_tunable_is_caught(tmp_path, old, new, message):
    edit(by_hand(tmp_path, 1, TUNED, TUNED_BY_HAND), old, new)
    with pytest.raises(flow.Mismatch, match=message):
        verify(tmp_path)


def test_a_right_tunable_passes_at_every_value(tmp_path):
    assert verify(by_hand(tmp_path, 1, TUNED, TUNED_BY_HAND))["kinds"]["all inputs"] == 16 * 12


@pytest.mark.parametrize(
    ("rules", "old", "new", "style"),
    [
        (NARROW + INTERLOCK, INTERLOCK, "", "parallel"),
        (EVENTS, "< 37", "< 38", "parallel"),
        (EVENTS, "a > level", "a >= level", "folded"),
        (CLIPS, "> 30", "> 31", "folded"),
        (BLOCKS, "over 512) > 1", "over 512) > 1.1", "folded"),
    ],
    ids=["interlock", "duration", "tunable", "clips", "blocks"],
)
def test_with_no_rows_a_core_passes_and_that_of_nearly_the_same_rules_fails(
    tmp_path, monkeypatch, rules, old, new, style
):
    monkeypatch.setattr(vectors, "SAMPLES", 1 << 16)
    section = verify(right := make_folder(tmp_path / "right", rules, style=style))
    assert section["vectors"] >= (500 if rules == CLIPS else 1000)
    assert section["coverage"]["not_reached"] == section["coverage"]["unreachable"] == []

    wrong = Folder(make_folder(tmp_path / "wrong", rules.replace(old, new), style=style))
    Folder(right).write("core", wrong.require("core"), {CORE: wrong.verilog()})
    with pytest.raises(flow.Mismatch, match="differs from the reference"):
        verify(right)


def test_a_board_replays_events_and_tunables(tmp_path, cxx):
    section = verify(make_folder(tmp_path, EVENTS, style="parallel"), port="sim")
    assert (section["mismatches"], section["vectors"] > 100) == (0, True)


def learning_graph(step):
    """A tunable that follows the highest sample upwards, and whether a sample exceeds it."""
    g = Builder([4])
    x, limit = g.add(ops.Input(0, 4)), g.register(ops.Range(0, 11), 5, tunable="b")
    above = g.names["y"] = g.add(ops.Compare(1), g.dot([(x, 1), (limit, -1)]))
    g.update(limit, g.dot([(limit, 1), (above, step)]))
    return g.finish([above])


@pytest.mark.parametrize(("lanes", "step"), [(None, 1), (1, 1), (None, 2)])
def test_what_a_chip_learns_is_checked(lanes, step):
    subject = Subject(replace(layout(model_of(TUNED)), graph=learning_graph(1)))
    core = make_core(learning_graph(step), [1], lanes=lanes)
    section = {"name": "lnn_core", "latency_cycles": core.latency, "interval_cycles": core.interval}
    streams = stimuli.signals(subject, 64, 16, np.random.default_rng(0))
    chosen = vectors.Vectors([Case("any", streams)])
    verdict = verilog.check(to_verilog(core).encode(), section, subject, chosen)
    assert bool(verdict.problem) == (step != 1), verdict.problem
    assert verdict.section["vectors"] >= 1024 or verdict.problem


def test_only_the_first_rules_that_decide_nothing_are_printed(tmp_path, capsys):
    hidden = "".join(f"if a > b and a > {k} then y\n" for k in range(2, 6))
    assert len(verify(by_hand(tmp_path, rules=TINY + hidden))["coverage"]["unreachable"]) == 4
    printed = capsys.readouterr().err
    assert (printed.count("Unreachable: "), "1 more: see report.json" in printed) == (3, True)


def test_the_latency_is_checked_to_the_cycle(tmp_path):
    with pytest.raises(flow.Mismatch, match="latency is 1 cycle, not the stated 2"):
        verify(by_hand(tmp_path, latency=2))
    (outcome,) = bulk_of(tmp_path).run([Case("any", stimuli.exhaustive((4, 4))[:, None])])
    assert "latency is 1 cycle," in outcome.fault


def test_the_bulk_simulator_finds_what_cocotb_had_no_time_for(tmp_path, monkeypatch):
    monkeypatch.setattr(verilog, "COCOTB_ROWS", 8)
    monkeypatch.setattr(verilog, "ROUGH_CYCLES", 3)
    assert verify(by_hand(tmp_path), vectors=5000)["kinds"]["random"] == 5000
    edit(tmp_path, "> s_axis_tdata[7:4]", "> s_axis_tdata[7:4] && s_axis_tdata != 8'h2b")
    with pytest.raises(flow.Mismatch, match=r": 1 of (?s:.*)a = 11 .*b = 2 "):
        verify(tmp_path)


def test_a_reset_that_spares_a_result_on_its_way_is_caught(tmp_path):
    rules = """
    input x, y: 0 .. 255 step 1
    output alarm: bit
    every 4
    if max(x over 4) - min(y over 4) > 240 then alarm
    """
    here = Folder(make_folder(tmp_path, rules, style="parallel"))
    text = here.verilog().decode()
    # The last stage's mark of validity counts only in the one cycle of four that has a result.
    *_, following = re.findall(r"valid\d+ <= (\w+);", text)
    edit(tmp_path, f"assign {following} = rst ? 1'h0", f"assign {following} = rst ? 1'h1")
    with pytest.raises(flow.Mismatch, match="belongs to no sample"):
        verify(tmp_path)


def test_logic_that_the_bulk_simulator_cannot_take_goes_to_cocotb(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(verilog, "COCOTB_ROWS", 256)
    late = "reg late = 0; always @(negedge clk) late <= rst; assign s_axis_tready = !late &&"
    edit(
        by_hand(tmp_path),
        "assign s_axis_tready = !m_axis_tvalid || m_axis_tready",
        f"{late} (!m_axis_tvalid || m_axis_tready)",
    )
    section = verify(tmp_path)
    assert section["under_cocotb"] == section["vectors"] > 256
    assert "cocotb takes more vectors" in capsys.readouterr().err


def test_the_command_reports_and_exits_by_the_result(tmp_path):
    (tmp_path / "rows.csv").write_text("b,a\n1,2\n3,3\n")
    done = command("verify", by_hand(tmp_path), tmp_path / "rows.csv")
    section = json.loads((tmp_path / REPORT).read_text())["verify"]
    assert (done.returncode, section["mismatches"]) == (0, 0)
    assert (section["kinds"]["rows"], section["kinds"]["all inputs"]) == (2, 256)
    assert f"0 mismatches in {section['vectors']:,} vectors" in done.stdout

    edit(tmp_path, "[3:0] > s", "[3:0] >= s")
    done = command("verify", tmp_path)
    assert done.returncode == 1
    assert "mismatch.vcd" in done.stderr
    assert "Traceback" not in done.stderr
