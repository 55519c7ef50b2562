"""An import is the user's model: `predict` against the model's own answers, or a refusal."""

from collections import namedtuple
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import torch
import xgboost
from onnx import helper, numpy_helper
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import LabelEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from test_importers import lgb, xgb
from test_lower import Own
from typer.testing import CliRunner

import lnn_hw
from lnn_hw.cli import app
from lnn_hw.errors import LnnError
from lnn_hw.flow.lower import lower, read_examples
from lnn_hw.flow.predict import predict
from lnn_hw.importers import convert
from lnn_hw.importers.declarations import matching

pytestmark = pytest.mark.filterwarnings("ignore")
INPUTS = "input heat, load: 0 .. 10 step 0.1\n"
ALARM, STATE = INPUTS + "output alarm: bit\n", INPUTS + "output state: ok | warn | fail\n"
X = pd.DataFrame(
    np.random.default_rng(0).integers(101, size=(600, 2)) / 10, columns=["heat", "load"]
)
HOT = (X.heat > 7).astype(int)
STATES = np.array(["ok", "warn", "fail"])[np.digitize(X.heat, [5.05, 8.05])]


@pytest.fixture(autouse=True)
def fewer_decisions(monkeypatch):
    monkeypatch.setattr(convert, "MANY_DECISIONS", 3000)
    monkeypatch.setattr(convert, "DECISIONS", 3000)


def linear(weights, biases):
    layer = torch.nn.Linear(len(weights[0]), len(weights))
    layer.weight.data, layer.bias.data = torch.tensor(weights) * 1.0, torch.tensor(biases) * 1.0
    return layer


def onnx_file(path, inputs, outputs):
    """A linear model with one column in each input. `outputs` maps names to weights and a bias."""
    nodes, tensors = [helper.make_node("Concat", inputs, ["row"], axis=1)], []
    for name, (weights, bias) in outputs.items():
        nodes.append(helper.make_node("Gemm", ["row", f"{name} w", f"{name} b"], [name]))
        tensors.append(numpy_helper.from_array(np.float32(weights)[:, None], f"{name} w"))
        tensors.append(numpy_helper.from_array(np.float32([bias]), f"{name} b"))
    ends = (
        [helper.make_tensor_value_info(k, 1, ["n", 1]) for k in names]
        for names in (inputs, outputs)
    )
    graph = helper.make_graph(nodes, "linear", *ends, tensors)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)], ir_version=8), path
    )
    return path


NAMED = {
    "scikit-learn": lambda table, _: DecisionTreeClassifier().fit(table, HOT),
    "xgboost": lambda table, _: xgb().fit(table, HOT),
    "xgboost's booster": lambda table, _: xgb().fit(table, HOT).get_booster(),
    "lightgbm": lambda table, _: lgb(learning_rate=1).fit(table, HOT),
    "lightgbm's booster": lambda table, _: lgb(learning_rate=1).fit(table, HOT).booster_,
    "onnx": lambda table, path: onnx_file(path / "m.onnx", list(table), {"y": ([0, 1], -7.05)}),
}


@pytest.mark.parametrize("kind", NAMED)
def test_columns_match_as_in_predict_and_never_by_position(kind, tmp_path):
    rules = 'input oil_heat from "Oil (C)": 0 .. 10 step 0.1\ninput motor_load: 0 .. 10 step 0.1\n'
    rules += "output alarm: bit\n"
    table = pd.DataFrame({"Motor Load": X.load, "Oil (C)": X.heat})
    section = lower(NAMED[kind](table, tmp_path), rules, table, out=tmp_path / "m")
    assert section["reads"] == "motor_load, oil_heat"
    assert (predict(tmp_path / "m", table)["alarm"] == HOT).all()
    strange = NAMED[kind](table.set_axis(["p", "q"], axis=1), tmp_path)
    with pytest.raises(LnnError, match="reads 'p', and the rules declare no"):
        lower(strange, rules, table, out=tmp_path / "refused")
    lower(strange, rules, table, reads=["motor_load", "oil_heat"], out=tmp_path / "m")
    assert (predict(tmp_path / "m", table)["alarm"] == HOT).all()


@pytest.mark.parametrize("seed", range(4))
def test_any_order_and_spelling_of_the_columns_gives_the_model_s_answers(seed, tmp_path):
    rng, names = np.random.default_rng(seed), ["air_flow", "oil_heat", "shaft_load", "rpm"]
    spellings = [str.upper, str.title, lambda k: k.replace("_", " "), lambda k: k.replace("_", "")]
    columns = [spellings[rng.integers(4)](name) for name in rng.permutation(names)]
    table = pd.DataFrame(rng.integers(10, size=(200, 4)), columns=columns)
    model = DecisionTreeRegressor(max_depth=4).fit(table, table @ [1, 2, 3, 4])
    rules = f"input {', '.join(names)}: 0 .. 9 step 1\noutput y: 0 .. 90 step 0.1\n"
    lower(model, rules, table[rng.permutation(columns)], out=tmp_path)
    assert np.abs(predict(tmp_path, table)["y"] - model.predict(table)).max() <= 0.051


def test_made_up_names_are_no_names_and_unclear_ones_are_refused(tmp_path):
    lower(lgb(learning_rate=1).fit(X.to_numpy(), HOT).booster_, ALARM, X, out=tmp_path)
    assert (predict(tmp_path, X)["alarm"] == HOT).all()
    model = DecisionTreeClassifier().fit(X[["load", "heat"]], HOT)
    with pytest.raises(LnnError, match=r"Column 1 of the .* is 'load', and `reads` puts 'heat'"):
        lower(model, ALARM, X, reads=["heat", "load"], out=tmp_path)
    twins = DecisionTreeClassifier().fit(X.set_axis(["Heat", "HEAT"], axis=1), HOT)
    with pytest.raises(LnnError, match="'Heat' and 'HEAT', which both match 'heat'"):
        lower(twins, ALARM, X, out=tmp_path)


def test_the_reported_difference_would_show_a_wrong_match(tmp_path, monkeypatch):
    monkeypatch.setattr(matching, "columns_by_name", lambda *_: ["heat", "load"])
    table = X[["load", "heat"]]
    model = DecisionTreeClassifier().fit(table, HOT)
    section = lower(model, ALARM, table, bits=4, out=tmp_path)
    lost = (predict(tmp_path, table)["alarm"] == 0)[HOT == 1].mean()
    assert section["float_difference"] >= lost > 0.5
    with pytest.raises(LnnError, match="differ from itself"):
        lower(model, ALARM, table, out=tmp_path)


def test_a_quantity_must_be_what_the_table_s_column_of_its_name_holds(tmp_path):
    table = X.assign(gap=X.heat - X.load)
    model = DecisionTreeClassifier().fit(table[["gap"]], table.gap > 2.05)
    lower(model, ALARM + "gap = heat - load\n", table, out=tmp_path)
    with pytest.raises(LnnError, match="Correct 'gap', which is not what the table's column"):
        lower(model, ALARM + "gap = load - heat\n", table, out=tmp_path)


@pytest.mark.parametrize("kind", ["dictionary", "named tuple", "onnx"])
def test_named_results_go_to_the_outputs_of_their_names(kind, tmp_path):
    pack = dict if kind == "dictionary" else namedtuple("Results", "Heavy Hot")
    model = Own(lambda _, x: pack(Heavy=x[:, 1:] - 2.05, Hot=x[:, :1] - 7.05))
    if kind == "onnx":
        results = {"Heavy": ([0, 1], -2.05), "Hot": ([1, 0], -7.05)}
        model = onnx_file(tmp_path / "m.onnx", ["heat", "load"], results)
    lower(model, INPUTS + "output hot, heavy: bit\n", X, out=tmp_path)
    got = predict(tmp_path, X)
    assert (got["hot"] == HOT).all() and (got["heavy"] == (X.load > 2.05)).all()


ENCODED = {
    "scikit-learn": lambda y: DecisionTreeClassifier().fit(X, y),
    "xgboost": lambda y: xgb().fit(X, y),
    "lightgbm's booster": lambda y: lgb(learning_rate=1).fit(X, y).booster_,
    "pytorch": lambda _: linear([[2, 0], [0, 0], [1, 0]], [-13.1, 0, -5.05]),
}


@pytest.mark.parametrize("kind", ENCODED)
def test_encoded_labels_are_checked_against_the_rows(kind, tmp_path):
    model, table = ENCODED[kind](LabelEncoder().fit_transform(STATES)), X.assign(state=STATES)
    table.loc[:1, "state"] = ["", "broken"]
    for data in ({"data": table}, {"data": X, "test": table[2:]}):
        with pytest.raises(LnnError, match=r"Declare `output state: fail \| ok \| warn`"):
            lower(model, STATE, out=tmp_path, **data)
    assert not list(tmp_path.iterdir())
    section = lower(model, INPUTS + "output state: fail | ok | warn\n", table, out=tmp_path)
    assert (predict(tmp_path, X)["state"] == STATES).all() and not section["notes"]


def test_a_weak_model_in_the_declared_order_is_not_taken_for_a_mixed_up_one(tmp_path):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        codes = np.digitize(X.heat + rng.normal(0, 8, len(X)), [12, 18])
        model = LogisticRegression(class_weight="balanced").fit(X, codes)
        table = X.assign(state=np.array(["ok", "warn", "fail"])[codes])
        assert lower(model, STATE, table, bits=12, out=tmp_path)["float_difference"] < 0.02


def test_classes_are_read_as_a_table_s_cells_are(tmp_path):
    lower(DecisionTreeClassifier().fit(X, np.char.upper(STATES)), STATE, X, out=tmp_path)
    assert (predict(tmp_path, X)["state"] == STATES).all()
    model = DecisionTreeClassifier().fit(X, HOT == 1)
    lower(model, INPUTS + "output hot: yes | no\n", X, out=tmp_path)
    assert (predict(tmp_path, X)["hot"] == np.where(HOT, "yes", "no")).all()
    lower(xgb().fit(X, HOT).get_booster(), INPUTS + "output hot: 1 | 0\n", X, out=tmp_path)
    assert (predict(tmp_path, X)["hot"].astype(int) == HOT).all()


def test_the_command_checks_the_order_of_unnamed_columns_by_the_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.onnx.export(linear([[0, 1]], [-7.05]), (torch.zeros(1, 2),), "m.onnx", dynamo=False)
    Path("m.rules").write_text(ALARM)
    X[["load", "heat"]].assign(alarm=HOT).to_csv("rows.csv", index=False)
    command = ["import", "m.onnx", "m.rules", "rows.csv"]
    refused = CliRunner().invoke(app, command)
    assert "in their order: load, heat" in str(refused.exception) + refused.output
    assert refused.exit_code and not Path("build").exists()
    assert not CliRunner().invoke(app, [*command, "--reads", "load", "--reads", "heat"]).exit_code
    assert (predict("build", "rows.csv")["alarm"] == HOT).all()


def test_an_input_s_labels_are_read_as_the_model_saw_them(tmp_path):
    table = pd.DataFrame({"gear": [10, 20, 30] * 20})
    model = DecisionTreeClassifier().fit(table, table.gear == 20)
    for labels in ("10 | 20 | 30", "30 | 20 | 10"):
        lower(model, f"input gear: {labels}\noutput y: bit\n", table, out=tmp_path)
        assert (predict(tmp_path, table)["y"] == (table.gear == 20)).all()
    with pytest.raises(LnnError, match="not evenly spaced"):
        lower(model, "input gear: 10 | 20 | 30 | 50\noutput y: bit\n", table, out=tmp_path)
    table = pd.DataFrame({"grade": list("LMH") * 20, "y": [0, 0, 1] * 20})
    model = DecisionTreeClassifier().fit(
        LabelEncoder().fit_transform(table.grade)[:, None], table.y
    )
    with pytest.raises(LnnError, match=r"Declare `input grade: H \| L \| M`"):
        lower(model, "input grade: L | M | H\noutput y: bit\n", table, out=tmp_path)


def test_examples_come_back_by_their_names_where_columns_cross(tmp_path):
    rules = 'input heat from "load": 0 .. 10 step 0.1\ninput load from "heat": 0 .. 10 step 0.1\n'
    rules, table = rules + "output alarm: bit\n", X.assign(alarm=HOT)
    lower(DecisionTreeClassifier().fit(*read_examples(rules, table)), rules, table, out=tmp_path)
    assert (predict(tmp_path, table)["alarm"] == HOT).all()


def test_a_value_that_was_fitted_to_0_and_1_is_not_taken_for_a_logit(tmp_path):
    with pytest.raises(LnnError, match=r"decides at 0\.5"):
        lower(linear([[0.1, 0]], [-0.205]), ALARM, X.assign(alarm=HOT), out=tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression().fit(X, X.heat * 20),
        xgb(xgboost.XGBRegressor).fit(X, X.heat * 20),
        linear([[-20, 0]], [0]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_number_that_its_range_would_clamp_is_refused_with_one_that_holds_it(model, tmp_path):
    for grid in (" step 0.1", ""):
        with pytest.raises(LnnError, match=r"range 0 \.\. 10 would clamp") as refusal:
            lower(model, f"{INPUTS}output p: 0 .. 10{grid}\n", X, bits=12, out=tmp_path)
        lower(model, INPUTS + str(refusal.value).split("`")[1], X, out=tmp_path)
        wanted = model.predict(X) if hasattr(model, "predict") else -20 * X.heat
        assert np.abs(predict(tmp_path, X)["p"] - wanted).max() < 1


def test_a_number_is_not_clamped_beyond_the_rows_either(tmp_path):
    rules = INPUTS + "output p: -1 .. 10 step 0.01\n"
    with pytest.raises(LnnError, match="gives 200 for 'p' within the inputs' declared ranges"):
        lower(linear([[20, 0]], [0]), rules, X[X.heat < 0.45], out=tmp_path)
    # These two inputs always move together, so their difference is small.
    lower(linear([[5, -5]], [3]), rules, X.assign(load=X.heat), out=tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_the_tolerance_holds_for_a_rare_label(seed, tmp_path, monkeypatch):
    monkeypatch.undo()
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.5, 1, (4, 2))
    module = torch.nn.Sequential(
        linear(weights.tolist(), [-14] * 4), torch.nn.Tanh(), linear([[1] * 4], [0])
    )
    table, unseen = (rng.integers(1001, size=(size, 2)) / 100 for size in (20_000, 300_000))
    scores, later = (
        module(torch.tensor(x).float()).detach().numpy()[:, 0] for x in (table, unseen)
    )
    # Ten times fewer alarms than the tolerance would allow of all the rows.
    module = Own(lambda m, x: m.inner(x[:, :2]) - m.level, inner=module)
    module.level = float(np.sort(scores)[-11:-9].mean())
    lower(module, ALARM.replace("0.1", "0.01"), table, out=tmp_path)
    assert (predict(tmp_path, table)["alarm"] == (scores > module.level)).all()
    alarms = later > module.level
    assert (predict(tmp_path, unseen)["alarm"] != alarms).sum() <= 1 + 0.02 * alarms.sum()


def test_the_reported_difference_is_the_worst_label_s_on_all_the_rows(tmp_path):
    x = np.random.default_rng(0).integers(101, size=(30_000, 2)) / 10
    module = linear([[0.37, 0.61]], [-9.3])
    section = lower(module, ALARM, x, bits=4, out=tmp_path)
    got, wanted = predict(tmp_path, x)["alarm"] == 1, x @ [0.37, 0.61] > 9.3
    shares = (wanted & ~got).sum() / wanted.sum(), (got & ~wanted).sum() / got.sum()
    assert section["float_difference"] == pytest.approx(max(shares)) and max(shares) > 0.01


def test_trees_are_refused_where_steps_or_ranges_lose_a_label(tmp_path):
    model = DecisionTreeClassifier().fit(X, X.heat > 9.75)
    for inputs, remedy in (("0 .. 10 step 1", "finer steps"), ("0 .. 9.5 step 0.1", "Widen")):
        with pytest.raises(LnnError, match=f"label '1' of 'alarm'.*{remedy}"):
            lower(model, f"input heat, load: {inputs}\noutput alarm: bit\n", X, out=tmp_path)


def test_what_the_interlocks_overrule_is_reported(tmp_path):
    model = DecisionTreeClassifier().fit(X, HOT)
    section = lower(model, ALARM + "always if load > 9 then alarm\n", X, out=tmp_path)
    assert section["overruled"] == (predict(tmp_path, X)["alarm"] != HOT).mean() > 0


LOWERED = {
    xgb: ["reg:logistic", "binary:logistic", "binary:logitraw", "reg:squarederror"],
    lgb: ["cross_entropy", "binary", "huber"],
}
ESTIMATORS = {
    xgb: (xgboost.XGBClassifier, xgboost.XGBRegressor),
    lgb: (lightgbm.LGBMClassifier, lightgbm.LGBMRegressor),
}
NOISY = (X.heat + X.load / 2 + np.random.default_rng(1).normal(0, 2, len(X)) > 8).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "objective"), [(m, k) for m in LOWERED for k in LOWERED[m]])
def test_a_booster_s_link_function_is_followed(make, objective, tmp_path):
    options = {"objective": objective, "learning_rate": 0.7}
    if objective == "binary":
        options["sigmoid"] = 2.5
    classifier, regressor = (make(kind, **options).fit(X, NOISY) for kind in ESTIMATORS[make])
    lower(classifier, ALARM, X, out=tmp_path)
    assert (predict(tmp_path, X)["alarm"] == classifier.predict(X)).all()
    booster = regressor.get_booster() if make is xgb else regressor.booster_
    for model in (regressor, booster):
        lower(model, INPUTS + "output p: -9 .. 9 step 0.001\n", X, out=tmp_path)
        assert np.abs(predict(tmp_path, X)["p"] - regressor.predict(X)).max() < 0.001
    if "log" in objective or objective in ("cross_entropy", "binary"):
        lower(booster, ALARM, X, out=tmp_path)
        middle = 0 if objective == "binary:logitraw" else 0.5
        assert (predict(tmp_path, X)["alarm"] == (regressor.predict(X) > middle)).all()


@pytest.mark.slow
def test_boosters_that_give_the_class_itself_lower(tmp_path):
    for options in ({"objective": "binary:hinge"}, {"objective": "multi:softmax", "num_class": 2}):
        booster = xgboost.train(options | {"nthread": 1}, xgboost.DMatrix(X, NOISY), 3)
        lower(booster, ALARM, X, out=tmp_path)
        assert (predict(tmp_path, X)["alarm"] == booster.predict(xgboost.DMatrix(X))).all()


@pytest.mark.parametrize(
    ("make", "objective"),
    [(xgb, k) for k in ("reg:gamma", "reg:tweedie", "survival:cox", "binary:hinge")]
    + [(lgb, k) for k in ("poisson", "gamma", "tweedie", "cross_entropy_lambda")],
)
def test_any_other_link_function_is_refused_by_name(make, objective, tmp_path):
    model = make(ESTIMATORS[make][1], objective=objective).fit(X, 0.25 + NOISY / 2)
    with pytest.raises(LnnError, match=f"the objective {objective}"):
        lower(model, INPUTS + "output p: -9 .. 9\n", X, out=tmp_path)


@pytest.mark.parametrize(("kind", "labels"), [("bit", [0, 1]), ("a | b", ["a", "b"])])
def test_a_listing_of_delayed_labels_is_the_model_from_the_first_sample(kind, labels, tmp_path):
    codes = np.r_[1, np.random.default_rng(0).integers(2, size=99)]
    windows = np.lib.stride_tricks.sliding_window_view(codes, 3)
    model, table = (
        DecisionTreeClassifier().fit(windows, windows[:, 0]),
        {"g": np.array(labels)[codes]},
    )
    lower(model, f"input g: {kind}\noutput y: bit\n", table, shape=(3,), out=tmp_path / "imported")
    lnn_hw.train(lnn_hw.explain(tmp_path / "imported"), out=tmp_path / "printed")
    for folder in ("imported", "printed"):
        assert predict(tmp_path / folder, table)["y"].tolist() == [1, 1, *codes[:-2]]


@pytest.mark.slow
@pytest.mark.parametrize("tune", [False, True])
@pytest.mark.parametrize("is_number", [False, True])
def test_a_first_rule_overrules_an_import_and_a_plain_one_is_named(is_number, tune, tmp_path):
    x = pd.DataFrame({"x": np.arange(101)})
    if is_number:
        model = LinearRegression().fit(x, y := x.x)
        lines = "output y: 0 .. 100 step 1\nfirst if x == 20 then y is 77\nif x > 90 then y is 95\n"
    else:
        model = DecisionTreeClassifier().fit(x, y := 1 * (x.x > 50))
        lines = "output y: bit\nfirst if x == 20 then y\nif x > 90 then y\n"
    rules = "input x: 0 .. 100 step 1\n" + lines
    section = lnn_hw.lower(model, rules, x.assign(y=y).drop(20), out=tmp_path, tune=tune)
    results = lnn_hw.predict(tmp_path, {"x": [19, 20, 60]}).y
    assert np.allclose(
        results, [19, 77, 60] if is_number else [0, 1, 1], atol=2 * (tune and is_number)
    )
    assert any("in place of 1 of your rules" in note for note in section["notes"]) != tune
    assert "first if" in lnn_hw.explain(tmp_path)
