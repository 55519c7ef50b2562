"""Numeric outputs, and two rule bases from other tools. See also test_rulebases.py."""

import itertools
import re

import numpy as np
import pytest
import torch
from rule_bases import FCL, FIS
from strategies import random_rules

from lnn_hw import predict, train
from lnn_hw.data.reader import read_rows
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.learn.make_task import only
from lnn_hw.model.compiler.inference import effective
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import trace
from lnn_hw.nn.conclusions import Conclusions
from lnn_hw.rules.elements import Literal
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.reserved import silence
from lnn_hw.rules.shapes import METHODS, smooth


def results(text, readings):
    """Each output in its own unit."""
    model = compile_rules(parse(text))
    codes = evaluate(model.graph, read_rows(np.array(readings), model.inputs).codes)
    return codes * [float(o.step) for o in model.outputs] + [float(o.low) for o in model.outputs]


def fan(heat, damp, implication, aggregation):
    cool, hot = np.interp(heat, (10, 22), (1, 0)), np.interp(heat, (26, 40), (0, 1))
    warm = np.interp(heat, (15, 24, 33), (0, 1, 0))
    dry, wet = np.interp(damp, (0, 70), (1, 0)), np.interp(damp, (40, 80), (0, 1))
    strengths = min(cool, 1 - wet), warm / 2, max(hot, min(1 - dry, warm))
    y = np.linspace(10, 100, 2001)
    shapes = (
        np.interp(y, (10, 40), (1, 0)),
        np.exp(-(((y - 50) / 10) ** 2) / 2),
        np.interp(y, (60, 90), (0, 1)),
    )
    mass = aggregation(np.array([*map(implication, strengths, shapes)]))
    return (mass @ y / mass.sum(), 0) if mass.any() else (0, 1)


@pytest.mark.parametrize("act, implication", [("MIN", np.minimum), ("PROD", np.multiply)])
@pytest.mark.parametrize(
    "accu, aggregation",
    [
        ("MAX", lambda y: y.max(0)),
        ("NSUM", lambda y: y.sum(0)),
        ("BSUM", lambda y: y.sum(0).clip(0, 1)),
        ("PROBOR", lambda y: 1 - (1 - y).prod(0)),
    ],
)
def test_mamdani_is_within_one_percent(act, implication, accu, aggregation):
    grid = list(itertools.product(np.arange(10, 40.1, 1.5), range(0, 101, 10)))
    found = results(FCL.replace("ACT : MIN; ACCU : MAX", f"ACT : {act}; ACCU : {accu}"), grid)
    expected = np.array([fan(*row, implication, aggregation) for row in grid])
    assert np.abs(found - expected)[:, 0].max() < 0.9
    assert (found[:, 1] == expected[:, 1]).all() and expected[:, 1].any()


@pytest.mark.parametrize("method", ["wtaver", "wtsum"])
def test_sugeno_is_within_one_percent(method):
    grid = np.array(list(itertools.product(np.linspace(-1, 1, 21), np.linspace(0, 10, 21))))
    level, flow = grid.T
    low, high = np.exp(-(((level + 1) / 0.6) ** 2) / 2), 1 / (1 + ((level - 1) / 0.8) ** 4)
    slow, fast = np.interp(flow, (2, 8), (1, 0)), 1 / (1 + np.exp(-1.5 * (flow - 5)))
    shut, follow = low * slow, (1 - (1 - high) * slow) / 2 + fast
    expected = -2 * shut + follow * (3 * level + flow / 2 + 1)
    expected /= shut + follow if method == "wtaver" else 1
    found = results(FIS.replace("wtaver", method), grid)[:, 0]
    assert np.abs(found - expected).max() < 0.01 * np.ptp(expected)


def test_singletons_accumulate_before_they_are_averaged():
    text = """FUNCTION_BLOCK VAR_INPUT x : REAL; END_VAR VAR_OUTPUT y : REAL; END_VAR
    FUZZIFY x TERM up := (0, 0) (4, 1); TERM down := (0, 1) (4, 0); TERM one := 1; END_FUZZIFY
    DEFUZZIFY y TERM none := 0; TERM full := 10; METHOD : COGS; ACCU : MAX; END_DEFUZZIFY
    RULEBLOCK RULE 1 : IF x IS down THEN y IS none; RULE 2 : IF x IS up THEN y IS full;
    RULE 3 : IF x IS one THEN y IS full WITH 0.5; END_RULEBLOCK
    END_FUNCTION_BLOCK"""
    assert results(text, [[1], [3]])[:, 0] == pytest.approx([10 * 0.5 / 1.25, 7.5], abs=0.02)
    assert results(text.replace("MAX", "BSUM"), [[1]])[:, 0] == pytest.approx([5], abs=0.02)


@pytest.mark.parametrize("text", [FCL, FIS], ids=["fcl", "fis"])
def test_an_imported_base_prints_as_rules(text):
    theory = parse(text)
    assert parse(to_text(theory)) == theory


@pytest.mark.parametrize(
    "text, old, new, message",
    [
        (FCL, "COG", "COM", "20:3: the METHOD 'COM' is not supported."),
        (FCL, "COG", "COGS", "20:12: COGS with shapes, which is Tsukamoto's method, is not"),
        (FCL, "DEFAULT := 0", "DEFAULT := NC", "21:3: keeping the last value of 'speed' is not"),
        (FCL, "AND : MIN", "AND : HPROD", "24:3: the AND method 'HPROD' is not supported."),
        (FCL, "gauss 50 10", "function (2 * heat)", "4:12: 'speed' mixes shapes with numbers."),
        (FCL, "trian 15 24 33", "function (2 * heat)", "7:8: a FUNCTION is not supported for an"),
        (FCL, "gauss 50 10", "function sin(heat)", "17:8: this formula is not supported."),
        (FCL, "gauss 50 10", "function 1 / heat", "17:8: this formula is not supported."),
        (FCL, "gauss 50 10", "function (heat ^ 4) ^ 2", "17:8: this formula is not supported."),
        (FCL, "gauss 50 10", "function 2 * het", "17:8: no input is called 'het'. Did you mean"),
        (FCL, "A fan", "dialect: MATLAB", "1:1: this format has no such dialect."),
        (FCL, "IS cool", "IS very cool", "25:23: the hedge 'very' is not supported"),
        (
            FCL,
            "IS cool",
            "IS col",
            "25:23: no term of 'heat' is called 'col'. Did you mean 'cool'?",
        ),
        (FCL, "15 24 33", "15 24 33 0.5", "7:8: this term has 4 values."),
        (FCL, "15 24 33", "24 15 33", "7:8: the corners of this shape are out of order."),
        (FCL, "with 0.5", "with 5", "26:3: a weight cannot be over 1."),
        (FCL, "METHOD : COG", "LOCK : TIGHT", "20:3: the LOCK 'TIGHT' is not supported."),
        (FCL, "END_RULEBLOCK", "", "29:1: 'END_FUNCTION_BLOCK' is not supported here."),
        (FCL, "(* A fan *)", "FUNCTION_BLOCK END_FUNCTION_BLOCK", "2:1: a second FUNCTION_BLOCK"),
        (
            FCL,
            "heat IS hot OR",
            "heat IS hot OR (" * 99 + "heat IS hot" + ")" * 99 + " OR",
            "limit",
        ),
        (FIS, "gaussmf", "spikemf", "17:1: the membership function 'spikemf' is not supported."),
        (FIS, "Range=[0 1]", "Range=[0 1]\nScale=2", "30:1: the key 'scale' is not supported."),
        (FIS, "Range=[0 1]", "Range=[0 1e-9]", "27:1: 'valve' cannot be kept within 1% of MATLAB"),
        (FIS, "'sugeno'", "'tsukamoto'", "3:1: the Type 'tsukamoto' is not supported."),
        (FIS, "'sugeno'", "'mamdani'", "11:1: the DefuzzMethod 'wtaver' is not supported."),
        (FIS, "1 1, 1", "1.2 1, 1", "35:1: the hedge in '1.2' is not supported."),
        (FIS, "1 1, 1", "1 1, -1", "35:1: 'not' in a conclusion is not supported."),
        (FIS, "1 1, 1", "1 3, 1", "35:1: a term of 'flow rate' cannot be 3."),
        (FIS, "NumRules=3", "NumRules=4", "6:1: [Rules] has 3 rules."),
        (FIS, "[3 0.5 1]", "[3 1]", "32:1: this term needs a coefficient for each input"),
    ],
    ids=itertools.count(),
)
def test_what_is_unsupported_is_refused_by_name_and_line(text, old, new, message):
    with pytest.raises(LnnError, match=r"^base:") as error:
        parse(text.replace(old, new), "base")
    assert message in str(error.value)


@pytest.mark.parametrize(
    "shape",
    [
        "triangle(2, 3, 7)",
        "trapezoid(0, 0, 4, 4)",
        "points(-5: 0, 1: 0.3, 6: 0.9, 6: 0.2)",
        "gaussian(4, 0.7)",
        "bell(5, 1, 8)",
        "sigmoid(9, -2)",
        "s_curve(1, 6)",
        "z_curve(3, 4)",
        "pi_curve(1, 4, 5, 9)",
        "gaussian2(3, 1, 6, 0.5)",
        "sigmoid_difference(2, 5, 7, 3)",
        "sigmoid_product(3, 2, 8, -5)",
    ],
)
@pytest.mark.parametrize("x, sign", [("x", 1), ("-x + 10", -1)])
def test_memberships_follow_their_shapes(shape, x, sign):
    theory = parse(f"input x: 0 .. 10 step 0.001\noutput y: bit\nm = {x} is {shape}")
    g, codes = trace(theory.inputs, compile_rules(theory).units), np.arange(10001)
    found = evaluate(g.finish([g.names["m"]]), codes[:, None])[:, 0] / 1023
    expected = theory.signals["m"].shape.truth(codes[::sign] / 1000)
    assert np.abs(found - expected).max() < 0.0025
    if not (shape := theory.signals["m"].shape).corners():
        values = torch.tensor([*map(float, shape.values)], dtype=float, requires_grad=True)
        floats = smooth(torch, shape.kind, torch.tensor(codes[::sign] / 1000), values)
        floats.sum().backward()
        assert np.allclose(floats.detach(), expected) and values.grad.isfinite().all()
    if theory.signals["m"].shape.corners():
        assert ((found == 0) == (expected == 0)).all()


def test_conclusions_bounds_and_gaps(tmp_path, capsys):
    head = "input a, b, c: bit\noutput y: 0 .. 10 step 0.1\n"
    rules = "if a then y is 2\nif b then y is 2\nif c then y is 8\n"
    rows = [[0, 0, 0], [1, 0, 0], [1, 1, 1], [0, 0, 1]]
    assert results(head + rules, rows).tolist() == [[5, 1], [2, 0], [5, 0], [8, 0]]
    assert results(head + rules + "otherwise y is 1", rows).tolist() == [[1], [2], [5], [8]]
    locks = "always y <= 7.55\nalways if not b then y >= 1.51\nalways if b then y is 9"
    assert results(f"{head}{rules}otherwise y is 1\n{locks}", rows)[:, 0] == pytest.approx(
        [1.6, 2, 7.5, 7.5]
    )
    train(head + rules + "infer y: default 3", out=tmp_path)
    warning = "fires on 12.5% of the inputs' ranges, as at a is 0, b is 0, c is 0. There y is 3"
    assert warning in capsys.readouterr().err
    assert predict(tmp_path, rows[:2]).to_dict("list") == {"y": [3, 2], "y_no_rule": [1, 0]}


@pytest.mark.parametrize(
    "method, expected",
    [*zip(METHODS, [-7 / 5.5, -4, -12 / 5, -5, -6, 2, 1, -6], strict=True)],
)
def test_each_method_finds_its_place(method, expected):
    text = f"""input a: bit\noutput y: -10 .. 10 step 0.01\ninfer y: method {method}, samples 21
    if a then y is trapezoid(-6, -6, -4, -4)\nif a then y is trapezoid(1, 1, 2, 2)
    if a then y is triangle(9, 10, 10) weight 0.5"""
    assert results(text, [[1]])[0, 0] == pytest.approx(expected, abs=0.011)
    theory = parse(text)
    assert parse(to_text(theory)) == theory
    assert floats_of(theory, np.array([[1]])) == pytest.approx([expected])


def test_shapes_with_no_width_are_refused():
    with pytest.raises(LnnError, match="no width"):
        results("input a: bit\noutput y: 0 .. 10\nif a then y is triangle(2, 2, 2)", [[1]])


def test_logarithmic_strengths_reach_the_far_tails():
    text = """input x: 0 .. 60 step 0.01\noutput y: 0 .. 10 step 0.01
    if x is gaussian(0, 1) then y is 0\nif x is gaussian(60, 1) then y is 10\n"""
    rows = [[5], [29.99], [30], [30.02]]
    assert results(text, rows)[:, 1].all()
    expected = np.array([[5 + 5 * np.tanh(30 * (x - 30)), 0] for (x,) in rows])
    found = results(text + "infer y: strengths logarithmic", rows)
    assert found == pytest.approx(expected, abs=0.05)
    assert results(text + "infer y: cutoff 1e-6", [[5.2], [5.3]]).tolist() == [[0, 0], [5, 1]]


def floats_of(theory, codes):
    """The one output of a theory, by the PyTorch module that training tunes."""
    rows = Rows(codes, {theory.outputs[0].name: np.zeros(len(codes), int)})
    module = Conclusions(theory, rows)
    with torch.no_grad():
        return module(module.read(rows)).numpy()


@pytest.mark.slow
@pytest.mark.parametrize("strengths", ["linear", "logarithmic"])
@pytest.mark.parametrize("seed", range(20))
def test_the_float_estimator_agrees_with_the_integers_on_every_row(seed, strengths):
    lines = random_rules(seed, numbers=True).splitlines()
    text = "\n".join(line for line in lines if not ("always" in line and "level" in line))
    text = re.sub(r"(\+- [\d.]+)( bits \d+)?", r"\1 bits 12", text)
    text = re.sub(r"\) bits \d+", ") bits 20", re.sub(r"(level: -10 .. 20).*", r"\1 bits 12", text))
    theory = parse(f"{text}\ninfer level: samples 64, strengths {strengths}")
    tops = [field.top + 1 for field in theory.inputs]
    codes = np.random.default_rng(seed).integers(0, tops, (300, len(tops)))
    model, level = compile_rules(theory), next(o for o in theory.outputs if o.name == "level")
    found = level.values(evaluate(model.graph, codes)[:, model.outputs.index(level)])
    floats = floats_of(only(theory, level), codes).clip(-10, 20)
    # Only where every rule is all but silent, and yet not quite, may the last bits decide.
    g = trace(theory.inputs, model.units)
    conditions = [rule.condition or Literal(silence(level)) for rule in effective(theory, level)]
    truths = [g.literal(*condition) for condition in conditions]
    strongest = evaluate(g.finish(a.node for a in truths), codes) / [a.true for a in truths]
    firm = strongest.max(1) > 0.02
    assert firm.any() or not strongest.any()
    assert np.abs(found - floats)[firm].max(initial=0) < 0.005 * 30
