"""The integer meaning of rules."""

import io
import itertools
import json
import random
import shutil
from fractions import Fraction as F
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from strategies import random_codes, random_model

from lnn_hw import explain, predict
from lnn_hw.data.reader import read_rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.graph.reference import reference_results, reference_values
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_knowledge, compile_rules
from lnn_hw.model.network import trace
from lnn_hw.model.ports import layout
from lnn_hw.model.units.basic import LNeuron, Ramp, Sum
from lnn_hw.nn.logic import LNeurons
from lnn_hw.rules.fields import Field
from lnn_hw.rules.parser import parse, theory_of

SAVED = Path(__file__).parent / "saved"


def signal(text, name, *columns):
    """The codes of a signal, for columns of readings."""
    theory = parse(text if "output" in text else text + "\noutput y: bit")
    graph = compile_rules(theory).graph
    rows = read_rows(np.array(columns, object).T, theory.inputs, clamp=True)
    return reference_values(graph, np, rows.codes)[graph.names[name]].tolist()


def neuron(bits, literals, alpha):
    """An L-neuron's truth, from 0 to 1, on every combination of truth values of the given bits."""
    fields = [Field(f"x{k}", "", "number", high=F(2**b - 1)) for k, b in enumerate(bits)]
    units = [Ramp(f"t{k}", f"x{k}", 1, 0, 0, b) for k, b in enumerate(bits)]
    g = trace(fields, [*units, LNeuron("n", literals, F(alpha))])
    codes = np.array(list(itertools.product(*(range(2**b) for b in bits))))
    result = evaluate(g.finish([g.names["n"]]), codes)[:, 0] / g.truths["n"].true
    return codes / [2**b - 1 for b in bits], result


def test_values_worked_by_hand():
    text = (
        "input p, q: 0 .. 15 step 1\na = p > 7.5 +- 7.5 bits 4\nb = q > 7.5 +- 7.5 bits 4\n"
        "both = a and b\neither = a or b\none = a xor b\ntwo = at least 2 of (a, b, a)\n"
        "least = min(a, not b)"
    )
    # 10 and 6: (60 + 15) >> 4 = 4. 10 or 6: 15 - ((5 * 9 + 15) >> 4) = 12.
    # xor: (10 * 9 + 15) >> 4 = 6, (5 * 6 + 15) >> 4 = 2, and 15 - ((9 * 13 + 15) >> 4) = 7.
    expected = {"a": 10, "b": 6, "both": 4, "either": 12, "one": 7, "two": 11, "least": 9}
    assert {name: signal(text, name, [10], [6])[0] for name in expected} == expected


@pytest.mark.parametrize("bits", [(1, 1), (2, 2), (6, 6), (1, 4), (3, 4), (2, 8)])
@pytest.mark.parametrize("alpha", [0, 1])
def test_norms(bits, alpha):
    x, result = neuron(bits, (("t0", F(0)), ("t1", F(0))), alpha)
    exact = x.prod(1) if alpha else 1 - (1 - x).prod(1)
    assert np.abs(result - exact).max() <= 1.5 / (2 ** max(bits) - 1)
    crisp = np.isin(x, (0, 1)).all(1)
    assert (result[crisp] == exact[crisp]).all()
    table = result.reshape(2 ** bits[0], -1)
    assert (np.diff(table, axis=0) >= 0).all() and (np.diff(table, axis=1) >= 0).all()
    assert (result == neuron(bits, (("t1", F(0)), ("t0", F(0))), alpha)[1]).all()


@pytest.mark.parametrize("seed", range(8))
def test_a_fractional_l_neuron_follows_the_float_one(seed):
    rng, layer = random.Random(seed), LNeurons(2, 1)
    *n, alpha = (F(rng.randint(0, 16), 16) for _ in range(3))
    x, result = neuron((5, 6), tuple(zip(("t0", "t1"), n, strict=True)), alpha)
    layer.n.data[0], layer.alpha.data[0] = torch.tensor([*map(float, n)]), float(alpha)
    assert np.abs(layer(torch.tensor(x))[:, 0].detach().numpy() - result).max() < 0.025


@pytest.mark.parametrize("seed", range(60))
def test_a_ramp_saturates_at_its_spread_and_crosses_where_the_fact_does(seed):
    rng = random.Random(seed)
    op, bits, scale = rng.choice([">", ">=", "<", "<="]), rng.randint(2, 12), rng.choice([1, -3])
    threshold, spread = F(rng.randint(-80, 80), 20), F(rng.choice([1, 2, 3, 7, 20, 55, 300]), 20)
    test = f"{scale} * x {op} {float(threshold)}"
    text = f"input x: -5 .. 5 step 0.1\nfact = {test}\nramp = {test} +- {float(spread)} bits {bits}"
    readings = [F(k, 10) for k in range(-50, 51)]
    fact, ramp = (signal(text, name, [*map(float, readings)]) for name in ("fact", "ramp"))
    theory = parse(text + "\noutput y: bit")
    true = trace(theory.inputs, compile_knowledge(theory).units).truths["ramp"].true
    for x, holds, code in zip(readings, fact, ramp, strict=True):
        beyond = (scale * x - threshold) * (1 if op[0] == ">" else -1)
        assert holds == (beyond >= 0 if "=" in op else beyond > 0) == (2 * code > true)
        ideal = true * min(max(F(1, 2) + beyond / spread / 2, 0), 1)
        assert code == ideal if abs(beyond) >= spread else abs(code - ideal) <= 1


@pytest.mark.parametrize("span", ["0 .. 8", "-40 .. 125", "0 .. 1700", "0 .. 8 step 0.1"])
@pytest.mark.parametrize("value", [0, 0.3, 4, 7.9, 8])
def test_a_reading_exactly_on_a_threshold(span, value):
    tests = [f"x > {value}", f"x >= {value}", f"x < {value}", f"alias <= {value}", f"x == {value}"]
    tests += [f"max(x over 4) > {value}", f"min(x, x ago 1) >= {value}"]
    tests += [f"minus >= {1 - value:g}", f"minus > {1 - value:g}"]
    text = f"input x: {span}\nalias = x\nminus = 1 - x\n"
    text += "".join(f"t{k} = {t}\n" for k, t in enumerate(tests))
    assert [signal(text, f"t{k}", [value])[0] for k in range(9)] == [0, 1, 0, 1, 1, 0, 1, 1, 0]


def test_a_ramp_on_the_default_grid_is_false_and_true_where_it_says():
    assert signal("input x: 0 .. 1700\nlit = x > 200 +- 150", "lit", [50, 200, 350]) == [0, 31, 63]


@pytest.mark.parametrize(
    "formula",
    [
        "a - b",
        "a * b",
        "a * a - b / 3",
        "abs(a + 0.15) * 2",
        "min(a, -b, 0.5)",
        "max(1, a * b) - a",
    ],
)
def test_arithmetic_is_exact(formula):
    theory = parse(
        f"input a: -1.2 .. 0.7 step 0.1\ninput b: 2 .. 3 bits 3\noutput y: bit\nq = {formula}"
    )
    scaled, graph = compile_knowledge(theory).quantities["q"], compile_rules(theory).graph
    codes = np.array(list(itertools.product(range(32), range(8))))
    for (i, j), code in zip(
        codes.tolist(), reference_values(graph, np, codes)[graph.names[scaled.name]], strict=True
    ):
        values = {"a": F(min(i, 19) - 12, 10), "b": 2 + F(j, 7), "F": F}
        exact = eval(formula.replace("0.15", "F(3, 20)").replace("0.5", "F(1, 2)"), values)
        assert scaled.offset + scaled.step * int(code) == exact


def test_the_largest_sums_and_products_do_not_overflow():
    text = (
        "input a, b, c: -1000 .. 1000 bits 32\nbig = a * b * c > 0.999e9\nall = a + b + c >= 3000"
    )
    readings = [1000, -1000, -1000], [1000, -1000, -1000], [1000, 1000, -1000]
    assert signal(text, "big", *readings) == [1, 1, 0]
    assert signal(text, "all", *readings) == [1, 0, 0]


def test_a_weight_that_no_file_could_hold_is_refused_even_on_a_constant():
    g = trace(parse("input a: bit\noutput y: bit").inputs, [Sum("zero", {})])
    with pytest.raises(LnnError, match="the limit is 62"):
        Sum("wide", {"zero": 1 << 70}).forward(g)


def test_ties_silence_and_interlocks():
    head = "input a, b, c: bit\noutput y: p | q | r\n"
    columns = [0, 1, 1, 0], [0, 1, 0, 1], [0, 0, 1, 1]
    beliefs = "if a then y is r\nif b then y is q\n"
    assert signal(head + beliefs, "y", *columns) == [0, 1, 2, 1]
    assert signal(head + beliefs + "otherwise y is r", "y", *columns) == [2, 1, 2, 1]
    locks = "always if c and b then y is r\nalways if c then y is p"
    assert signal(head + beliefs + locks, "y", *columns) == [0, 1, 0, 2]
    assert signal("input a: bit\noutput y: bit\nif a then not y", "y", [0, 1]) == [1, 0]
    assert signal('input a: bit\noutput y: "only"', "y", [0, 1]) == [0, 0]


def test_points_add_to_verdicts_and_first_rules_come_before_them():
    head = "input x: 0 .. 9 step 1\ninput a: bit\n"
    columns = [0, 3, 6, 9, 9, 0], [0, 0, 0, 0, 1, 1]
    text = head + "output y: p | q | r\ny += p 0.5\nif x > 4.5 +- 4.5 then y += q 2, r (1 / 3)\n"
    assert signal(text, "y", *columns) == [0, 1, 1, 1, 1, 0]
    assert signal(text + "if a then y is r", "y", *columns) == [0, 1, 1, 1, 1, 2]
    text += "first if a then y is r\nalways if x < 1 then y is q"
    assert signal(text, "y", *columns) == [1, 1, 1, 1, 2, 1]
    text = head + "output y: bit\ny += -2\nif x > 2 then y += 2\nif not a then y += 0.01"
    assert signal(text, "y", *columns) == [0, 1, 1, 1, 0, 0]
    text = head + "output y: 0 .. 20 step 1\nif x > 2 then y += 2.5\nif x > 7 then y += 30\n"
    assert signal(text, "y", *columns) == [10, 13, 13, 20, 20, 10]
    assert signal(text + "first if a then y is 4", "y", *columns) == [10, 13, 13, 20, 4, 4]


@pytest.mark.parametrize(
    "window, expected",
    [
        ("x ago 2", [4, 4, 4, 8, -2]),
        ("sum(x over 4)", [16, 20, 14, 10, 12]),
        ("mean(x over 2)", [4, 6, 3, -1, 3]),
        ("min(-x over 3)", [-4, -8, -8, -8, -6]),
        ("max(x over 2)", [4, 8, 8, 0, 6]),
        ("change(x over 2)", [0, 4, -6, -8, 8]),
        ("haar(x over 4)", [0, 2, -1, -7, 0]),
        ("ema(x over 2)", [4, 6, 2, 1, 3.5]),
        ("sum(x > 3 over 3)", [1, 2, 2, 1, 1]),
        ("sum(any(x < 0 over 2) over 1)", [0, 0, 1, 1, 0]),
        ("sum(all(x >= 0 over 2) ago 1 over 1)", [0, 0, 1, 0, 0]),
    ],
)
def test_windows(window, expected):
    text = f"input x: -10 .. 10 step 1\noutput y: bit\nq = {window}"
    scaled = compile_knowledge(parse(text)).quantities["q"]
    codes = signal(text, scaled.name, [4, 8, -2, 0, 6])
    assert [scaled.offset + scaled.step * code for code in codes] == expected


@pytest.mark.parametrize("seed", range(25))
def test_random_models_keep_their_ranges_and_survive_saving(seed):
    model = random_model(seed, numbers=seed % 2 == 0, time=seed % 3 == 0, signals=seed % 4 == 0)
    codes = random_codes(model.inputs, 200, seed)
    first = np.arange(200) % 37 == 0
    values = reference_values(model.graph, np, codes, first)
    for node, value in zip(model.graph.nodes, values, strict=True):
        assert node.range.lo <= value.min() and value.max() <= node.range.hi
    assert file.loads(file.dumps(model)) == model
    results = reference_results(model.graph, torch, torch.tensor(codes), first)
    assert ([values[place] for place in model.graph.outputs] == results.numpy().T).all()


@pytest.mark.parametrize(
    "name", ["model-1", "model-2", "layers-2", "model-3", "demands-3", "events-3", "kernels-3"]
)
def test_a_saved_model_of_each_format_still_gives_its_results(name):
    model = file.load(SAVED / f"{name}.json")
    table = np.loadtxt(SAVED / f"{name}.csv", np.int64, delimiter=",")
    codes, results = np.split(table, [len(model.inputs)], 1)
    assert (evaluate(model.graph, codes) == results).all()


def test_the_saved_models_hold_every_kind_of_unit():
    saved = (file.load(path).units for path in SAVED.glob("*.json"))
    assert {type(unit) for units in saved for unit in units} == set(file.kinds())


def test_a_model_whose_units_were_migrated_is_saved_as_it_was():
    path = SAVED / "layers-2.json"
    assert json.loads(file.dumps(file.load(path))) == json.loads(path.read_text())


@pytest.mark.parametrize("name", ["examples-1", "stream-1"])
def test_a_trained_model_of_format_1_opens_whole(name, tmp_path):
    """The release that wrote format 1 made these models, and their results and reasons."""
    shutil.copy(SAVED / f"{name}.json", tmp_path / "model.json")
    found = predict(tmp_path, SAVED / "rows.csv", why=True).to_csv(index=False)
    assert pd.read_csv(io.StringIO(found)).equals(pd.read_csv(SAVED / f"{name}.csv"))
    assert parse(explain(tmp_path)).interlocks


def test_a_model_of_format_1_keeps_the_hash_that_its_board_knows():
    assert layout(file.load(SAVED / "model-1.json")).hash == 0x4106FB29


def _unit(content, kind):
    return next(unit for unit in content["units"] if unit["kind"] == kind)


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda m: m.update(format=4), "has format 4, and this release reads up to 3"),
        (lambda m: m.pop("format"), "no format version"),
        (lambda m: m.pop("units"), "units: Field required"),
        (lambda m: m["units"].pop(0), "no earlier signal"),
        (lambda m: m["units"].append(m["units"][0]), "a name is used twice"),
        (lambda m: m["inputs"][0].update(step="0"), "make no sense"),
        (lambda m: m["inputs"][0].update(high="1e999999999"), "not a fraction"),
        (lambda m: m["outputs"][0].update(labels=["one"], kind="labels"), "could leave its range"),
        (lambda m: _unit(m, "ramp").update(gain=10**30), "ramp.gain"),
        (lambda m: _unit(m, "sum").update(bias=2**200), "bits"),
        (lambda m: _unit(m, "recent").update(length=10**9), "recent.length"),
        (lambda m: _unit(m, "neuron").update(kind="pickle"), "pickle"),
        (lambda m: m.update(every=0), "'every'"),
    ],
)
def test_a_damaged_model_is_refused_by_name(damage, message):
    content = json.loads((SAVED / "model-1.json").read_text())
    damage(content)
    with pytest.raises(LnnError, match=r"^dir/model\.json: ") as error:
        file.loads(json.dumps(content), "dir/model.json")
    assert message in str(error.value)


def test_rules_that_belong_to_another_model_are_refused():
    text = (SAVED / "stream-1.json").read_text().replace('"hot"', '"warm"')
    with pytest.raises(LnnError, match="not the model's inputs and outputs"):
        theory_of(file.loads(text))


@pytest.mark.parametrize("text", [b"", b"\xff\x00", b"[" * 100_000, b'{"format": 1, "inp'])
def test_other_files_are_no_models(text):
    with pytest.raises(LnnError, match="damaged"):
        file.loads(text)
