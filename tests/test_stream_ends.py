"""What holds before a stream begins, what happens at its end, and what may be misread."""

import graphs
import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from running import quantity, results
from scipy import signal, stats

from lnn_hw import generate, predict, train
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.reference import reference_decisions
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.styles import make_core
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

INPUTS = "rate 100 Hz\ninput x: 0 .. 9 step 1\ninput door: bit\n"
HEAD = INPUTS + "output y: bit\n"
STREAMS, LENGTH, N = 12, 12, 4
FIRST = np.arange(STREAMS * LENGTH) % LENGTH == 0
X, DOOR = np.random.default_rng(0).integers([[[10]], [[2]]], size=(2, STREAMS, LENGTH))
# Each way to write a value that was 0 before the stream began.
OPERANDS = {
    "x > 3": X > 3,
    "not x > 3": X <= 3,
    "door": DOOR,
    "not door": 1 - DOOR,
    "door * (x - 4)": DOOR * (X - 4),
    "sum(door over 2)": DOOR + np.pad(DOOR, ((0, 0), (1, 0)))[:, :-1],
}


def padded(values, n=N):
    """The last `n` values at each sample of each stream, with zeros before its start."""
    return sliding_window_view(np.pad(values * 1.0, ((0, 0), (n - 1, 0))), n, 1)


def low_passed(values):
    return signal.sosfilt(signal.butter(2, 10, fs=100, output="sos"), values)


WINDOWS = {
    "sum({} over 4)": (lambda v: padded(v).sum(2), 0),
    "mean({} over 4)": (lambda v: padded(v).mean(2), 0),
    "range({} over 4)": (lambda v: np.ptp(padded(v), axis=2), 0),
    "change({} over 3)": (lambda v: v - padded(v)[..., 0], 0),
    "haar({} over 4)": (lambda v: padded(v) @ [-0.5, -0.5, 0.5, 0.5], 0),
    "std({} over 4)": (lambda v: padded(v).std(2), 0.01),
    "ema({} over 4)": (lambda v: signal.lfilter([0.25], [1, -0.75], v), 0.02),
    "lowpass({}, 10 Hz)": (low_passed, 0.1),
}


@pytest.mark.parametrize("operand", list(OPERANDS)[1:])
@pytest.mark.parametrize("window", WINDOWS)
def test_a_window_sees_a_condition_as_false_before_the_stream(window, operand):
    exact, error = WINDOWS[window]
    got, _ = quantity(f"{INPUTS}q = {window.format(operand)}", X.ravel(), DOOR.ravel(), first=FIRST)
    assert abs(got - exact(OPERANDS[operand] * 1.0).ravel()).max() <= error


def test_a_reading_keeps_its_first_value_beside_a_condition():
    x, door = np.array([7, 2, 5]), np.array([1, 0, 1])
    got, _ = quantity(INPUTS + "q = correlation(x, door over 5)", x, door)
    wanted = stats.pearsonr([7, 7, 7, 2, 5], [0, 0, 1, 0, 1]).statistic
    assert got[-1] == pytest.approx(wanted, abs=0.004)


def test_a_slower_condition_starts_from_zero():
    got, _ = quantity(INPUTS + "q = sum(decimate(door, 2) over 6)", [0] * 8, [1] * 8)
    assert got.tolist() == [0, 1, 1, 2, 2, 3, 3, 3]


CONDITIONS = {
    "starts({})": lambda w: w[..., -1] > w[..., -2],
    "ends({})": lambda w: w[..., -1] < w[..., -2],
    "({}) ago 3": lambda w: w[..., 0],
    "all({} over 4)": lambda w: w.min(2),
    "any({} over 4)": lambda w: w.max(2),
    "({}) for 4": lambda w: w.min(2),
    "sum({} over 4) >= 2": lambda w: w.sum(2) >= 2,
}


@pytest.mark.parametrize("operand, every", [("x > 3", 1), ("not door", 1), ("door", 3)])
@pytest.mark.parametrize("form", CONDITIONS)
def test_a_condition_was_false_before_the_stream(form, operand, every):
    text = f"{HEAD}every {every}\nif {form.format(operand)} then y"
    got = results(text, X.ravel(), DOOR.ravel(), first=FIRST)
    wanted = CONDITIONS[form](padded(OPERANDS[operand])).ravel()
    assert got[every - 1 :: every] == wanted[every - 1 :: every].tolist()


@pytest.mark.parametrize(
    "condition, remedy",
    [
        ("x > 8 or door for 3", "'(a or b) for 3' or 'a or (b for 3)'"),
        ("x > 8 xor door for 2 s", "'(a xor b) for 2 s' or 'a xor (b for 2 s)'"),
        ("(x > 8) or x < 2 and (door) for 3 decisions", "'a or (b for 3 decisions)'"),
        ("x > 8 or door until x < 1", "'(a or b) until c' or 'a or (b until c)'"),
        ("door until x < 1 or x > 8", "'a until (b or c)' or '(a until b) or c'"),
        ("door until x < 1 or x > 8 for 2", "'(a or b) for 2'"),
    ],
)
def test_or_beside_for_or_until_needs_parentheses(condition, remedy):
    with pytest.raises(LnnError, match=r"^<rules>:5:\d+: .* two ways") as error:
        parse(f"{HEAD}if {condition} then y")
    assert remedy in str(error.value)


@pytest.mark.parametrize(
    "condition",
    [
        "(x > 8 or door) for 3",
        "x > 8 or (door for 3)",
        "x > 8 and door for 3",
        "(x > 8 xor door) until (x < 1 or door)",
        "starts(not door) or ends(not door)",
    ],
)
def test_the_parentheses_are_printed(condition):
    assert to_text(parse(f"{HEAD}if {condition} then y")).endswith(f"\nif {condition} then y\n")


BLOCKS = (
    "input x: 0 .. 9 step 1\noutput y: fine | low | high\nevery 4\n"
    "always if x > 8 then y is high\nalways if x < 1 then y is low\n"
)


def by_blocks(stream):
    """Each whole block's result, and the last one's if it is unfinished and holds a trip."""
    found = np.full(len(stream), -1)
    for start in range(0, len(stream), 4):
        block = stream[start : start + 4]
        label = 2 if block.max() > 8 else int(block.min() < 1)
        if label or len(block) == 4:
            found[start + len(block) - 1] = label
    return found


def streams(count):
    rng = np.random.default_rng(1)
    return [
        np.array([9, 5, 5, 5, 0]),
        *(rng.integers(10, size=n) for n in rng.integers(1, 12, count)),
    ]


@pytest.mark.parametrize("options", [{}, {"why": True}], ids=["plain", "why"])
def test_predict_shows_a_trip_in_the_last_block_of_each_recording(options, tmp_path):
    train(BLOCKS + 'recording from "run"', out=tmp_path)
    runs = streams(60)
    table = pd.concat(pd.DataFrame({"run": k, "x": x}) for k, x in enumerate(runs))
    found, wanted = predict(tmp_path, table, **options), np.concatenate([*map(by_blocks, runs)])
    assert found.due.tolist() == (wanted >= 0).tolist()
    assert found.y.dropna().tolist() == [("fine", "low", "high")[k] for k in wanted if k >= 0]
    if options:
        assert "x < 1" in found.why.iloc[4]


@pytest.mark.slow
def test_a_board_that_is_not_told_of_the_end_loses_no_trip_in_predict(tmp_path, cxx):
    train(BLOCKS, out=tmp_path)
    generate(tmp_path)
    table = {"x": [5, 5, 5, 9, 0, 5]}
    assert predict(tmp_path, table, port="sim").y.dropna().tolist() == ["high", "low"]


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [None, 1], ids=["parallel", "folded"])
def test_a_core_that_is_told_of_the_end_sends_the_trip(lanes):
    graph = compile_rules(parse(BLOCKS + "ending = last_sample")).graph
    codes = np.random.default_rng(2).integers(10, size=(115, 1))
    last = graphs.ends(codes)
    runs = np.split(codes[:, 0], np.flatnonzero(last)[:-1] + 1)
    wanted = np.concatenate([*map(by_blocks, runs)])
    for rows, found in (
        reference_decisions(graph, np, codes, last=last),
        decisions(graph, codes, last=last),
    ):
        assert rows.tolist() == np.flatnonzero(wanted >= 0).tolist()
        assert found[:, 0].tolist() == wanted[rows].tolist()
    (got,), *_ = graphs.simulate(make_core(graph, [2], Target(), lanes), [codes])
    assert np.ravel(got).tolist() == wanted[wanted >= 0].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [None, 1], ids=["parallel", "folded"])
def test_both_styles_start_conditions_from_false(lanes):
    lines = [
        f"output y{k}: bit\nif {form.format('x > 3')} then y{k}\n"
        for k, form in enumerate(CONDITIONS)
    ]
    graph = compile_rules(parse(INPUTS + "".join(lines))).graph
    core = make_core(graph, [1] * len(lines), Target(), lanes)
    got, *_ = graphs.simulate(core, list(np.stack([X, DOOR], 2)[:4]))
    wanted = np.stack([exact(padded(X > 3)) for exact in CONDITIONS.values()], 2)
    assert (np.array(got) == wanted[:4]).all()
