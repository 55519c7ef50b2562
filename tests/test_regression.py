"""Training for numbers, and for rules over time."""

import numpy as np
import pandas as pd
import pytest

from lnn_hw import predict, train
from lnn_hw.data.reader import read_rows
from lnn_hw.data.rows import Rows
from lnn_hw.flow.folder import Folder
from lnn_hw.learn.learners.dense.combiners import combiner, module_field
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.units.neurons import Neuron
from lnn_hw.nn.quantised import signed_digits
from lnn_hw.nn.signals import read_signals
from lnn_hw.rules.parser import parse

pytestmark = pytest.mark.slow
HEAD = "input a, b: 0 .. 10\noutput y: -10 .. 30\n"


def table(rows, formula, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(0, 10, (2, rows))
    return pd.DataFrame({"a": a, "b": b, "y": formula(a, b) + rng.normal(0, noise, rows)})


def fitted(tmp_path, rules, formula, rows=80, **options):
    section = train(
        rules, table(rows, formula), test=table(500, formula, 1), out=tmp_path, **options
    )
    return section, parse(Folder(tmp_path).model.learned)


def test_sugeno_rules_are_tuned_and_fixed_ones_are_not(tmp_path):
    def formula(a, b):
        high = ((a - 5) / 4 + 0.5).clip(0, 1)
        return high * (2 * b + 1) + (1 - high) * 3

    rules = "high = a > 4 +- 3\nif high then y is b + 4\nfixed if not high then y is 3\n"
    section, learned = fitted(tmp_path, HEAD + rules, formula, network="rules")
    assert section["metric"] == "RMSE" and section["rules_score"] > 2 > 0.15 > section["test_score"]
    high = learned.signals["high"]
    assert (high.threshold, high.spread) == pytest.approx((5, 2), abs=0.1)
    assert learned.estimates[1].value == 3


def test_mamdani_terms_are_tuned(tmp_path):
    rules = (
        "term small = triangle(-5, 0, 5)\nterm large = gaussian({}, 3)\n"
        "if a is trapezoid(0, 0, 2, {}) then y is small\nif a is sigmoid(5, 1) then y is large\n"
    )
    train(HEAD + rules.format(20, 9), out=tmp_path / "true")

    def formula(a, b):
        return predict(tmp_path / "true", {"a": a, "b": b})["y"].to_numpy()

    section, learned = fitted(tmp_path, HEAD + rules.format(14, 7), formula, network="rules")
    assert section["test_score"] < section["rules_score"] / 10
    assert learned.estimates[1].value.name == "large"


@pytest.mark.parametrize("rows, combine", [(80, "plain"), (1200, "fuzzified"), (80, "vote")])
def test_networks_learn_the_rest_and_bounds_hold(tmp_path, rows, combine):
    def formula(a, b):
        return np.minimum(2 * a + 3 * np.sin(b / 1.5), 18)

    rules = HEAD + "otherwise y is 2 * a\nalways y <= 18\nalways if b >= 10 then y is 0"
    section, _ = fitted(tmp_path, rules, formula, rows, combine=combine)
    assert section["test_score"] < 0.6 < 1.5 < section["learned_rules_score"]
    assert section["test_score"] < section["float_score"] + 0.05
    test = table(500, formula, 1)
    results, why = predict(tmp_path, test, why=True).T.to_numpy()
    assert "otherwise, corrected by the dense side" in "".join(why)
    assert results.max() <= 18
    assert np.sqrt(((results - test.y) ** 2).mean()) == pytest.approx(section["test_score"])


def test_compression_takes_every_kind_of_step_and_keeps_within_its_tolerance(tmp_path):
    def formula(a, b):
        return 2 * a + 3 * np.sin(b / 1.5)

    def trained(**options):
        rows, test = table(1200, formula, noise=1), table(3000, formula, 1, noise=1)
        section = train(
            HEAD, rows, test=test, out=tmp_path, network="plain", hidden=(10,), **options
        )
        units = Folder(tmp_path).model.units
        neurons = [unit for unit in units if isinstance(unit, Neuron)]
        digits = max(signed_digits(w) for neuron in neurons for w in neuron.weights.values())
        shifts = sum(unit.shift for unit in units if "coarse" in unit.name)
        return section, (len(neurons), digits, max(neurons[0].activation.values), -shifts)

    fixed = {"prune": False, "weight_bits": 8, "activation_bits": 8, "input_bits": 10}
    _, whole = trained(**fixed)
    # Together the kinds of step compete for the tolerance, so each is left open by itself.
    for place, option in enumerate(fixed):
        section, small = trained(tolerance=0.05, **{k: v for k, v in fixed.items() if k != option})
        assert small[place] < whole[place], (option, small, whole)
        assert section["test_score"] < 1.05 * section["float_score"] < 1.15


def test_a_number_with_no_rules_gets_rules(tmp_path):
    section, learned = fitted(tmp_path, HEAD, lambda a, b: a + 8 * (b > 6), 300, network="rules")
    assert section["neurons"] == 0 and section["test_score"] < 1
    assert learned.points and section["learned_rules_score"] == section["test_score"]


def test_one_row_and_a_quantity_that_is_only_an_input_again(tmp_path):
    section = train(HEAD + "twice = 2 * a\n", {"a": [1], "b": [2], "y": [7.3]}, out=tmp_path)
    assert section["chosen"] != "rules as written"
    assert predict(tmp_path, [[1, 2]])["y"][0] == pytest.approx(7.3, abs=0.1)


@pytest.mark.parametrize(
    "strategy, expected",
    [("mean", 40), ("vote", 30), ("supervised", 20), ("fuzzy", 44), ("unsupervised", 23)],
)
def test_strategies(strategy, expected):
    """Modules that say 20, 30 and 70, of which the first has been right."""
    theory = parse("input x: 0 .. 9 step 1\noutput y: 0 .. 120 step 1")
    rng, (output,) = np.random.default_rng(0), theory.outputs
    modules = [module_field(output, title) for title in "pqr"]
    wanted = rng.integers(40, 80, 300)
    noisy = (wanted + rng.integers(-30, 30, 300) for _ in range(2))
    codes = np.stack([wanted, *noisy, rng.integers(0, 10, 300)], 1)
    joining = combiner(strategy, modules, theory.inputs, output, codes, wanted, rng)
    row = Rows(np.array([[20, 30, 70, 5]]), {})
    result = read_signals(joining.inputs, compile_rules(joining).units, ["y"], row)[0, 0]
    assert result == pytest.approx(expected, abs=3 if strategy == "unsupervised" else 1)


def test_a_forecast_and_a_label_from_one_stream(tmp_path):
    def stream(seed):
        t = np.arange(600)
        x = 5 * np.sin(t / 3 + np.random.default_rng(seed).uniform(0, 6, 6)[t // 100])
        frame = pd.DataFrame({"run": t // 100, "x": x})
        return frame.assign(rising=frame.groupby("run").x.diff(2).fillna(0) > 1)

    rules = (
        "input x: -6 .. 6\noutput later from x ahead 2: -6 .. 6\noutput rising: bit\n"
        "recording from run\notherwise later is x\nif change(x over 2) > 0 +- 1 then rising\n"
    )
    section = train(rules, stream(0), test=stream(1), out=tmp_path, taps=2, features=False)
    assert section["test_score"] < 0.7 < 2 < section["rules_score"]
    model, test = Folder(tmp_path).model, stream(1)
    assert (predict(tmp_path, test).rising == test.rising).mean() > 0.97
    assert "change(x over 2) >" in model.learned
    assert len(read_rows(test, model.inputs, model.outputs, recording="run")) == 588
