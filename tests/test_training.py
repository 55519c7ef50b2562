"""`train`, `explain`, `predict --why` and `suggest`, as a user calls them."""

import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from strategies import random_codes, random_rules
from typer.testing import CliRunner

from lnn_hw.cli import app
from lnn_hw.data.rows import Rows
from lnn_hw.demos import pump
from lnn_hw.errors import LnnError
from lnn_hw.explanation.subsets import m_of_n, subset
from lnn_hw.flow.explain import explain
from lnn_hw.flow.folder import MODEL, Folder
from lnn_hw.flow.predict import predict
from lnn_hw.flow.suggest import suggest
from lnn_hw.flow.train import train
from lnn_hw.graph import ops
from lnn_hw.learn import active_learning
from lnn_hw.model.units.basic import Ramp, Sum
from lnn_hw.model.units.neurons import Neuron
from lnn_hw.rules.parser import parse

pytestmark = pytest.mark.slow
BARE = "input a, b, c: 0 .. 10\noutput alarm: bit\n"
ROUGH = BARE + "high = a > 5 +- 2\nlow = b < 4 +- 2\nif high and low then alarm\n"
FIXED = {"weight_bits": 6, "activation_bits": 4, "input_bits": 6, "prune": False}


def table(truth, count, seed=0):
    x = pd.DataFrame(np.random.default_rng(seed).uniform(0, 10, (count, 3)), columns=list("abc"))
    return x.assign(alarm=truth(x).astype(int))


def box(x):
    return (x.a > 6.5) & (x.b < 5.5)


def slope(x):
    return x.a + x.b - x.c > 5


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pump")
    for name, text in pump.files().items():
        (folder / name).write_text(text)
    rules, rows, test = (folder / name for name in pump.files())
    return folder, train(rules, rows, test=test, out=folder / "model", network="hybrid")


def test_the_demo_needs_its_fuzzy_rules_and_its_neurons(demo):
    folder, section = demo
    assert section["rules_score"] + 0.05 < section["learned_rules_score"]
    assert section["learned_rules_score"] + 0.05 < section["test_score"]
    assert section["test_score"] > section["float_score"] - 0.01
    model = Folder(folder / "model").model
    assert {Ramp, Neuron} <= {type(unit) for unit in model.units}
    assert any(isinstance(n.op, ops.TNorm) and n.op.bits > 1 for n in model.graph.nodes)


def test_the_explanation_compiles_to_the_knowledge_side_and_counts_truly(demo, tmp_path):
    folder, section = demo
    text = explain(folder / "model")
    alone = train(text, test=folder / "test.csv", out=tmp_path)
    assert alone["test_score"] == section["learned_rules_score"]
    whole = predict(folder / "model", folder / "train.csv", why=True)
    overruled = whole["trouble"] != predict(tmp_path, folder / "train.csv")["trouble"]
    assert f"overrules these rules on {overruled.sum()} rows" in text
    assert "# was temperature > 60 +- 25" in text
    assert (whole["why"].str.startswith("the dense side") == overruled).all()
    rows = pd.read_csv(folder / "train.csv")
    locked = whole["why"].str.startswith("always if")
    assert locked[rows.leak == 1].all()
    assert f"# fires on {locked.sum()}, right on {rows.trouble[locked].sum()}" in text
    assert {"hot and shaking", "low_pressure and fast", "no rule fires"} <= set(whole["why"])


def test_rough_thresholds_are_refined_and_need_no_neuron(tmp_path):
    section = train(ROUGH, table(box, 600), test=table(box, 2000, 1), out=tmp_path)
    assert section["rules_score"] < 0.85 < 0.98 < section["test_score"]
    assert section["neurons"] == 0
    assert abs(parse(explain(tmp_path)).signals["high"].threshold - Fraction(13, 2)) < 0.1


def test_wrong_rules_are_replaced_but_an_interlock_holds_against_the_rows(tmp_path):
    rules = BARE + "if c > 5 +- 2 then alarm\nalways if c < 1 then alarm\n"
    train(rules, table(box, 300), out=tmp_path, network="rules")
    test = table(lambda x: box(x) | (x.c < 1), 2000, 1)
    decided = predict(tmp_path, test)["alarm"]
    assert decided[test.c < 0.99].all()
    assert (decided == test.alarm).mean() > 0.96


def test_one_odd_row_of_a_rare_class_does_not_overturn_good_rules(tmp_path):
    rules = BARE + "if a > 9 and b > 7 then alarm\n"
    rows = table(lambda x: (x.a > 9) & (x.b > 7), 50, 3)
    rows.loc[0], rows.loc[1] = [9.5, 9, 5, 1], [8.5, 9.5, 5, 1]
    assert train(rules, rows, out=tmp_path)["chosen"] == "as written"


@pytest.mark.parametrize("seed", range(2))
def test_twenty_rows_of_a_slope_go_to_a_network_and_those_of_good_rules_do_not(seed, tmp_path):
    wrong = BARE + "if c > 5 +- 2 then alarm\n"
    section = train(wrong, table(slope, 20, seed), test=table(slope, 2000, 9), out=tmp_path)
    assert section["test_score"] > max(section["learned_rules_score"], 0.8)
    good = BARE + "if a > 6.5 +- 1 and b < 5.5 +- 1 then alarm\n"
    section = train(good, table(box, 20, seed), test=table(box, 2000, 9), out=tmp_path)
    assert section["chosen"] in ("as written", "thresholds moved")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    train(BARE, table(slope, 300), out=folder, network="plain", hidden=(5, 3), **FIXED)
    return folder


def test_sizes_and_bits_can_be_fixed(plain):
    units = Folder(plain).model.units
    neurons = [unit for unit in units if isinstance(unit, Neuron)]
    assert len(neurons) == 8
    assert {max(neuron.activation.values) for neuron in neurons} == {15}
    assert {unit.shift for unit in units if isinstance(unit, Sum) and "coarse" in unit.name} == {4}
    odd_parts = [abs(w // (w & -w)) for neuron in neurons for w in neuron.weights.values()]
    assert 8 < max(odd_parts) < 32


def test_a_seed_gives_one_model_on_any_number_of_threads(plain, tmp_path):
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        train(BARE, table(slope, 300), out=tmp_path, network="plain", hidden=(5, 3), **FIXED)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    assert (tmp_path / MODEL).read_bytes() == (plain / MODEL).read_bytes()


def test_a_network_sheds_neurons_within_the_stated_loss(tmp_path):
    options = {"network": "plain", "hidden": (12,), "tolerance": 0.02}
    section = train(BARE, table(slope, 1200), test=table(slope, 3000, 1), out=tmp_path, **options)
    assert section["neurons"] <= 4
    assert section["validation_score"] > section["candidates"]["plain"] - 0.02
    assert section["test_score"] > section["float_score"] - 0.02


@pytest.mark.parametrize(("method", "least"), [("subset", 0.8), ("m-of-n", 0.8), ("best", 0.92)])
def test_extracted_rules_agree_as_far_as_they_say_and_need_no_multiplier(
    plain, method, least, tmp_path
):
    test = table(slope, 1000, 2)
    text = explain(plain, table(slope, 300), dense=True, method=method, test=test)
    train(text, out=tmp_path)
    agrees = (predict(tmp_path, test) == predict(plain, test))["alarm"].mean()
    assert agrees > least
    assert f"on {agrees:.1%} of 1,000 test rows" in text
    assert not any(isinstance(unit, Neuron | Sum) for unit in Folder(tmp_path).model.units)


def test_rules_read_from_a_stream_are_judged_on_its_due_results(tmp_path):
    rules = "input x: 0 .. 10\noutput alarm: bit\nevery 4\nlevel = mean(x over 4)\n"
    x = np.random.default_rng(0).uniform(0, 10, (100, 4))
    rows = {"x": x.ravel(), "alarm": np.repeat(1 * (x.mean(1) > 6), 4)}
    train(rules, rows, out=tmp_path, network="plain", hidden=(2,), features=False, **FIXED)
    text = explain(tmp_path, rows, dense=True, method="search")
    assert "% of 100 rows" in text and "level > " in text


def test_a_threshold_unit_is_read_exactly():
    truths = (np.arange(32)[:, None] >> np.arange(5) & 1).astype(bool)
    weights = np.array([2.1, 1.0, 0.9, 1.1, 0.05])
    fires = truths @ np.array([2, 1, 1, 1, 0]) >= 3
    assert m_of_n(weights, truths, fires) == ([0, 0, 1, 2, 3], 3)
    assert sorted(map(sorted, subset(weights, truths, fires))) == [
        [0, 1],
        [0, 2],
        [0, 3],
        [1, 2, 3],
    ]


def test_rules_as_neurons_learn_from_a_theory_that_never_fires(tmp_path):
    names, rng = [f"x{k}" for k in range(20)], np.random.default_rng(0)
    labels = np.arange(1060) % 2
    x = rng.random((1060, 20)) < np.where(labels[:, None] & (np.arange(20) < 12), 0.7, 0.2)
    rows = np.c_[x, labels].astype(int)
    rules = f"input {', '.join(names)}: bit\noutput y: bit\nif {' and '.join(names[:14])} then y\n"
    section = train(rules, rows[:60], test=rows[60:], out=tmp_path, network="kbann")
    assert section["rules_score"] < 0.51
    assert section["test_score"] > 0.9


def test_rules_teach_a_plain_network_on_rows_with_no_labels(tmp_path):
    rules = BARE + "if a > 6.5 and b < 5.5 then alarm\n"
    options = {"test": table(box, 2000, 1), "out": tmp_path, "network": "plain", **FIXED}
    alone = train(rules, table(box, 16, 3), **options)["test_score"]
    others = table(box, 1000, 2).drop(columns="alarm")
    taught = train(rules, table(box, 16, 3), unlabelled=others, **options)["test_score"]
    assert 1 - taught < (1 - alone) / 2


@pytest.mark.parametrize(
    "rows",
    [
        table(box, 1),
        table(lambda x: x.a < 0, 12),
        table(box, 12).assign(a=3.0, b=3.0, c=3.0),
    ],
    ids=["one row", "one class", "constant columns"],
)
def test_rows_that_teach_nothing_leave_the_rules_standing(rows, tmp_path):
    train(ROUGH, rows, out=tmp_path)
    probe = pd.DataFrame({"a": [10, 0], "b": [0, 10], "c": [3, 3]})
    assert predict(tmp_path, probe)["alarm"].tolist() == [1, 0]


@pytest.mark.slow
def test_a_belief_in_a_group_is_not_kept_as_one_in_its_first_member(tmp_path):
    rules = "input a, b: 0 .. 10\noutput y: p | q | r\nif a > 8 +- 1 then y is q | r\n"
    rules += "if b > 5 +- 1 then y is r\notherwise y is p\n"
    rows = np.random.default_rng(0).uniform(0, [6, 10], (40, 2))
    rows = pd.DataFrame(rows, columns=["a", "b"]).assign(y=np.where(rows[:, 1] > 5, "r", "p"))
    train(rules, rows, out=tmp_path, network="rules", repair=False, truth_bits=1)
    assert predict(tmp_path, [[9.5, 9], [9.5, 1]])["y"].tolist() == ["r", "q"]
    assert not any(word in explain(tmp_path) for word in ("first if", "partly", "# new"))


@pytest.mark.slow
def test_a_network_is_never_hidden_behind_rules_that_agree_with_it(tmp_path):
    rows = table(lambda x: x.a > 5, 60).query("abs(a - 5) > 2")
    options = {"network": "plain", "hidden": (2,), "repair": False, **FIXED}
    train(BARE + "if a > 5 then alarm\n", rows, out=tmp_path, **options)
    text = explain(tmp_path)
    assert text.startswith("# alarm is decided by a network of ")
    assert all(rule.first for rule in parse(text).rules)
    assert "count only through the `first if` lines:\n#   if a > 5 then alarm\n" in text
    why = predict(tmp_path, [[9, 5, 5], [1, 5, 5]], why=True)["why"]
    assert why[0] == "a > 5" and why[1].startswith("the network decides: a is 1")


@pytest.mark.slow
def test_one_output_may_read_the_earlier_result_of_another(tmp_path):
    rules = BARE + "output late: bit\nif a > 5 then alarm\nif alarm was 1 then late\n"
    rows = table(lambda x: x.a > 5, 60)
    rows["late"] = rows["alarm"].shift(fill_value=0)
    train(rules, rows, out=tmp_path, network="rules", repair=False, features=False)
    assert predict(tmp_path, rows).equals(rows[["alarm", "late"]])


def test_why_names_every_rule_that_adds_to_a_number(tmp_path):
    rules = "input a: 0 .. 10\noutput y: 0 .. 5\nlow = a < 2 +- 2\nhigh = a > 8 +- 2\n"
    train(rules + "if low then y is 1\nif high then y is 4\n", out=tmp_path)
    why = predict(tmp_path, [[3.5], [5], [9]], why=True)["why"]
    assert why.tolist() == ["low", "no rule fires", "high"]


def test_suggested_rows_lie_near_the_boundary(tmp_path):
    train(BARE + "if a > 5 then alarm\n", out=tmp_path)
    pool = table(box, 1000).drop(columns="alarm")
    chosen = suggest(tmp_path, pd.concat([pool, pool]), count=15)["row"] - 1
    assert len(set(chosen % 1000)) == 15
    assert (pool.a[chosen % 1000] - 5).abs().mean() < 0.4


def test_a_suggestion_from_a_folder_names_its_recording(tmp_path):
    train(BARE + "every 2\nif a > 5 then alarm\n", out=tmp_path / "model")
    (folder := tmp_path / "clips").mkdir()
    for name, near in (("1.csv", 0), ("2.csv", 5)):
        clip = pd.DataFrame({"a": [0, 10, 0, near, 0, 10], "b": 1, "c": 1})
        clip.to_csv(folder / name, index=False)
    best = suggest(tmp_path / "model", folder, count=1)
    assert best[["recording", "row"]].to_numpy().tolist() == [["2.csv", 4]]


def test_a_network_is_refused_for_an_anomaly_alone(tmp_path):
    with pytest.raises(LnnError, match="Drop --network"):
        train(BARE.replace("bit", "anomaly"), table(box, 9), out=tmp_path, network="plain")


def test_a_shortlist_of_a_long_table_keeps_its_row_numbers_and_its_rare_results(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(active_learning, "MAX_CELLS", 3000)
    train(BARE + "if a > 9.9 then alarm\n", out=tmp_path)
    pool = table(box, 50_000).drop(columns="alarm")
    assert pool.a[suggest(tmp_path, pool, count=10)["row"] - 1].min() > 9.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": "big"}, "no network called 'big'"),
        ({"weight_bits": 1}, "weight_bits is 1"),
        ({"hidden": (0,)}, "at least one neuron"),
        ({"network": "kbann", "hidden": (3,)}, "Drop hidden"),
        ({"seed": -1}, "not negative"),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path):
    with pytest.raises(LnnError, match=message):
        train(ROUGH, table(box, 10), out=tmp_path, **options)
    assert not (tmp_path / MODEL).exists()


def test_the_commands_print_scores_rules_and_rows(tmp_path):
    rules, rows, out = (str(tmp_path / name) for name in ("a.rules", "a.csv", "out"))
    (tmp_path / "a.rules").write_text(ROUGH)
    table(box, 200).to_csv(rows, index=False)

    def printed(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    assert "integer model" in printed("train", rules, rows, "--out", out, "--network", "rules")
    assert printed("explain", out) == explain(out)
    assert len(printed("suggest", out, rows, "--count", "3").splitlines()) == 4
    with pytest.raises(LnnError, match="No dense side"):
        printed("explain", out, "--dense")


def test_compiling_and_explaining_rules_does_not_import_torch(tmp_path):
    script = (
        "import sys, lnn_hw; lnn_hw.train(sys.argv[1], out=sys.argv[2]);"
        "lnn_hw.explain(sys.argv[2]); lnn_hw.predict(sys.argv[2], [[1, 2, 3]], why=True);"
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, ROUGH, tmp_path], check=True)


@pytest.mark.parametrize("seed", range(4))
def test_any_rule_file_trains_to_rules_that_compile_to_its_knowledge_side(seed, tmp_path):
    rules = random_rules(seed, time=seed % 4 == 3, small=True)
    theory = parse(rules)
    codes = np.minimum(random_codes(theory.inputs, 60, seed), [f.top for f in theory.inputs])
    ranks = codes[:, 0].argsort().argsort()
    rows = Rows(codes, {o.name: ranks * len(o.labels) // len(codes) for o in theory.outputs})
    options = {"network": "hybrid", "hidden": (2,), **FIXED} if seed % 2 else {"network": "rules"}
    section = train(rules, rows, test=rows, out=tmp_path / "trained", **options)
    alone = train(explain(tmp_path / "trained"), test=rows, out=tmp_path / "alone")
    assert alone["test_score"] == section["learned_rules_score"]
    if not seed % 2:
        assert alone["confusion"] == section["confusion"]
