"""What every learner owes: its model is what it scored, and unrefuted rules still decide."""

import joblib
import numpy as np
import pandas as pd
import pytest

from lnn_hw import explain, predict, train
from lnn_hw.data.reader import rows_for
from lnn_hw.flow.folder import MODEL
from lnn_hw.learn.learners.thresholds import written_rules
from lnn_hw.learn.learners.votes.learner import truth_tables
from lnn_hw.learn.learners.weighted.learner import one_input_tables
from lnn_hw.learn.make_task import make_task
from lnn_hw.learn.options import Options
from lnn_hw.learn.training import learn
from lnn_hw.nn.signals import read_signals
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

pytestmark = pytest.mark.slow
TWO = "input a, b: 0 .. 100 step 1\n"
KINDS = "rules", "weighted", "hybrid", "joint", "kbann", "plain"
# Fixed bits spare the search for the fewest.
QUICK = {"weight_bits": 8, "activation_bits": 6, "input_bits": 7, "prune": False}


def readings(count, seed=0, a=(0, 100), b=(0, 100)):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({k: rng.integers(x[0], x[1] + 1, count) for k, x in (("a", a), ("b", b))})


@pytest.mark.parametrize("seed", range(3))
def test_tables_compile_to_what_they_were_scored_as(seed):
    grid = ["step 0.01", "bits 7", "rounded"][seed]
    output = ["bit", "p | q | r", "-40 .. 40"][seed]
    theory = parse(f"input a, b: -3.3 .. 9 {grid}\ninput c: x | z\noutput y: {output}")
    rng = np.random.default_rng(seed)
    (a, b), c = rng.uniform(-3, 9, (2, 1100)), rng.integers(2, size=1100)
    y = 2 * a - b + 6 * c * (b > 4) + rng.normal(0, 1, 1100)
    y = [1 * (y > 5), np.array([*"pqr"])[np.digitize(y, [0, 9])], y][seed]
    rows = rows_for(theory, {"a": a, "b": b, "c": np.array([*"xz"])[c], "y": y})
    task = make_task(theory, theory.outputs[0], rows, Options())
    rules = written_rules(task, [])
    found = [c for learn in (truth_tables, one_input_tables) for c in learn(task, rules) if c.cost]
    assert {candidate.kind for candidate in found} == {"truth tables", "one-input tables"}
    assert len({candidate.cost.cells for candidate in found}) > 4
    for candidate in found:
        model = task.model(parse(to_text(candidate.theory)))
        results = read_signals(model.inputs, model.units, ["y"], rows)[:, 0]
        assert task.objective.errors(results).sum() == pytest.approx(candidate.fit, rel=1e-9)


@pytest.mark.parametrize("network", KINDS)
def test_rules_decide_for_a_label_and_a_situation_that_no_row_has(network, tmp_path):
    rules = TWO + (
        "output y: ok | warm | fire\nif a > 90 then y is fire\n"
        "if a <= 90 and (b > 50 +- 20 or b < 5) then y is warm\notherwise y is ok\n"
    )
    rows = readings(200, a=(0, 80), b=(20, 100))
    rows["y"] = np.where(rows.a + 2 * rows.b > 160, "warm", "ok")
    section = train(rules, rows, out=tmp_path, network=network, **QUICK)
    assert section["validation_score"] > 0.9 > section["rules_score"]
    assert set(predict(tmp_path, readings(200, 1, a=(91, 100))).y) == {"fire"}
    assert set(predict(tmp_path, readings(200, 2, a=(0, 90), b=(0, 4))).y) == {"warm"}


@pytest.mark.parametrize("network", ["weighted", "hybrid", "plain"])
def test_a_numbers_rule_decides_where_no_row_is(network, tmp_path):
    rules = TWO + "output y: 0 .. 200 step 1\nif a > 90 then y is 7\notherwise y is a\n"
    rows = readings(150, a=(0, 80)).assign(y=lambda x: x.a + x.b)
    assert train(rules, rows, out=tmp_path, network=network, **QUICK)["test_score"] < 4
    assert set(predict(tmp_path, readings(50, 1, a=(91, 100))).y) == {7}


def test_rows_overrule_a_rule_that_they_contradict(tmp_path):
    rows = readings(300).assign(y=lambda x: 1 * (x.b > 50))
    train(TWO + "output y: bit\nif a > 60 then y\n", rows, out=tmp_path, network="weighted")
    assert predict(tmp_path, readings(100, 1, a=(65, 95), b=(5, 45))).y.mean() < 0.05
    assert "if b >= 51 then y" in explain(tmp_path)


@pytest.mark.parametrize("output", ["bit", "0 .. 1 step 1"])
def test_one_function_is_a_learner_of_labels_and_of_numbers(output):
    head = f"{TWO}output y: {output}\n"
    answer = parse(head + "if 3 * a > 2 * b + 7 then y is 1\notherwise y is 0\n")

    def oracle(task, earlier):
        return [task.rules("oracle", [answer] * len(task.training))]

    theory, table = parse(head), readings(150).assign(y=lambda x: 1 * (3 * x.a > 2 * x.b + 7))
    trained = learn(theory, rows_for(theory, table), Options(network="rules"), more=[oracle])
    assert trained.choices["y"].chosen.kind == "oracle"


def test_a_dask_cluster_trains_the_same_model(tmp_path):
    from distributed import Client, LocalCluster

    rules = TWO + "output y: bit\nif a > 50 +- 20 then y\n"
    rows = readings(40).assign(y=lambda x: 1 * (x.a > x.b))
    train(rules, rows, out=tmp_path / "here", **QUICK)
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with LocalCluster(n_workers=1, **local) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            train(rules, rows, out=tmp_path / "there", **QUICK)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 5
    assert (tmp_path / "here" / MODEL).read_bytes() == (tmp_path / "there" / MODEL).read_bytes()
