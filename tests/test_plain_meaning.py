"""Rules that could be misread do what they appear to say, or are refused. All data is synthetic."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from running import results

from lnn_hw import LnnError, explain, predict, train
from lnn_hw.explanation.earlier import current_text
from lnn_hw.graph.evaluate import decisions
from lnn_hw.model.compiler import interlocks
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse, theory_of

INPUTS = "input x, w: 0 .. 100 step 1\n"
BIT, NUMBER = INPUTS + "output y: bit\n", INPUTS + "output y: 0 .. 100 step 1\n"
ANOMALY = "output anomaly: anomaly\n"
X, W = np.random.default_rng(0).integers(0, 101, (2, 60, 5))
ALL = list(range(101))


@pytest.mark.parametrize("schedule", ["every 5", "every recording"])
@pytest.mark.parametrize("op", ["<=", ">=", "is"])
def test_an_interlock_keeps_the_value_that_it_tripped_with(schedule, op):
    text = NUMBER + f"{schedule}\nif true then y is 50\nalways if x > 70 then y {op} 100 - w"
    first = np.arange(X.size) % (5 if schedule == "every recording" else X.size) == 0
    found = results(text, X.ravel().tolist(), W.ravel().tolist(), first=first)[4::5]
    decide = {"<=": min, ">=": max, "is": lambda values: values[-1]}[op]
    assert found == [decide([50, *(100 - w[x > 70])]) for x, w in zip(X, W, strict=True)]


def test_a_trip_in_an_unfinished_block_has_its_value_and_its_reason(tmp_path):
    train(NUMBER + "every 3\nif true then y is 80\nalways if x > 90 then y is x", out=tmp_path)
    found = predict(tmp_path, {"x": [0, 95, 0, 0, 0, 0, 92, 0], "w": [0] * 8}, why=True).dropna()
    assert found.y.tolist() == [95, 80, 92]
    assert ["x > 90" in reason for reason in found.why] == [True, False, True]


@pytest.mark.parametrize(
    "interlock",
    ["x > 90 then y <= 100 - x", "x == 0 +- 5 then y is 1", "x in 94 .. 96 +- 9 then y is 1"],
)
def test_the_rules_of_format_2_keep_their_meaning(interlock):
    rules = NUMBER + "every 3\nif true then y is 80\n"
    model = compile_rules(parse(rules), f"{rules}always if {interlock}")
    theory = theory_of(replace(model, format=2))
    codes = np.c_[np.r_[0, 95, 0, X.ravel()], np.r_[0, 0, 0, W.ravel()]]
    old, respelled = (
        decisions(compile_rules(each).graph, codes)[1]
        for each in (theory, parse(current_text(theory)))
    )
    assert old[0, 0] == 80 and np.array_equal(old, respelled)


@pytest.mark.parametrize(
    ("condition", "remedy"),
    [
        ("x == 60 +- 5", "'x in 55 .. 65'"),
        ("x != 60 +- 5", "'not x in 55 .. 65'"),
        ("x == w +- 5", r"'abs\(a - b\) <= 5'"),
    ],
)
def test_an_equality_with_a_spread_is_refused(condition, remedy):
    with pytest.raises(LnnError, match=remedy):
        parse(BIT + f"if {condition} then y")


@pytest.mark.parametrize("spread", [0.5, 3, 4, 4.5, 20])
@pytest.mark.parametrize("width", [0, 1, 3, 4, 5, 9])
@pytest.mark.parametrize("low", ["58", "w"])
def test_a_range_with_a_spread_holds_just_inside_its_ends(low, width, spread):
    text = BIT + f"always if x in {low} .. {low} + {width} +- {spread} then y"
    assert results(text, ALL, [58] * 101) == [58 <= x <= 58 + width for x in ALL]


def test_an_interlock_whose_ramps_never_reach_one_half_together_is_refused():
    with pytest.raises(LnnError, match="can never fire"):
        interlocks.check(parse(BIT + "always if x > 59 +- 5 and x < 61 +- 5 then y"))
    for condition in "x > 55 +- 5 and x < 65 +- 5", "x in 0 .. 2 +- 5", "x in w .. 50 +- 5":
        interlocks.check(parse(BIT + f"always if {condition} then y"))


def flagged(folder, table):
    return predict(folder, table).anomaly.dropna().mean()


@pytest.mark.slow
@pytest.mark.parametrize("run", [4, 96])
def test_a_detector_of_blocks_watches_every_label_and_the_pace_of_a_bit(run, tmp_path):
    rules = "input x: 0 .. 99 step 1\ninput tach, jam: bit\ninput state: run | idle | error\n"
    k = np.arange(64 * 200)
    x = np.random.default_rng(0).normal(50, 3, len(k)).round()
    state = np.where(k % 64 == 9, "idle", "run")
    healthy = pd.DataFrame({"x": x, "tach": k // run % 2, "jam": 0, "state": state})
    train(rules + ANOMALY + "every 64", healthy, out=tmp_path)
    assert flagged(tmp_path, healthy) <= 0.02
    assert flagged(tmp_path, healthy.assign(state=np.where(k % 64 == 7, "error", state))) == 1
    assert flagged(tmp_path, healthy.assign(jam=(k % 64 == 7).astype(int))) == 1
    assert flagged(tmp_path, healthy.assign(tach=k // (8 * run) % 2)) >= 0.5
    assert flagged(tmp_path, healthy.assign(tach=4 * k // run % 2)) > 0.99


@pytest.mark.parametrize(("span", "remedy"), [("0 .. 8", "max(t, 0)"), ("9 .. 50", "min(t, 50)")])
def test_a_normal_range_must_say_that_it_takes_in_clamped_readings(span, remedy, tmp_path):
    rules = f"input t: 0 .. 50 step 1\n{ANOMALY}normal fine = "
    with pytest.raises(LnnError, match="takes in an end") as refusal:
        train(rules + f"t in {span}", out=tmp_path)
    assert f"'{remedy} in {span}'" in str(refusal.value)
    train(rules + f"{remedy} in {span}", out=tmp_path)
    assert sorted(predict(tmp_path, {"t": [0, 50]}).anomaly) == [0, 1]


def test_a_learned_range_that_takes_in_an_end_compiles_again(tmp_path):
    table = {"t": np.random.default_rng(0).integers(0, 9, 300)}
    train(f"input t: 0 .. 50 step 1\n{ANOMALY}", table, out=tmp_path / "learned")
    train(explain(tmp_path / "learned"), out=tmp_path / "again")
    learned, again = (predict(tmp_path / name, {"t": ALL[:51]}) for name in ("learned", "again"))
    assert learned.equals(again) and learned.anomaly.tolist()[::50] == [0, 1]
