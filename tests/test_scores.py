"""A printed score is that of `predict`, as scikit-learn counts it, and says what it rests on."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, root_mean_squared_error

from lnn_hw import LnnError, explain, predict, train

TWO = "input a, b: 0 .. 100 step 1\n"


def readings(count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).integers(101, size=(count, 2)), columns=[*"ab"])


@pytest.mark.slow
def test_an_interlock_that_the_rows_break_counts_in_the_rmse(tmp_path):
    rules = TWO + "output y: 0 .. 60 step 0.1\notherwise y is 0.5 * a\nalways y <= 20\n"
    rows = readings(200).assign(y=lambda x: x.a / 2)
    section = train(rules, rows, test=rows, out=tmp_path, network="rules")
    real = root_mean_squared_error(rows.y, predict(tmp_path, rows).y)
    assert section["test_score"] == pytest.approx(real) and real > 10
    assert section["validation_score"] == pytest.approx(real, rel=0.02)


@pytest.mark.parametrize(
    ("metric", "judge"), [("balanced", balanced_accuracy_score), ("accuracy", accuracy_score)]
)
def test_every_output_has_its_own_score(tmp_path, metric, judge):
    rules = TWO + "output y: 0 .. 100 step 1\noutput alarm: bit\notherwise y is a\n"
    rows = readings(200).assign(y=lambda x: x.b, alarm=lambda x: 1 * (x.a > 80))
    section = train(rules + "if a > 50 then alarm\n", test=rows, out=tmp_path, metric=metric)
    results, scores = predict(tmp_path, rows), section["outputs"]
    assert scores["y"]["test_score"] == pytest.approx(root_mean_squared_error(rows.y, results.y))
    assert scores["alarm"]["test_score"] == pytest.approx(judge(rows.alarm, results.alarm))


@pytest.mark.slow
def test_plain_accuracy_lets_the_common_label_have_the_doubtful_rows(tmp_path):
    rows = readings(800).assign(y=lambda x: 1 * ((x.a > 70) & (x.index % 3 == 0)))
    for metric, label in (("balanced", 1), ("accuracy", 0)):
        train(TWO + "output y: bit\n", rows, out=tmp_path, metric=metric, network="rules")
        assert predict(tmp_path, readings(50, 1).assign(a=90)).y.mode()[0] == label


@pytest.mark.slow
def test_only_due_results_are_learned_from_and_counted(tmp_path):
    rules = "input x: 0 .. 100 step 1\noutput y: bit\nevery 16\nif mean(x over 16) > 40 +- 9 then y"
    rng = np.random.default_rng(0)
    x = (rng.integers(20, 80, (120, 1)) + rng.integers(-20, 21, (120, 16))).clip(0, 100)
    rows = pd.DataFrame({"x": x.ravel(), "y": np.repeat(1 * (x.mean(1) > 50), 16)})
    section = train(rules + "\n", rows, test=rows, out=tmp_path, features=False)
    assert section["test_score"] > 0.99 > section["rules_score"]
    assert np.sum(section["confusion"]["y"]) == 120
    assert "Learned from 120 rows" in explain(tmp_path)


@pytest.mark.slow
def test_pasted_noise_does_not_validate_and_its_reuse_is_named(tmp_path):
    names, rng = [f"x{k}" for k in range(8)], np.random.default_rng(0)
    noise = pd.DataFrame(rng.integers(101, size=(60, 8)), columns=names)
    noise["y"] = rng.integers(2, size=60)
    rules = f"input {', '.join(names)}: 0 .. 100 step 1\noutput y: bit\n"
    section = train(rules, pd.concat([noise] * 4), test=noise, out=tmp_path, network="rules")
    assert section["validation_score"] < 0.7
    assert "60 of the 60 test rows equal rows that were trained on" in section["notes"][0]


def test_rows_of_one_class_are_no_success(tmp_path):
    rows = readings(20).assign(y=0)
    section = train(TWO + "output y: bit\nif false then y\n", test=rows, out=tmp_path)
    assert "No test row of y has the label '1'" in section["notes"][0]
    with pytest.raises(LnnError, match="nothing to tell apart"):
        train(TWO + "output y: bit\n", rows, out=tmp_path)
