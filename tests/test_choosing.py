"""The one rule of choice, and budgets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lnn_hw import LnnError, generate, train
from lnn_hw.data.rows import Rows
from lnn_hw.hdl.core import Resources
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.make_task import make_task
from lnn_hw.learn.options import Options
from lnn_hw.learn.select import fitted_together, frontier, select, selection_of, setting_by_member
from lnn_hw.learn.split import FOLDS
from lnn_hw.learn.task import TaskStream
from lnn_hw.model.splice import Head
from lnn_hw.rules.parser import parse

BARE = "input a, b: 0 .. 100 step 0.1\noutput y: bit\n"


@pytest.fixture(scope="module")
def task():
    theory, codes = parse(BARE), np.random.default_rng(0).integers(1001, size=(2000, 2))
    return make_task(theory, theory.outputs[0], Rows(codes, {"y": np.arange(2000) % 2}), Options())


def candidate(task, cells, wrong, trust=0, rams=0):
    """It errs on so many random rows of the 2,000."""
    errors = np.random.default_rng(cells).permutation(np.arange(2000) < wrong) / 2000
    priced = task.rules("any", [task.theory] * (FOLDS + 1))
    return replace(priced, cost=Resources(cells, rams), errors=errors, trust=trust)


def test_the_cheapest_wins_unless_validation_can_tell_it_from_the_best(task):
    best, near, far = (candidate(task, *x) for x in ((900, 200), (300, 208), (40, 260)))
    assert select(task, [best, near, far]) is near
    assert select(task, [best, far]) is best


def test_the_users_rules_win_where_rows_cannot_tell_whatever_they_cost(task):
    cheap = candidate(task, 40, 200)
    assert select(task, [cheap, candidate(task, 900, 220, trust=1)]).cost.cells == 900
    assert select(task, [cheap, candidate(task, 900, 300, trust=1)]) is cheap


def test_in_a_stream_no_doubt_forgives_rules_a_large_loss(task):
    network = candidate(task, 900, 200)
    # All the further errors lie in one fold, as they do when one person differs from the others.
    errors = network.errors + (task.folds == 0) / (task.folds == 0).sum() * 0.1
    rules = replace(candidate(task, 40, 0, trust=1), errors=errors)
    assert select(task, [network, rules]) is rules
    stream = TaskStream(task.theory, task.rows, task.rows, task.places, task.rows)
    assert select(replace(task, stream=stream), [network, rules]) is network


def test_a_network_that_describes_few_rows_best_is_chosen(task):
    few = make_task(task.theory, task.output, task.rows.take(np.arange(40)), Options())
    rules = replace(few.rules("rules", [few.theory] * (FOLDS + 1)), cost=Resources(5), nats=9.0)
    network = replace(rules, kind="network", cost=Resources(300), nats=4.0, head=Head((), ()))
    assert select(few, [rules, network]) is network
    assert select(few, [rules, replace(network, nats=12.0)]) is rules
    assert select(few, [replace(rules, as_written=True, trust=1), network]).kind == "rules"


def test_a_saved_model_that_is_worse_than_its_folds_is_scored_as_itself():
    theory = parse(BARE + "if a > 50 then y\n")
    codes = np.random.default_rng(0).integers(1001, size=(400, 2))
    rows = Rows(codes, {"y": (codes[:, 0] > 500).astype(int)})
    task = make_task(theory, theory.outputs[0], rows, Options())
    stray = parse(BARE + "if a > 75 then y\n")
    assert task.rules("alike", [theory] * (FOLDS + 1), as_written=True).error == 0
    unlike = task.rules("unlike", [*[theory] * FOLDS, stray], as_written=True)
    assert unlike.error == pytest.approx((codes[codes[:, 0] > 500, 0] <= 750).mean() / 2)


def test_a_ram_counts_for_its_share_of_the_chip(task):
    in_logic, in_ram = candidate(task, 900, 200), candidate(task, 200, 200, rams=12)
    assert select(task, [in_ram, in_logic]) is in_logic


def test_no_fold_has_a_say_in_the_setting_that_it_is_scored_with(task):
    losses = np.array([task.folds != 0, 4 * (task.folds == 0)], float)
    assert setting_by_member(task, losses).tolist() == [1, 0, 0, 0, 0]


def test_a_budget_goes_where_it_buys_most(task):
    first = [candidate(task, *x) for x in ((10, 400), (50, 500), (100, 100))]
    second = [candidate(task, *x) for x in ((20, 400), (110, 390))]
    assert [c.cost.cells for c in frontier(task, first)] == [10, 100]

    def finish(selections):
        cells = [selection.chosen.cost.cells for selection in selections]
        return cells, Resources(sum(cells))

    def within(cells):
        options = Options(cells=cells)
        tight = replace(task, options=options, budget=Budget.of(options, None))
        return fitted_together([selection_of(tight, x, x) for x in (first, second)], finish)

    assert within(130) == [100, 20]
    with pytest.raises(LnnError, match="The smallest takes 30"):
        within(29)


@pytest.mark.slow
def test_a_budget_holds_for_the_generated_core(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).uniform(0, 100, (600, 2)), columns=["a", "b"])
    rows["y"] = (np.hypot(rows.a - 50, rows.b - 50) < 35).astype(int)
    options = {"out": tmp_path, "network": "weighted"}
    free = train(BARE, rows, **options)
    cells, scores = ([model[key] for model in free["frontier"]] for key in ("cells", "score"))
    assert len(cells) > 2 and cells == sorted(cells) and scores == sorted(scores)
    tight = train(BARE, rows, cells=cells[1], **options)
    assert scores[1] <= tight["validation_score"] < scores[-1]
    assert generate(tmp_path, style="parallel", mhz=12)["estimate"]["cells"] <= cells[1]
    with pytest.raises(LnnError, match="in 2 cells"):
        train(BARE, rows, cells=2, out=tmp_path, network="rules")
