"""Anomaly outputs: the language, training on healthy rows, and learning on the chip.

All the data is synthetic.
"""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from graphs import check_tuning, output_widths
from typer.testing import CliRunner

import lnn_hw
from lnn_hw.cli import app
from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.hdl.styles import make_core
from lnn_hw.learn.false_alarms import limit
from lnn_hw.learn.learners.anomaly import sensor_faults, signals
from lnn_hw.learn.learners.anomaly.modes import find_modes, widening
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

WRITTEN = """
input x: 0 .. 100 step 1
input y: -5 .. 5 step 0.5
input gear: low | high
input learn: bit
output odd: anomaly
normal slow = x in 10 .. 20 and y in -1 .. 1 and gear is low
normal fast = x in 50 .. 70 and y - 0.02 * x in 0 .. 2
if x > 95 then odd
if x < 2 or x > 90 then not odd
"""
FAN = "input speed, current, heat: -100 .. 200 step 0.1\noutput anomaly: anomaly\n"


def fan(count, seed):
    """Three speeds, one after the other. The current follows the speed."""
    rng = np.random.default_rng(seed)
    speed = 20 + 30 * (np.arange(count) * 3 // count) + 2 * rng.normal(size=count)
    current, heat = 0.5 * speed + 0.2 * rng.normal(size=count), rng.normal(40, 1, count)
    return pd.DataFrame({"speed": speed, "current": current, "heat": heat})


def flagged(folder, table):
    return lnn_hw.predict(folder, table)["anomaly"].mean()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    lnn_hw.train(FAN, fan(900, 0), out=(path := tmp_path_factory.mktemp("fan")))
    return path


@pytest.mark.parametrize("rules", [WRITTEN, WRITTEN.replace("learn", "idle")])
def test_the_flag_is_the_written_ranges_on_every_reading(rules):
    codes = np.mgrid[:101, :21, :2, :1].reshape(4, -1).T
    x, y, gear = codes[:, 0], codes[:, 1] / 2 - 5, codes[:, 2]
    slow = (x >= 10) & (x <= 20) & (abs(y) <= 1) & (gear == 0)
    fast = (x >= 50) & (x <= 70) & (abs(50 * y - x - 50) <= 50)
    model = file.loads(file.dumps(compile_rules(parse(to_text(parse(rules))))))
    flags, scores = decisions(model.graph, codes)[1].T
    assert ((scores > 64) == ~(slow | fast)).all()
    assert (flags == ((x > 95) | ~(slow | fast | (x < 2) | (x > 90)))).all()


def test_why_names_the_feature_and_the_distance(tmp_path):
    lnn_hw.train(WRITTEN, out=tmp_path)
    table = pd.DataFrame({"x": [15, 23, 99, 1], "y": 0, "gear": "low"})
    found = lnn_hw.predict(tmp_path, table, why=True)
    assert list(found.columns) == ["odd", "odd_score", "why"]
    assert found["why"].tolist() == [
        "all is normal for slow",
        "x is 23: 3 above its normal 10 .. 20 for slow",
        "x > 95",
        "x < 2",
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("output y: bit\nnormal a = x in 1 .. 2", "no output reads this line"),
        ("output y, z: anomaly", "an anomaly already"),
        ("output y: anomaly\nnormal a = x + 1", "is a number"),
        ("output y: anomaly\notherwise y", "decide otherwise"),
        ("output y: anomaly\ny += 1", "takes no points"),
        ("output y: anomaly\ny_score = x", "used twice"),
        ("output y: bit\ninput z: anomaly", "only a plain output"),
    ],
)
def test_a_misused_anomaly_is_refused_with_its_place(line, message):
    with pytest.raises(lnn_hw.LnnError, match=rf"<rules>:\d+:\d+: .*{message}"):
        parse(f"input x: 0 .. 9\n{line}\n")


def test_healthy_rows_pass_and_each_kind_of_fault_is_flagged(folder):
    fresh = fan(3000, 1)
    assert 0 < flagged(folder, fresh) <= 0.015
    assert flagged(folder, fresh.assign(heat=fresh["heat"] + 7)) > 0.95
    assert flagged(folder, fresh.assign(speed=35, current=17.5)) == 1  # Between two speeds.
    assert flagged(folder, fresh.assign(current=fresh["current"] + 1.5)) > 0.95  # Still in range.


def test_the_learned_rules_compile_and_train_again(folder, tmp_path):
    text, rows = lnn_hw.explain(folder), fan(300, 2).assign(heat=np.linspace(30, 50, 300))
    assert len(re.findall("(?m)^normal", text)) == 3
    for data in (None, fan(900, 0)):
        lnn_hw.train(text, data, out=tmp_path)
        assert lnn_hw.predict(tmp_path, rows).equals(lnn_hw.predict(folder, rows))


def test_the_report_scores_test_rows_and_names_the_cause(tmp_path):
    test = fan(600, 1).assign(anomaly=np.arange(600) % 2)
    test["heat"] += 9 * test["anomaly"]
    section = lnn_hw.train(FAN, fan(900, 0), test=test, out=tmp_path, false_alarms=0.05)["anomaly"]
    assert section["faults_flagged"] == 1
    assert 0.02 < section["false_alarms"] < 0.075
    assert section["auc"] > 0.99
    assert section["alarms"][0]["feature"] == "heat"


def test_too_few_rows_say_how_many_are_needed(tmp_path):
    with pytest.raises(lnn_hw.LnnError, match=r"needs 99 rows.* there are 98.*alarms 0\.011 "):
        lnn_hw.train(FAN, fan(98, 0), out=tmp_path)
    lnn_hw.train(FAN, fan(99, 0), out=tmp_path)


@pytest.mark.slow
def test_excused_rows_are_not_learned_from(tmp_path):
    rows = fan(900, 0).assign(starting=np.arange(900) % 10 == 0)
    rows.loc[rows["starting"], "heat"] = 20
    lnn_hw.train(f"{FAN}input starting: bit\nif starting then not anomaly", rows, out=tmp_path)
    assert flagged(tmp_path, rows[rows["starting"]]) == 0
    assert flagged(tmp_path, rows[rows["starting"]].assign(starting=False)) == 1


def test_a_few_labelled_faults_reveal_a_faint_one(tmp_path):
    x = np.random.default_rng(0).normal(size=(1415, 6))
    x[1000:] += 1.7
    table = pd.DataFrame(x, columns=list("abcdef")).assign(anomaly=np.arange(1415) >= 1000)
    rules, found = "input a, b, c, d, e, f: -9 .. 9 step 0.01\noutput anomaly: anomaly", []
    for count in (1000, 1015):
        lnn_hw.train(rules, table[:count], out=tmp_path)
        found.append(flagged(tmp_path, table[1015:]))
    assert found[0] < 0.5 < 0.75 < found[1]


def test_inputs_with_labels_keep_to_those_seen(tmp_path):
    rules = "input gear: a | b | c\ninput door: bit\noutput anomaly: anomaly"
    lnn_hw.train(rules, pd.DataFrame({"gear": ["a", "b"] * 60, "door": 0}), out=tmp_path)
    rows = pd.DataFrame({"gear": list("abca"), "door": [0, 0, 0, 1]})
    assert lnn_hw.predict(tmp_path, rows)["anomaly"].tolist() == [0, 0, 1, 1]


@pytest.mark.slow
def test_a_stream_gets_features_that_hear_a_new_tone(tmp_path):
    time = np.arange(64 * 300)
    x = np.random.default_rng(0).normal(size=len(time)) + 2 * np.sin(2 * time)
    table = pd.DataFrame({"x": (x + (time >= 64 * 250) * 2 * np.sin(0.3 * time)).round(2)})
    rules = lnn_hw.init(table[:12800], healthy=True, rate=1000, every=64)
    assert lnn_hw.train(rules, table[:12800], out=tmp_path, cells=600)["cells"] <= 600
    found = lnn_hw.predict(tmp_path, table, why=True).query("due == 1")
    assert found["anomaly"][200:250].sum() <= 1
    assert found["anomaly"][250:].mean() > 0.95
    assert "Hz" in found["why"].iloc[-1]


GRIP = """
input a, b, c: -200 .. 200 step 0.1
output anomaly: anomaly
every 4
"""


def grips(count, seed, radius=50):
    """Blocks whose means of `a` and `b` lie on a ring, which no few ranges describe."""
    rng = np.random.default_rng(seed)
    turn = rng.uniform(0, 2 * np.pi, count).repeat(4)
    ring = radius * np.c_[np.cos(turn), np.sin(turn), np.cos(3 * turn)]
    return pd.DataFrame(ring + rng.normal(size=ring.shape), columns=list("abc"))


@pytest.mark.slow
def test_prototypes_notice_a_new_mixture_of_ordinary_values(tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    lnn_hw.train(GRIP, grips(600, 0), out=first)
    fresh = grips(1500, 1)
    odd = fresh.assign(c=fresh["c"] + 40 * np.sign(-fresh["c"]))
    healthy, mixed = (lnn_hw.predict(first, rows).query("due == 1") for rows in (fresh, odd))
    assert healthy["anomaly"].mean() <= 0.02
    assert mixed["anomaly"].mean() > 0.7
    text = lnn_hw.explain(first)
    assert "distance_from_healthy in 0 .." in text
    for data in (None, grips(600, 0)):
        lnn_hw.train(text, data, out=again)
        assert lnn_hw.predict(again, odd).equals(lnn_hw.predict(first, odd))


STROKES = """
input a, b: -200 .. 200 step 0.1
output anomaly: anomaly
every recording up to 32
"""


def strokes(folder, sizes, sign):
    """Writes clips of one swing, in the order of their `sizes`. `b` is `a` times a `sign`."""
    rng, swing = np.random.default_rng(len(sizes)), np.sin(np.linspace(0, 2 * np.pi, 32))
    folder.mkdir()
    for number, size in enumerate(sizes):
        clip = size * np.c_[swing, sign * np.roll(swing, rng.integers(4))]
        table = pd.DataFrame(clip + rng.normal(size=clip.shape), columns=list("ab"))
        table.round(1).to_csv(folder / f"{number:03}.csv", index=False)
    return folder


@pytest.mark.slow
def test_clips_in_sorted_order_do_not_drift_and_a_broken_correlation_is_flagged(tmp_path):
    sizes = np.geomspace(10, 100, 300)
    out = tmp_path / "out"
    report = lnn_hw.train(STROKES, strokes(tmp_path / "healthy", sizes, 1), out=out)
    assert report["anomaly"]["wandering"] == []
    usual, mirrored = (
        lnn_hw.predict(out, strokes(tmp_path / name, sizes[::3], sign))["anomaly"].dropna()
        for name, sign in (("usual", 1), ("mirrored", -1))
    )
    assert usual.mean() <= 0.03
    assert mirrored.mean() > 0.95


def test_within_a_line_the_score_is_the_distance_as_a_share_of_its_limit():
    rules = """
    input x, y: 0 .. 100 step 1
    output odd: anomaly
    distance_from_healthy = abs(x - 50)
    normal usual = y in 10 .. 30 and distance_from_healthy in 0 .. 32
    """
    x, y = np.mgrid[:101, :101].reshape(2, -1)
    flags, scores = decisions(compile_rules(parse(rules)).graph, np.c_[x, y], None)[1].T
    holds = (abs(y - 20) <= 10) & (abs(x - 50) <= 32)
    assert np.array_equal(flags == 0, holds)
    assert np.allclose(scores[holds] / 64, abs(x[holds] - 50) / 32, atol=0.04)


@pytest.mark.slow
def test_a_constant_and_whole_recordings_are_learned(tmp_path):
    x = np.random.default_rng(0).integers(40, 50, 800)
    table = pd.DataFrame({"x": x, "level": 3, "run": np.arange(800) // 8})
    rules = "input x, level: 0 .. 99 step 1\noutput anomaly: anomaly\n"
    lnn_hw.train(rules.replace("x, ", ""), table, out=tmp_path)
    assert [flagged(tmp_path, table.assign(level=level)) for level in (3, 4)] == [0, 1]
    lnn_hw.train(rules + "recording from run\nevery recording up to 8", table, out=tmp_path)
    assert [flagged(tmp_path, table.assign(x=x + more)) for more in (0, 20)] == [0, 1]


def test_a_fault_anywhere_in_a_block_marks_its_result(tmp_path):
    rules = "input x: 0 .. 9 step 1\noutput anomaly: anomaly\nevery 4\n"
    x = np.array([1, 1, 1, 1, 1, 9, 1, 1, 1, 1, 1, 1])
    test = pd.DataFrame({"x": x, "anomaly": x > 1})
    section = lnn_hw.train(rules + "normal a = max(x over 4) in 0 .. 2", test=test, out=tmp_path)
    assert (section["false_alarms"], section["faults_flagged"]) == (0, 1)


def test_other_outputs_cannot_be_trained_on_an_earlier_anomaly(tmp_path):
    rules = FAN + "output stop: bit\nif anomaly was 1 then stop"
    with pytest.raises(lnn_hw.LnnError, match="a file of its own"):
        lnn_hw.train(rules, fan(120, 0).assign(stop=0), out=tmp_path)


def test_the_limit_holds_its_share_of_new_scores():
    rng = np.random.default_rng(0)
    for count in (99, 300, 3000):
        shares = 1 - np.array([limit(rng.random(count), 0.01) for _ in range(200)])
        assert 0.004 < shares.mean() < 0.0115


def test_modes_are_found_and_drift_is_told_from_them():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(1200, 5)), np.arange(1200) // 200
    assert not find_modes(x, 0 * truth, 8).any()
    x[:, 3] += 12 * truth
    assert (find_modes(x, 0 * truth, 8) == truth).all()
    walk = x[:, 0].cumsum()
    assert widening(x[:, 3], x[:, 3], 1) == widening(x[:, 0], x[:, 0], 1) == 1
    assert widening(walk, walk, 1) > 10


@pytest.mark.slow
def test_the_chip_learns_a_new_machine_and_its_ranges_can_be_restored():
    graph = compile_rules(parse(WRITTEN)).graph

    def flags(readings, learn, past):
        codes = np.array([[x, 10, 0, learn] for x in readings])
        return decisions(graph, codes, past=past)[1][:, 0].tolist()

    past = {}
    assert flags([15, 28, 33], 0, past) == [0, 1, 1]
    assert flags([28, 33, 99, 30], 1, past) == [0, 0, 1, 0]
    saved = {register.tunable: past[register.tunable] for register in graph.tunables}
    assert (saved["slow_x_low"], saved["slow_x_high"]) == (27, 34)
    assert flags([15, 26, 27, 34, 35], 0, dict(saved)) == [1, 1, 0, 0, 1]
    flags([30], 0, past)
    flags([22], 1, past)
    assert flags([22, 30], 0, past) == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "every"), [(None, ""), (1, "every 2")])
def test_hardware_learns_as_software_does(lanes, every):
    graph = compile_rules(parse(WRITTEN + every)).graph
    codes = np.random.default_rng(0).integers([101, 21, 2, 1], size=(32, 4))
    codes[:, 3] = np.arange(32) // 6 % 2
    core = make_core(graph, output_widths(graph), lanes=lanes)
    assert check_tuning(graph, core, codes)


@pytest.mark.slow
def test_a_classifier_is_unsure_of_what_is_like_no_label(tmp_path):
    rows = fan(600, 0).assign(gear=np.repeat(["low", "middle", "high"], 200))
    rules = FAN + "output gear: low | middle | high"
    lnn_hw.train(rules, rows, out=tmp_path, network="weighted", unsure=0.02)
    assert "normal like_middle" in lnn_hw.explain(tmp_path)
    known, hot = (lnn_hw.predict(tmp_path, fan(600, 1).assign(heat=heat)) for heat in (40, 60))
    assert (known["gear"] == rows["gear"]).all()
    assert known["gear_unsure"].mean() < 0.05
    assert hot["gear_unsure"].all()


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[1] / "docs/tutorials/healthy.md").read_text(encoding="utf-8")
    exec(re.findall(r"(?ms)^```python\n(.*?)^```", page)[0], {})
    for line, name in re.findall(r"(?m)^lnn-hw ((?:init|train|predict) .*?)(?: > (.*))?$", page):
        done = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        Path(name or "printed").write_text(done.stdout)
    found = pd.read_csv("worn-results.csv").dropna()
    assert found["anomaly"].all()
    assert found["why"].iloc[-1] in page


@pytest.mark.slow
def test_a_long_stream_is_watched_with_few_copies_of_its_samples():
    theory = parse(
        "input x: 0 .. 1023 step 1\noutput odd: anomaly\nevery 1024\nlevel = mean(x over 1024)"
    )
    codes = np.random.default_rng(0).integers(1, 1023, (1 << 23, 1))
    rows = Rows(codes, {}, np.arange(len(codes)) % (1 << 20) == 0)
    tracemalloc.start()
    try:
        due = signals.read(theory, theory.outputs[0], ["level"], rows).due
        checks = sensor_faults.find(theory, ["level"], rows, due, 0.01)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(due) == len(codes) // 1024 and "change(x over 1) == 0" in checks.tests[0]
    assert peak < 3.5 * codes.nbytes
