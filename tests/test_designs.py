"""The choice of a core, its cost in training, and what is said when none fits."""

from dataclasses import replace

import numpy as np
import pytest

import lnn_hw
from lnn_hw import boards
from lnn_hw.errors import LnnError
from lnn_hw.flow.generate import designs_for
from lnn_hw.hdl.core import Resources, Target
from lnn_hw.hdl.designs import DesignRequest
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.options import Options
from lnn_hw.learn.task import Task
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.ports import layout
from lnn_hw.rules.parser import parse

HEAD = "rate 12 kHz\ninput x: -8 .. 8 bits 16\noutput fault: bit\n"


def ports_of(text):
    return layout(compile_rules(parse(HEAD + text)))


def bank(bands):
    """A rule on the levels of some bands, once every 1,024 samples."""
    filters = (f"bandpass(x, {200 + 100 * k} Hz .. {500 + 120 * k} Hz)" for k in range(bands))
    levels = [f"b{k} = log(mean(abs({band}) over 1024))" for k, band in enumerate(filters)]
    total = " + ".join(f"b{k}" for k in range(bands))
    return "\n".join(["every 1024", *levels, f"if {total} > 0 then fault"])


@pytest.mark.parametrize(
    ("text", "rate", "style"),
    [
        ("if x > 1 then fault", 12_000, "parallel"),
        (bank(2), None, "parallel"),
        (bank(12), 12_000, "folded"),
    ],
)
def test_training_counts_the_core_that_generate_makes(text, rate, style):
    ports = ports_of(text)
    design = next(designs_for(ports, DesignRequest(rate=rate, mhz=12), boards.find("icebreaker")))
    budget = Budget.of(Options(), rate)
    assert design.style == style and budget.cost(ports.graph) == design.cost
    assert budget.holds(design.cost) and (not rate or design.cost.cycles <= 12e6 / rate)


@pytest.mark.slow
def test_the_budget_of_training_holds_unless_a_style_is_asked_for(tmp_path):
    lnn_hw.train(HEAD + bank(1), out=tmp_path, cells=450)
    core = lnn_hw.generate(tmp_path)
    assert core["estimate"]["cells"] <= 450 and "--cells was 450" in core["reason"]
    assert lnn_hw.generate(tmp_path, style="parallel")["estimate"]["cells"] > 450
    design = next(designs_for(ports_of("if x > 1 then fault"), DesignRequest(cells=1)))
    assert design.style == "parallel" and "the smallest, though" in design.reason


def test_a_budget_is_checked_on_the_model_that_is_saved(tmp_path, monkeypatch):
    """Candidates are priced before their rules are reprinted. Here that price is far too low."""
    monkeypatch.setattr(Task, "priced", lambda _, c: replace(c, cost=Resources(cells=1)))
    rules = "input a, b: 0 .. 999 step 1\noutput y: bit\nif a + b > 999 then y\n"
    a, b = np.random.default_rng(0).integers(0, 1000, (2, 40))
    rows, options = {"a": a, "b": b, "y": a + b > 999}, {"network": "rules", "repair": False}
    with pytest.raises(LnnError, match="cells"):
        lnn_hw.train(rules, rows, out=tmp_path, cells=2, **options)
    cost = lnn_hw.train(rules, rows, out=tmp_path, cells=99, **options)["cost"]
    assert cost["cells"] == lnn_hw.generate(tmp_path, mhz=12)["estimate"]["cells"] > 2


def test_a_budget_that_training_just_met_holds_with_no_board():
    ports = ports_of("if abs(x - x ago 1) + abs(x - x ago 2) > 3 then fault")
    cells = Budget.of(Options(), None).cost(ports.graph).cells
    assert next(designs_for(ports, DesignRequest())).cost.cells > cells
    design = next(designs_for(ports, DesignRequest(cells=cells)))
    assert design.style == "parallel" and design.cost.cells <= cells


@pytest.mark.slow
def test_a_board_gets_the_smallest_core_for_the_rate_that_the_rules_declare(tmp_path):
    lnn_hw.train(HEAD + bank(4), out=tmp_path)
    core = lnn_hw.generate(tmp_path, board="icebreaker")
    assert core["style"] == "folded" and core["pace_cycles"] <= core["interval_cycles"] <= 1000


def test_designs_come_in_the_order_of_their_size_with_blocks_counted():
    board, ports = boards.find("icebreaker"), ports_of(bank(1))
    designs = list(designs_for(ports, DesignRequest(rate=12_000), board))
    sizes = [Target().size(design.cost) for design in designs]
    assert sizes == sorted(sizes) and designs[0].style == "parallel"
    assert designs[0].cost.cells > min(design.cost.cells for design in designs)
    assert f"about {designs[0].cost.cells:,} cells and 0 RAMs" in designs[0].reason
    within = next(designs_for(ports, DesignRequest(rate=12_000, cells=500), board))
    assert within.style == "folded" and within.cost.cells <= 500


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        ("big = mean(x * x over 60000)", {}, r"block RAM goes to 'big' \(\d\d+%\)"),
        ("big = lowpass(x, 2 kHz, order 8)", {"rate": 2e6, "lanes": 1}, "cycles go to 'big'"),
    ],
)
def test_when_nothing_fits_the_message_names_what_costs_most(features, options, message):
    ports = ports_of(f"small = mean(x over 8)\n{features}\nif small > 1 and big > 1 then fault")
    budget = Budget.of(Options(), 2e7)
    assert not budget.holds(budget.cost(ports.graph))
    with pytest.raises(LnnError, match=message) as error:
        next(designs_for(ports, DesignRequest(**options), boards.find("icebreaker")))
    assert "neuron" not in str(error.value)


@pytest.mark.parametrize(
    ("feature", "advice"),
    [
        ("mean(x over 16)", ["decimate the input of any window or filter in 'level'"]),
        ("lowpass(x, 2 kHz)", ["decimate the input of any window or filter in 'level'"]),
        ("x * x", []),
    ],
)
def test_decimation_is_advised_only_for_windows_and_filters(feature, advice):
    rules = "tunable limit = 1 in 0 .. 4 step 1\nif level > limit and x < 5 then fault"
    ports, request = ports_of(f"level = {feature}\n{rules}"), DesignRequest(rate=5e6, lanes=1)
    with pytest.raises(LnnError, match="Most of the cycles") as error:
        next(designs_for(ports, request, boards.find("icebreaker")))
    assert [remedy for remedy in str(error.value).split(", ") if "decimate" in remedy] == advice
