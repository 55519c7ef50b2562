"""An imported model among training's candidates, and as their teacher."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import ensemble, linear_model
from test_lower import LABELS, SENSORS, WINDOWED, Own, balanced, windows

import lnn_hw
from lnn_hw.errors import LnnError
from lnn_hw.flow.lower import lower
from lnn_hw.flow.predict import predict
from lnn_hw.importers import convert
from lnn_hw.importers.tuning import learner as tuning
from lnn_hw.learn import gather, preparation

pytestmark = pytest.mark.slow
INPUTS = "input a, b, c: -5 .. 5 step 0.1\n"
X = pd.DataFrame(np.random.default_rng(0).integers(-50, 51, (4000, 3)) / 10, columns=list("abc"))
FEW, UNSEEN, OLD = slice(200), slice(1000, 2500), slice(2500, None)


@pytest.fixture(autouse=True)
def fewer_decisions(monkeypatch):
    monkeypatch.setattr(convert, "MANY_DECISIONS", 2000)
    monkeypatch.setattr(convert, "DECISIONS", 2000)
    monkeypatch.setattr(tuning, "TAUGHT", 1000)


@pytest.fixture
def no_students(monkeypatch):
    first = gather.stages()[0]
    monkeypatch.setattr(gather, "stages", lambda: [list(first), []])
    monkeypatch.setattr(preparation, "find_features", lambda *_: [])


def boosted(y):
    return ensemble.GradientBoostingClassifier(n_estimators=24, random_state=0).fit(X[OLD], y[OLD])


def test_trees_are_tuned_to_a_new_site_and_pruned_to_a_budget(tmp_path, no_students):
    rules = INPUTS + "output y: bit\nalways if c > 4.5 then y\n"
    model, table = boosted(X.a + X.b / 2 > 0), X.assign(y=(X.a + X.b / 2 > 1.5) | (X.c > 4.5))
    section = lower(model, rules, table[FEW], test=table[UNSEEN], tune=True, out=tmp_path)
    assert section["source_score"] < 0.87 < 0.93 < section["test_score"]
    got = predict(tmp_path, X)["y"]
    assert got[X.c > 4.5].all()
    lnn_hw.train(lnn_hw.explain(tmp_path), out=tmp_path / "printed")
    assert (predict(tmp_path / "printed", X)["y"] == got).all()
    budget = next(point["cells"] for point in section["frontier"] if point["chosen"]) - 1
    small = lower(
        model, rules, table[FEW], test=table[UNSEEN], tune=True, cells=budget, out=tmp_path
    )
    assert next(point["cells"] for point in small["frontier"] if point["chosen"]) <= budget
    assert small["test_score"] > 0.87


def test_a_network_of_windows_is_tuned_and_its_core_is_exact(tmp_path, no_students):
    torch.manual_seed(2)
    make, shape, every = WINDOWED["greatest"]
    ends, x = windows(X.to_numpy(), shape, every)
    module, labels = balanced(make(), x), np.full(len(X), "", object)
    # The labels at this site are those of the module, in another order.
    labels[ends] = np.array(list("qrp"))[module(torch.tensor(x).float()).argmax(1)]
    rules, table = f"{SENSORS}{LABELS}every {every}\n", X.assign(y=labels)
    options = {"shape": shape, "test": table[2000:], "tune": True, "out": tmp_path}
    section = lower(module, rules, table[:2000], **options)
    assert section["source_score"] < 0.05 < 0.85 < section["test_score"]
    assert abs(section["validation_score"] - section["test_score"]) < 0.06
    assert section["chosen"].startswith("imported and")
    lnn_hw.generate(tmp_path, style="folded")
    assert lnn_hw.verify(tmp_path, vectors=200)["mismatches"] == 0


def test_numbers_that_read_features_are_tuned_each_for_itself(tmp_path, no_students):
    rules = INPUTS + "output u, v: -12 .. 12 step 0.01\nlevel = mean(a over 4)\nlate = b ago 1\n"
    x = pd.DataFrame({"level": X.a.rolling(4).mean(), "late": X.b.shift()})[4:]
    model = linear_model.Ridge().fit(x, np.c_[x.level + x.late, x.level - x.late])
    table = X.assign(u=x.level + x.late, v=2 * x.level - x.late + 1)
    scores = lower(model, rules, table[FEW], test=table, tune=True, out=tmp_path)["outputs"]
    assert scores["v"]["source_score"] > 1
    assert max(scores["u"]["test_score"], scores["v"]["test_score"]) < 0.05


SOURCES = {
    "forest": lambda: ensemble.RandomForestClassifier(4, max_depth=4, random_state=0),
    "linear": linear_model.LogisticRegression,
    "number": lambda: ensemble.GradientBoostingRegressor(n_estimators=8, random_state=0),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_form_prints_as_rules_and_scores_as_validated(name, tmp_path, no_students):
    """The labels are declared in another order than the source's, and with one that it lacks."""
    number, value = name == "number", X.a + X.b / 2
    rules = INPUTS + f"output y: {'-9 .. 9 step 0.1' if number else 'r | new | p | q'}\n"
    old, new = (
        v if number else np.array(list("pqr"))[np.digitize(v, [-2, 2])] for v in (value, value + 1)
    )
    model, table = SOURCES[name]().fit(X[OLD], old[OLD]), X.assign(y=new)
    section = lower(model, rules, table[:600], test=table[UNSEEN], tune=True, out=tmp_path)
    source, tested = section["source_score"], section["test_score"]
    assert tested < source / 2 if number else tested > source + 0.04
    assert tested == pytest.approx(section["validation_score"], rel=0.2 if number else 0.07)
    lnn_hw.train(lnn_hw.explain(tmp_path), out=tmp_path / "printed")
    got, printed = (predict(folder, X)["y"] for folder in (tmp_path, tmp_path / "printed"))
    assert np.abs(got - printed).max() < 0.11 if number else (got == printed).mean() > 0.98


def test_whole_recordings_are_tuned_on(tmp_path, no_students):
    rules = f'{INPUTS}output y: bit\nrecording from "run"\nevery recording\n'
    table = X.assign(run=np.arange(len(X)) // 8)
    table["y"] = table.groupby("run")["a"].transform("mean") > 0.7
    module = Own(lambda _, x: x[:, 0].mean(1, keepdim=True))
    options = {"shape": (3, 8), "test": table[2000:], "tune": True, "out": tmp_path}
    section = lower(module, rules, table[:2000], **options)
    assert section["source_score"] < 0.9 < 0.96 < section["test_score"]


def test_a_teacher_gives_a_small_model_what_few_rows_cannot(tmp_path):
    rules, table = INPUTS + "output y: bit\n", X.assign(y=(X.a.abs() < 3) & (X.b.abs() < 3.5))
    model = ensemble.RandomForestClassifier(8, max_depth=7, random_state=0)
    options = {"test": table[UNSEEN], "network": "weighted", "out": tmp_path}
    alone = lnn_hw.train(rules, table[:24], **options)
    model.fit(X[OLD], table.y[OLD])
    taught = lower(model, rules, table[:24], unlabelled=X[:1000], tune=True, **options)
    assert "imported" not in taught["chosen"]
    assert taught["test_score"] > max(alone["test_score"] + 0.05, 0.93)
    assert "If the scikit-learn model was trained on these rows" in taught["notes"][-1]


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        ("always if a > 5 then y\n", {}, "widen|Widen"),
        ("", {"cells": 100}, "Add `tune`"),
        ("", {"tune": True, "bits": 8}, "Drop `bits`"),
        ("", {"tune": True}, "'y'"),
    ],
)
def test_what_makes_no_sense_is_refused(rules, options, message, tmp_path):
    with pytest.raises(LnnError, match=message):
        lower(torch.nn.Linear(3, 1), f"{INPUTS}output y: bit\n{rules}", X, out=tmp_path, **options)
    assert not list(tmp_path.iterdir())
